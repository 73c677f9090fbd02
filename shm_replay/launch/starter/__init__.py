"""The project that `shm-replay init` copies out."""
