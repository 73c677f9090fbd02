"""The mean and deviation of the rewards that are stored now, kept up to date from the two ends of the ring.

Each row carries its own moments. A reader adds those of the rows that have come and subtracts those of the rows that
have gone, so nothing is shared but the rows, and a killed process cannot leave a total half changed.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import spec_of, store_of
from shm_replay.replay.read.listing import newest_ids
from shm_replay.replay.schema.values import Array

# Totals are integers in units of 1 / _ONE, far below any float32. Subtracting then undoes adding exactly: an
# evicted outlier leaves no trace, and constant rewards have a deviation of exactly 0.
_ONE = 2**256
_OVERLAP = 16  # how far past the last change each end is checked, as writers may finish out of order
_TRIES = 3

Moments = Sequence[float]  # count, mean, sum of squared deviations


def moments_of(rewards: Array, lengths: Array) -> Array:
    """Each episode's moments, from (episode, agent, time) rewards that are padded with 0."""
    is_real = np.arange(rewards.shape[2]) < lengths[:, None, None]
    count = lengths * rewards.shape[1]
    mean = rewards.sum(axis=(1, 2), dtype=np.float64) / count
    squares = np.square((rewards - mean[:, None, None]) * is_real).sum(axis=(1, 2))
    return np.stack([count, mean, squares], axis=1)


class _Total:
    def __init__(self) -> None:
        self._count = self._sum = self._squares = 0

    def change(self, moments: Moments, sign: int) -> None:
        count, mean, squares = int(moments[0]), int(moments[1] * _ONE), int(moments[2] * _ONE**2)
        self._count += sign * count
        self._sum += sign * count * mean
        self._squares += sign * (squares + count * mean * mean)

    def mean_and_std(self) -> tuple[float, float]:
        if not self._count:
            return 0.0, 0.0
        scale = self._count * _ONE
        return self._sum / scale, math.sqrt((self._squares * self._count - self._sum**2) / scale**2)


class RewardMoments:
    """Follows one buffer's stored episodes, for these policies."""

    def __init__(self, buffer: Buffer, policies: Iterable[str]) -> None:
        self._buffer = buffer
        self._totals = {name: _Total() for name in policies}
        self._reader = buffer.reader(uniform=True, fields=[f"{name}/reward_moments" for name in self._totals])
        self._known: OrderedDict[int, Sequence[Moments]] = OrderedDict()  # by id, oldest first
        self._lock = threading.Lock()

    def current(self) -> dict[str, tuple[float, float]]:
        with self._lock:
            # A reservoir replaces rows anywhere, so it has no ends to follow.
            has_ends = spec_of(self._buffer).eviction == "fifo"
            if not (has_ends and any(self._follow_ends() for _ in range(_TRIES))):
                self._compare_all_ids()
            return {name: total.mean_and_std() for name, total in self._totals.items()}

    def _follow_ends(self) -> bool:
        """False if the count is off: a write came in between, or a stalled writer has finished an old row."""
        reach = 2 * _OVERLAP
        while True:
            newest = newest_ids(store_of(self._buffer), reach).tolist()
            new = [each for each in newest if each not in self._known]
            if len(newest) < reach or len(new) + _OVERLAP <= len(newest):
                break
            reach *= 4
        self._add(new)
        while True:
            oldest = list(islice(self._known, len(new) + _OVERLAP))
            gone = set(oldest).difference(self._reader.read(np.array(oldest, np.int64)).ids.tolist())
            self._remove(gone)
            if len(gone) <= len(new):
                return len(self._known) == len(self._buffer)

    def _compare_all_ids(self) -> None:
        stored = self._reader.ids().tolist()
        self._remove(self._known.keys() - set(stored))
        self._add([each for each in stored if each not in self._known])
        self._known = OrderedDict((each, self._known[each]) for each in stored if each in self._known)

    def _add(self, ids: list[int]) -> None:
        if not ids:
            return
        batch = self._reader.read(np.array(ids, np.int64))
        columns = [batch[name]["reward_moments"].tolist() for name in self._totals]
        for each, *moments in zip(batch.ids.tolist(), *columns, strict=True):
            self._known[each] = moments
            self._count(moments, 1)

    def _remove(self, ids: Iterable[int]) -> None:
        for each in ids:
            self._count(self._known.pop(each), -1)

    def _count(self, moments: Sequence[Moments], sign: int) -> None:
        for total, own in zip(self._totals.values(), moments, strict=True):
            total.change(own, sign)

    def close(self) -> None:
        self._reader.close()
