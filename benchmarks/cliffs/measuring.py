"""A call's mean processor time, and how much it gave."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import shm_replay as sr
from benchmarks.timing import Job

GROUP_SECONDS = 20e-6  # quick calls are timed in groups of this long, or the clock would cost more than they do
LONG_SECONDS = 0.3
ROW_BYTES = 128  # about a step of these buffers, with its bookkeeping


class Prepared(NamedTuple):
    job: Job
    prepare: Job  # before each call, and off the clock


class Steps(int):
    """What a job returns if its output is not in memory, as an export's is not."""


class Cost(NamedTuple):
    seconds: float  # the mean of a call
    steps: float  # in its output
    gathered: bool  # the output is a batch, so each of its steps may have missed the cache
    slowest: float  # with the warm-up's calls
    warm_up: float = 0.0


def steps_in(output: Any) -> int:
    if isinstance(output, Steps):
        return output
    if isinstance(output, sr.Saved):
        return output.steps
    if isinstance(output, np.ndarray):
        return output.size
    if isinstance(output, Mapping) and hasattr(output, "ids"):
        return int(np.prod(output["reward"].shape)) if "reward" in output else len(output.ids)
    return 0


def _turn(job: Job, prepare: Job | None, seconds: float) -> tuple[Cost, float]:
    """The cost, and the time used. Preparing may cut a turn short, to three times its length by the wall's clock."""
    spent = slowest = 0.0
    calls, steps, group, deadline = 0, 0, 1, time.monotonic() + 3 * seconds
    while not calls or (spent < seconds and not (prepare and time.monotonic() > deadline)):
        if prepare:
            prepare()
        start = time.process_time()
        for _ in range(group):
            output = job()
        took = time.process_time() - start
        spent, slowest, calls = spent + took, max(slowest, took), calls + group
        steps, gathered = steps + steps_in(output) * group, isinstance(output, Mapping)
        del output  # freeing a large batch is not the next call's cost
        if took < GROUP_SECONDS and not prepare:
            group *= 2
    return Cost(spent / calls, steps / calls, gathered, slowest), spent


def measure(made: Job | Prepared, turn: float, acceptable: Callable[[Cost], bool], patience: float) -> Cost:
    """The mean over one turn, after a warm-up of a third of that.

    A buffer may do work once that spares it later, such as folding new rows into a tree. So the warm-up lasts half as
    long again as the cost was not acceptable, up to `patience` seconds. A long call that is acceptable cold is not
    repeated.
    """
    job, prepare = made if isinstance(made, Prepared) else (made, None)
    warm_up = too_dear_until = slowest = 0.0
    deadline = time.monotonic() + 3 * patience
    while not warm_up or (warm_up < min(1.5 * too_dear_until, patience) and time.monotonic() < deadline):
        cost, spent = _turn(job, prepare, turn / 3)
        slowest = max(slowest, cost.slowest)
        if not acceptable(cost):
            too_dear_until = warm_up + spent
        elif cost.seconds > LONG_SECONDS:
            return cost._replace(slowest=slowest, warm_up=warm_up)
        warm_up += spent
    cost, _ = _turn(job, prepare, turn)
    return cost._replace(slowest=max(slowest, cost.slowest), warm_up=warm_up)


def gather_seconds(rows: int, turn: float) -> float:
    """What numpy takes to copy one random row out of so many. It grows with `rows` only through cache misses."""
    table, rng = np.ones((rows, ROW_BYTES), np.uint8), np.random.default_rng(0)
    picks = np.zeros(1024, int)

    def pick() -> None:
        picks[:] = rng.integers(rows, size=len(picks))

    return measure(Prepared(lambda: table.take(picks, axis=0), pick), turn, lambda _: True, 0).seconds / len(picks)


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """For a call that never returns. A timer of processor time would make that clock coarse."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"no answer after {seconds:g} s")

    handler, timer = signal.signal(signal.SIGALRM, give_up), signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
