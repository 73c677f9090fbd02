"""Stores one sampler's parcels in one buffer, each step at most once.

The ledger is moved past a piece before the piece is stored. A parcel that comes again, to this gateway or to the next,
is taken up where the ledger stands. So a kill can lose the piece under way, but nothing is ever stored twice.
"""

from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from shm_replay.integrations.ray.ledger import Ledger
from shm_replay.integrations.ray.messages import (
    REMEMBERED_IDS,
    Close,
    Cut,
    Parcel,
    Priorities,
    Removal,
    Steps,
    WriterTag,
    expanded,
    length_of,
)
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import store_of
from shm_replay.replay.priorities import highest_priority
from shm_replay.replay.schema.paths import nest
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store
from shm_replay.replay.write.relaying import Declined, DecliningWriter

_CLOSED_WRITERS = 4  # whose ids are still known, as an episode is often judged once its writer has closed
Hold = int  # the status that a writer would wait with


class _RealIds:
    """What a remote writer's latest rows were stored as."""

    def __init__(self) -> None:
        self._real_ids = np.zeros(REMEMBERED_IDS, np.int64)  # 0 is not known
        self._end = 0

    def remember(self, first: int, ids: Array) -> None:
        self._end, ids = first + ids.size, ids.reshape(-1)[-REMEMBERED_IDS:]
        self._real_ids[np.arange(self._end - ids.size, self._end) % REMEMBERED_IDS] = ids

    def of(self, ids: Array, otherwise: Array | int = -1) -> Array:
        real = self._real_ids[ids % REMEMBERED_IDS]
        return np.where((real > 0) & (ids >= self._end - REMEMBERED_IDS) & (ids < self._end), real, otherwise)


class _Proxy(DecliningWriter):
    """Stands in for a remote writer, and never waits."""

    def __init__(self, store: Store, tag: WriterTag) -> None:
        # The remote writer has refused the gaps that it should. Those left are wanted, or are lost pieces.
        super().__init__(store, streams=tag.streams, on_gap="cut")
        self.real_ids = _RealIds()


class Inbox:
    def __init__(self, buffer: Buffer, ledger: Ledger, entry: int) -> None:
        self._store, self._ledger, self._entry = store_of(buffer), ledger, entry
        self._position, self._stored = ledger.read(entry)
        self._proxies: dict[WriterTag, _Proxy] = {}
        self._of_closed: deque[_RealIds] = deque(maxlen=_CLOSED_WRITERS)

    def store(self, parcel: Parcel) -> Generator[Hold, None, None]:
        """Yields whenever the buffer holds it back. The caller may then wait and go on, or give up."""
        start = parcel.position
        for order in parcel.orders:
            end = start + length_of(order)
            if self._position < end:
                if isinstance(order, Steps):
                    yield from self._store_steps(order, start)
                elif isinstance(order, Cut):
                    yield from self._cut(order)
                elif isinstance(order, Priorities):
                    self._prioritize(order)
                else:
                    self._close(order)
                self._move_to(end)
            start = end

    def with_real_ids(self, removal: Removal) -> Removal:
        """Ids that it does not know stay as they are: they are the buffer's own, or name no row."""
        if (ids := removal.ids) is None:
            return removal
        for known in [*self._of_closed, *(proxy.real_ids for proxy in self._proxies.values())]:
            ids = known.of(ids, ids)
        return replace(removal, ids=ids)

    def close(self) -> None:
        """Cuts the open episodes."""
        while self._proxies:
            self._proxies.popitem()[1].close()

    def _move_to(self, position: int) -> None:
        self._ledger.write(self._entry, position, self._stored)
        self._position = position

    def _store_steps(self, steps: Steps, start: int) -> Iterator[Hold]:
        if steps.tag not in self._proxies:
            self._proxies[steps.tag] = _Proxy(self._store, steps.tag)
        proxy = self._proxies[steps.tag]
        values = expanded(steps.values)
        at, size = self._position - start, len(steps.active)
        for end in _ends_of_like_rows(steps.priorities, len(steps.active)):
            while at < end:
                piece = slice(at, min(at + size, end))
                proxy.may_shrink = piece.stop - at > 1
                self._move_to(start + piece.stop)
                try:
                    self._extend(proxy, steps, values, piece)
                except Declined as declined:
                    self._move_to(start + at)
                    # A large piece must not wait for room that local samplers take as soon as there is any.
                    size = max((piece.stop - at) // 2, 1)
                    if not proxy.may_shrink:
                        yield declined.status
                else:
                    self._move_to(start + piece.stop)  # for the count
                    at, size = piece.stop, min(2 * size, len(steps.active))

    def _extend(self, proxy: _Proxy, steps: Steps, values: list[Array], piece: slice) -> None:
        active, leaves = steps.active[piece], self._store.spec.schema.leaves
        count = int(np.count_nonzero(active))
        ids = proxy.extend(
            nest((leaf.path, array[piece]) for leaf, array in zip(leaves, values, strict=True)),
            priority=self._by_tree(steps.priorities, piece),
            active=None if count == active.size else active,
        )
        self._stored += count
        proxy.real_ids.remember(steps.first_id + piece.start * steps.tag.streams, ids)

    def _by_tree(self, priorities: list[Array], piece: slice) -> dict[str, Array] | None:
        given = {
            # Rounding to float32 may have lifted one just past the limit that it was checked against.
            name: np.minimum(values[piece], highest_priority(tree), dtype=np.float64)
            for (name, tree), values in zip(self._store.spec.trees.items(), priorities, strict=True)
            if not np.isnan(values[piece].flat[0])
        }
        return given or None

    def _cut(self, cut: Cut) -> Iterator[Hold]:
        while proxy := self._proxies.get(cut.tag):
            try:
                proxy.end_episode(active=cut.streams)
                return
            except Declined as declined:
                yield declined.status

    def _prioritize(self, update: Priorities) -> None:
        if proxy := self._proxies.get(update.tag):
            ids, at = proxy.real_ids.of(update.ids), 0
            for end in _ends_of_like_rows(update.priorities, len(ids)):
                proxy.update_priorities(ids[at:end], self._by_tree(update.priorities, slice(at, end)) or {})
                at = end

    def _close(self, close: Close) -> None:
        if proxy := self._proxies.pop(close.tag, None):
            proxy.close()
            self._of_closed.append(proxy.real_ids)


def _ends_of_like_rows(priorities: list[Array], count: int) -> list[int]:
    """One call gives a tree priorities for all of its rows or for none, so calls end where that changes."""
    changes = np.zeros(count - 1, bool)
    for values in priorities:
        is_default = np.isnan(values.reshape(count, -1)[:, 0])
        changes |= is_default[1:] != is_default[:-1]
    return [*(np.flatnonzero(changes) + 1).tolist(), count]
