"""Saving and loading a large buffer while a sampler writes, beside numpy: python -m benchmarks.checkpoints"""

import argparse
import contextlib
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import multiprocess
import numpy as np

import shm_replay as sr
from benchmarks.timing import machine, print_table
from benchmarks.workloads import WORKLOADS, Workload

STEPS_A_SECOND = {"small": 100_000, "medium": 20_000, "image": 2_000}


def private_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon"))


def cost(warm_bytes: int, job: Callable[[], object]) -> tuple[float, int]:
    """Seconds, and the most private memory gained meanwhile."""
    # A virtual machine may have given its free memory back, and then charges whoever touches it first.
    np.ones(warm_bytes, np.uint8)
    before, peak, done = private_bytes(), [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], private_bytes() - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    job()
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    return seconds, peak[0]


def keep_writing(buffer: sr.Buffer, workload: Workload) -> None:
    rows = workload.rows(np.arange(STEPS_A_SECOND[workload.name] // 100))
    with contextlib.suppress(sr.Closed), buffer.writer() as writer:
        while True:
            writer.extend(rows)
            time.sleep(0.01)


def numpy_save(array: np.ndarray, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, array)
        file.flush()
        os.fsync(file.fileno())


def measure(workload: Workload, size: int, folder: Path, rounds: int) -> list[list[str]]:
    fields = {name: sr.Field(*column) for name, column in workload.columns.items()}
    rows = workload.rows(np.arange(1000))
    capacity = size // (32 + sum(field.nbytes for field in fields.values()))
    costs: dict[str, list[tuple[float, int]]] = {"save": [], "np.save": [], "load": [], "np.load": []}
    ours, theirs = folder / "ours.npz", folder / "theirs.npy"
    with sr.Manager() as manager:
        buffer = manager.create("b", fields, capacity=capacity, priority=sr.Prioritized())
        with buffer.writer() as writer:
            while not buffer.full:
                writer.extend(rows)
        sampler = multiprocess.get_context("fork").Process(target=keep_writing, args=(buffer, workload), daemon=True)
        sampler.start()
        same_bytes = np.ones(size, np.uint8)
        for _ in range(rounds):
            ours.unlink(missing_ok=True)
            theirs.unlink(missing_ok=True)
            costs["save"].append(cost(2 * size, lambda: buffer.save(ours)))
            costs["np.save"].append(cost(2 * size, lambda: numpy_save(same_bytes, theirs)))
            with sr.Manager() as other:
                costs["load"].append(cost(2 * size, lambda other=other: other.load("b", ours)))
                workload.check(sr.attach(f"{other.name}/b").reader(uniform=True).sample(256))
            costs["np.load"].append(cost(2 * size, lambda: np.load(theirs)))
    sampler.join(60)
    seconds = {name: statistics.median(time for time, _ in each) for name, each in costs.items()}
    return [
        [
            workload.name,
            job,
            f"{seconds[job]:.2f}",
            f"{seconds[f'np.{job}']:.2f}",
            f"{seconds[job] / seconds[f'np.{job}']:.2f}",
            f"{max(memory for _, memory in costs[job]) / 1e6:.0f}",
        ]
        for job in ("save", "load")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=["small", "image"])
    parser.add_argument("--bytes", type=float, default=2e9)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        rows = [
            row
            for name in arguments.workloads
            for row in measure(WORKLOADS[name], int(arguments.bytes), Path(folder), arguments.rounds)
        ]
    print(f"{machine()}\n")
    print_table(["workload", "job", "seconds", "numpy's seconds", "ratio", "private MB"], rows)


if __name__ == "__main__":
    main()
