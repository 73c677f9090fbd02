"""What Minari keeps and a buffer does not: spaces, the environment, metadata. An export takes them from a model."""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from shm_replay.datasets.minari import places
from shm_replay.datasets.minari.dataset import NOTE, SPACES, Dataset, fits
from shm_replay.errors import InvalidInput, NotFound
from shm_replay.replay.schema.fields import Field, Node
from shm_replay.replay.schema.paths import Path, name_of
from shm_replay.replay.schema.values import Array

# What is true only of the model's own files.
_NOT_TAKEN = {"dataset_id", "dataset_size", "data_format", "jpeg_encoding", "total_episodes", "total_steps", NOTE}
_NOT_TAKEN |= {"minari_version", *SPACES.values()}


@dataclass(frozen=True)
class Original:
    """What the model has of an episode beyond its steps."""

    metadata: dict[str, Any]
    is_unflagged: bool
    has_infos: bool


class Model:
    """A dataset, an environment or its id. A local dataset wins over an environment of the same id."""

    def __init__(self, like: Any) -> None:
        self.name = os.fspath(like) if isinstance(like, os.PathLike) else str(like)
        self.metadata: dict[str, Any] = {}
        self._dataset: Dataset | None = None
        self._unread: dict[int, list[int]] = defaultdict(list)  # the numbers of its episodes, by their length
        self._originals: dict[tuple[bytes, int | None], deque[Original]] = defaultdict(deque)
        if isinstance(like, str | os.PathLike) and (folder := places.find(like)):
            self._dataset = Dataset(folder, self.name)
            self._spaces = self._dataset.spaces
            self.metadata = {key: value for key, value in self._dataset.metadata.items() if key not in _NOT_TAKEN}
            for number, length in enumerate(self._dataset.lengths()):
                self._unread[length].append(number)
        elif isinstance(like, gym.Env):
            self._take_environment(like)
        elif isinstance(like, str | os.PathLike):
            try:
                env = gym.make(self.name)
            except (gym.error.Error, ImportError, ValueError) as error:
                raise NotFound(
                    f'like (--like) is "{self.name}", which is neither a Minari dataset, here or in {places.root()}, '
                    f"nor an environment that Gymnasium can make: {error} "
                    'One that a package registers is named as "package:Name-v0".'
                ) from None
            with env:
                self._take_environment(env)
        else:
            raise InvalidInput(f"like must be a Minari dataset's folder or id, an environment or its id, not {like!r}.")

    def _take_environment(self, env: gym.Env[Any, Any]) -> None:
        self._spaces = {"obs": env.observation_space, "action": env.action_space}
        try:
            self.metadata = {"env_spec": env.spec.to_json()} if env.spec else {}
        except (TypeError, ValueError) as error:
            raise InvalidInput(
                f"Minari keeps an environment's spec as JSON, and that of {self.name} is none: {error}. "
                "Pass the environment without such arguments, or leave like out."
            ) from None

    def space(self, role: str, node: Node) -> spaces.Space[Any]:
        space: spaces.Space[Any] = self._part(self._spaces[role], node, (role,))
        return space

    def _part(self, space: Any, node: Node, path: Path) -> Any:
        """Without the keys that the buffer lacks, as an import may have left some out."""
        kinds = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        if isinstance(node, Field):
            if isinstance(space, spaces.Text) if node.varies else isinstance(space, kinds) and fits(node.shape, space):
                return space
        elif isinstance(space, spaces.Dict | spaces.Tuple):
            parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
            known = {str(key): part for key, part in parts}
            if isinstance(node, tuple):
                return spaces.Tuple(self._part(known.get(str(at)), child, (*path, at)) for at, child in enumerate(node))
            found = {key: self._part(known.get(key), child, (*path, key)) for key, child in node.items()}
            return spaces.Dict([(key, found[key]) for key in known if key in found])
        has = "no such space" if space is None else f"a {type(space).__name__} space"
        has += "" if space is None or space.shape is None else f" of shape {space.shape}"
        raise InvalidInput(
            f'"{name_of(path)}" is {node!r}, but {self.name} has {has}. '
            "Give like (--like) the dataset or the environment, with its wrappers, that the steps came from."
        )

    def original(self, arrays: Mapping[str, Array], seed: int | None, *, by_seed: bool) -> Original | None:
        """The model's episode with these observations, actions and rewards. Equal ones are given out in order."""
        if self._dataset is None:
            return None
        for episode in self._dataset.episodes(self._unread.pop(len(arrays["reward"]), [])):
            with self._dataset.reporting_damage(episode.number), np.errstate(all="ignore"):
                digest = _digest({name: episode.arrays[name].astype(ours.dtype) for name, ours in arrays.items()})
            is_unflagged = not (episode.arrays["terminated"][-1] or episode.arrays["truncated"][-1])
            original = Original(episode.metadata, is_unflagged, episode.infos is not None)
            self._originals[digest, episode.metadata.get("seed") if by_seed else None].append(original)
        found = self._originals.get((_digest(arrays), seed))
        return found.popleft() if found else None


def _digest(arrays: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(ascii(array.tolist()).encode() if array.dtype == object else np.ascontiguousarray(array).data)
    return digest.digest()


def is_outside(values: Array, space: Any) -> bool:
    """Whether any is beyond the bounds. `contains` takes one value at a time, and minds their type."""
    if isinstance(space, spaces.Text):
        return not all(map(space.contains, values))
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.array(0), np.array(1)
    else:
        low, high = space.start, space.start + ((space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)
    values = values.reshape(len(values), *space.shape)
    return bool(((values < low) | (values > high)).any())


def widest_space(node: Node, path: Path, known: Mapping[str, spaces.Space[Any]]) -> spaces.Space[Any]:
    """Without a model: all that the type holds, except for the leaves whose spaces are `known`."""
    if isinstance(node, tuple):
        return spaces.Tuple(widest_space(child, (*path, at), known) for at, child in enumerate(node))
    if not isinstance(node, Field):
        return spaces.Dict({key: widest_space(child, (*path, key), known) for key, child in node.items()})
    low: float
    high: float
    if name_of(path) in known:
        return known[name_of(path)]
    if node.dtype.kind in "iu":
        low, high = np.iinfo(node.dtype).min, np.iinfo(node.dtype).max
    else:
        low, high = (0, 1) if node.dtype.kind == "b" else (-np.inf, np.inf)
    dtype: Any = "float32" if node.dtype.kind == "V" else node.dtype  # as the export widens bfloat16
    return spaces.Box(np.full(node.shape, low, dtype), np.full(node.shape, high, dtype), node.shape, dtype)
