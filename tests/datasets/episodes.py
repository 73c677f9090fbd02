"""Minari datasets made and read by Minari itself."""

import warnings

import gymnasium as gym
import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

IMAGE = spaces.Box(0, 255, (32, 40, 3), np.uint8)
VECTOR = spaces.Box(-1, 1, (2,), np.float64)
NESTED = spaces.Dict(
    pixels=IMAGE,
    parts=spaces.Tuple([spaces.Discrete(5, start=-2), spaces.MultiBinary([2, 3]), spaces.Dict(at=VECTOR)]),
    players=spaces.Dict({"0": spaces.MultiDiscrete([3, 4], start=[1, -1]), "1": spaces.Box(0, 9, (), np.float32)}),
)
CHOICE = spaces.Discrete(7, start=3)


class Noise(gym.Env):
    observation_space = IMAGE
    action_space = spaces.Discrete(9)

    def _look(self):
        return self.np_random.integers(0, 256, IMAGE.shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._look(), {"lives": 3, "body": {"speed": np.zeros(2, np.float32)}}

    def step(self, action):
        info = {"lives": int(action), "body": {"speed": self.np_random.random(2, np.float32)}}
        return self._look(), self.np_random.random(), bool(action == 0), False, info


def drawn(space, count):
    if isinstance(space, spaces.Dict):
        return {key: drawn(part, count) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(drawn(part, count) for part in space)
    values = [space.sample() for _ in range(count)]
    return values if isinstance(space, spaces.Text) else np.array(values)


def episode(steps, obs=VECTOR, ending=(True, False), **changes):
    last = np.arange(steps) == steps - 1
    parts = {
        "observations": drawn(obs, steps + 1),
        "actions": drawn(CHOICE, steps),
        "rewards": drawn(VECTOR, steps)[:, 0],
        "terminations": last & ending[0],
        "truncations": last & ending[1],
    }
    return EpisodeBuffer(**parts | changes)


def create(episodes, obs=VECTOR, name="tests/source-v0", **settings):
    with warnings.catch_warnings(action="ignore"):  # about every piece of metadata that is not given
        minari.create_dataset_from_buffers(
            name, episodes, observation_space=obs, action_space=CHOICE, **{"jpeg_encoding": False} | settings
        )
    return name


def bits(value):
    if isinstance(value, dict):
        return {key: bits(child) for key, child in value.items()}
    if isinstance(value, tuple):
        return tuple(map(bits, value))
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray | np.generic) else value


def steps_of(name):
    return [bits(vars(each)) for each in minari.load_dataset(name).iterate_episodes()]


def episode_metadata(name):
    dataset = minari.load_dataset(name)
    return [bits(each) for each in dataset.storage.get_episode_metadata(range(dataset.total_episodes))]


def everything(name):
    metadata = minari.load_dataset(name).storage.metadata
    assert metadata.pop("dataset_id") == name
    metadata.pop("dataset_size", None)
    return steps_of(name), episode_metadata(name), metadata
