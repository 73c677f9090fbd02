"""Tells watchers who the workers are and what they last reported."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from shm_replay.launch.worker import Job
from shm_replay.shm import board

_PERIOD = 0.5


class Roster:
    def __init__(self, run: str, token: str) -> None:
        self._run, self._token = run, token
        self._workers: dict[str, dict[str, Any]] = {}
        self._due = 0.0

    def started(self, job: Job, pid: int) -> None:
        entry = {"role": job.role, "index": job.index, "pid": pid, "restarts": job.restarts}
        self._workers[str(job)] = entry | {"state": "running", "metrics": {}}
        self._due = 0.0

    def ended(self, job: Job, *, failed: bool) -> None:
        self._workers[str(job)]["state"] = "dead" if failed else "ended"
        self._due = 0.0

    def reported(self, job: Job, metrics: Mapping[str, Sequence[float]]) -> None:
        self._workers[str(job)]["metrics"] |= {name: last for name, (_, _, last) in metrics.items()}

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def post(self, metrics: Mapping[str, float]) -> None:
        board.post(self._run, self._token, {"workers": list(self._workers.values()), "metrics": metrics})
        self._due = time.monotonic() + _PERIOD
