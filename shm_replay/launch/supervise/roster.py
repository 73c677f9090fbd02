"""Tells watchers who the workers are and what they last reported."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from shm_replay.launch.config.jobs import Job
from shm_replay.shm import board

_PERIOD = 0.5


class Roster:
    def __init__(self, run: str, token: str) -> None:
        self._run, self._token = run, token
        self._workers: dict[str, dict[str, Any]] = {}
        self._due = 0.0

    def started(self, job: Job, pid: int | None) -> None:
        """A sampler on Ray has no pid here, and has a status instead."""
        entry = {"role": job.role, "index": job.index, "pid": pid, "restarts": job.restarts}
        self._workers[str(job)] = entry | {"state": "running", "metrics": {}, "status": {}}
        self._due = 0.0

    def gateway_started(self, pid: int) -> int:
        """Returns how many there were before it."""
        restarts: int = self._workers.get("gateway", {"restarts": -1})["restarts"] + 1
        entry = {"role": "gateway", "index": None, "pid": pid, "restarts": restarts}
        self._workers["gateway"] = entry | {"state": "running", "metrics": {}, "status": {}}
        return restarts

    def described(self, job: Job, status: Mapping[str, Any]) -> None:
        self._workers[str(job)]["status"] |= status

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
