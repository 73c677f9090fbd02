"""Writing: checking rows, and storing them."""
