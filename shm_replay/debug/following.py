"""Following a buffer's new steps. Nobody waits for a follower, so it counts what it was too slow for."""

from collections.abc import Callable, Iterator

import numpy as np

from shm_replay.replay.batch import Batch
from shm_replay.replay.read.listing import NO_IDS, PIECE_SLOTS, Ids, in_slots, piece_rows, steps_between
from shm_replay.replay.read.pipeline import Pipeline
from shm_replay.replay.store import Store
from shm_replay.replay.waiting import Waiter

_MOST_PENDING = 1 << 17  # room for the newest step of each of a writer's streams, twice over


class _RingCursor:
    """Goes over the tickets in order, and comes back to those whose row could not be read yet."""

    def __init__(self, store: Store, pipeline: Pipeline, head: int, earlier: Ids) -> None:
        self._store, self._pipeline = store, pipeline
        self._step = min(piece_rows(pipeline), PIECE_SLOTS)
        self._ticket, self._earlier, self._pending = head, earlier, NO_IDS
        self._added_before = store.counts()["added"] - len(earlier)
        self._given = self._lost = self.missed = 0
        self.has_more = False

    def poll(self) -> Batch:
        added = self._store.counts()["added"] - self._added_before  # first: all of these are then before the head
        head = self._store.ring.extent()[0]
        earlier, self._earlier = self._earlier[: self._step], self._earlier[self._step :]
        start = max(self._ticket, head - self._store.spec.capacity)
        end = start if len(earlier) else max(min(head, start + self._step), start)
        tickets = np.concatenate([self._pending, earlier, np.arange(start, end)])
        found = in_slots(self._store, tickets)
        ready = tickets[found == tickets]
        batch = self._pipeline.read(ready)
        is_lost = np.abs(found) > tickets
        pending = tickets[~is_lost & (found != -tickets) & ~np.isin(tickets, batch.ids)]
        self._pending = pending[-_MOST_PENDING:]
        self._lost += start - self._ticket + int(is_lost.sum()) + len(pending) - len(self._pending)
        self._given += batch.size
        self._ticket, self.has_more = end, end < head or bool(len(self._earlier))
        # A lost ticket may have been a tail's, or never used, so the writers' own count bounds what was missed.
        emptied = int((found == 0).sum()) if self._store.spec.variable_bytes else 0  # to make room for others
        unread = max(head - end, 0) + len(self._earlier) + len(ready) - batch.size
        self.missed = max(self.missed, min(self._lost + emptied, added - self._given - unread))
        return batch


class _ReservoirCursor:
    """Once it is full, new rows land anywhere, so each poll after a change looks at every slot."""

    def __init__(self, store: Store, pipeline: Pipeline, head: int, earlier: Ids) -> None:
        self._store, self._pipeline = store, pipeline
        self._step = piece_rows(pipeline)
        self._first = self._floor = self._head = head
        self._room = store.spec.capacity - store.ring.extent()[1]
        self._kept_before = self._kept()
        self._queue, self._seen = earlier, NO_IDS
        self._settled = self._gone = self.missed = 0
        self.has_more = False

    def _kept(self) -> int:
        counts = self._store.counts()
        return counts["added"] - counts["declined"]

    def _stored_before(self, head: int) -> int:
        """Tickets fill the ring one by one. After that, each row that wins a slot moves the head by a whole lap."""
        filling = min(head - self._first, self._room)
        return filling + (head - self._first - filling) // self._store.spec.capacity

    def _look(self) -> None:
        head, span, _, _ = self._store.ring.extent()
        if head == self._floor:
            return
        pieces = steps_between(self._store, max(head - span, self._floor), head)
        found = np.concatenate([NO_IDS, *(ids[ids >= self._floor] for ids in pieces)])
        self._queue = np.setdiff1d(found, self._seen)
        # The floor trails by one look, for rows that were being written during the last.
        seen = np.append(self._seen, self._queue)
        self._floor, self._head = self._head, head
        self._seen = seen[seen >= self._floor]
        self._settled += len(seen) - len(self._seen)

    def poll(self) -> Batch:
        if not len(self._queue):
            self._look()
        ids, self._queue = self._queue[: self._step], self._queue[self._step :]
        batch = self._pipeline.read(ids)
        self._gone += len(ids) - batch.size
        stored = self._stored_before(self._floor)
        if self._room and self._store.ring.steps_removed():  # a clear moves the head past slots that were never filled
            stored = min(stored, self._kept() - self._kept_before - len(self._seen))
        self.missed = max(self.missed, stored - self._settled + self._gone)
        self.has_more = bool(len(self._queue)) or self._floor != self._head
        return batch


def _has_ended(store: Store) -> bool:
    """Writers outlive a manager that died, but not one that closed."""
    if store.ring.is_closed() or store.ring.has_manager():
        return store.ring.is_closed()
    return not store.open_handles()["writers"]


def follow(
    get_store: Callable[[], Store], pipeline: Pipeline, head: int, earlier: Ids, timeout: float | None
) -> Iterator[tuple[Batch, int]]:
    """The steps `earlier`, then those from `head` on. `get_store` raises once the inspector is closed."""
    store = get_store()
    cursor = (_RingCursor if store.spec.eviction == "fifo" else _ReservoirCursor)(store, pipeline, head, earlier)

    def new_waiter() -> Waiter:
        return Waiter(f"an inspector of {store.address}", timeout, lambda: None)

    def steps() -> Iterator[tuple[Batch, int]]:
        reported, waiter = 0, new_waiter()
        while True:
            has_ended = _has_ended(get_store())  # before the poll, which then finds the last rows
            batch = cursor.poll()
            if batch.size or cursor.missed > reported:
                missed, reported = cursor.missed - reported, cursor.missed
                yield batch, missed
                waiter = new_waiter()
            elif not cursor.has_more:
                if has_ended:
                    return
                waiter.pause(lambda: "new steps")

    return steps()
