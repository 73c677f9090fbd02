"""Tianshou's PrioritizedVectorReplayBuffer, for one process.

`compute_nstep_return` sums the returns when they are drawn; in the place of a target network it is given a function
that fetches the next observations. One-step batches skip it. Sequences follow `next` once for all fields, which is
less work than `stack_num`, as that follows the links again for each. A step is added as a Batch, made in the call.
"""

from contextlib import ExitStack
from typing import Any

import numpy as np
from tianshou.algorithm import Algorithm
from tianshou.data import Batch, PrioritizedReplayBuffer, PrioritizedVectorReplayBuffer

from benchmarks.agents.jobs import ADD_CAPACITY, GAMMA, Drawing, flattened
from benchmarks.agents.ways import Adder, Drawer
from benchmarks.contenders import Rows
from benchmarks.peers import TIANSHOU_NAMES, one_thread_torch
from benchmarks.workloads import ALPHA, BETA

torch = one_thread_torch()


def _unpack(batch: Any) -> Rows:
    return {name: batch[theirs] for name, theirs in TIANSHOU_NAMES.items() if theirs in batch}


def drawers(job: Drawing, _: ExitStack) -> dict[str, Drawer]:
    buffer = PrioritizedVectorReplayBuffer(job.duration * job.streams, job.streams, alpha=ALPHA, beta=BETA)
    for steps in job.by_time():
        rows = {TIANSHOU_NAMES[name]: values.reshape(-1, *values.shape[2:]) for name, values in steps.items()}
        streams = np.arange(len(rows["act"])) % job.streams
        buffer.add(Batch(rows, truncated=np.zeros_like(rows["terminated"])), buffer_ids=streams)
    size, span, values, reached = job.size, job.span, torch.zeros(job.size), {}

    def one_step(priorities: np.ndarray) -> Batch:
        batch, indices = buffer.sample(size)
        buffer.update_weight(indices, priorities)
        return batch

    def target_values(_: Any, indices: np.ndarray) -> Any:
        reached.update(next_obs=buffer.obs_next[indices], done=buffer.terminated[indices])
        return values

    def n_steps(priorities: np.ndarray) -> Batch:
        batch, indices = buffer.sample(size)
        Algorithm.compute_nstep_return(batch, buffer, indices, target_values, GAMMA, span)
        buffer.update_weight(indices, priorities)
        return batch

    def sequences(priorities: np.ndarray) -> Rows:
        hops = [buffer.sample_indices(size)]
        for _ in range(span - 1):
            hops.append(buffer.next(hops[-1]))
        indices = np.stack(hops, 1)
        batch = {name: getattr(buffer, theirs)[indices] for name, theirs in TIANSHOU_NAMES.items()}
        batch |= {"mask": np.diff(indices, prepend=-1) != 0, "weights": buffer.get_weight(hops[0])}
        buffer.update_weight(hops[0], priorities)
        return batch

    if job.sequences:
        name, call, unpack = "next", sequences, dict
    elif span == 1:
        name, call, unpack = "sample", one_step, _unpack
    else:
        name, call = "compute_nstep_return", n_steps

        def unpack(batch: Batch) -> Rows:
            return _unpack(batch) | reached | {"reward": batch.returns}

    return {name: Drawer(lambda priorities: lambda: call(priorities), unpack)}


def adder(example: Rows, _: ExitStack) -> Adder:
    buffer = PrioritizedReplayBuffer(ADD_CAPACITY, alpha=ALPHA, beta=BETA)

    def add(row: Rows) -> None:
        batch = Batch(
            obs=row["obs"], act=row["action"], rew=row["reward"], terminated=row.get("done", False), truncated=False
        )
        if "next_obs" in row:
            batch.obs_next = row["next_obs"]
        buffer.add(batch)

    def first(count: int) -> Rows:
        rows = _unpack(buffer[:count])
        return flattened({name: dict(rows[name]) if isinstance(rows[name], Batch) else rows[name] for name in example})

    return Adder(lambda row: lambda: add(row), first)
