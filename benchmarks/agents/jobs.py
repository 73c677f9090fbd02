"""The calls that agents make, and their data. Every value of a step derives from its number, so it can be checked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.contenders import Rows
from benchmarks.timing import Job
from benchmarks.workloads import Workload

GAMMA, EPISODE = 0.99, 200
ADD_CAPACITY = 100_000


@dataclass(frozen=True)
class Drawing:
    """Draw `size` windows of `span` steps from a full buffer, and update their priorities.

    Step t of stream s has the number t * streams + s. Episodes end at different times in different streams.
    """

    name: str
    workload: Workload
    streams: int
    size: int
    span: int
    sequences: bool = False  # else transitions, with returns of `span` steps

    @property
    def label(self) -> str:
        return f"{self.workload.name}, {self.streams:,} streams"

    @property
    def duration(self) -> int:
        """The steps of each stream."""
        return self.workload.capacity // self.streams

    def shrunk(self, times: int) -> "Drawing":
        capacity = self.workload.capacity // times
        streams = max(min(self.streams, capacity // EPISODE), 2)
        workload = replace(self.workload, capacity=capacity)
        return replace(self, workload=workload, streams=streams, size=min(self.size, capacity // 30))

    def ends(self, numbers: np.ndarray) -> np.ndarray:
        times, streams = np.divmod(numbers, self.streams)
        return (times + 7 * streams) % EPISODE == 0

    def steps(self, numbers: np.ndarray) -> Rows:
        """obs, next_obs, action, reward and done, with the leading axes of `numbers`."""
        flat = numbers.reshape(-1)
        rows = self.workload.rows(flat, next_after=self.streams) | {"done": self.ends(flat)}
        return {name: values.reshape(numbers.shape + values.shape[1:]) for name, values in rows.items()}

    def within_episode(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the `span` steps from each of these on, and which of them are in its episode."""
        window = numbers[:, None] + self.streams * np.arange(self.span)
        ends = self.ends(window)
        return window, ends.cumsum(1) - ends == 0

    def transitions(self, numbers: np.ndarray) -> Rows:
        window, inside = self.within_episode(numbers)
        last = self.steps(numbers + self.streams * (inside.sum(1) - 1))
        returns = (self.workload.rewards(window) * inside) @ GAMMA ** np.arange(self.span)
        return self.steps(numbers) | {
            "reward": returns.astype("f4"),
            "next_obs": last["next_obs"],
            "done": last["done"],
        }

    def by_time(self) -> Iterator[Rows]:
        """All steps, in pieces with the axes (time, stream)."""
        numbers = np.arange(self.duration * self.streams).reshape(self.duration, self.streams)
        return map(self.steps, np.array_split(numbers, min(self.duration, 20)))

    def by_episode(self) -> Iterator[Rows]:
        """All steps, one stream after another. The last episode of each is unfinished."""
        for stream in range(self.streams):
            numbers = np.arange(self.duration) * self.streams + stream
            yield from map(self.steps, np.split(numbers, np.flatnonzero(self.ends(numbers[:-1])) + 1))


@dataclass(frozen=True)
class Adding:
    """Add one step whose values are not ready-made arrays."""

    name: str
    label: str
    row: Callable[[int], Rows]


@dataclass(frozen=True)
class Recording:
    """Step CartPole, and store the step."""

    name: str = "recorded step"
    label: str = "CartPole (numpy: a bare step)"

    def environment(self) -> gym.Env:
        return gym.make("CartPole-v1")


def stepping(env: gym.Env) -> Job:
    env.reset(seed=0)
    return lambda: any(env.step(1)[2:4]) and env.reset()


def stepping_into(env: gym.Env, store: Callable[[Rows], object]) -> Job:
    """The loop that is written for a buffer that has no recorder."""
    obs, _ = env.reset(seed=0)

    def step() -> None:
        nonlocal obs
        next_obs, reward, terminated, truncated, _ = env.step(1)
        store({"obs": obs, "action": 1, "reward": reward, "next_obs": next_obs, "done": terminated})
        obs = env.reset()[0] if terminated or truncated else next_obs

    return step


def flattened(row: Rows) -> Rows:
    """{"obs": {"a": x}} as {"obs_a": x}."""
    flat = {}
    for name, value in row.items():
        flat |= {f"{name}_{key}": leaf for key, leaf in value.items()} if isinstance(value, dict) else {name: value}
    return flat


def map_leaves(function: Callable[[Any], Any], row: Rows) -> Rows:
    return {name: map_leaves(function, v) if isinstance(v, dict) else function(v) for name, v in row.items()}


def as_stored(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype({"f": "float32", "i": "int64", "b": "bool"}[array.dtype.kind])


def _nested(number: int) -> Rows:
    obs = {"a": np.full(17, number, "f4"), "b": np.full(17, -number, "f4")}
    return {"obs": obs, "action": number, "reward": float(number)}


def _tensor(number: int) -> Rows:
    import torch

    return {"obs": torch.full((17,), float(number)), "action": number, "reward": float(number)}


def _list(number: int) -> Rows:
    return {"obs": [number + 0.0, 2.0, 3.0, 4.0], "action": np.int32(number), "reward": float(number)}


_FLOATS = Workload("17 floats", "float32", (17,), 1_000_000)
IMAGES = Workload("64x64x3 images", "uint8", (64, 64, 3), 50_000)
JOBS: dict[str, Drawing | Adding | Recording] = {
    "transitions": Drawing("256 transitions", _FLOATS, 8, 256, 1),
    "n-step": Drawing("256 with 3-step returns", _FLOATS, 8, 256, 3),
    "wide": Drawing("32,768 with 3-step returns", Workload("48 floats", "float32", (48,), 1_000_000), 4096, 32_768, 3),
    "sequences": Drawing("64 sequences of 40", _FLOATS, 16, 64, 40, sequences=True),
    "images": Drawing("16 sequences of 64", IMAGES, 16, 16, 64, sequences=True),
    "nested": Adding("add a nested dict", "2 x 17 floats", _nested),
    "tensor": Adding("add a tensor", "17 floats", _tensor),
    "list": Adding("add a list and an int32", "4 floats", _list),
    "record": Recording(),
}
