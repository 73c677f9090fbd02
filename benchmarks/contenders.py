"""A buffer behind the benchmark's three jobs: ours, and the numpy baseline. The others are in peers.py."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.timing import Job
from benchmarks.workloads import ALPHA, BATCH, BETA, EXTEND, Workload

Rows = dict[str, Any]


@dataclass
class Contender:
    store: Callable[..., object]  # many rows, by keyword
    add: Callable[..., object]
    cycle: Callable[[np.ndarray], dict[str, np.ndarray]]  # samples, gives the rows these priorities, returns them

    def fill(self, workload: Workload) -> None:
        for start in range(0, workload.capacity, 1000):
            self.store(**workload.rows(np.arange(start, min(start + 1000, workload.capacity))))

    def jobs(self, workload: Workload) -> dict[str, Job]:
        rows = workload.rows(np.arange(EXTEND))
        obs, next_obs = rows["obs"][1], rows["next_obs"][1]
        priorities = np.random.default_rng(0).random(BATCH, np.float32) + 0.01
        add, store, cycle = self.add, self.store, self.cycle
        return {
            "cycle": lambda: cycle(priorities),
            "add": lambda: add(obs=obs, next_obs=next_obs, action=1, reward=1.0, done=False),
            "extend": lambda: store(**rows),
        }

    def unpack(self, batch: Any) -> Rows:
        """What `cycle` returned, under the workload's names."""
        return batch


Maker = Callable[[Workload, contextlib.ExitStack], Contender]


def _open(workload: Workload, stack: contextlib.ExitStack, **options: Any) -> tuple[sr.Writer, sr.Reader]:
    fields = {name: sr.Field(*column) for name, column in workload.columns.items()}
    manager = stack.enter_context(sr.Manager())
    buffer = manager.create("rows", fields, capacity=workload.capacity, **options)
    return stack.enter_context(buffer.writer()), stack.enter_context(buffer.reader(seed=0))


def ours(workload: Workload, stack: contextlib.ExitStack) -> Contender:
    writer, reader = _open(workload, stack, priority=sr.Prioritized(ALPHA))

    def cycle(priorities: np.ndarray) -> sr.Batch:
        batch = reader.sample(BATCH, beta=BETA)
        reader.update_priorities(batch.ids, priorities)
        return batch

    return Contender(writer.extend, writer.add, cycle)


def ours_uniform(workload: Workload, stack: contextlib.ExitStack) -> Contender:
    writer, reader = _open(workload, stack)
    return Contender(writer.extend, writer.add, lambda _: reader.sample(BATCH))


def plain_numpy(workload: Workload, _: contextlib.ExitStack) -> Contender:
    """What people write themselves: an array per field, one process, uniform draws and no priorities."""
    capacity = workload.capacity
    arrays = {name: np.zeros((capacity, *shape), dtype) for name, (dtype, shape) in workload.columns.items()}
    all_obs, all_next_obs, actions, rewards, dones = arrays.values()
    rng = np.random.default_rng(0)
    head = 0

    def add(obs, next_obs, action, reward, done):
        nonlocal head
        all_obs[head], all_next_obs[head] = obs, next_obs
        actions[head], rewards[head], dones[head] = action, reward, done
        head = (head + 1) % capacity

    def store(**rows):
        nonlocal head
        count = len(rows["action"])
        places = slice(head, head + count) if head + count <= capacity else np.arange(head, head + count) % capacity
        for name, values in rows.items():
            arrays[name][places] = values
        head = (head + count) % capacity

    def cycle(_: np.ndarray) -> dict[str, np.ndarray]:
        places = rng.integers(capacity, size=BATCH)
        return {name: array.take(places, axis=0) for name, array in arrays.items()}

    return Contender(store, add, cycle)
