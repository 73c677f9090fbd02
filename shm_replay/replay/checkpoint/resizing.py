"""Choosing a checkpoint's rows for another capacity, and giving them consecutive ids from `first_id`."""

from collections.abc import Iterable

import numpy as np

from shm_replay.replay.layout import RowLayout
from shm_replay.replay.schema.values import Array


class NewestRows:
    """For a ring: the newest rows in the order of their ids, with their links translated."""

    def __init__(self, saved_ids: Iterable[Array], layout: RowLayout, capacity: int, first_id: int) -> None:
        # Ids come in long consecutive runs, so only where those start and how long they are is kept.
        starts, lengths = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        for ids in saved_ids:
            breaks = np.flatnonzero(np.diff(ids, prepend=-1) != 1)
            starts.append(ids[breaks])
            lengths.append(np.diff(breaks, append=len(ids)))
        order = np.argsort(np.concatenate(starts), kind="stable")
        self._starts, self._lengths = np.concatenate(starts)[order], np.concatenate(lengths)[order]
        total = int(self._lengths.sum())
        self.count = min(total, capacity)
        self._ranks = np.cumsum(self._lengths) - self._lengths - (total - self.count)
        self._layout, self._first_id = layout, first_id

    def _translate(self, ids: Array) -> Array:
        """Ids of rows that are not kept stay as they are, and so name none."""
        run = np.searchsorted(self._starts, ids, side="right") - 1
        within = ids - self._starts[run]
        rank = self._ranks[run] + within
        return np.where((within < self._lengths[run]) & (rank >= 0), self._first_id + rank, ids)

    def renumber(self, rows: Array) -> Array:
        """Changes a block's rows in place, and returns which are kept."""
        ids = self._translate(rows["id"])
        kept = np.asarray(ids != rows["id"])
        rows["id"] = ids
        if "next" in (rows.dtype.names or ()):
            rows["previous"], rows["episode"] = self._translate(rows["previous"]), self._translate(rows["episode"])
            target = self._layout.number("next", rows["next"])
            moved = rows["next"] - target + self._translate(target.astype(np.int64)).astype(np.uint64)
            rows["next"] = np.where(self._layout.has_flag("next", rows["next"], "open"), rows["next"], moved)
        return kept


class RandomRows:
    """For a reservoir: a uniform choice."""

    def __init__(self, total: int, capacity: int, first_id: int, seed: int) -> None:
        self.count = self._wanted = min(total, capacity)
        self._unseen, self._next_id = total, first_id
        self._rng = np.random.default_rng(seed)

    def renumber(self, rows: Array) -> Array:
        kept = self._rng.choice(self._unseen, len(rows), replace=False) < self._wanted
        count = int(kept.sum())
        rows["id"][kept] = self._next_id + np.arange(count)
        self._unseen, self._wanted, self._next_id = (
            self._unseen - len(rows),
            self._wanted - count,
            self._next_id + count,
        )
        return kept
