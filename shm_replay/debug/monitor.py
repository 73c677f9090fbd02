"""The reports that `top` shows: a run's outline, with rates from one look to the next. It reads and takes no lock."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shm_replay.debug.processes import Processes
from shm_replay.debug.runs import Report, RunView, outline_checkpoint
from shm_replay.replay.checkpoint import format
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.layout import record
from shm_replay.replay.read.backlog import Backlogs
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import COUNTERS, Seat, Store
from shm_replay.shm import board
from shm_replay.shm.names import Identity

PRIORITIES_READ = 1024  # of each tree, whatever the buffer's size
_PERCENTILES = (0, 10, 50, 90, 100)
_RATES = {
    "adds": ("added",),
    "samples": ("sampled", "taken"),
    "batches": ("batches",),
    "updates": ("updated",),
    "dropped": ("dropped",),
    "lock_waits": ("lock_waits",),
}


class Monitor:
    def __init__(self, view: RunView) -> None:
        self._view = view
        self._processes = Processes()
        self._seats: dict[str, list[Seat]] = {}
        self._backlogs: dict[Identity, Backlogs] = {}
        self._looked_at: float | None = None
        self._workers: list[Report] = []
        self._metrics: dict[str, float] = {}

    def report(self) -> Report:
        """The first report has no rates, and its ratios and ages are those of the whole run."""
        view = self._view
        view.refresh()
        self._read_board()
        outline, stores = view.outline(), view.buffers()
        now, seats = time.monotonic(), {name: store.seats() for name, store in stores.items()}
        interval = None if self._looked_at is None else max(now - self._looked_at, 1e-9)
        for buffer in outline["buffers"]:
            name = buffer["name"]
            # A buffer that was loaded since the last look has not made its counts in that time.
            earlier = self._seats.setdefault(name, seats[name] if interval else [])
            buffer |= _activity(_totals(seats[name]), _totals(earlier), interval)
            buffer["priorities"] = _live_priorities(stores[name])
            buffer["consumers"] = self._backlogs.setdefault(stores[name].identity, Backlogs()).now(stores[name])
        processes = self._processes.report(
            seats=seats,
            earlier=self._seats,
            weights={each: each.store.seats() if each.store else [] for each in view.members["weights"].values()},
            workers=self._workers,
            now=now,
            interval=interval,
            run_state=outline["state"],
        )
        self._seats, self._looked_at = seats, now
        return outline | {"time": time.time(), "interval": interval, "processes": processes, "metrics": self._metrics}

    def _read_board(self) -> None:
        """Once the board has gone, or if it makes no sense, the last one stands."""
        document = board.read(self._view.name, self._view.token) if self._view.token else None
        try:
            workers = [_worker(entry) for entry in document["workers"]]  # type: ignore[index]
            self._workers, self._metrics = workers, _numbers(document["metrics"])  # type: ignore[index]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            return


def report_checkpoint(archive: Archive) -> Report:
    outline = outline_checkpoint(archive)
    for buffer in outline["buffers"]:
        totals = _totals([]) | archive.buffers[buffer["name"]].counts
        buffer |= _activity(totals, _totals([]), None)
        buffer["priorities"] = _saved_priorities(archive, buffer["name"])
        buffer["consumers"] = {}  # it would take reading every row
    return outline | {"time": time.time(), "interval": None, "processes": [], "metrics": {}}


def _worker(entry: Any) -> Report:
    """An entry of the board, with each value in its type."""
    status = entry["status"]
    waiting = status.get("waiting")
    return {
        **{key: _unless_none(_count, entry[key]) for key in ("pid", "index", "restarts")},
        "role": str(entry["role"]),
        "state": str(entry["state"]),
        "metrics": _numbers(entry["metrics"]),
        "status": {
            "host": _unless_none(str, status.get("host")),
            "pid": _unless_none(_count, status.get("pid")),
            "buffers": sorted(map(str, status.get("buffers", []))),
            "waiting": waiting and {"for": str(waiting["for"]), "in": str(waiting["in"]), "seconds": None},
            "adds_per_second": _unless_none(float, status.get("adds_per_second")),
            "weight_lag": _unless_none(_count, status.get("weight_lag")),
        },
    }


def _count(value: Any) -> int:
    return int(value) % 2**32


def _unless_none(kind: Callable[[Any], object], value: object) -> object:
    return None if value is None else kind(value)


def _numbers(metrics: Any) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items()}


def _totals(seats: list[Seat]) -> dict[str, int]:
    totals = {name: sum(seat.counts[name] for seat in seats) for name in COUNTERS}
    return totals | {name: sum(seat.gauges[name] for seat in seats) for name in ("ages", "aged")}


def _activity(totals: Mapping[str, int], earlier: Mapping[str, int], interval: float | None) -> Report:
    gained = {name: max(total - earlier[name], 0) for name, total in totals.items()}  # an undone take counts down
    sums = {rate: sum(gained[name] for name in counters) for rate, counters in _RATES.items()}
    return {
        **{f"{rate}_per_second": total / interval if interval else None for rate, total in sums.items()},
        "replay_ratio": sums["samples"] / sums["adds"] if sums["adds"] else None,
        "sampled_age": gained["ages"] / gained["aged"] if gained["aged"] else None,
        "counts": {name: totals[name] for name in COUNTERS},
    }


def _spread(priorities: Array) -> Report | None:
    values = np.sort(priorities[~np.isnan(priorities)]).tolist()
    if not values:
        return None
    return {"rows": len(values)} | {f"p{p}": values[round(p / 100 * (len(values) - 1))] for p in _PERCENTILES}


def _live_priorities(store: Store) -> Report:
    trees = enumerate(store.spec.trees)
    return {name: _spread(store.ring.some_priorities(tree, PRIORITIES_READ)) for tree, name in trees}


def _saved_priorities(archive: Archive, buffer: str) -> Report:
    saved = archive.buffers[buffer]
    spec, total = saved.spec, sum(saved.blocks)
    if not spec.trees:
        return {}
    layout = format.row_layout(spec)
    row_type = layout.dtype
    assert row_type.fields is not None
    parts = [(name, place[0], place[1]) for name, place in row_type.fields.items() if name != "fields"]
    size = row_type.fields["fields"][1]
    chosen = np.sort(np.random.default_rng(0).choice(total, min(total, PRIORITIES_READ), replace=False))
    data, first = b"", 0
    for block, count in enumerate(saved.blocks):
        if rows := (chosen[(first <= chosen) & (chosen < first + count)] - first).tolist():
            data += archive.row_starts(format.block_member(buffer, block, "rows"), row_type, count, rows, size)
        first += count
    heads = np.frombuffer(data, record(parts, size))
    steps = heads["step"] if spec.episodic else np.zeros(len(heads), np.uint64)
    spreads = {}
    for index, (name, tree) in enumerate(spec.trees.items()):
        place = layout.number("step", steps)
        starts = (place if tree.starts == "episode" else place % np.uint64(tree.starts)) == 0
        spreads[name] = _spread(heads[f"priority_{index}"][starts & ~layout.has_flag("step", steps, "tail")])
    return spreads
