"""Timing side by side. Speeds on a shared machine drift, so contenders take turns and medians are compared."""

import itertools
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from benchmarks import processor

Job = Callable[[], object]


def _seconds(job: Job, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        job()
    return time.perf_counter() - start


def race(jobs: Mapping[str, Job], *, rounds: int = 9, turn: float = 0.1) -> dict[str, float]:
    """Microseconds a call: the median over `rounds`, in each of which every job runs for about `turn` seconds."""
    calls = {}
    for name, job in jobs.items():
        count = 1
        job()
        while (spent := _seconds(job, count)) < turn / 4:
            count *= 2
        calls[name] = max(round(count * turn / spent), 1)
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            times[name].append(_seconds(job, calls[name]) / calls[name] * 1e6)
            # One stall while counting would otherwise leave a job with short turns, all on cold caches.
            calls[name] = max(round(turn * 1e6 / min(times[name])), 1)
    return {name: statistics.median(values) for name, values in times.items()}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, ready for the docs."""
    for row in itertools.chain([head, ["---"] * len(head)], rows):
        print(f"| {' | '.join(row)} |", flush=True)
    print(flush=True)


def machine() -> str:
    return f"{processor.describe()}, Python {platform.python_version()}, numpy {np.__version__}"
