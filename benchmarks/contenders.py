"""Each buffer behind the same three jobs, used as its documentation advises."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import shm_replay as sr
from benchmarks.timing import Job
from benchmarks.workloads import ALPHA, BATCH, BETA, EXTEND, Workload


@dataclass
class Contender:
    store: Callable[..., object]  # many rows, by keyword
    add: Callable[..., object]
    cycle: Callable[[np.ndarray], dict[str, np.ndarray]]  # samples, gives the rows these priorities, returns them

    def fill(self, workload: Workload) -> None:
        for start in range(0, workload.capacity, 1000):
            self.store(**workload.rows(np.arange(start, start + 1000)))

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


def ours(workload: Workload, stack: contextlib.ExitStack) -> Contender:
    fields = {name: sr.Field(*column) for name, column in workload.columns.items()}
    manager = stack.enter_context(sr.Manager())
    buffer = manager.create("rows", fields, capacity=workload.capacity, priority=sr.Prioritized(ALPHA))
    writer, reader = stack.enter_context(buffer.writer()), stack.enter_context(buffer.reader(seed=0))

    def cycle(priorities: np.ndarray) -> sr.Batch:
        batch = reader.sample(BATCH, beta=BETA)
        reader.update_priorities(batch.ids, priorities)
        return batch

    return Contender(writer.extend, writer.add, cycle)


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


def _cpprb(class_name: str) -> Callable[[Workload, contextlib.ExitStack], Contender]:
    def make(workload: Workload, _: contextlib.ExitStack) -> Contender:
        import cpprb

        layout = {
            name: {"dtype": np.dtype(dtype), "shape": shape or 1} for name, (dtype, shape) in workload.columns.items()
        }
        buffer = getattr(cpprb, class_name)(workload.capacity, layout, alpha=ALPHA)

        def cycle(priorities: np.ndarray) -> dict[str, np.ndarray]:
            batch = buffer.sample(BATCH, beta=BETA)
            buffer.update_priorities(batch["indexes"], priorities)
            return batch

        return Contender(buffer.add, buffer.add, cycle)

    return make


CONTENDERS = {
    "shm_replay": ours,
    "numpy": plain_numpy,
    "cpprb": _cpprb("PrioritizedReplayBuffer"),
    "cpprb MP": _cpprb("MPPrioritizedReplayBuffer"),
}
