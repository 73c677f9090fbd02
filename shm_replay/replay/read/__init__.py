"""Reading: from a window to a plan, and from a plan to batches."""
