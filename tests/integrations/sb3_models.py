"""Small models and buffers of Stable-Baselines3, and ways to compare them."""

import copy
import os

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from shm_replay.integrations.sb3 import SharedReplayBuffer
from shm_replay.shm import names
from shm_replay.shm.memory import FOLDER

VECTOR, NUMBER, CHOICE = spaces.Box(-5, 5, (3,)), spaces.Box(-1e6, 1e6, (1,)), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
DICT = spaces.Dict({"vector": VECTOR, "choice": CHOICE})
ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class Noise(gym.Env):
    """Random observations and rewards. Some episodes terminate, and the others meet a time limit."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), copy.deepcopy(action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        reward = self.np_random.normal() + float(np.sum(action))
        return self.observation_space.sample(), reward, self.np_random.random() < 0.1, self.steps == 7, {}


def make_env(algorithm=DQN, obs=VECTOR, n_envs=1):
    return make_vec_env(lambda: Noise(obs, CHOICE if algorithm is DQN else spaces.Box(-2, 2, (2,))), n_envs)


def make_model(algorithm=DQN, *, obs=VECTOR, n_envs=1, wrap=lambda env: env, shared=True, **settings):
    policy = "MultiInputPolicy" if isinstance(obs, spaces.Dict) else "CnnPolicy" if obs is IMAGE else "MlpPolicy"
    usual = {"buffer_size": 31, "learning_starts": 10, "batch_size": 16, "train_freq": 4, "seed": 1, "device": "cpu"}
    return algorithm(
        policy,
        wrap(make_env(algorithm, obs, n_envs)),
        replay_buffer_class=SharedReplayBuffer if shared else None,
        policy_kwargs={"net_arch": [8]},
        **usual | settings,
    )


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def draw(buffer, env=None):
    """A batch, and what numpy's stream gives after it."""
    np.random.seed(0)
    return buffer.sample(200, env), np.random.random()


def assert_same_buffer(ours, theirs):
    assert (ours.pos, ours.full, ours.size()) == (theirs.pos, theirs.full, theirs.size())
    for name in ARRAYS:
        assert_same(getattr(ours, name), getattr(theirs, name))
    assert_same(draw(ours), draw(theirs))


def counting(buffer, numbers):
    """Step i goes from i to i + 1, with a reward of 1."""
    for number in numbers:
        obs = np.full((buffer.n_envs, 1), number, np.float32)
        buffer.add(obs, obs + 1, obs * 0, np.ones(len(obs)), np.zeros(len(obs)), [{}] * len(obs))
    return buffer


def spans(buffer):
    """Where the return of each step ends."""
    batch, _ = draw(buffer)
    assert not batch.dones.any()
    lengths = batch.next_observations - batch.observations
    torch.testing.assert_close(batch.discounts, buffer.gamma**lengths)
    torch.testing.assert_close(batch.rewards, (1 - batch.discounts) / (1 - buffer.gamma))
    return dict(zip(batch.observations[:, 0].tolist(), batch.next_observations[:, 0].tolist(), strict=True))


def run_of(buffer):
    return buffer.buffer.address.partition("/")[0]


def files_of(run):
    return [name for name in os.listdir(FOLDER) if names.run_segment(run) in name]


def unique_name():
    return f"test-{os.urandom(4).hex()}"


def normalized(env):
    keys = ["vector"] if isinstance(env.observation_space, spaces.Dict) else None
    return VecNormalize(env, clip_reward=0.8, clip_obs=1.5, norm_obs_keys=keys)
