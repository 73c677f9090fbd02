"""What the launcher does while a run lasts: it starts, watches, restarts and stops the workers."""
