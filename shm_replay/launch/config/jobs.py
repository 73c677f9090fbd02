"""What a config comes to for one worker. It is sent to the worker's process, on this machine or on Ray."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shm_replay.launch.config.targets import TargetFunction
from shm_replay.launch.script import Script

ROLES = ("sampler", "learner", "evaluator")


@dataclass(frozen=True)
class Placement:
    """How a sampler runs on Ray."""

    resources: dict[str, float]
    timeout: float
    batch_rows: int
    batch_seconds: float


@dataclass(frozen=True)
class Job:
    """All that one worker needs to know, as plain data."""

    run: str
    buffers: tuple[str, ...]
    weights: tuple[str, ...]
    role: str
    index: int
    count: int
    run_seed: int
    target: TargetFunction
    packed: bytes  # its args, and the function itself if that was given; see sending.py
    environment: dict[str, str | None]
    script: Script | None
    threads: int | None
    most_restarts: int
    backoff: float
    placement: Placement | None = None
    # The supervisor fills these in.
    folder: Path = Path()
    post_mortem: bool = False
    restarts: int = 0
    resumed_at: int | None = None  # the steps that had been added by the time of the checkpoint

    @property
    def seed(self) -> int:
        """With seed + index, runs with neighbouring seeds would share workers. 31 bits suit every library."""
        key: tuple[int, ...] = (ROLES.index(self.role), self.index)
        if self.restarts or self.resumed_at is not None:  # or it would store the same episodes again
            key += (self.restarts, 0 if self.resumed_at is None else 1 + self.resumed_at)
        return int(np.random.SeedSequence(self.run_seed, spawn_key=key).generate_state(1)[0]) >> 1

    def __str__(self) -> str:
        return f"{self.role} {self.index}"
