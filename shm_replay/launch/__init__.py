"""What `shm-replay run` is made of. Only Context, which each worker's function receives, is public."""

from shm_replay.launch.context import Context

__all__ = ["Context"]
