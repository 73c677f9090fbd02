"""Choosing the steps to remove, and removing them in pieces, between which Ctrl-C and the learners get in."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput
from shm_replay.replay import options
from shm_replay.replay.batch_ids import ids_in
from shm_replay.replay.read.episodes import steps_of_episodes
from shm_replay.replay.read.filters import Where, filter_for, terms_of
from shm_replay.replay.read.listing import NO_IDS, Ids, id_pieces, read_in_pieces
from shm_replay.replay.read.pipeline import header_pipeline
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import conform_ids
from shm_replay.replay.store import Store
from shm_replay.replay.waiting import Waiter
from shm_replay.shm.names import Identity


def check_choice(identity: Identity, spec: BufferSpec, ids: Any, where: Where | None, episodes: bool) -> Ids | None:
    """Refuses what `remove` does, and returns the ids as a vector."""
    address = identity.address
    if type(ids) is dict:
        raise InvalidInput(f"remove() on {address} got a dict as its ids. For a filter, write remove(where={{...}}).")
    if not terms_of(spec, where, address) and ids is None:
        raise InvalidInput(f"remove() on {address} needs ids or where=. To remove every row, call clear().")
    if options.flag(episodes, "episodes") and not spec.episodic:
        raise InvalidInput(f"{address} has no episodes to remove. Leave episodes=True out.")
    return None if ids is None else conform_ids(ids_in(ids, identity, "remove"), address, "remove").reshape(-1)


class Choice:
    """The steps that a call of `remove` names."""

    def __init__(self, store: Store, ids: Any, where: Where | None, episodes: bool) -> None:
        self._store, self._episodes = store, episodes
        self._ids = check_choice(store.identity, store.spec, ids, where, episodes)
        self._filter = filter_for(store, where)
        self.last_test = None if episodes else self._filter  # for each step, as it goes

    def pieces(self) -> Iterator[Ids]:
        """They may have more ids than pass `last_test`, or are stored."""
        named = id_pieces(self._store, self._filter) if self._ids is None else iter([self._ids])
        return steps_of_episodes(self._store, named, self._filter) if self._episodes else named

    def count(self) -> int:
        """How many would go now."""
        headers = header_pipeline(self._store)
        pieces = (read_in_pieces(headers, np.unique(ids), passing=self.last_test) for ids in self.pieces())
        return sum(batch.size for batches in pieces for batch in batches)


def _waiter(store: Store, verb: str, timeout: float | None) -> Waiter:
    return Waiter(f"{verb}() on {store.address}", options.seconds(timeout), store.manager_is_gone)


def _go_on(store: Store, status: int, error_number: int, waiter: Waiter) -> None:
    if status == native.LOCKED:  # the core has already slept on the semaphore
        waiter.pause(store.lock_holder, rest=False)
    elif status not in (native.OK, native.AGAIN):
        raise store.failure(status, error_number)


def _remove_ids(store: Store, ids: Ids, passing: native.Filter | None, waiter: Waiter) -> int:
    status, total = native.AGAIN, 0
    while status != native.OK:
        status, error_number, done, removed = native.remove(store.ring, ids, passing)
        ids, total = ids[done:], total + removed
        _go_on(store, status, error_number, waiter)
    return total


def remove(store: Store, ids: Any, where: Where | None, episodes: bool, timeout: float | None) -> int:
    choice, waiter = Choice(store, ids, where, episodes), _waiter(store, "remove", timeout)
    if store.ring.is_closed():
        raise store.failure(native.CLOSED, 0)
    if episodes:  # this clears up after dead writers, whose last steps may not be linked yet
        _remove_ids(store, NO_IDS, None, waiter)
    return sum(_remove_ids(store, piece, choice.last_test, waiter) for piece in choice.pieces() if len(piece))


def clear(store: Store, timeout: float | None) -> None:
    waiter, status, progress = _waiter(store, "clear", timeout), native.AGAIN, (0, 0, 0)
    while status != native.OK:
        status, error_number, progress = native.clear(store.ring, progress)
        _go_on(store, status, error_number, waiter)
