"""The wrappers that `gymnasium.record` returns."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from shm_replay.errors import InvalidInput
from shm_replay.integrations._autoreset import (
    are_equal,
    as_arrays,
    blind_wrapper,
    entry,
    final_observation,
    named_mode,
    put,
)
from shm_replay.integrations._spaces import as_stored, each_as_stored, has_varying
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.schema.values import Array, as_array, is_set, snapshot

log = logging.getLogger("shm_replay")

Extras = Callable[[Any], Mapping[str, Any]]


def ended_in(terminated: Any, truncated: Any) -> Array:
    """For each environment, as the flags are stored: they may be tensors, or have a last axis of one."""
    ended: Array = np.logical_or(as_array(terminated).ravel(), as_array(truncated).ravel())
    return ended


def _converter(convert: Callable[[Any, Any], Any], space: Any) -> Callable[[Any], Any] | None:
    """None if its values are stored as they come."""
    return functools.partial(convert, space) if has_varying(space) else None


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], buffer: Buffer, extras: Extras | None) -> None:
        super().__init__(env)
        self.writer = buffer.writer()
        self.ids = -1
        self._extras = extras
        self._obs: Any = None
        self._stored_obs = _converter(as_stored, getattr(env, "observation_space", None))
        self._stored_action = _converter(as_stored, getattr(env, "action_space", None))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.writer.end_episode()
        self._obs = snapshot(self._stored_obs(obs) if self._stored_obs else obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        before = self._obs
        if before is None:
            raise InvalidInput("the episode has ended or not begun. Call reset() before step().")
        chosen = snapshot(self._stored_action(action) if self._stored_action else action)
        extras = snapshot(dict(self._extras(self.env))) if self._extras else None
        obs, reward, terminated, truncated, info = self.env.step(action)
        goes_on = (terminated is False and truncated is False) or not (is_set(terminated) or is_set(truncated))
        after = self._stored_obs(obs) if self._stored_obs else obs
        self._obs = snapshot(after) if goes_on else None
        try:
            if extras is None:  # keywords need no dict
                self.ids = self.writer.add(
                    obs=before, action=chosen, reward=reward, terminated=terminated, truncated=truncated, next_obs=after
                )
            else:
                row = {"obs": before, "action": chosen, **extras}
                row.update(reward=reward, next_obs=after, terminated=terminated, truncated=truncated)
                self.ids = self.writer.add(row)
        except InvalidInput:
            self.writer.end_episode()  # the environment has moved on without this step
            raise
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        self.writer.close()
        super().close()


class VectorRecorder(VectorWrapper):
    def __init__(
        self, env: VectorEnv[Any, Any, Any], buffer: Buffer, extras: Extras | None, mode: AutoresetMode | None
    ) -> None:
        super().__init__(env)
        mode = mode or named_mode(env)
        self._mode, self._is_assumed = mode or AutoresetMode.NEXT_STEP, mode is None
        if self._is_assumed:
            log.warning(
                '%s names no autoreset mode, so record() assumes "next_step": the step after an ending only resets. '
                "Pass autoreset= to say which it has.",
                type(env).__name__,
            )
        if self._mode is AutoresetMode.SAME_STEP and (wrapper := blind_wrapper(env)):
            raise InvalidInput(
                f"{type(wrapper).__name__} changes observations, but not the last ones that a same-step environment "
                "leaves in its info. Wrap each single environment instead, or put record() inside this wrapper."
            )
        self.writer = buffer.writer(streams=env.num_envs)
        self.ids = np.full(env.num_envs, -1)
        self._extras = extras
        self._obs: Any = None
        observations, actions = (getattr(env, f"single_{name}_space", None) for name in ("observation", "action"))
        self._stored_obs, self._stored_final = (
            _converter(each_as_stored, observations),
            _converter(as_stored, observations),
        )
        self._stored_action = _converter(each_as_stored, actions)
        self._ended = np.zeros(env.num_envs, bool)  # and not reset yet, so the next step is no transition

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Read first: Gymnasium takes the mask out of the options.
        chosen = np.array(as_array((options or {}).get("reset_mask", np.ones(self.num_envs, bool))), bool)
        obs, info = self.env.reset(seed=seed, options=options)
        self.writer.end_episode(active=chosen)
        self._ended &= ~chosen
        self._obs = snapshot(self._stored_obs(obs) if self._stored_obs else obs)
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._obs is None:
            raise InvalidInput("no episode has begun. Call reset() before step().")
        row = {"obs": self._obs, "action": snapshot(self._stored_action(actions) if self._stored_action else actions)}
        if self._extras:
            row.update(snapshot(dict(self._extras(self.env))))
        obs, reward, terminated, truncated, info = self.env.step(actions)
        resetting, ended = self._ended, ended_in(terminated, truncated)
        if self._mode is not AutoresetMode.SAME_STEP:
            self._ended = ended | resetting if self._mode is AutoresetMode.DISABLED else ended
        after = self._stored_obs(obs) if self._stored_obs else obs
        self._obs = snapshot(after)
        try:
            if (
                self._is_assumed
                and (resetting & (ended | (as_array(reward) != 0).reshape(len(ended), -1).any(1))).any()
            ):
                raise self._contradiction("the step after an ending had a reward or an ending, as no reset has")
            if (
                self._mode is AutoresetMode.DISABLED
                and (resetting & ~ended).any()
                and named_mode(self.env) is not self._mode
            ):
                raise self._contradiction("an environment that had ended went on without a reset")
            next_obs = self._next_observations(after, info, ended.nonzero()[0].tolist())
            row.update(reward=reward, next_obs=next_obs, terminated=terminated, truncated=truncated)
            self.ids = self.writer.add(row, active=~resetting)
        except InvalidInput:
            self.writer.end_episode()  # the environments have moved on without this step
            raise
        return obs, reward, terminated, truncated, info

    def _next_observations(self, obs: Any, info: Any, ended: list[int]) -> Any:
        if not ended:
            return obs
        finals = {index: final_observation(info, obs, index) for index in ended}
        if convert := self._stored_final:
            finals = {index: None if final is None else convert(final) for index, final in finals.items()}
        if self._mode is not AutoresetMode.SAME_STEP:
            # Only the environment's own word outweighs this: a wrapper may have changed `obs`, and not the info.
            if named_mode(self.env) is not self._mode and any(
                final is not None and not are_equal(entry(obs, index), final) for index, final in finals.items()
            ):
                raise self._contradiction("an episode ended with another last observation in its info, so it was reset")
            return obs
        next_obs = as_arrays(obs)
        for index, final in finals.items():
            if final is None:
                raise self._contradiction('an episode ended, and the info has no "final_obs" or "terminal_observation"')
            put(next_obs, index, final)
        return next_obs

    def _contradiction(self, finding: str) -> InvalidInput:
        mode = f'"{self._mode.name.lower()}"' + (", for want of a name" if self._is_assumed else "")
        return InvalidInput(
            f"record() takes the autoreset mode of {type(self.env).__name__} to be {mode}, but {finding}. This step "
            'was not stored. Pass the right autoreset=; "same_step" needs each last observation in the info.'
        )

    def close(self, **keywords: Any) -> None:
        self.writer.close()
        super().close(**keywords)
