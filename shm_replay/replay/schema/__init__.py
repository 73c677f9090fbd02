"""What a buffer holds: its fields, its settings, and the values that fit them."""

from shm_replay.replay.schema.fields import Field

__all__ = ["Field"]  # released pickles name it here
