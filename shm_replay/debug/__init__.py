"""Looking into a run without changing it."""
