"""Stable-Baselines3's buffers, for one process. They have no priorities, so its draws are uniform and update nothing.

NStepReplayBuffer sums the returns when they are drawn. There are no sequences. Every step needs a next observation, so
it is given the observation twice where the other sides store none, and its action as the numpy scalar that it needs.
"""

from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from benchmarks.agents.jobs import ADD_CAPACITY, GAMMA, Drawing, Recording, flattened, map_leaves
from benchmarks.agents.ways import Adder, Drawer, Recorder
from benchmarks.contenders import Rows
from benchmarks.peers import SB3_NAMES, one_thread_torch
from benchmarks.timing import Job

one_thread_torch()
_OPTIONS = {"action_space": spaces.Discrete(2**31), "device": "cpu", "handle_timeout_termination": False}


def _space(obs: Any) -> spaces.Space:
    if isinstance(obs, dict):
        return spaces.Dict({name: _space(value) for name, value in obs.items()})
    return spaces.Box(-np.inf, np.inf, tuple(np.shape(obs)))


def drawers(job: Drawing, _: ExitStack) -> dict[str, Drawer]:
    if job.sequences:
        return {}
    kind, options = (NStepReplayBuffer, {"n_steps": job.span, "gamma": GAMMA}) if job.span > 1 else (ReplayBuffer, {})
    space, size = _space(np.empty(job.workload.shape)), job.size
    buffer = kind(job.workload.capacity, space, n_envs=job.streams, **_OPTIONS, **options)
    for steps in job.by_time():
        for time in range(len(steps["action"])):
            buffer.add(**{name: values[time] for name, values in steps.items()}, infos=[])

    def unpack(batch: Any) -> Rows:
        return {name: getattr(batch, theirs).numpy() for name, theirs in SB3_NAMES.items()}

    return {kind.__name__: Drawer(lambda _: lambda: buffer.sample(size), unpack, prioritized=False)}


def _first(buffer: ReplayBuffer, count: int) -> Rows:
    arrays = {name: getattr(buffer, theirs) for name, theirs in SB3_NAMES.items()}
    return flattened(map_leaves(lambda array: array[:count], arrays))


def adder(example: Rows, _: ExitStack) -> Adder:
    is_nested = isinstance(example["obs"], dict)
    buffer = (DictReplayBuffer if is_nested else ReplayBuffer)(ADD_CAPACITY, _space(example["obs"]), **_OPTIONS)

    def add(row: Rows) -> Job:
        obs, action, reward = row["obs"], np.int64(row["action"]), row["reward"]
        if is_nested:
            return lambda: buffer.add(obs, obs, action, reward, False, [])
        return lambda: buffer.add(array := np.asarray(obs), array, action, reward, False, [])

    return Adder(add, lambda count: _first(buffer, count))


def recorder(job: Recording, _: ExitStack) -> Recorder:
    """A loop of its own: its add is so short that the common loop's dict would show."""
    env, action = job.environment(), np.int64(1)
    buffer, (obs, _) = ReplayBuffer(ADD_CAPACITY, env.observation_space, **_OPTIONS), env.reset(seed=0)

    def step() -> None:
        nonlocal obs
        next_obs, reward, terminated, truncated, _ = env.step(1)
        buffer.add(obs, next_obs, action, reward, terminated, [])
        obs = env.reset()[0] if terminated or truncated else next_obs

    return Recorder(step, lambda count: _first(buffer, count))
