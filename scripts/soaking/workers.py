"""The processes that the soak kills and stops. Each loops for ever, and counts its rounds in shared memory."""

import ctypes
import mmap
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import shm_replay as sr
from tests import selfchecking

_PR_SET_PDEATHSIG = 1
ROUNDS, CHECKED, TORN = range(3)


def shared_zeros(count: int) -> NDArray[np.int64]:
    return np.frombuffer(mmap.mmap(-1, 8 * count), np.int64)


@dataclass(frozen=True)
class Arena:
    buffer: sr.Buffer
    width: int
    ledger: NDArray[np.int64]  # by slot, the id of the latest add that returned

    @classmethod
    def create(cls, manager: sr.Manager, capacity: int, width: int, episodic: bool) -> "Arena":
        fields, priority = selfchecking.fields(width, episodic=episodic), sr.Prioritized(alpha=1, epsilon=0)
        buffer = manager.create("soak", fields, capacity=capacity, priority=priority, episodic=episodic)
        return cls(buffer, width, shared_zeros(capacity))

    def rows(self, numbers: NDArray[np.int64]) -> dict[str, NDArray[np.generic]]:
        rows = selfchecking.rows(numbers, self.width, episodic=self.buffer.episodic)
        return {**rows, "priority": selfchecking.priority_of(numbers).astype(np.float32)}

    def record(self, ids: int | NDArray[np.int64]) -> None:
        self.ledger[ids % len(self.ledger)] = ids


def count_wrong(batch: sr.Batch) -> int:
    if not batch.size:
        return 0
    torn = selfchecking.count_torn_windows(batch) if "discount" in batch else selfchecking.count_torn(batch)
    return max(torn, int((batch.info["priority"] != selfchecking.priority_of(batch["number"])).sum()))


# A job yields, after each round, how many rows it checked and how many of those were wrong.
Job = Callable[[Arena, int], Iterator[tuple[int, int]]]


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
    while True:
        batch = reader.sample(256)
        priorities = selfchecking.priority_of(batch["number"])
        reader.update_priorities(batch.ids, priorities)
        yield batch.size, max(count_wrong(batch), int((priorities == 0).sum()))


def inspector(arena: Arena, serial: int) -> Iterator[tuple[int, int]]:
    view = sr.Inspector(arena.buffer.address)
    while True:
        view.stats()
        batch = view.tail(256)
        yield batch.size, count_wrong(batch)


class Worker:
    """One job, done by one process after another."""

    def __init__(self, job: Job, arena: Arena) -> None:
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
