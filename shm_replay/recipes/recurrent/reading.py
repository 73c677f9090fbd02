"""From rows to (agent, time, episode, dim) arrays."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np

from shm_replay.closing import Closing
from shm_replay.errors import InvalidInput
from shm_replay.recipes.recurrent.moments import RewardMoments
from shm_replay.recipes.recurrent.policies import layout_of, unknown_policy
from shm_replay.replay import options, recycled
from shm_replay.replay.batch import Batch, BatchFormat, RecurrentBatch, recurrent_format, with_arrays
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.out import conform_out
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.paths import Path
from shm_replay.replay.schema.values import Array
from shm_replay.replay.source import blanks_of, example_of, reader_behind, reseeded

_EPISODE_LAST_BUT_ONE = {3: (1, 0, 2), 4: (1, 2, 0, 3)}


def _copy(view: Array, to: Array) -> Array:
    # With the last axis as one item, numpy's inner loop runs over the episodes, however short that axis is.
    item = np.dtype((np.void, view.shape[-1] * view.itemsize))
    np.copyto(to.view(item), view.view(item))
    return to


class RecurrentReader(Closing):
    """Draws episodes from a buffer with the fields of `recurrent_fields`. All policies get the same episodes.

    buffer: that buffer.
    policies: return, and copy, only these.
    normalize_rewards: real steps get (reward - mean) / std, by `reward_stats`; 0 if the std is 0.
    contiguous: make the arrays C-contiguous, by a second copy. Otherwise they are transposed views of the first.
    seed, priority, uniform, replace, normalize, threads, newest, where, consumer, acknowledge: as for `Buffer.reader`.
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
        threads: int = 1,
        newest: int | None = None,
        where: Mapping[str, Any] | None = None,
        consumer: str | None = None,
        acknowledge: bool = False,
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
            threads=threads,
            newest=newest,
            where=where,
            consumer=consumer,
            acknowledge=acknowledge,
        )
        self._moments = RewardMoments(buffer, names)
        self._format: BatchFormat | None = None

    def sample(
        self, batch_size: int, *, beta: float = 0.4, timeout: float | None = None, out: Mapping[str, Any] | None = None
    ) -> RecurrentBatch:
        """Draw episodes.

        batch_size, beta, timeout, out: as for `Reader.sample`. `out` is filled by a second copy.
        """
        given = None
        if out is not None:
            given = conform_out(out, blanks_of(self, options.whole(batch_size, "batch_size", 1)) or [])
        return self._arrange(self._reader.sample(batch_size, beta=beta, timeout=timeout), given)

    def take(self, count: int, *, at_least: int | None = None, timeout: float | None = None) -> RecurrentBatch:
        """The oldest episodes that no learner has taken.

        count, at_least, timeout: as for `Reader.take`.
        """
        return self._arrange(self._reader.take(count, at_least=at_least, timeout=timeout))

    def acknowledge(self, ids: Any) -> int:
        """Be done with episodes that it took.

        ids: as for `Reader.acknowledge`.
        """
        return self._reader.acknowledge(ids)

    def read(self, ids: Any) -> RecurrentBatch:
        """The episodes with these `ids`, less those that are gone. It is no draw."""
        return self._arrange(self._reader.read(ids))

    def update_priorities(self, ids: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """Set the episodes' priorities, in this reader's tree.

        ids, priorities, timeout: as for `Reader.update_priorities`.
        """
        return self._reader.update_priorities(ids, priorities, timeout=timeout)

    def annotate(self, ids: Any, /, *, timeout: float | None = None, **values: Any) -> int:
        """Write one value for each episode. Ordinary readers of the buffer return them.

        ids, values, timeout: as for `Reader.annotate`.
        """
        return self._reader.annotate(ids, timeout=timeout, **values)

    @property
    def closed(self) -> bool:
        """Whether close() was called."""
        return self._reader.closed

    def reward_stats(self) -> dict[str, tuple[float, float]]:
        """Each policy's mean and population std, over all agents and real steps of the episodes stored now."""
        return self._moments.current()

    def _arrange(self, rows: Batch, given: dict[Path, Array] | None = None) -> RecurrentBatch:
        lengths = 1 + (rows[self._policies[0]]["dones_env"][:, :-1, 0] == 0).sum(axis=1)
        if self._normalizes and rows.size:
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
        for name, own in arrays.items() if given or self._is_contiguous else ():
            for key, view in own.items():
                own[key] = _copy(view, given[name, key] if given else recycled.empty(view.shape, view.dtype))
        self._format = self._format or recurrent_format(arrays)
        return RecurrentBatch(with_arrays(rows, arrays, self._format), lengths)

    def close(self) -> None:
        """Give up the handle."""
        self._reader.close()
        self._moments.close()


@reader_behind.register
def _(source: RecurrentReader) -> Reader:
    return source._reader


@example_of.register
def _(source: RecurrentReader) -> Batch:
    return source.read([])


@reseeded.register
def _(source: RecurrentReader, seed: int) -> RecurrentReader:
    other = copy.copy(source)
    other._reader = cast(Reader, reseeded(source._reader, seed))
    return other
