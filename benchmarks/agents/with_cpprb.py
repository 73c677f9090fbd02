"""cpprb's PrioritizedReplayBuffer, for one process.

`Nstep` sums the returns when steps are added, which is not timed, so it draws ready-made rows. It follows one stream,
so it is given whole episodes. Its `done` leaves the last of the n steps out, so that is not checked. `next_of` stores
an observation once, but gives only the very next one, so 3-step rows store both. It has no sequences that start at any
step, and no nested fields: it is handed those flattened.
"""

from contextlib import ExitStack
from typing import Any

import numpy as np
from cpprb import PrioritizedReplayBuffer

from benchmarks.agents.jobs import ADD_CAPACITY, GAMMA, Drawing, as_stored, flattened
from benchmarks.agents.ways import Adder, Drawer
from benchmarks.contenders import Rows
from benchmarks.timing import Job
from benchmarks.workloads import ALPHA, BETA


def _layout(row: Rows) -> Rows:
    return {name: {"dtype": as_stored(value).dtype, "shape": np.shape(value) or 1} for name, value in row.items()}


def _drawer(job: Drawing, **options: Any) -> Drawer:
    layout = _layout(job.steps(np.array(0)))
    if "next_of" in options:
        del layout["next_obs"]
    if "Nstep" in options:
        layout["done"]["dtype"] = np.float32  # it does arithmetic on them
    buffer, size = PrioritizedReplayBuffer(job.workload.capacity, layout, alpha=ALPHA, **options), job.size
    for episode in job.by_episode():
        buffer.add(**episode)
        buffer.on_episode_end()

    def cycle(priorities: np.ndarray) -> Job:
        def call() -> Rows:
            batch = buffer.sample(size, beta=BETA)
            buffer.update_priorities(batch["indexes"], priorities)
            return batch

        return call

    return Drawer(cycle, dict, lacks=("done",) if "Nstep" in options else ())


def drawers(job: Drawing, _: ExitStack) -> dict[str, Drawer]:
    if job.sequences:
        return {}
    if job.span == 1:
        return {"next_of": _drawer(job, next_of="obs"), "next_obs stored": _drawer(job)}
    return {"Nstep": _drawer(job, Nstep={"size": job.span, "gamma": GAMMA, "rew": "reward", "next": "next_obs"})}


def adder(example: Rows, _: ExitStack) -> Adder:
    buffer = PrioritizedReplayBuffer(ADD_CAPACITY, _layout(flattened(example)), alpha=ALPHA)
    is_nested = isinstance(example["obs"], dict)

    def add(row: Rows) -> Job:
        flat = flattened(row) if is_nested else row
        return lambda: buffer.add(**flat)

    return Adder(add, lambda count: {name: values[:count] for name, values in buffer.get_all_transitions().items()})
