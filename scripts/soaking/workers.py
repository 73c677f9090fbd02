"""The processes that the soak kills and stops. Each loops for ever, and counts its rounds in shared memory."""

import ctypes
import itertools
import mmap
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import shm_replay as sr
from tests import selfchecking

_PR_SET_PDEATHSIG = 1
_VERSIONS = 16
RECENT_ROWS = 20_000  # these are edited, and sought after each fault
ROUNDS, CHECKED, TORN = range(3)


def shared_zeros(count: int) -> NDArray[np.int64]:
    return np.frombuffer(mmap.mmap(-1, 8 * count), np.int64)


@dataclass(frozen=True)
class Arena:
    buffer: sr.Buffer
    width: int
    ledger: NDArray[np.int64]  # by slot, the id of the latest add that returned
    doomed: NDArray[np.int64]  # likewise, of the latest removal that began
    removed: NDArray[np.int64]  # and of the latest that returned

    @classmethod
    def create(
        cls, manager: sr.Manager, capacity: int, width: int, episodic: bool, folder: str | None = None
    ) -> "Arena":
        fields, priority = selfchecking.fields(width, episodic=episodic), sr.Prioritized(alpha=1, epsilon=0)
        fields |= {"note": sr.Field("int64", width, mutable=True), "is_edited": sr.Field("bool", mutable=True)}
        buffer = manager.create("soak", fields, capacity=capacity, priority=priority, episodic=episodic, folder=folder)
        return cls(buffer, width, *(shared_zeros(capacity) for _ in range(3)))

    def rows(self, numbers: NDArray[np.int64]) -> dict[str, NDArray[np.generic]]:
        rows = selfchecking.rows(numbers, self.width, episodic=self.buffer.episodic)
        rows |= {"note": self.notes(numbers, 0), "is_edited": np.zeros(len(numbers), bool)}
        return {**rows, "priority": selfchecking.priority_of(numbers).astype(np.float32)}

    def notes(self, numbers: NDArray[np.int64], version: int) -> NDArray[np.int64]:
        return np.repeat(numbers[:, None] * _VERSIONS + version % _VERSIONS, self.width, axis=1)

    def record(self, ids: int | NDArray[np.int64]) -> None:
        self.ledger[ids % len(self.ledger)] = ids


def count_wrong(batch: sr.Batch) -> int:
    if not batch.size:
        return 0
    torn = selfchecking.count_torn_windows(batch) if "discount" in batch else selfchecking.count_torn(batch)
    numbers, notes = batch["number"], batch["note"]
    is_wrong = batch.info["priority"] != selfchecking.priority_of(numbers)
    is_wrong |= (notes != notes[:, :1]).any(axis=1) | (notes[:, 0] // _VERSIONS != numbers)
    return max(torn, int(is_wrong.sum()))


# A job yields, after each round, how many rows it checked and how many of those were wrong.
Job = Callable[[Any, int], Iterator[tuple[int, int]]]


def sampler(arena: Arena, serial: int) -> Iterator[tuple[int, int]]:
    # Whole episodes, so that they can be repeated. Made once, so that most kills land in the core.
    rows = arena.rows(serial * selfchecking.WRITER_SPAN + np.arange(20 * selfchecking.PERIOD))
    singles = [{name: values[at] for name, values in rows.items()} for at in range(30)]
    rest = {name: values[30:] for name, values in rows.items()}
    writer = arena.buffer.writer()
    while True:
        for row in singles:
            arena.record(writer.add(**row))
        ids = writer.extend(**rest)
        arena.record(ids)
        writer.update_priorities(ids[:16], rest["priority"][:16])
        yield 0, 0


def learner(arena: Arena, serial: int) -> Iterator[tuple[int, int]]:
    reader = arena.buffer.reader(selfchecking.WINDOW if arena.buffer.episodic else None, seed=serial)
    for where in itertools.cycle([None, {"is_edited": False}]):
        batch = reader.sample(256, where=where)
        priorities = selfchecking.priority_of(batch["number"])
        reader.update_priorities(batch.ids, priorities)
        is_undrawable = (priorities == 0) | (batch["is_edited"] & bool(where))
        yield batch.size, max(count_wrong(batch), int(is_undrawable.sum()))


def editor(arena: Arena, serial: int) -> Iterator[tuple[int, int]]:
    reader, capacity = arena.buffer.reader(uniform=True, newest=RECENT_ROWS, seed=serial), arena.buffer.capacity
    for version in itertools.count(serial):
        batch = reader.sample(256)
        some, doomed = slice(max(min(capacity // 8, 256), 1)), batch.ids[-max(min(capacity // 32, 128), 1) :]
        ids, notes = batch.ids[some], arena.notes(batch["number"][some], version)
        reader.annotate(ids, note=notes, is_edited=np.ones(len(ids), bool))
        np.maximum.at(arena.doomed, doomed % capacity, doomed)
        arena.buffer.remove(doomed)
        np.maximum.at(arena.removed, doomed % capacity, doomed)
        yield batch.size, count_wrong(batch)


def inspector(arena: Arena, serial: int) -> Iterator[tuple[int, int]]:
    view = sr.Inspector(arena.buffer.address)
    while True:
        view.stats()
        batch = view.tail(256)
        yield batch.size, count_wrong(batch)


class Worker:
    """One job, done by one process after another."""

    def __init__(self, job: Job, arena: Any) -> None:
        self.job, self._arena = job, arena
        self.counts = shared_zeros(3)
        self.pid = 0

    def start(self, serial: int) -> None:
        parent = os.getpid()
        if pid := os.fork():
            self.pid = pid
            return
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))  # even a stopped one ends with the soak
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            if os.getppid() == parent:
                for checked, torn in self.job(self._arena, serial):
                    self.counts += (1, checked, torn)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def has_crashed(self) -> bool:
        return bool(self.pid and os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))

    def kill(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self.pid = 0
