"""The integrations. Their libraries are imported only when a call needs them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

import shm_replay as sr
from benchmarks.cliffs.calls.common import PLAIN
from benchmarks.cliffs.measuring import Prepared, Steps
from benchmarks.cliffs.setups import ROW, Setup
from benchmarks.cliffs.stage import BATCH, Call, Stage
from benchmarks.timing import Job

ENVS = 500
BESIDE = Setup(fields=ROW, episodic=False, few_rows=True)  # SB3's buffer is its own, and allows no other writer


def to_tensors(stage: Stage) -> Job:
    from shm_replay.integrations import torch

    return partial(torch.to_tensors, stage.reader().sample(BATCH))


def prefetch(stage: Stage) -> Job:
    from shm_replay.integrations import torch

    return partial(next, stage.keep(torch.Prefetcher(stage.reader(), BATCH)))


def dataset(stage: Stage) -> Job:
    from shm_replay.integrations import torch

    return partial(next, stage.keep(iter(torch.ReplayDataset(stage.buffer, BATCH))))


def sb3(use: Callable[[Any, Job], Job | Prepared]) -> Callable[[Stage], Job | Prepared]:
    """`use` is given a full buffer, and the job of adding a step to it."""

    def make(stage: Stage) -> Job | Prepared:
        from shm_replay.integrations.sb3 import SharedReplayBuffer

        box, values, flags = gymnasium.spaces.Box(-1, 1, (1,)), np.zeros((ENVS, 1), np.float32), np.zeros(ENVS)
        run = stage.keep(sr.Manager())
        buffer = SharedReplayBuffer(stage.case.rows, box, box, "cpu", ENVS, run=run, n_steps=3, gamma=0.99)
        add = partial(buffer.add, values, values, values, flags, flags, [{}] * ENVS)
        while not buffer.full:
            add()
        return use(buffer, add)

    return make


def sb3_step(buffer: Any, add: Job) -> Job:
    return lambda: (add(), buffer.pos, buffer.full, buffer.sample(BATCH))


ARRAYS = ["dones", "timeouts", "observations", "next_observations", "actions", "rewards"]


def sb3_arrays(buffer: Any, _: Job) -> Job:
    return lambda: Steps(sum(getattr(buffer, name).size for name in ARRAYS))


SB3 = "sb3.SharedReplayBuffer"
CALLS = [
    Call("torch.to_tensors", "", PLAIN, to_tensors),
    Call("torch.Prefetcher torch.Prefetcher.__next__ torch.Prefetcher.close", "a batch", PLAIN, prefetch),
    Call("torch.ReplayDataset", "a batch", PLAIN, dataset),
    Call(f"{SB3} {SB3}.pos {SB3}.full", "add and sample", BESIDE, sb3(sb3_step)),
    Call(" ".join(f"{SB3}.{name}" for name in ARRAYS), "and the other arrays", BESIDE, sb3(sb3_arrays)),
]
