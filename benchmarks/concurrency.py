"""Writers and learners at once, each in its own process and flat out: python -m benchmarks.concurrency"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import multiprocess
import numpy as np

import shm_replay as sr
from benchmarks.scaling import SMALL, add, cycle, full_buffer
from benchmarks.timing import Job, figure, machine, print_table, race
from benchmarks.workloads import BATCH

SECONDS, ROUNDS = 0.5, 5
MakeJob = Callable[[sr.Buffer], Job]


def uniform(buffer: sr.Buffer) -> Job:
    reader = buffer.reader(uniform=True)
    return lambda: reader.sample(BATCH)


def work(make: MakeJob, buffer: sr.Buffer, start: float, results: Any) -> None:
    """Sends the calls a second, and then the 99th percentile of their times, measured apart as that costs time."""
    job, clock = make(buffer), time.perf_counter
    job()
    time.sleep(max(start - clock(), 0))
    calls = 0
    while clock() < start + SECONDS:
        for _ in range(50):
            job()
        calls += 50
    rate, times = calls / (clock() - start), []
    while (before := clock()) < start + 1.5 * SECONDS or not times:
        job()
        times.append(clock() - before)
    results.send((rate, np.percentile(times, 99) * 1e6))


def run(buffer: sr.Buffer, jobs: list[MakeJob]) -> list[tuple[float, float]]:
    context, start = multiprocess.get_context("fork"), time.perf_counter() + 0.15
    pipes = [context.Pipe() for _ in jobs]
    workers = [
        context.Process(target=work, args=(job, buffer, start, pipe[1]), daemon=True)
        for job, pipe in zip(jobs, pipes, strict=True)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
        if worker.exitcode != 0:
            raise RuntimeError("a worker failed")
    return [ours.recv() for ours, _ in pipes]


CASES: dict[str, list[MakeJob]] = {
    "1 writer": [add],
    "1 learner": [cycle],
    "1 writer, 1 learner": [add, cycle],
    "2 writers": [add] * 2,
    "2 learners": [cycle] * 2,
    "4 writers, 2 learners": [add] * 4 + [cycle] * 2,
    "1 uniform learner": [uniform],
    "2 uniform learners": [uniform] * 2,
}


def columns(rounds: list[list[tuple[float, float]]], chosen: list[bool], rows_a_call: int) -> list[str]:
    if not any(chosen):
        return ["", ""]
    each = [np.array(results)[chosen] for results in rounds]
    rate = statistics.median(results[:, 0].sum() * rows_a_call / 1e6 for results in each)
    return [figure(rate), figure(statistics.median(results[:, 1].max() for results in each))]


def hold_times(buffer: sr.Buffer) -> list[list[str]]:
    """Upper bounds of the time under the lock: calls that do little else."""
    reader, writer = buffer.reader(fields=[], seed=0), buffer.writer()
    priorities, rows = np.ones(BATCH, np.float32), SMALL.rows(np.arange(10_000))
    (drawing,) = race({"cycle": lambda: reader.update_priorities(reader.sample(BATCH).ids, priorities)}).values()
    times = []
    for _ in range(200):
        writer.extend(rows)
        written = time.perf_counter()
        reader.sample(1)
        times.append((time.perf_counter() - written) / 10_000)
    folding = np.median(times) * 1e6
    return [
        [f"drawing and updating {BATCH}, with no fields", figure(drawing)],
        ["folding in a new row", f"{folding:.4f}"],
    ]


def main() -> None:
    with sr.Manager() as manager:
        buffer = full_buffer(manager, "b", SMALL)
        rounds = [{name: run(buffer, jobs) for name, jobs in CASES.items()} for _ in range(ROUNDS)]
        SMALL.check(buffer.reader().sample(10_000))
        held = hold_times(buffer)
    rows = []
    for name, jobs in CASES.items():
        results, writes = [each[name] for each in rounds], [job is add for job in jobs]
        rows.append([name, *columns(results, writes, 1), *columns(results, [not each for each in writes], BATCH)])
    print(f"The small workload. {machine()}\n")
    print_table(["processes", "M adds/s", "add, p99 µs", "M rows drawn/s", "batch, p99 µs"], rows)
    print_table(["under the lock, at most", "µs"], held)


if __name__ == "__main__":
    main()
