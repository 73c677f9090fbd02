"""Names, segments, semaphores and liveness: all that is specific to the operating system."""
