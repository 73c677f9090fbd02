"""How a call's time changes with batch size and capacity, and what memory and start-up cost.

python -m benchmarks.scaling
"""

import contextlib
import statistics
import subprocess
import sys
from dataclasses import replace

import numpy as np

import shm_replay as sr
from benchmarks.timing import Job, figure, machine, print_table, race
from benchmarks.workloads import ALPHA, BATCH, BETA, EXTEND, WORKLOADS, Workload
from shm_replay.replay.schema.spec import BufferSpec

SMALL = WORKLOADS["small"]
QUICK = {"rounds": 15, "turn": 0.02}


def fields_of(workload: Workload) -> dict[str, sr.Field]:
    return {name: sr.Field(*column) for name, column in workload.columns.items()}


def full_buffer(manager: sr.Manager, name: str, workload: Workload, *, prioritized: bool = True) -> sr.Buffer:
    priority = sr.Prioritized(ALPHA) if prioritized else None
    buffer = manager.create(name, fields_of(workload), capacity=workload.capacity, priority=priority)
    rows = workload.rows(np.arange(1000))
    with buffer.writer() as writer:
        while not buffer.full:
            writer.extend(rows)
    return buffer


def cycle(buffer: sr.Buffer, size: int = BATCH) -> Job:
    reader, priorities = buffer.reader(seed=0), np.random.default_rng(0).random(size, np.float32) + 0.01
    return lambda: reader.update_priorities(reader.sample(size, beta=BETA).ids, priorities)


def add(buffer: sr.Buffer) -> Job:
    writer, (obs, next_obs) = buffer.writer(), SMALL.rows(np.arange(1, 3))["obs"]
    return lambda: writer.add(obs=obs, next_obs=next_obs, action=1, reward=1.0, done=False)


def extend(buffer: sr.Buffer) -> Job:
    writer, rows = buffer.writer(), SMALL.rows(np.arange(EXTEND))
    return lambda: writer.extend(**rows)


def batch_sizes() -> None:
    arrays, rng, rows = SMALL.rows(np.arange(SMALL.capacity)), np.random.default_rng(0), []

    def numpy_batch(size: int) -> dict[str, np.ndarray]:
        places = rng.integers(SMALL.capacity, size=size)
        return {name: array.take(places, axis=0) for name, array in arrays.items()}

    with sr.Manager() as manager:
        buffer, reader = full_buffer(manager, "a", SMALL), full_buffer(manager, "b", SMALL, prioritized=False).reader()
        for size in (32, 256, 2048):
            jobs = {
                "cycle": cycle(buffer, size),
                "uniform": lambda size=size: reader.sample(size),
                "numpy": lambda size=size: numpy_batch(size),
            }
            ours, uniform, theirs = race(jobs, **QUICK).values()
            rows.append([f"{size:,}", *map(figure, (ours, uniform, theirs, ours / theirs, uniform / theirs))])
        SMALL.check(reader.sample(BATCH))
    print_table(["batch", "cycle", "uniform", "numpy", "cycle / numpy", "uniform / numpy"], rows)


def capacities() -> None:
    with sr.Manager() as manager:
        buffers = {
            f"{10**power:,}": full_buffer(manager, str(power), replace(SMALL, capacity=10**power))
            for power in range(4, 8)
        }
        times = [race({name: job(buffer) for name, buffer in buffers.items()}, **QUICK) for job in (cycle, add, extend)]
        for buffer in buffers.values():
            SMALL.check(buffer.reader().sample(BATCH))
    print_table(
        ["capacity", "cycle", "add", "extend"], [[name, *(figure(each[name]) for each in times)] for name in buffers]
    )


def bookkeeping() -> None:
    """Bytes a row beyond its values. This is the segment's size, and allocates nothing."""
    rows = []
    for name, settings in {
        "uniform": {},
        "one tree": {"priority": sr.Prioritized()},
        "one tree, episodic": {"priority": sr.Prioritized(), "episodic": True},
    }.items():
        spec = BufferSpec(fields_of(SMALL), capacity=SMALL.capacity, **settings)
        values = sum(leaf.field.nbytes for leaf in spec.schema.columns)
        rows.append([name, figure(spec.nbytes / spec.capacity - values)])
    print_table(["buffer", "bookkeeping, bytes a row"], rows)


_START = """
import sys, time
start = time.perf_counter()
import numpy
with_numpy = time.perf_counter()
import shm_replay as sr
imported = time.perf_counter()
buffer = sr.attach(sys.argv[1])
attached = time.perf_counter()
buffer.reader().sample(256)
print(with_numpy - start, imported - with_numpy, attached - imported, time.perf_counter() - attached)
"""


def start_up() -> None:
    with contextlib.ExitStack() as stack:
        buffer = full_buffer(stack.enter_context(sr.Manager()), "b", SMALL)
        buffer.reader().sample(1)
        command = [sys.executable, "-c", _START, buffer.address]
        runs = [map(float, subprocess.check_output(command, timeout=60).split()) for _ in range(7)]
    times = [figure(1000 * statistics.median(each)) for each in zip(*runs, strict=True)]
    print_table(["import numpy, ms", "then shm_replay", "attach", "first batch"], [times])


def main() -> None:
    print(f"The small workload; microseconds a call. {machine()}\n")
    for part in (batch_sizes, capacities, bookkeeping, start_up):
        part()


if __name__ == "__main__":
    main()
