"""Which failed workers start again, and when."""

import time
from dataclasses import replace

from shm_replay.launch.config.jobs import Job

LONGEST_PAUSE = 60.0


class Restarts:
    def __init__(self) -> None:
        self._waiting: list[tuple[float, Job]] = []  # when each is due
        self._pauses: dict[str, float] = {}

    @property
    def waiting(self) -> list[Job]:
        return [job for _, job in self._waiting]

    def schedule(self, job: Job, lifetime: float) -> float:
        """Queue the next life of a job that failed after `lifetime` seconds, and return the pause before it."""
        # A worker that ran for a good while is in no crash loop, so its pauses start over.
        last = self._pauses.get(str(job), 0.0) if lifetime < LONGEST_PAUSE else 0.0
        pause = self._pauses[str(job)] = max(job.backoff, min(2 * last, LONGEST_PAUSE))
        self._waiting.append((time.monotonic() + pause, replace(job, restarts=job.restarts + 1)))
        return pause

    def take_due(self) -> list[Job]:
        now = time.monotonic()
        due = [job for when, job in self._waiting if when <= now]
        self._waiting = [(when, job) for when, job in self._waiting if when > now]
        return due

    def cancel(self) -> None:
        self._waiting = []
