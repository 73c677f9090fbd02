"""The mean and deviation of the rewards that are stored now.

Each row carries its own moments. A reader keeps them by slot, under a tree whose nodes are merged anew from their
children when a slot changes. So an evicted outlier leaves no trace, nothing is shared but the rows, and a killed
process cannot leave a total half changed.
"""

import math
import threading
from collections.abc import Iterable

import numpy as np

from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import store_read_by
from shm_replay.replay.read import listing
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store

_FAN = 128


def moments_of(rewards: Array, lengths: Array) -> Array:
    """Each episode's count, mean and sum of squared deviations, from (episode, agent, time) rewards padded with 0."""
    is_real = np.arange(rewards.shape[2]) < lengths[:, None, None]
    count = lengths * rewards.shape[1]
    mean = rewards.sum(axis=(1, 2), dtype=np.float64) / count
    squares = np.square((rewards - mean[:, None, None]) * is_real).sum(axis=(1, 2))
    return np.stack([count, mean, squares], axis=1)


def _merged(children: Array) -> Array:
    """From (node, child, policy, moment) to (node, policy, moment)."""
    counts, means, squares = np.ascontiguousarray(children.transpose(3, 0, 2, 1))
    count = counts.sum(axis=-1)
    # Measured from one of the means, so that equal ones merge exactly, and constant rewards have a deviation of 0.
    base = np.where(counts > 0, means, -np.inf).max(axis=-1)
    base[count == 0] = 0
    mean = base + (counts * (means - base[..., None])).sum(axis=-1) / np.maximum(count, 1)
    return np.stack([count, mean, (squares + counts * np.square(means - mean[..., None])).sum(axis=-1)], axis=-1)


class RewardMoments:
    """Follows one buffer's stored episodes, for these policies."""

    def __init__(self, buffer: Buffer, policies: Iterable[str]) -> None:
        self._policies = list(policies)
        self._reader = buffer.reader(uniform=True, fields=[f"{name}/reward_moments" for name in self._policies])
        self._ids = np.zeros(buffer.capacity, np.int64)  # zeros take no memory until they are written
        self._levels: list[Array] = []
        nodes = buffer.capacity
        while nodes > 1 or not self._levels:
            nodes = -(-nodes // _FAN)
            self._levels.append(np.zeros((nodes, _FAN, len(self._policies), 3)))
        self._stats = dict.fromkeys(self._policies, (0.0, 0.0))
        self._unsettled = self._removed = 0
        self._lock = threading.Lock()

    def current(self) -> dict[str, tuple[float, float]]:
        with self._lock:
            store = store_read_by(self._reader)
            unsettled, removed = store.ring.settled(), store.ring.steps_removed()
            head, span, _, _ = store.ring.extent()
            # A reservoir replaces rows anywhere.
            first = self._unsettled if store.spec.eviction == "fifo" else 0
            # So does a removal, and a clear leaves some outside the span.
            self._compare(store, max(first, head - span) if removed == self._removed else head - len(self._ids), head)
            self._unsettled, self._removed = unsettled, removed
            return dict(self._stats)

    def _compare(self, store: Store, first: int, end: int) -> None:
        """Brings the slots of these tickets up to date."""
        for start in range(first, end, listing.PIECE_SLOTS):
            tickets = np.arange(start, min(start + listing.PIECE_SLOTS, end))
            slots, ids = tickets % len(self._ids), listing.in_slots(store, tickets).clip(min=0)
            if len(changed := (ids != self._ids[slots]).nonzero()[0]):
                self._replace(slots[changed], ids[changed])

    def _replace(self, slots: Array, ids: Array) -> None:
        batch = self._reader.read(ids)
        is_read = np.isin(ids, batch.ids) if batch.size < len(ids) else np.ones(len(ids), bool)
        moments = np.zeros((len(ids), len(self._policies), 3))
        for place, name in enumerate(self._policies):
            moments[is_read, place] = batch[name]["reward_moments"]
        changed = slots
        for level in self._levels:
            nodes, children = np.divmod(changed, _FAN)
            level[nodes, children] = moments
            changed = np.unique(nodes) if len(nodes) > 1 else nodes
            moments = _merged(level[changed])
        self._stats = {
            name: (mean, math.sqrt(squares / max(count, 1)))
            for name, (count, mean, squares) in zip(self._policies, moments[0].tolist(), strict=True)
        }
        self._ids[slots] = ids * is_read  # last, so that after Ctrl-C they are read again

    def close(self) -> None:
        self._reader.close()
