"""Turns the buffers' counters and the workers' metrics into rates and means over an interval."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from shm_replay import Inspector


@dataclass(frozen=True)
class BufferProgress:
    name: str
    stored: int
    capacity: int
    steps: int
    updates: int  # batches drawn
    steps_per_second: float
    updates_per_second: float


@dataclass(frozen=True)
class Progress:
    seconds: float
    buffers: list[BufferProgress]
    metrics: dict[str, float] = field(default_factory=dict)


class Metrics:
    """What workers report, over one interval after another."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float]] = {}
        self._means: dict[str, float] = {}

    def add(self, metrics: Mapping[str, Sequence[float]]) -> None:
        for name, (total, count, _) in metrics.items():
            earlier_total, earlier_count = self._sums.get(name, (0.0, 0))
            self._sums[name] = earlier_total + total, earlier_count + count

    def end_interval(self) -> dict[str, float]:
        """The means of the names that were reported in it."""
        new = {name: total / count for name, (total, count) in sorted(self._sums.items())}
        self._means |= new
        self._sums = {}
        return new

    def latest(self) -> dict[str, float]:
        """Each name's mean over the last interval that has ended and had it."""
        return dict(sorted(self._means.items()))

    def means(self) -> dict[str, float]:
        self.end_interval()
        return self.latest()


class Meter:
    def __init__(self, run: str, buffers: Iterable[str]) -> None:
        self._inspectors = {name: Inspector(f"{run}/{name}") for name in buffers}
        self._started = self._last_time = time.monotonic()
        stats = {name: inspector.stats() for name, inspector in self._inspectors.items()}
        self._first_counts = {name: (each["added"], each["batches"]) for name, each in stats.items()}  # of a resume
        self._last_counts = dict(self._first_counts)

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def steps(self) -> int:
        return sum(inspector.stats()["added"] for inspector in self._inspectors.values())

    def since_read(self) -> float:
        return time.monotonic() - self._last_time

    def read(self, *, whole_run: bool = False) -> Progress:
        """With the rates since the last reading, or those of the whole run."""
        if whole_run:
            self._last_time, self._last_counts = self._started, dict(self._first_counts)
        now = time.monotonic()
        interval, self._last_time = max(now - self._last_time, 1e-9), now
        buffers = [self._read_buffer(name, interval) for name in self._inspectors]
        return Progress(now - self._started, buffers)

    def _read_buffer(self, name: str, interval: float) -> BufferProgress:
        stats = self._inspectors[name].stats()
        last_steps, last_updates = self._last_counts[name]
        steps, updates = self._last_counts[name] = stats["added"], stats["batches"]
        return BufferProgress(
            name=name,
            stored=stats["stored"],
            capacity=stats["capacity"],
            steps=steps,
            updates=updates,
            steps_per_second=(steps - last_steps) / interval,
            updates_per_second=(updates - last_updates) / interval,
        )
