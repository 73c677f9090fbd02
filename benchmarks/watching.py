"""What looking costs: python -m benchmarks.watching [--gigabytes 7]"""

import argparse
import contextlib
import os
import pty
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import multiprocess
import numpy as np

import shm_replay as sr
from benchmarks.timing import machine, print_table

COMMAND = [sys.executable, "-m", "shm_replay"]
FRAME = (84, 84)
TURN = 1.0  # top's interval, so that every watched turn has a report in it


def collect(buffer: sr.Buffer) -> None:
    writer, obs = buffer.writer(), np.zeros(4, np.float32)
    while True:
        writer.add(obs=obs, reward=1.0)


def learn(buffer: sr.Buffer) -> None:
    reader, priorities = buffer.reader(), np.random.default_rng(0).random(256)
    while True:
        reader.update_priorities(reader.sample(256).ids, priorities)


@contextlib.contextmanager
def busy(buffer: sr.Buffer) -> Iterator[None]:
    """A sampler and a learner that do nothing else, so that all that they lose shows."""
    spawn = multiprocess.get_context("spawn")
    workers = [spawn.Process(target=job, args=(buffer,), daemon=True) for job in (collect, learn)]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


@contextlib.contextmanager
def top_on_a_terminal(run: str) -> Iterator["subprocess.Popen[bytes]"]:
    """Yields once it has drawn a page."""
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "160", "LINES": "50"}
    top = subprocess.Popen([*COMMAND, "top", run], stdin=subprocess.DEVNULL, stdout=terminal, env=env)
    os.close(terminal)

    def drain() -> None:
        with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
            while file.read(1 << 16):
                pass

    try:
        os.read(screen, 1)
        threading.Thread(target=drain, daemon=True).start()
        yield top
    finally:
        top.kill()
        top.wait()


def cpu_seconds(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def rates(view: sr.Inspector) -> np.ndarray:
    before, start = view.stats(), time.perf_counter()
    time.sleep(TURN)
    after, seconds = view.stats(), time.perf_counter() - start
    return np.array([after[name] - before[name] for name in ("added", "sampled")]) / seconds


def cost_of_top(pairs: int) -> None:
    fields = {"obs": sr.Field("float32", (4,)), "reward": sr.Field("float32")}
    turns: dict[bool, list[Any]] = {False: [], True: []}
    with sr.Manager() as manager:
        buffer = manager.create("main", fields, capacity=1_000_000, priority=sr.Prioritized())
        view = sr.Inspector(buffer.address)
        with busy(buffer), top_on_a_terminal(manager.name) as top:
            deadline = time.monotonic() + 20
            while not (buffer.full and view.stats()["sampled"]) and time.monotonic() < deadline:
                time.sleep(0.1)
            cpu = cpu_seconds(top.pid)
            for pair in range(pairs):
                for watched in (pair % 2 == 0, pair % 2 == 1):  # in both orders, so that a drift cancels
                    top.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
                    turns[watched].append(rates(view))
            cpu = cpu_seconds(top.pid) - cpu
    alone, watched = np.array(turns[False]), np.array(turns[True])
    lost = 100 * (1 - watched / alone)
    errors = lost.std(axis=0, ddof=1) / pairs**0.5
    print_table(
        ["Rows a second", "Unwatched", "Watched", "Lost, with its standard error"],
        [
            [name, f"{alone[:, at].mean():,.0f}", f"{watched[:, at].mean():,.0f}", f"{mean:.1f}% ± {errors[at]:.1f}"]
            for at, (name, mean) in enumerate(zip(("Added", "Sampled"), lost.mean(axis=0), strict=True))
        ],
    )
    print(f"top itself used {cpu / (pairs * TURN):.2%} of one core.\n")


def private_bytes(pid: int) -> int:
    """Anonymous memory and page tables. The buffer's own pages are shared."""
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("RssAnon", "VmPTE")))
    return 0


def most_private_bytes(arguments: list[str]) -> str:
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, private_bytes(process.pid))
            time.sleep(0.001)
    return "failed" if process.returncode else f"{peak / 1e6:.0f} MB"


def seconds_of(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([*COMMAND, *arguments], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def large_buffer(gigabytes: float) -> None:
    frames = np.zeros((256, *FRAME), np.uint8)
    with sr.Manager() as manager:
        rows = max(int(gigabytes * 1e9) // frames[0].nbytes, len(frames))
        buffer = manager.create("main", {"obs": sr.Field("uint8", FRAME)}, capacity=rows, priority=sr.Prioritized())
        with buffer.writer() as writer:
            while not buffer.full:
                writer.extend(obs=frames)
        times = [seconds_of(["ls"]) for _ in range(7)]
        print(f"ls answers in {statistics.median(times):.2f} s (at most {max(times):.2f} s).\n")
        commands = [["ls"], ["top", manager.name, "--once"], ["tail", buffer.address]]
        print_table(
            ["Command", f"Private memory, on a full buffer of {gigabytes:g} GB"],
            [[f"`{each[0]}`", most_private_bytes(each)] for each in commands],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=7, help="the size of the large buffer")
    parser.add_argument("--pairs", type=int, default=14, help="of watched and unwatched turns, of a second each")
    arguments = parser.parse_args()
    print(machine(), end="\n\n")
    cost_of_top(max(arguments.pairs, 2))
    large_buffer(arguments.gigabytes)


if __name__ == "__main__":
    main()
