"""What each process of a run is doing, from the seats that it holds and from the launcher's board."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shm_replay.debug.runs import MemberView, Report
from shm_replay.replay.store import AWAITED, ROLES, Seat
from shm_replay.shm.liveness import WAITING, is_stopped

STALLED_AFTER = 5.0  # seconds with a handle open, no progress and no wait
DEAD_SHOWN_FOR = 60.0  # seconds after its seat was cleared

_HOLDERS = {"writer": "sampler", "reader": "learner"}
_PROGRESS = ("added", "sampled", "taken", "updated", "dropped")


@dataclass
class _Process:
    pid: int
    worker: Report | None = None  # the launcher's entry
    roles: set[str] = field(default_factory=set)
    buffers: set[str] = field(default_factory=set)
    alive: bool = False
    gained: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_PROGRESS, 0))
    waiting: Report | None = None
    lags: dict[str, int] = field(default_factory=dict)


class Processes:
    """Remembers when each process last made progress."""

    def __init__(self) -> None:
        self._active_at: dict[int, float] = {}

    def report(
        self,
        *,
        seats: Mapping[str, list[Seat]],
        earlier: Mapping[str, list[Seat]],
        weights: Mapping[MemberView, list[Seat]],
        workers: list[Report],
        now: float,
        interval: float | None,
        run_state: str,
    ) -> list[Report]:
        found = {worker["pid"]: _Process(worker["pid"], worker) for worker in workers if worker["pid"] is not None}
        for name, each in seats.items():
            _add_buffer(found, name, each, earlier.get(name, []) if interval else each, now)
        for member, each in weights.items():
            _add_weights(found, member, each)
        for process in found.values():
            if process.worker and process.worker["state"] == "running" and run_state == "alive":
                process.alive = process.alive or not process.buffers
            for member in weights:
                if member.segment.is_held(WAITING + process.pid):
                    process.waiting = {"for": "weights", "in": member.identity.name, "seconds": None}
        self._active_at = {
            pid: now if process.waiting or any(process.gained.values()) else self._active_at.get(pid, now)
            for pid, process in found.items()
            if process.alive and process.buffers
        }
        ordered = sorted(found.values(), key=lambda each: (0, 0) if each.worker else (1, each.pid))
        remote = [_describe_remote(worker, run_state) for worker in workers if worker["pid"] is None]
        return remote + [self._describe(process, now, interval, run_state) for process in ordered]

    def _describe(self, process: _Process, now: float, interval: float | None, run_state: str) -> Report:
        worker: Any = process.worker or {}
        idle = now - self._active_at.get(process.pid, now)
        state = _state(process, idle, run_state)
        gained = process.gained
        return {
            "pid": process.pid,
            "host": None,
            "role": worker.get("role") or "+".join(sorted(process.roles, reverse=True)) or "other",
            "index": worker.get("index"),
            "restarts": worker.get("restarts"),
            "buffers": sorted(process.buffers),
            "state": state,
            "waiting": process.waiting if state == "waiting" else None,
            "idle_seconds": idle,
            "adds_per_second": gained["added"] / interval if interval else None,
            "samples_per_second": (gained["sampled"] + gained["taken"]) / interval if interval else None,
            "weight_lag": max(process.lags.values(), default=None),
            "metrics": worker.get("metrics", {}),
        }


def _describe_remote(worker: Report, run_state: str) -> Report:
    """A sampler on Ray holds no seat, so all that is known is what the launcher says."""
    status, state = worker["status"], worker["state"]
    if state == "running" and run_state != "alive":
        state = "ended" if run_state == "closed" else "dead"
    elif state == "running" and status["host"] is None:
        state, status = "waiting", status | {"waiting": {"for": "a place", "in": "Ray", "seconds": None}}
    elif state == "running":
        state = "waiting" if status["waiting"] else "idle" if status["adds_per_second"] == 0 else "running"
    if state in ("ended", "dead"):
        status = status | {"waiting": None, "adds_per_second": 0.0, "weight_lag": None}
    known = {key: worker[key] for key in ("role", "index", "restarts", "metrics")}
    return {**known, **status, "state": state, "idle_seconds": None, "samples_per_second": None}


def _state(process: _Process, idle: float, run_state: str) -> str:
    said = process.worker["state"] if process.worker else None
    if said == "ended" or (said == "running" and run_state == "closed"):
        return "ended"
    if not process.alive:
        return "dead"
    if is_stopped(process.pid):
        return "stopped"
    if process.waiting:
        return "waiting"
    is_gateway = process.worker is not None and process.worker["role"] == "gateway"  # its samplers show its waits
    return "stalled" if idle >= STALLED_AFTER and not is_gateway else "idle" if idle else "running"


def _add_buffer(found: dict[int, _Process], name: str, seats: list[Seat], earlier: list[Seat], now: float) -> None:
    def holder(pid: int, role: str) -> _Process:
        process = found.setdefault(pid, _Process(pid))
        process.roles.add(_HOLDERS.get(role, "other"))
        process.buffers.add(name)
        return process

    for index, seat in enumerate(seats):
        gauges = seat.gauges
        if gauges["died_at"] and now - gauges["died_at"] / 1000 < DEAD_SHOWN_FOR:
            holder(gauges["dead_pid"], ROLES.get(gauges["dead_role"], "other"))
        if seat.role:
            process = holder(seat.pid, seat.role)
            process.alive |= seat.alive
        elif seat.pid in found and not gauges["died_at"]:  # it opens a handle for each piece of work
            process = found[seat.pid]
        else:
            continue
        for counter in _PROGRESS:
            before = earlier[index].counts[counter] if index < len(earlier) else 0
            process.gained[counter] += max(seat.counts[counter] - before, 0)
        # One of the two alone is a wait that is beginning or ending.
        if seat.alive and gauges["waits_for"] and gauges["waiting_since"]:
            seconds = max(now - gauges["waiting_since"] / 1000, 0)
            process.waiting = {"for": AWAITED.get(gauges["waits_for"], "something"), "in": name, "seconds": seconds}


def _add_weights(found: dict[int, _Process], member: MemberView, seats: list[Seat]) -> None:
    newest, name = member.version(), member.identity.name
    publishers = {seat.pid for seat in seats if seat.alive and seat.role == "writer"}
    for seat in seats:
        if not seat.alive:
            continue
        process = found.setdefault(seat.pid, _Process(seat.pid))
        process.alive = True
        if seat.gauges["waits_for"]:
            process.waiting = {"for": "weights", "in": name, "seconds": None}
        if seat.pid in publishers:  # what it once fetched says nothing about the weights that it has
            if not process.buffers:
                process.roles.add("learner")
        elif fetched := seat.gauges["fetched"]:
            lag = max(newest - fetched, 0)
            process.lags[name] = min(lag, process.lags.get(name, lag))
