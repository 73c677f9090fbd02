"""Looking for lost rows and slots. This knows what users may not rely on: an id is a ticket, naming a slot."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import shm_replay as sr
from soaking.workers import Arena, count_wrong
from tests import selfchecking

_BLOCK = 2000 * selfchecking.PERIOD


class Auditor:
    def __init__(self, arena: Arena) -> None:
        self._arena, self._capacity = arena, arena.buffer.capacity
        self._writer = arena.buffer.writer()
        self._probe = arena.rows(np.arange(1))  # a whole episode, with no mass
        self.view = sr.Inspector(arena.buffer.address)
        self.rows_sought = 0

    def head(self) -> int:
        """No ticket taken before this call is higher."""
        return int(self._writer.extend(**self._probe)[0]) + 1

    def lost_rows(self, before: int, count: int) -> int:
        """Among the slots of `count` tickets, rows whose add returned and that are gone before their time."""
        slots = np.arange(before - min(count, self._capacity), before) % self._capacity
        ids = self._arena.ledger[slots]
        missing = ids[~np.isin(ids, self.view.rows(ids=ids, fields="number").ids, kind="sort")]
        doomed = self._arena.doomed[missing % self._capacity]  # before the head, as a later lap overwrites these
        oldest = max(self.head() - self._capacity, 0)  # taken afterwards, as the samplers have gone on
        self.rows_sought += int((ids > oldest).sum())
        lost = missing[(missing > oldest) & (missing != doomed)]
        self._arena.ledger[lost % self._capacity] = 0  # so that each counts once
        return len(lost)

    def revived_rows(self) -> int:
        """Rows whose removal returned, and that are stored."""
        found = self.view.rows(ids=self._arena.removed[self._arena.removed > 0], fields="number").ids
        self._arena.removed[found % self._capacity] = 0  # so that each counts once
        return len(found)

    def miscounted_rows(self) -> int:
        """The error in len(). For when no worker is alive."""
        return abs(len(self._arena.buffer) - self.view.rows(fields="number").size)

    def torn_rows(self) -> int:
        return count_wrong(self.view.rows())

    def lap(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """Writes whole episodes over every slot, and yields their numbers and ids in blocks."""
        total = (self._capacity // selfchecking.PERIOD + 1) * selfchecking.PERIOD
        for start in range(0, total, _BLOCK):
            numbers = np.arange(start, min(start + _BLOCK, total))
            ids = self._writer.extend(**self._arena.rows(numbers))
            self._arena.record(ids)
            yield numbers, ids

    def lost_slots(self) -> int:
        """Slots that a lap passes over. For when no other writer is at work."""
        numbers, ids = map(np.concatenate, zip(*self.lap(), strict=True))
        tails = (selfchecking.step_of(numbers[:-1])[1] == 0) & self._arena.buffer.episodic
        skipped = np.diff(ids) - 1 - tails
        return int(skipped[ids[:-1] < ids[0] + self._capacity].sum())
