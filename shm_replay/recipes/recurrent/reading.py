"""From rows to (agent, time, episode, dim) arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices
from shm_replay.recipes.recurrent.layout import layout_of, unknown_policy
from shm_replay.recipes.recurrent.moments import RewardMoments
from shm_replay.replay import options
from shm_replay.replay.batch import Batch, introduce_to_jax
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.joining import with_arrays
from shm_replay.replay.schema.values import Array

_EPISODE_LAST_BUT_ONE = {3: (1, 0, 2), 4: (1, 2, 0, 3)}


class RecurrentBatch(Mapping[str, dict[str, Array]]):
    """`batch[policy][field]` is (agent, time, episode, dim), or (time, episode, dim). It is the caller's.

    ids, weights, size, info: as in a Batch, one entry for each episode. lengths: each episode's real steps.
    It is no Batch, because whatever joins those takes the first axis for the rows.
    """

    def __init__(self, arrays: dict[str, dict[str, Array]], lengths: Array, rows: Batch) -> None:
        self._arrays, self._rows = arrays, with_arrays(rows, {})
        self.ids, self.weights, self.size, self.lengths = rows.ids, rows.weights, rows.size, lengths
        introduce_to_jax(type(self))

    @property
    def info(self) -> dict[str, Array]:
        return self._rows.info

    def __getitem__(self, policy: str) -> dict[str, Array]:
        if policy not in self._arrays:
            raise KeyError(f"this batch has no policy {policy!r}. {choices(policy, self._arrays, 'policies')}")
        return self._arrays[policy]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __eq__(self, other: object) -> bool:
        return self is other  # arrays cannot answer == with one bool

    def __repr__(self) -> str:
        return f"<RecurrentBatch of {self.size} episodes: {', '.join(self._arrays)}>"


def _contiguous(view: Array) -> Array:
    # With the last axis as one item, numpy's inner loop runs over the episodes, however short that axis is.
    item = np.dtype((np.void, view.shape[-1] * view.itemsize))
    copy = native.empty(view.shape, view.dtype)
    np.copyto(copy.view(item), view.view(item))
    return copy


class RecurrentReader:
    """Draws episodes from a buffer with the fields of `recurrent_fields`. All policies get the same episodes.

    policies: return, and copy, only these.
    normalize_rewards: real steps get (reward - mean) / std, by `reward_stats`; 0 if the std is 0.
    contiguous: make the arrays C-contiguous, by a second copy. Otherwise they are transposed views of the first.
    seed, priority, uniform, replace, normalize: as for `Buffer.reader`.
    """

    def __init__(
        self,
        buffer: Buffer,
        *,
        policies: str | Sequence[str] | None = None,
        normalize_rewards: bool = False,
        contiguous: bool = False,
        seed: int | None = None,
        priority: str | None = None,
        uniform: bool = False,
        replace: bool = True,
        normalize: Literal["tree", "batch"] = "tree",
    ) -> None:
        self._steps, known = layout_of(buffer, "RecurrentReader")
        names = tuple(known) if policies is None else options.name_list(policies, "policies")
        if not names:
            raise InvalidInput(f"policies is empty. Name at least one of {buffer.address}, or leave it out for all.")
        for name in names:
            if name not in known:
                raise unknown_policy(name, known, buffer.address)
        self._normalizes = options.flag(normalize_rewards, "normalize_rewards")
        self._is_contiguous = options.flag(contiguous, "contiguous")
        self._policies = names
        self._reader = buffer.reader(
            seed=seed,
            fields=[f"{name}/{key}" for name in names for key in known[name].series],
            priority=priority,
            uniform=uniform,
            replace=replace,
            normalize=normalize,
        )
        self._moments = RewardMoments(buffer, names)

    def sample(self, batch_size: int, *, beta: float = 0.4, timeout: float | None = None) -> RecurrentBatch:
        """As `Reader.sample`, counting episodes."""
        return self._arrange(self._reader.sample(batch_size, beta=beta, timeout=timeout))

    def take(self, count: int, *, at_least: int | None = None, timeout: float | None = None) -> RecurrentBatch:
        """As `Reader.take`: the oldest episodes that no learner has taken."""
        return self._arrange(self._reader.take(count, at_least=at_least, timeout=timeout))

    def read(self, ids: Any) -> RecurrentBatch:
        """As `Reader.read`: these episodes, less those that are gone."""
        return self._arrange(self._reader.read(ids))

    def update_priorities(self, ids: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """As `Reader.update_priorities`, in this reader's tree."""
        return self._reader.update_priorities(ids, priorities, timeout=timeout)

    def reward_stats(self) -> dict[str, tuple[float, float]]:
        """Each policy's mean and population std, over all agents and real steps of the episodes stored now."""
        return self._moments.current()

    def _arrange(self, rows: Batch) -> RecurrentBatch:
        lengths = 1 + (rows[self._policies[0]]["dones_env"][:, :-1, 0] == 0).sum(axis=1)
        if self._normalizes:
            is_real = (np.arange(self._steps) < lengths[:, None])[:, None, :, None]
            for name, (mean, std) in self.reward_stats().items():
                rewards = rows[name]["rewards"]
                # In float64, as a mean that is large beside the std would round away in float32.
                scaled = np.subtract(rewards, mean, dtype=np.float64)
                scaled *= 1 / std if std else 0
                np.copyto(rewards, scaled, where=is_real)
        arrays = {
            name: {key: array.transpose(_EPISODE_LAST_BUT_ONE[array.ndim]) for key, array in rows[name].items()}
            for name in self._policies
        }
        if self._is_contiguous:
            arrays = {name: {key: _contiguous(view) for key, view in own.items()} for name, own in arrays.items()}
        return RecurrentBatch(arrays, lengths, rows)

    def close(self) -> None:
        self._reader.close()
        self._moments.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
