"""Image batches drawn by two threads, and into given arrays, beside a plain sample: scripts/benchmark.sh threads"""

import argparse
import contextlib
import dataclasses
import functools

import numpy as np

import shm_replay as sr
from benchmarks.agents.jobs import JOBS
from benchmarks.agents.with_shm_replay import filled
from benchmarks.checking import require
from benchmarks.scaling import full_buffer
from benchmarks.timing import figure, machine, print_table, race
from benchmarks.trajectories import frame, play_randomly, step_buffer, store
from benchmarks.workloads import WORKLOADS

SIZES = (256, 32)
WAYS = {"1 thread": (1, False), "2 threads": (2, False), "out=": (1, True), "2 threads, out=": (2, True)}


def compare(buffer: sr.Buffer, window: sr.Transitions | sr.Sequences | None, size: int, **timing: float) -> list[str]:
    """All ways have one seed, so their first batches must be the same."""
    with contextlib.ExitStack() as stack:
        expected, jobs = stack.enter_context(buffer.reader(window, seed=0)).sample(size), {}
        for way, (threads, is_given) in WAYS.items():
            reader = stack.enter_context(buffer.reader(window, seed=0, threads=threads))
            out = {name: np.zeros_like(values) for name, values in expected.items()} if is_given else None
            jobs[way] = functools.partial(reader.sample, size, out=out)
            batch = jobs[way]()
            require(all(np.array_equal((out or batch)[name], expected[name]) for name in expected), f"{way} differs")
        plain, *others = race(jobs, **timing).values()
    megabytes = sum(values.nbytes for values in expected.values()) / 1e6
    return [str(size), *map(figure, (megabytes, plain, *others)), *(f"{time / plain:.2f}" for time in others)]


def measure(shrink: int, **timing: float) -> list[list[str]]:
    image = dataclasses.replace(WORKLOADS["image"], capacity=WORKLOADS["image"].capacity // shrink)
    episodes, _ = play_randomly("Pong", image.capacity // 4)
    rows = []
    with sr.Manager() as manager:
        buffer = full_buffer(manager, "flat", image)
        rows += [["flat rows of (4, 84, 84)", *compare(buffer, None, size, **timing)] for size in SIZES]
    for name, budget in [("raw", None), ("lz4", 50_000_000)]:
        with sr.Manager() as manager:
            buffer = step_buffer(manager, name, frame(bool(budget)), image.capacity, budget)
            store(buffer, episodes * 4)
            window = sr.Transitions(frame_stack=4)
            rows += [[f"stacks of 4 Pong frames, {name}", *compare(buffer, window, size, **timing)] for size in SIZES]
    with contextlib.ExitStack() as stack:
        job = JOBS["images"].shrunk(shrink)
        times = compare(filled(job, stack), sr.Sequences(job.span), job.size, **timing)
    return [*rows, [f"sequences of {job.span} {job.workload.name}", *times]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="to try it: a twentieth of the rows, and short rounds")
    rows = measure(20, rounds=3, turn=0.01) if parser.parse_args().quick else measure(1, rounds=15, turn=0.05)
    print(f"Microseconds a prioritized sample, and that over one thread's. {machine()}\n")
    print_table(["rows", "batch", "MB", *WAYS, *(f"{way} / 1 thread" for way in list(WAYS)[1:])], rows)


if __name__ == "__main__":
    main()
