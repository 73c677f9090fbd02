"""TorchRL's prioritized buffer on an unshared LazyTensorStorage, with one thread and its compiled trees.

`MultiStep` sums the returns before steps are added, which is not timed, so it draws ready-made rows. It leaves `done`
the first step's. Whole episodes lie end to end in one dimension, which is faster than a dimension for the streams.
Sequences come from PrioritizedSliceSampler, with its cache, or from the Sequence unit. Nothing is added meanwhile, so
neither has to find the episodes again. A step is added as a TensorDict, made in the call.
"""

import logging
from contextlib import ExitStack
from typing import Any

import numpy as np
from tensordict import TensorDict
from torchrl.data import (
    LazyTensorStorage,
    MultiStep,
    PrioritizedReplayBuffer,
    PrioritizedSliceSampler,
    ReplayBuffer,
    Sequence,
)

from benchmarks.agents.jobs import ADD_CAPACITY, GAMMA, Drawing, flattened
from benchmarks.agents.ways import Adder, Drawer
from benchmarks.contenders import Rows
from benchmarks.peers import one_thread_torch
from benchmarks.timing import Job
from benchmarks.workloads import ALPHA, BETA

torch = one_thread_torch()
logging.getLogger("torchrl").setLevel(logging.WARNING)  # it announces each storage among our tables


def _fill(buffer: ReplayBuffer, job: Drawing) -> None:
    """Keeps only what the other sides return, and flat, as each key and level costs time in every draw."""
    returns = MultiStep(GAMMA, job.span) if job.span > 1 and not job.sequences else None
    for episode in job.by_episode():
        steps = TensorDict(episode, episode["action"].shape)
        steps["done"][-1] = True  # also where a stream breaks off, as the next one follows it
        if returns:
            after = steps.select("next_obs", "reward", "done")
            steps.update(returns(TensorDict(next=after, batch_size=steps.shape))["next"].select("next_obs", "reward"))
        buffer.extend(steps)


def _drawer(job: Drawing, buffer: ReplayBuffer, drawn: str = "index", lacks: tuple[str, ...] = ()) -> Drawer:
    _fill(buffer, job)
    leading, stride = ((job.size, job.span), job.span) if job.sequences else ((job.size,), 1)

    def cycle(priorities: np.ndarray) -> Job:
        tensor = torch.from_numpy(priorities)

        def call() -> tuple[TensorDict, Rows]:
            batch, info = buffer.sample(return_info=True)
            index = info[drawn][0] if isinstance(info[drawn], tuple) else info[drawn]
            buffer.update_priority(index if stride == 1 else index[::stride], tensor)
            return batch, info

        return call

    def unpack(drawn: tuple[TensorDict, Rows]) -> Rows:
        batch, info = drawn
        mask = {"mask": info["validity_mask"].numpy()} if "validity_mask" in info else {}
        return {name: batch.reshape(leading)[name].numpy() for name in job.workload.columns} | mask

    return Drawer(cycle, unpack, lacks=lacks)


def _prioritized(capacity: int, **options: Any) -> ReplayBuffer:
    return PrioritizedReplayBuffer(alpha=ALPHA, beta=BETA, storage=LazyTensorStorage(capacity), **options)


def drawers(job: Drawing, _: ExitStack) -> dict[str, Drawer]:
    capacity = job.duration * job.streams
    if not job.sequences:
        name, lacks = ("MultiStep", ("done",)) if job.span > 1 else ("sample", ())
        return {name: _drawer(job, _prioritized(capacity, batch_size=job.size), lacks=lacks)}
    sampler = PrioritizedSliceSampler(
        capacity, ALPHA, BETA, slice_len=job.span, end_key="done", truncated_key=None, init_key=None, cache_values=True
    )
    slices = ReplayBuffer(storage=LazyTensorStorage(capacity), sampler=sampler, batch_size=job.size * job.span)
    units = _prioritized(capacity, batch_size=job.size, sample_unit=Sequence(job.span, done_key="done"))
    return {"PrioritizedSliceSampler": _drawer(job, slices), "Sequence": _drawer(job, units, "anchor_index")}


def adder(_: Rows, __: ExitStack) -> Adder:
    buffer = _prioritized(ADD_CAPACITY)
    return Adder(lambda row: lambda: buffer.add(TensorDict(row)), lambda count: flattened(buffer[:count].to_dict()))
