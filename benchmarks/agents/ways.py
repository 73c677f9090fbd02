"""What each side gives the benchmark.

A side is a module with `drawers(job, stack)`, which returns its ways to do a Drawing by name, if it has any, and
`adder(example, stack)`. It may have a `recorder(job, stack)`; if not, a plain loop gives each step to its adder.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.contenders import Rows
from benchmarks.timing import Job


@dataclass(frozen=True)
class Drawer:
    cycle: Callable[[np.ndarray], Job]  # given priorities: the timed call, which returns the side's own batch
    unpack: Callable[[Any], Rows]  # that batch as obs, next_obs, action, reward, done, and any mask
    prioritized: bool = True
    lacks: tuple[str, ...] = ()  # fields that the side does not give for the whole window


@dataclass(frozen=True)
class Adder:
    add: Callable[[Rows], Job]  # given a row: the timed call
    first: Callable[[int], Rows]  # the oldest rows, flattened


@dataclass(frozen=True)
class Recorder:
    step: Job
    first: Callable[[int], Rows] | None  # None for the bare step, which stores nothing
