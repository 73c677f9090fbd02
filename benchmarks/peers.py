"""Other libraries' buffers, each used as its documentation advises. Each is imported only when it is made."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.contenders import Contender, Rows
from benchmarks.timing import Job
from benchmarks.workloads import ALPHA, BATCH, BETA, EXTEND, Workload

TIANSHOU_NAMES = {"obs": "obs", "next_obs": "obs_next", "action": "act", "reward": "rew", "done": "terminated"}
SB3_NAMES = {
    "obs": "observations",
    "next_obs": "next_observations",
    "action": "actions",
    "reward": "rewards",
    "done": "dones",
}


@dataclass
class Converted(Contender):
    """A peer whose `store` and `add` take its own containers. Making those is not timed, which favours the peer."""

    many: Callable[[Rows], Any]
    one: Callable[[Rows], Any]
    columns: Callable[[Any], Rows]

    def fill(self, workload: Workload) -> None:
        Contender(lambda **rows: self.store(self.many(rows)), self.add, self.cycle).fill(workload)

    def jobs(self, workload: Workload) -> dict[str, Job]:
        plain = workload.rows(np.arange(EXTEND))
        rows, row = self.many(plain), self.one({name: values[1] for name, values in plain.items()})
        add, store = self.add, self.store
        return super().jobs(workload) | {"add": lambda: add(row), "extend": lambda: store(rows)}

    def unpack(self, batch: Any) -> Rows:
        return self.columns(batch)


def one_thread_torch() -> Any:
    import torch

    torch.set_num_threads(1)  # one core each; spinning threads would also slow whoever's turn is next
    return torch


def _cpprb(buffer_type: type, workload: Workload) -> Contender:
    layout = {
        name: {"dtype": np.dtype(dtype), "shape": shape or 1} for name, (dtype, shape) in workload.columns.items()
    }
    buffer = buffer_type(workload.capacity, layout, alpha=ALPHA)

    def cycle(priorities: np.ndarray) -> Rows:
        batch = buffer.sample(BATCH, beta=BETA)
        buffer.update_priorities(batch["indexes"], priorities)
        return batch

    return Contender(buffer.add, buffer.add, cycle)


def cpprb(workload: Workload, _: contextlib.ExitStack) -> Contender:
    from cpprb import PrioritizedReplayBuffer

    return _cpprb(PrioritizedReplayBuffer, workload)


def cpprb_mp(workload: Workload, _: contextlib.ExitStack) -> Contender:
    from cpprb import MPPrioritizedReplayBuffer

    return _cpprb(MPPrioritizedReplayBuffer, workload)


def tianshou(workload: Workload, _: contextlib.ExitStack) -> Contender:
    """Many rows go in with `update`, from another buffer: the vector buffers' `add` does more in Python for each."""
    from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer

    buffer = PrioritizedReplayBuffer(workload.capacity, alpha=ALPHA, beta=BETA)

    def renamed(rows: Rows) -> Rows:
        return {TIANSHOU_NAMES[name]: values for name, values in rows.items()} | {
            "truncated": np.zeros_like(rows["done"])
        }

    def cycle(priorities: np.ndarray) -> Any:
        batch, indices = buffer.sample(BATCH)
        buffer.update_weight(indices, priorities)
        return batch

    return Converted(
        buffer.update,
        buffer.add,
        cycle,
        many=lambda rows: ReplayBuffer.from_data(**renamed(rows), done=rows["done"]),
        one=lambda row: Batch(renamed(row)),
        columns=lambda batch: {name: batch[theirs] for name, theirs in TIANSHOU_NAMES.items()},
    )


def torchrl(workload: Workload, _: contextlib.ExitStack) -> Contender:
    """TensorDicts in the plain prioritized class, which is faster than the class made for them."""
    torch = one_thread_torch()
    import torchrl._torchrl  # noqa: F401  (says why the trees do not load, where the sampler only says that they did not)
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, PrioritizedReplayBuffer

    logging.getLogger("torchrl").setLevel(logging.WARNING)  # it announces each storage among our tables
    storage = LazyTensorStorage(workload.capacity)
    buffer = PrioritizedReplayBuffer(alpha=ALPHA, beta=BETA, storage=storage, batch_size=BATCH)

    def tensors(rows: Rows) -> Any:
        return TensorDict({name: torch.as_tensor(values) for name, values in rows.items()}, rows["action"].shape)

    def cycle(priorities: np.ndarray) -> Any:
        batch, info = buffer.sample(return_info=True)
        buffer.update_priority(info["index"], torch.from_numpy(priorities))
        return batch

    return Converted(
        buffer.extend,
        buffer.add,
        cycle,
        many=tensors,
        one=tensors,
        columns=lambda batch: {name: batch[name].numpy() for name in workload.columns},
    )


def stable_baselines(workload: Workload, _: contextlib.ExitStack) -> Contender:
    """Only its sampling is timed. Its `extend` is a loop of `add`, so rows are written straight into its arrays."""
    one_thread_torch()
    from gymnasium import spaces
    from stable_baselines3.common.buffers import ReplayBuffer

    capacity = workload.capacity
    observations = spaces.Box(0, 255, workload.shape, np.dtype(workload.dtype))
    buffer = ReplayBuffer(capacity, observations, spaces.Discrete(capacity), "cpu", handle_timeout_termination=False)

    def store(rows: Rows) -> None:
        end = buffer.pos + len(rows["action"])
        places = np.arange(buffer.pos, end) % capacity
        for name, values in rows.items():
            array = getattr(buffer, SB3_NAMES[name])
            array[places] = values.reshape(-1, *array.shape[1:])
        buffer.pos, buffer.full = end % capacity, buffer.full or end >= capacity

    return Converted(
        store,
        lambda row: buffer.add(**row, infos=[{}]),
        lambda _: buffer.sample(BATCH),
        many=dict,
        one=dict,
        columns=lambda batch: {name: getattr(batch, theirs).numpy() for name, theirs in SB3_NAMES.items()},
    )
