"""The kinds of file. Each reads as a `Table`, and knows nothing of what its rows mean."""
