"""Replay schemes against a plain batch of the same bytes, on full buffers: python -m benchmarks.schemes"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import shm_replay as sr
from benchmarks.timing import Job, figure, machine, print_table
from benchmarks.workloads import ALPHA, BATCH, WORKLOADS, Workload
from shm_replay.recipes import MixIn, Mixture

RATIO = 0.66


class Case(NamedTuple):
    draw: Callable[[], sr.Batch]
    prepare: Job = lambda: None  # the samplers' part, before each draw and off the clock


def mix_in(buffer: sr.Buffer, workload: Workload) -> Case:
    reader, writer = buffer.reader(), buffer.writer()
    while reader.take(BATCH, at_least=0).size:
        pass
    mix, rows = MixIn(reader, replay_ratio=RATIO), workload.rows(np.arange(int(BATCH * (1 - RATIO)) + 1))
    return Case(lambda: mix.sample(BATCH), lambda: writer.extend(rows))


def mixture(buffer: sr.Buffer, workload: Workload) -> Case:
    both = Mixture([buffer.reader(), buffer.reader()], shares=[1, 3])
    return Case(lambda: both.sample(BATCH))


CASES = [mix_in, mixture]


def _microseconds(case: Case, turn: float) -> float:
    """As timing.race does for one turn, but with the clock stopped during `prepare`."""
    spent, calls = 0.0, 0
    while spent < turn:
        case.prepare()
        start = time.perf_counter()
        case.draw()
        spent, calls = spent + time.perf_counter() - start, calls + 1
    return spent / calls * 1e6


def measure(workload: Workload, priority: sr.Prioritized | None, rounds: int = 9) -> list[list[str]]:
    with sr.Manager() as manager:
        fields = {name: sr.Field(dtype, shape) for name, (dtype, shape) in workload.columns.items()}
        buffer = manager.create("rows", fields, capacity=workload.capacity, priority=priority)
        with buffer.writer() as writer:
            for start in range(0, workload.capacity, 1000):
                writer.extend(workload.rows(start + np.arange(1000)))
        reader, rows = buffer.reader(), []
        plain = Case(lambda: reader.sample(BATCH))
        for make in CASES:
            case = make(buffer, workload)
            turns = [(_microseconds(case, 0.05), _microseconds(plain, 0.05)) for _ in range(rounds)]
            ours, base = map(statistics.median, zip(*turns, strict=True))
            case.prepare()
            batch = case.draw()
            assert batch.size == BATCH
            workload.check(dict(batch))
            draws = "prioritized" if priority else "uniform"
            rows.append([make.__name__, workload.name, draws, figure(ours), figure(base), f"{ours / base:.2f}"])
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    rows = [
        row
        for workload in parser.parse_args().workloads
        for priority in (None, sr.Prioritized(ALPHA))
        for row in measure(WORKLOADS[workload], priority)
    ]
    print(f"Microseconds for a batch of {BATCH}. {machine()}\n")
    print_table(
        ["scheme", "workload", "draws", "scheme's batch", "plain batch", "ratio"], sorted(rows, key=lambda r: r[0])
    )


if __name__ == "__main__":
    main()
