"""Carries out a plan: owns the shared memory, starts the workers, watches them and stops them."""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Protocol

from shm_replay import Manager
from shm_replay.errors import ReplayError
from shm_replay.launch.plan import Plan
from shm_replay.launch.process import WorkerProcess
from shm_replay.launch.progress import Meter, Progress
from shm_replay.replay.weights import MAX_PUBLISHERS

_TICK = 0.05
_ECHO = 0.25  # wrappers such as timeout(1) deliver one interrupt twice; a person is slower than this


class Display(Protocol):
    """Where the supervisor says what happens. Any text may hold a user's words."""

    period: float  # seconds between calls of progress
    capture: Sequence[int]  # the workers' descriptors that must go through output

    def progress(self, progress: Progress) -> None: ...
    def summary(self, progress: Progress) -> None: ...
    def note(self, text: str) -> None: ...
    def output(self, text: str) -> None: ...


def supervise(plan: Plan, display: Display) -> int:
    """Run to the end, in the main thread, and return the exit status."""
    return _Supervisor(plan, display).run()


class _Supervisor:
    def __init__(self, plan: Plan, display: Display) -> None:
        self._plan = plan
        self._limits = plan.settings.stop
        self._display = display
        self._running: list[WorkerProcess] = []
        self._failures: dict[WorkerProcess, str] = {}
        self._signals: list[tuple[int, float]] = []  # each that came, and when
        self._deadline: float | None = None  # the end of the grace period, once stopping

    def run(self) -> int:
        plan = self._plan
        plan.check_room()
        learners = sum(job.role == "learner" for job in plan.jobs)
        with self._catching_signals(), Manager(plan.settings.name) as manager, ExitStack() as workers:
            for buffer in plan.buffers:
                buffer.create(manager)
            for name in plan.weights:
                manager.create_weights(name, publishers=min(max(learners, 1), MAX_PUBLISHERS))
            meter = Meter(manager.name, plan.settings.buffers)
            self._start(workers)
            self._watch(meter)
            self._display.summary(meter.read(whole_run=True))
        if self._failures:
            return 1
        return 128 + self._signals[0][0] if self._signals else 0

    def _start(self, workers: ExitStack) -> None:
        for job in self._plan.jobs:
            if self._signals:
                return
            try:
                worker = WorkerProcess(job, capture=self._display.capture)
            except OSError as error:
                raise ReplayError(
                    f"could not start {job}: {error.strerror}. Lower the counts, or raise the limits (ulimit -n, -u)."
                ) from None
            workers.callback(worker.end)
            self._running.append(worker)
        started = ", ".join(f"{worker.job} (pid {worker.pid})" for worker in self._running)
        self._display.note(f'run "{self._plan.settings.name}" started: {started}')

    def _watch(self, meter: Meter) -> None:
        shown = meter.seconds()
        while self._running:
            time.sleep(_TICK)
            for worker in list(self._running):
                self._attend(worker, meter)
            if self._deadline is None:
                if reason := self._reason_to_stop(meter):
                    self._stop(reason)
            elif self._interrupted_twice():
                self._kill_the_rest("interrupted again")
            elif time.monotonic() > self._deadline:
                self._kill_the_rest(
                    f"still running {self._limits.grace:g} s after the stop. "
                    "Check context.stopping more often, or raise stop.grace"
                )
            if self._running and meter.seconds() - shown >= self._display.period:
                shown = meter.seconds()
                self._display.progress(meter.read())

    def _attend(self, worker: WorkerProcess, meter: Meter) -> None:
        code = worker.exit_code()  # before reading, so that an ended worker's last words are all there
        if text := worker.output(last=code is not None):
            self._display.output(text)
        for message in worker.messages():
            if "metrics" in message:
                meter.add_metrics(message["metrics"])
            elif "failure" in message:
                self._fail(worker, f"failed:\n{message['failure']}")
            else:
                self._stop(f"{worker.job} asked to" + (f": {message['stop']}" if message["stop"] else ""))
        if code is not None:
            worker.end()
            self._running.remove(worker)
            if code != 0 and worker not in self._failures:
                self._fail(worker, _cause_of_death(code))

    def _fail(self, worker: WorkerProcess, cause: str) -> None:
        repeated = "\n" in cause and cause in self._failures.values()
        self._failures[worker] = cause
        self._display.note(f"{worker.job} ({worker.job.target}) {'failed in the same way' if repeated else cause}")
        self._stop(f"{worker.job} failed")

    def _reason_to_stop(self, meter: Meter) -> str | None:
        limits = self._limits
        if self._signals:
            number = self._signals[0][0]
            if number == signal.SIGINT:
                return "interrupted (Ctrl-C again kills the workers at once)"
            return f"got {signal.Signals(number).name}"
        if not self._running:
            return "every worker has returned"
        had_learners = any(job.role == "learner" for job in self._plan.jobs)
        if had_learners and not any(worker.job.role == "learner" for worker in self._running):
            return "every learner has returned"
        if limits.seconds is not None and meter.seconds() >= limits.seconds:
            return f"reached the limit of {limits.seconds:g} s"
        if limits.steps is not None and meter.steps() >= limits.steps:
            return f"reached the limit of {limits.steps:,} steps"
        return None

    def _stop(self, reason: str) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._limits.grace
            self._display.note(f"stopping: {reason}")
            for worker in self._running:
                worker.ask_to_stop()

    def _kill_the_rest(self, why: str) -> None:
        while self._running:
            worker = self._running.pop(0)
            worker.end()
            self._display.note(f"killed {worker.job} ({worker.job.target}): {why}.")

    def _interrupted_twice(self) -> bool:
        times = [when for number, when in self._signals if number == signal.SIGINT]
        return bool(times) and times[-1] - times[0] > _ECHO

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        handlers = {signal.SIGINT: self._record, signal.SIGTERM: self._record, signal.SIGTSTP: self._suspend}
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            handlers[signal.SIGHUP] = self._record
        before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _record(self, number: int, frame: FrameType | None) -> None:
        self._signals.append((number, time.monotonic()))

    def _suspend(self, number: int, frame: FrameType | None) -> None:
        """Pass Ctrl-Z on: the workers lead groups of their own, which the terminal does not signal."""
        for worker in self._running:
            worker.signal_group(signal.SIGSTOP)
        paused = time.monotonic()
        os.kill(os.getpid(), signal.SIGSTOP)
        if self._deadline is not None:
            self._deadline += time.monotonic() - paused
        for worker in self._running:
            worker.signal_group(signal.SIGCONT)


def _cause_of_death(code: int) -> str:
    if code > 0:
        return f"exited with status {code}"
    if -code == signal.SIGKILL:
        return "was killed by SIGKILL. If nobody sent that, the machine may have run out of memory."
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}"
