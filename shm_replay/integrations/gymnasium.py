"""Gymnasium: fields from spaces, recording an environment's steps, and filling a buffer from a policy."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Literal, SupportsFloat, overload

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from shm_replay.errors import InvalidInput
from shm_replay.integrations._spaces import field_for
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.schema.fields import Field, Node
from shm_replay.replay.schema.values import Array, as_array, is_set, snapshot

__all__ = ["fields", "fill", "record"]

AnyEnv = gym.Env[Any, Any] | VectorEnv[Any, Any, Any]
Extras = Callable[[Any], Mapping[str, Any]]


def fields(env: AnyEnv, *, compress: Literal["lz4"] | None = None) -> dict[str, Node]:
    """`obs` (with next=True), `action` and `reward` for one step of an environment. Use with episodic=True.

    compress: for the observation's arrays of 256 bytes or more.
    """
    if isinstance(env, VectorEnv):
        observations, actions = env.single_observation_space, env.single_action_space
    elif isinstance(env, gym.Env):
        observations, actions = env.observation_space, env.action_space
    else:
        raise InvalidInput(f"expected a Gymnasium environment, such as gymnasium.make(...) returns, but got {env!r}.")
    return {
        "obs": field_for(observations, next=True, compress=compress),
        "action": field_for(actions),
        "reward": Field("float32"),
    }


def _put(batched: Any, index: int, single: Any) -> None:
    for key in batched if isinstance(batched, dict) else range(len(batched)) if isinstance(batched, tuple) else ():
        _put(batched[key], index, single[key])
    if isinstance(batched, np.ndarray):
        batched[index] = single


def _ended(terminated: Any, truncated: Any) -> Array:
    """For each environment, as the flags are stored: they may be tensors, or have a last axis of one."""
    ended: Array = np.logical_or(as_array(terminated).ravel(), as_array(truncated).ravel())
    return ended


class _Recorder(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], buffer: Buffer, extras: Extras | None) -> None:
        super().__init__(env)
        self.writer = buffer.writer()
        self.ids = -1
        self._extras = extras
        self._obs: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.writer.end_episode()
        self._obs = snapshot(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        before = self._obs
        if before is None:
            raise InvalidInput("the episode has ended or not begun. Call reset() before step().")
        chosen = snapshot(action)
        extras = snapshot(dict(self._extras(self.env))) if self._extras else None
        obs, reward, terminated, truncated, info = self.env.step(action)
        goes_on = (terminated is False and truncated is False) or not (is_set(terminated) or is_set(truncated))
        self._obs = snapshot(obs) if goes_on else None
        try:
            if extras is None:  # keywords need no dict
                self.ids = self.writer.add(
                    obs=before, action=chosen, reward=reward, terminated=terminated, truncated=truncated, next_obs=obs
                )
            else:
                row = {"obs": before, "action": chosen, **extras}
                row.update(reward=reward, next_obs=obs, terminated=terminated, truncated=truncated)
                self.ids = self.writer.add(row)
        except InvalidInput:
            self.writer.end_episode()  # the environment has moved on without this step
            raise
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        self.writer.close()
        super().close()


class _VectorRecorder(VectorWrapper):
    def __init__(self, env: VectorEnv[Any, Any, Any], buffer: Buffer, extras: Extras | None) -> None:
        super().__init__(env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.writer = buffer.writer(streams=env.num_envs)
        self.ids = np.full(env.num_envs, -1)
        self._extras = extras
        self._obs: Any = None
        self._ended = np.zeros(env.num_envs, bool)  # and not reset yet, so the next step is no transition

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Read first: Gymnasium takes the mask out of the options.
        chosen = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        obs, info = self.env.reset(seed=seed, options=options)
        self.writer.end_episode(active=chosen)
        self._ended &= ~chosen
        self._obs = snapshot(obs)
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._obs is None:
            raise InvalidInput("no episode has begun. Call reset() before step().")
        row = {"obs": self._obs, "action": snapshot(actions)}
        if self._extras:
            row.update(snapshot(dict(self._extras(self.env))))
        obs, reward, terminated, truncated, info = self.env.step(actions)
        active, ended, next_obs = ~self._ended, _ended(terminated, truncated), obs
        if self._mode is AutoresetMode.SAME_STEP:
            indices = ended.nonzero()[0].tolist()
            next_obs = snapshot(obs) if indices else obs
            for index in indices:
                _put(next_obs, index, info["final_obs"][index])
        else:
            self._ended = ended | self._ended if self._mode is AutoresetMode.DISABLED else ended
        self._obs = snapshot(obs)
        row.update(reward=reward, next_obs=next_obs, terminated=terminated, truncated=truncated)
        try:
            self.ids = self.writer.add(row, active=active)
        except InvalidInput:
            self.writer.end_episode()  # the environments have moved on without this step
            raise
        return obs, reward, terminated, truncated, info

    def close(self, **keywords: Any) -> None:
        self.writer.close()
        super().close(**keywords)


@overload
def record(env: gym.Env[Any, Any], buffer: Buffer, *, extras: Extras | None = None) -> _Recorder: ...
@overload
def record(env: VectorEnv[Any, Any, Any], buffer: Buffer, *, extras: Extras | None = None) -> _VectorRecorder: ...
def record(env: AnyEnv, buffer: Buffer, *, extras: Extras | None = None) -> _Recorder | _VectorRecorder:
    """Wrap a single or vector environment so that every step is stored. A reset cuts an unfinished episode.

    extras: called with the environment before each step; returns the buffer's other fields.
    The wrapper has `writer`, and `ids`: what the last step was stored as. Closing it closes the writer.
    """
    if not isinstance(buffer, Buffer):
        raise InvalidInput(f"record() takes a Buffer, from Manager.create or sr.attach, but got {buffer!r}.")
    if not buffer.episodic:
        raise InvalidInput(f"recording needs episodes: create {buffer.address} with fields(env) and episodic=True.")
    if isinstance(env, VectorEnv):
        return _VectorRecorder(env, buffer, extras)
    if isinstance(env, gym.Env):
        return _Recorder(env, buffer, extras)
    raise InvalidInput(f"expected a Gymnasium environment, such as gymnasium.make(...) returns, but got {env!r}.")


def _explore(env: AnyEnv, action: Any, space: spaces.Space[Any], epsilon: float, rng: np.random.Generator) -> Any:
    if not isinstance(env, VectorEnv):
        return space.sample() if rng.random() < epsilon else action
    chosen = np.flatnonzero(rng.random(env.num_envs) < epsilon)
    if len(chosen):
        action = snapshot(action) if isinstance(space, spaces.Dict | spaces.Tuple) else np.array(action)
        for index in chosen:
            _put(action, int(index), space.sample())
    return action


def fill(
    env: AnyEnv,
    buffer: Buffer,
    policy: Callable[[Any], Any],
    *,
    epsilon: float = 0.01,
    seed: int | None = None,
    extras: Extras | None = None,
    progress: bool = True,
) -> int:
    """Run `policy(obs)`, epsilon-greedy, until the buffer is full. Returns the number of steps stored.

    The unfinished last episode is cut, so `Episodes` does not draw it. The environment is left open.
    """
    epsilon = options.real(epsilon, "epsilon", 0, 1)
    recorder = record(env, buffer, extras=extras)
    rng = np.random.default_rng(seed)
    space = copy.deepcopy(env.single_action_space if isinstance(env, VectorEnv) else env.action_space)
    space.seed(int(rng.integers(2**31)))
    steps = 0
    with recorder.writer, progress_bar("filling", buffer.capacity - len(buffer), progress) as advance:
        obs, _ = recorder.reset(seed=seed)
        while not buffer.full:
            obs, _, terminated, truncated, _ = recorder.step(_explore(env, policy(obs), space, epsilon, rng))
            stored = int(np.count_nonzero(np.asarray(recorder.ids) >= 0))
            steps += stored
            advance(stored)
            ended = _ended(terminated, truncated)
            if isinstance(recorder, _Recorder):
                obs = recorder.reset()[0] if ended[0] else obs
            elif recorder._mode == AutoresetMode.DISABLED and ended.any():
                obs, _ = recorder.reset(options={"reset_mask": ended})
    return steps
