"""cpprb's multi-process prioritized buffer in the starter's place, after the Ape-X recipe in its documentation.

The shared class cannot sum n-step returns, so each sampler does that in a local buffer and hands the rows on in bulk.
So, unlike ours: the samplers pay for the returns and the learner does not; the learner sees a step only once it is
handed on; `next_obs` is stored a second time; and an episode that is cut off by the time limit counts as terminated.
cpprb 11 also leaves `done` unset on the one window of each episode whose last step ends it, which costs no time.
"""

from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from cpprb import MPPrioritizedReplayBuffer, ReplayBuffer

HAND_ON = 100  # rows, as in the recipe


@dataclass
class Batch:
    """What the starter's learner reads from a batch."""

    columns: dict[str, np.ndarray]
    ids: np.ndarray
    weights: np.ndarray
    size: int

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]


class Cpprb:
    """by_episode: give the local buffer whole episodes, which costs far fewer calls than the recipe's one a step."""

    def __init__(
        self, env: gym.Env, capacity: int, alpha: float, n_step: int, gamma: float, ctx: BaseContext, by_episode: bool
    ) -> None:
        observation = {"shape": env.observation_space.shape}
        self.layout = {
            "obs": observation,
            "action": {"dtype": np.int64},
            "reward": {},
            "next_obs": observation,
            "done": {},
        }
        self.shared = MPPrioritizedReplayBuffer(capacity, self.layout, alpha=alpha, ctx=ctx)
        self.n_step = {"size": n_step, "gamma": gamma, "rew": "reward", "next": "next_obs"}
        self.discount = gamma**n_step
        self.by_episode = by_episode

    def __len__(self) -> int:
        return self.shared.get_stored_size()

    def record(self, env: gym.Env) -> gym.Env:
        return _Recorder(env, self)

    def reader(self) -> Self:
        return self

    def sample(self, size: int, *, beta: float) -> Batch:
        rows = self.shared.sample(size, beta=beta)
        rows.update(action=rows["action"][:, 0], reward=rows["reward"][:, 0])
        rows["discount"] = self.discount * (rows["done"][:, 0] == 0).astype(np.float32)
        return Batch(rows, rows["indexes"], rows["weights"], size)

    def update_priorities(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        self.shared.update_priorities(ids, priorities)


class _Recorder(gym.Wrapper):
    def __init__(self, env: gym.Env, replay: Cpprb) -> None:
        super().__init__(env)
        self._replay = replay
        self._local = ReplayBuffer(HAND_ON + env.spec.max_episode_steps, replay.layout, Nstep=replay.n_step)
        self._episode: list[tuple[Any, ...]] = []

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        self._obs, info = self.env.reset(**keywords)
        return self._obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        done = terminated or truncated
        if self._replay.by_episode:
            self._episode.append((self._obs, action, reward, obs, done))
        else:
            self._local.add(obs=self._obs, action=action, reward=reward, next_obs=obs, done=done)
        if done:
            self._end_episode()
        self._obs = obs
        return obs, reward, terminated, truncated, info

    def _end_episode(self) -> None:
        if self._episode:
            self._local.add(**dict(zip(self._replay.layout, zip(*self._episode, strict=True), strict=True)))
            self._episode.clear()
        self._local.on_episode_end()
        # Only between episodes: clear() would also drop the steps whose returns are unfinished.
        if self._local.get_stored_size() >= HAND_ON:
            self._replay.shared.add(**self._local.get_all_transitions())
            self._local.clear()
