"""A time counts only if the buffer did the work: these checks raise AssertionError if it did not."""

import contextlib
import dataclasses

import numpy as np

from benchmarks.contenders import Contender, Maker
from benchmarks.workloads import BATCH, EXTEND, Workload

_CAPACITY = 4 * BATCH  # small enough to overwrite row by row, large enough that a batch misses most rows


def require(holds: bool | np.bool_, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


def draw(contender: Contender, workload: Workload, priority: float = 1.0) -> np.ndarray:
    """Run one cycle, check every field of its batch, and give the rows' numbers."""
    batch = contender.unpack(contender.cycle(np.full(BATCH, priority, np.float32)))
    numbers = np.array(batch["action"]).reshape(-1)
    require(len(numbers) == BATCH, f"a batch has {len(numbers)} rows, not {BATCH}")
    workload.check(batch)
    return numbers


def check_filled(contender: Contender, workload: Workload) -> None:
    """After `fill`, draws must come from all over the buffer."""
    quarters = set((draw(contender, workload) * 4 // workload.capacity).tolist())
    require(quarters == {0, 1, 2, 3}, "draws do not cover the rows that were stored")


def check_jobs(make: Maker, workload: Workload, *, prioritized: bool) -> None:
    """On a small buffer of its own, see that each job that is timed has its effect."""
    workload = dataclasses.replace(workload, capacity=_CAPACITY)
    with contextlib.ExitStack() as stack:
        contender = make(workload, stack)
        contender.fill(workload)
        check_filled(contender, workload)
        if prioritized:
            favoured = draw(contender, workload, priority=1e6)
            require(np.isin(draw(contender, workload), favoured).mean() > 0.9, "draws do not follow the priorities")

        jobs = contender.jobs(workload)
        for _ in range(_CAPACITY):
            jobs["add"]()
        require((draw(contender, workload) == 1).all(), "add did not replace the oldest rows")
        for _ in range(_CAPACITY // EXTEND):
            jobs["extend"]()
        numbers = draw(contender, workload)
        require(EXTEND // 2 <= numbers.max() < EXTEND, "extend did not replace the oldest rows")
