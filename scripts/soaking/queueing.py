"""The soak of a queue: values of any length, back-pressure for bytes, and two consumers that acknowledge."""

import itertools
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import shm_replay as sr
from soaking.director import Director
from soaking.workers import Worker, shared_zeros
from tests import selfchecking

CONSUMERS = ("score", "train")
SAMPLERS, ROWS_A_CALL = 2, 16
REMEMBERED = 1 << 20  # of each sampler's latest rows; far more than can be stored
OWED, IN_DOUBT, ACKNOWLEDGED = 1, 2, 3
LOST, AGAIN = 0, 1


@dataclass(frozen=True)
class Queue:
    buffer: sr.Buffer
    added: NDArray[np.int8]  # by sampler and row: OWED, once its add has returned
    fates: NDArray[np.int8]  # by consumer too
    counters: NDArray[np.int64]  # each sampler's next row
    harm: NDArray[np.int64]

    @classmethod
    def create(cls, manager: sr.Manager, capacity: int, folder: str | None = None) -> "Queue":
        """The budget holds about half of the capacity, so writers mostly wait for bytes."""
        settings = {"variable_bytes": 512 * capacity, "back_pressure": "steps", "consumers": CONSUMERS}
        buffer = manager.create("soak", selfchecking.VARYING, capacity=capacity, folder=folder, **settings)
        added, *_ = tables = np.frombuffer(mmap.mmap(-1, 3 * SAMPLERS * REMEMBERED), np.int8).reshape(3, -1)
        return cls(buffer, added, tables[1:], shared_zeros(SAMPLERS), shared_zeros(2))

    def places(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        return numbers % (SAMPLERS * REMEMBERED)

    def forget(self, places: Any) -> None:
        self.harm[LOST] += np.count_nonzero((self.added[places] == OWED) & (self.fates[:, places] == 0).any(axis=0))
        self.added[places] = 0
        self.fates[:, places] = 0

    def work_off(self, reader: sr.Reader, consumer: int, batch: sr.Batch) -> int:
        """Returns how many rows were wrong."""
        fates, places = self.fates[consumer], self.places(batch["number"])
        self.harm[AGAIN] += np.count_nonzero(fates[places] == ACKNOWLEDGED)
        torn = selfchecking.count_torn_varying(batch)
        fates[places] = IN_DOUBT
        self.harm[LOST] += batch.size - reader.acknowledge(batch)
        fates[places] = ACKNOWLEDGED
        return torn


def _adding(queue: Queue, index: int) -> Iterator[tuple[int, int]]:
    writer = queue.buffer.writer()
    for count in itertools.cycle([1, ROWS_A_CALL]):
        numbers = (queue.counters[index] + np.arange(count)) * SAMPLERS + index
        queue.counters[index] += count
        queue.forget(queue.places(numbers))
        writer.extend(selfchecking.varying_rows(numbers))
        queue.added[queue.places(numbers)] = OWED
        yield 0, 0


def _taking(queue: Queue, consumer: int) -> Iterator[tuple[int, int]]:
    reader = queue.buffer.reader(consumer=CONSUMERS[consumer], acknowledge=True)
    while True:
        batch = reader.take(ROWS_A_CALL, at_least=1)
        yield batch.size, queue.work_off(reader, consumer, batch)


def first_sampler(queue: Queue, serial: int) -> Iterator[tuple[int, int]]:
    return _adding(queue, 0)


def second_sampler(queue: Queue, serial: int) -> Iterator[tuple[int, int]]:
    return _adding(queue, 1)


def scorer(queue: Queue, serial: int) -> Iterator[tuple[int, int]]:
    return _taking(queue, 0)


def trainer(queue: Queue, serial: int) -> Iterator[tuple[int, int]]:
    return _taking(queue, 1)


def watcher(queue: Queue, serial: int) -> Iterator[tuple[int, int]]:
    """It reads rows that writers may be evicting."""
    view = sr.Inspector(queue.buffer.address)
    while True:
        view.stats()
        batch = view.rows()
        yield batch.size, selfchecking.count_torn_varying(batch)


class QueueAuditor:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._writer, self.view = queue, queue.buffer.writer(timeout=0), sr.Inspector(queue.buffer)
        self.rows_sought = self._torn = 0

    def head(self) -> int:
        return 0

    def lap(self) -> Iterator[None]:
        return iter(())

    def _report(self, kind: int) -> int:
        count = int(self._queue.harm[kind])
        self._queue.harm[kind] -= count
        return count

    def lost_rows(self, before: int, count: int) -> int:
        return self._report(LOST)

    def miscounted_rows(self) -> int:
        return abs(len(self._queue.buffer) - self.view.rows(fields="number").size)

    def revived_rows(self) -> int:
        """For when no worker is alive. It takes all that is left, after which every row must be accounted for."""
        queue = self._queue
        for consumer, name in enumerate(CONSUMERS):
            with queue.buffer.reader(consumer=name, acknowledge=True) as reader:
                self._torn += queue.work_off(reader, consumer, reader.take(queue.buffer.capacity, at_least=0))
        self.rows_sought += int(np.count_nonzero(queue.added))
        queue.forget(slice(None))
        return self._report(AGAIN)

    def torn_rows(self) -> int:
        return self._torn + selfchecking.count_torn_varying(self.view.rows())

    def lost_slots(self) -> int:
        """Whether one value can no longer have all of the arena."""
        try:
            self._writer.add(number=0, items=[], word="." * self._queue.buffer._store.ring.most_row_bytes)
        except (sr.Timeout, sr.NoSpace):
            return 1
        return 0


class QueueDirector(Director):
    CREW = (first_sampler, second_sampler, scorer, scorer, trainer, trainer, watcher)
    LOCKING = (scorer, trainer)
    UNSEATED = (watcher,)
    AUDITOR = QueueAuditor

    def _may_wait(self, worker: Worker, stopped: Worker) -> bool:
        """Under back-pressure, what a stopped process holds can hold up all but the inspector."""
        return watcher not in (worker.job, stopped.job)
