"""Striking workers at random moments, and timing how long the others take to go on."""

import itertools
import os
import random
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shm_replay.shm.liveness import is_stopped
from soaking.audit import Auditor
from soaking.workers import CHECKED, RECENT_ROWS, ROUNDS, TORN, Job, Worker, editor, inspector, learner, sampler

FULL_AUDIT_EVERY = 50  # faults


class Halt(Exception):
    """The soak cannot go on."""


@dataclass
class Report:
    kills: int = 0
    learner_kills: int = 0
    kills_in_recovery: int = 0
    stops: int = 0
    learner_stops: int = 0
    lock_takeovers: int = 0
    rows_added: int = 0
    rows_removed: int = 0
    rows_checked: int = 0
    rows_sought: int = 0
    torn_rows: int = 0
    hangs: int = 0
    crashes: int = 0
    lost_rows: int = 0
    revived_rows: int = 0  # after their removal, or after they were acknowledged
    miscounted_rows: int = 0
    lost_slots: int = 0
    recoveries: list[float] = field(default_factory=list)
    halted: str = ""

    def is_clean(self, max_recovery: float) -> bool:
        harm = self.torn_rows or self.hangs or self.crashes or self.lost_rows or self.lost_slots
        harm = harm or self.revived_rows or self.miscounted_rows
        return not (harm or self.halted) and max(self.recoveries, default=0) <= max_recovery


class Director:
    CREW: Sequence[Job] = (sampler, sampler, learner, learner, editor, inspector)
    LOCKING: Sequence[Job] = (learner, editor)  # whose faults count as learners'
    UNSEATED: Sequence[Job] = (inspector,)
    AUDITOR: Callable[[Any], Any] = Auditor

    def __init__(self, arena: Any, patience: float, seed: int) -> None:
        self._arena, self._patience = arena, patience
        self._random, self._serials = random.Random(seed), itertools.count(1)
        self.auditor, self.report = type(self).AUDITOR(arena), Report()
        self.workers = [Worker(job, arena) for job in self.CREW]

    def _wait(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + self._patience
        while not condition():
            if crashed := [worker.job.__name__ for worker in self.workers if worker.has_crashed()]:
                self.report.crashes += len(crashed)
                raise Halt(f"a {crashed[0]} ended by itself")
            if time.monotonic() > deadline:
                self.report.hangs += 1
                raise Halt(f"waited {self._patience:g} s for {what}")
            time.sleep(0.001)

    def _see_progress(self, workers: Sequence[Worker], rounds: int = 2) -> None:
        """Of two rounds, the second is sure to have started after now."""
        for worker, goal in [(worker, worker.counts[ROUNDS] + rounds) for worker in workers if worker.pid]:
            self._wait(lambda: worker.counts[ROUNDS] >= goal, f"a {worker.job.__name__} to go on")  # noqa: B023

    def _see_recovery(self) -> None:
        """Until the dead have no seat left, and then everyone has done a round, which includes any rebuild."""
        self._see_progress(self.workers, rounds=1)
        handles = 1 + sum(bool(worker.pid) and worker.job not in self.UNSEATED for worker in self.workers)
        seats = self._arena.buffer._store.ring.seats
        self._wait(lambda: np.count_nonzero(seats()[:, 0]) == handles, "a dead handle to be cleared up")
        self._see_progress(self.workers)

    def _choose(self, jobs: Sequence[Job]) -> Worker:
        time.sleep(self._random.uniform(0, 0.005))
        return self._random.choice([worker for worker in self.workers if worker.job in jobs])

    def _start(self, worker: Worker) -> None:
        worker.start(next(self._serials))

    def _kill(self, victim: Worker) -> None:
        started, luck = time.monotonic(), self._random.random()
        victim.kill()
        if luck < 0.1:  # its successor dies too, as it clears up
            self._start(victim)
            time.sleep(self._random.uniform(0, 0.02))
            victim.kill()
            self.report.kills_in_recovery += 1
        if luck < 0.9:  # else the survivors have to notice by themselves, which is slower
            self._start(victim)
        self._see_recovery()
        self.report.recoveries.append(time.monotonic() - started)
        if not victim.pid:
            self._start(victim)
            self._see_progress([victim])

    def _may_wait(self, worker: Worker, stopped: Worker) -> bool:
        """A stopped learner may hold the index lock, for which other learners rightly wait."""
        return {worker.job, stopped.job} <= {*self.LOCKING}

    def _stop(self, victim: Worker) -> None:
        os.kill(victim.pid, signal.SIGSTOP)
        self._wait(lambda: is_stopped(victim.pid), "a worker to stop")
        self._see_progress(
            [worker for worker in self.workers if worker is not victim and not self._may_wait(worker, victim)]
        )
        time.sleep(self._random.uniform(0, 0.05))
        os.kill(victim.pid, signal.SIGCONT)
        self._see_progress(self.workers)

    def strike(self, fault: str) -> None:
        """`fault` is the name of its count in the report."""
        victim = self._choose([job for job in self.CREW if (job in self.LOCKING) == fault.startswith("learner")])
        head = self.auditor.head()
        (self._kill if fault.endswith("kills") else self._stop)(victim)
        setattr(self.report, fault, getattr(self.report, fault) + 1)
        self.report.lost_rows += self.auditor.lost_rows(head + RECENT_ROWS // 4, RECENT_ROWS)

    def _start_all(self) -> None:
        for worker in self.workers:
            self._start(worker)
        self._see_recovery()

    def _kill_all_and_audit(self) -> None:
        for worker in self.workers:
            worker.kill()
        self.report.miscounted_rows += self.auditor.miscounted_rows()  # before anyone has cleared up
        self.report.revived_rows += self.auditor.revived_rows()
        self.report.lost_rows += self.auditor.lost_rows(self.auditor.head(), self._arena.buffer.capacity)

    def run(self, faults: dict[str, int], seconds: float) -> Report:
        deadline = time.monotonic() + seconds
        schedule = [fault for fault, count in faults.items() for _ in range(count)]
        self._random.shuffle(schedule)
        try:
            for _ in self.auditor.lap():  # a full ring is the slowest to recover
                continue
            self._start_all()
            for done, fault in enumerate(schedule):
                if time.monotonic() > deadline:
                    raise Halt(f"out of time after {done} of {len(schedule)} faults")
                self.strike(fault)
                if (done + 1) % FULL_AUDIT_EVERY == 0:
                    self._kill_all_and_audit()
                    self._start_all()
        except Halt as halt:
            self.report.halted = str(halt)
        finally:
            for worker in self.workers:
                worker.kill()
        return self._conclude()

    def _conclude(self) -> Report:
        report, stats = self.report, self.auditor.view.stats()
        counts = sum(worker.counts for worker in self.workers)
        self._kill_all_and_audit()
        report.torn_rows = int(counts[TORN]) + self.auditor.torn_rows()
        report.lost_slots = self.auditor.lost_slots()
        report.rows_checked, report.rows_sought = int(counts[CHECKED]), self.auditor.rows_sought
        report.rows_added, report.rows_removed = stats["added"], stats["removed"]
        report.lock_takeovers = stats["takeovers"]
        return report
