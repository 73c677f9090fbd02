"""From a config file to a `RunPlan`, with every refusal placed in the file. Nothing here starts or allocates."""
