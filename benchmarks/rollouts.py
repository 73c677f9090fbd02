"""Token rollouts of any length, beside numpy and a multiprocessing.Queue: scripts/benchmark.sh rollouts"""

import argparse
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.checking import require
from benchmarks.timing import figure, machine, print_table, race

FIELDS = {"tokens": sr.Field("int32", (None,)), "logprobs": sr.Field("float32", (None,))}
BATCH, QUEUED = 64, 1024
Rollout = tuple[np.ndarray, np.ndarray]


def make_rollouts(count: int) -> list[Rollout]:
    rng = np.random.default_rng(0)
    lengths = rng.integers(500, 1501, count)
    return [(rng.integers(50_000, size=size, dtype=np.int32), rng.random(size, np.float32)) for size in lengths]


def _filled(manager: sr.Manager, rollouts: list[Rollout]) -> sr.Buffer:
    """With just the budget that they need, by the rule in the docs."""
    budget = sum(-(-(tokens.nbytes + logprobs.nbytes) // 120) * 128 for tokens, logprobs in rollouts)
    buffer = manager.create("b", FIELDS, capacity=len(rollouts), variable_bytes=budget)
    tokens, logprobs = zip(*rollouts, strict=True)
    buffer.writer().extend(tokens=tokens, logprobs=logprobs)
    require(len(buffer) == len(rollouts), "some rollouts did not fit")
    return buffer


def _row(what: str, other: str, theirs: float, ours: float) -> list[str]:
    return [what, other, figure(theirs), figure(ours), f"{ours / theirs:.2f}"]


def in_one_process(count: int, **timing: float) -> Iterator[list[str]]:
    rollouts, rng = make_rollouts(count), np.random.default_rng(0)
    with sr.Manager() as manager:
        buffer = _filled(manager, rollouts)
        own = sum(tokens.nbytes + logprobs.nbytes for tokens, logprobs in rollouts)
        yield _row(f"MB for {count:,} rollouts", "their own", own / 1e6, sr.Inspector(buffer).stats()["bytes"] / 1e6)

        def concatenate() -> list[np.ndarray]:
            chosen = [rollouts[at] for at in rng.integers(count, size=BATCH).tolist()]
            return [np.concatenate(arrays) for arrays in zip(*chosen, strict=True)]

        reader = buffer.reader(seed=0)
        batch = reader.sample(BATCH)
        require(np.array_equal(batch["tokens"][0], rollouts[batch.ids[0] - count][0]), "the tokens differ")
        times = race({"numpy": concatenate, "ours": lambda: reader.sample(BATCH)}, **timing)
        yield _row(f"µs to draw {BATCH}", "`np.concatenate`", *times.values())

        writer, kept, places = buffer.writer(), list(rollouts), itertools.cycle(range(count))
        source = itertools.cycle(make_rollouts(BATCH))

        def add() -> None:
            tokens, logprobs = next(source)
            writer.add(tokens=tokens, logprobs=logprobs)

        def copy_and_keep() -> None:
            tokens, logprobs = next(source)
            kept[next(places)] = tokens.copy(), logprobs.copy()

        def copy_and_drop() -> None:
            tokens, logprobs = next(source)
            tokens.copy(), logprobs.copy()

        times = race({"kept": copy_and_keep, "dropped": copy_and_drop, "ours": add}, **timing)
        yield _row("µs to add one", "`.copy()`, kept in a list as long", times["kept"], times["ours"])
        yield _row("µs to add one", "`.copy()`, dropped at once", times["dropped"], times["ours"])


def _to_queue(queue: Any, count: int) -> None:
    for rollout in itertools.islice(itertools.cycle(make_rollouts(BATCH)), count):
        queue.put(rollout)


def _to_buffer(buffer: sr.Buffer, count: int) -> None:
    writer = buffer.writer()
    for tokens, logprobs in itertools.islice(itertools.cycle(make_rollouts(BATCH)), count):
        writer.add(tokens=tokens, logprobs=logprobs)


def _moving(send: Callable[[Any, int], None], way: Any, receive: Callable[[], int], batches: int) -> float:
    """Microseconds a rollout, from the first batch's arrival."""
    process = multiprocessing.get_context("fork").Process(target=send, args=(way, (batches + 1) * BATCH))
    process.start()
    expected, started = receive(), time.perf_counter()
    tokens = sum(receive() for _ in range(batches))
    seconds = time.perf_counter() - started
    process.join()
    require(tokens == batches * expected, "tokens were lost")
    return seconds / (batches * BATCH) * 1e6


def between_processes(batches: int, rounds: int) -> list[str]:
    queue = multiprocessing.get_context("fork").Queue(QUEUED)
    with sr.Manager() as manager:
        buffer = manager.create("b", FIELDS, capacity=QUEUED, variable_bytes=QUEUED * 10_000, back_pressure="steps")
        reader = buffer.reader()
        theirs, ours = [], []
        for _ in range(rounds):
            theirs.append(_moving(_to_queue, queue, lambda: sum(len(queue.get()[0]) for _ in range(BATCH)), batches))
            ours.append(_moving(_to_buffer, buffer, lambda: len(reader.take(BATCH)["tokens"].values), batches))
    return _row("µs to move one to another process", "`multiprocessing.Queue`", *map(statistics.median, (theirs, ours)))


def measure(shrink: int, **timing: Any) -> list[list[str]]:
    return [*in_one_process(20_000 // shrink, **timing), between_processes(300 // shrink, timing["rounds"] // 2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="to try it: a twentieth of the rows, and short rounds")
    is_quick = parser.parse_args().quick
    print(f"Rollouts of 500 to 1,500 tokens, each with an int32 and a float32. {machine()}\n")
    rows = measure(20, rounds=3, turn=0.01) if is_quick else measure(1, rounds=15, turn=0.05)
    print_table(["what", "beside", "that", "this", "ratio"], rows)


if __name__ == "__main__":
    main()
