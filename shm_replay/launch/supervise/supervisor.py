"""Carries out a plan: owns the shared memory, starts the workers, watches them and stops them."""

import math
import os
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shm_replay import Manager
from shm_replay.errors import ReplayError
from shm_replay.launch.config.folders import temporary_workers_folder
from shm_replay.launch.config.jobs import Job
from shm_replay.launch.config.run_plan import RunPlan
from shm_replay.launch.process import WorkerProcess
from shm_replay.launch.remote.cluster import Cluster, RemoteWorker
from shm_replay.launch.result import Result
from shm_replay.launch.supervise.checkpoints import Checkpoints
from shm_replay.launch.supervise.display import Display
from shm_replay.launch.supervise.lending import Lender
from shm_replay.launch.supervise.meter import Meter
from shm_replay.launch.supervise.reporting import Reporter
from shm_replay.launch.supervise.restarts import Restarts
from shm_replay.launch.supervise.roster import Roster
from shm_replay.launch.supervise.signals import Interrupted, Signals
from shm_replay.launch.supervise.stocking import create_members, resume_members
from shm_replay.launch.supervise.stopping import HELD_UP, Clock, reason_for, reason_to_stop, why_killed
from shm_replay.replay.internal import abandon, token_of_run

_TICK = 0.05
_SLOW_EXIT = 10.0

Worker = WorkerProcess | RemoteWorker


@dataclass(frozen=True)
class Ending:
    result: Result
    failure: str | None  # the first
    signal: int | None  # that asked for the end


def supervise(
    plan: RunPlan, display: Display, *, resume: bool = False, keep_on_failure: bool = False, post_mortem: bool = False
) -> Ending:
    """Run to the end. Only in the main thread does it hear signals."""
    return _Supervisor(plan, display, resume).run(keep_on_failure, post_mortem)


class _Supervisor:
    # These come once there is a manager.
    _roster: Roster
    _lender: Lender
    _reporter: Reporter

    def __init__(self, plan: RunPlan, display: Display, resume: bool) -> None:
        self._plan = plan
        self._limits = plan.settings.stop
        self._display = display
        self._resume = resume
        self._running: list[Worker] = []
        self._cluster: Cluster | None = None
        self._dying: dict[Worker, float] = {}  # those that have sent a traceback, and when
        self._returned: dict[Worker, float] = {}  # likewise those whose function has
        self._tracebacks: set[int] = set()  # the hashes of those shown
        self._failure: str | None = None
        self._result = Result(plan.name, "", 0, {})
        self._restarts = Restarts()
        self._signals = Signals()
        self._clock = Clock()
        self._deadline: float | None = None  # the end of the grace period on that clock, once stopping

    def run(self, keep_on_failure: bool, post_mortem: bool) -> Ending:
        with (
            suppress(Interrupted),
            self._signals.caught(self._suspend),
            Manager(self._plan.name) as manager,
            ExitStack() as stack,
        ):
            self._plan.check_room()  # only now, since replacing a dead run of this name has freed its memory
            folder = self._prepare(manager, stack)
            if self._signals.first is None:
                self._carry_out(manager, stack, folder, post_mortem)
            if self._failure and keep_on_failure:
                abandon(manager)
                self._display.note(
                    f'kept the run "{manager.name}" in shared memory. Look at it with `shm-replay top '
                    f"{manager.name}`, and remove it with `shm-replay clean {manager.name}`."
                )
        first = self._signals.first
        result = replace(self._result, reason=self._result.reason or (reason_for(first) if first else ""))
        return Ending(result, self._failure, first)

    def _carry_out(self, manager: Manager, stack: ExitStack, folder: Path, post_mortem: bool) -> None:
        plan, display = self._plan, self._display
        self._roster, self._lender = Roster(manager.name, token_of_run(manager)), Lender(display)
        stack.callback(self._lender.close)
        for note in plan.notes:
            display.note(note)
        if post_mortem and (reason := self._lender.why_not()):
            display.note(f"--pdb cannot open a debugger: {reason}.")
        resumed_at = Meter(manager.name, plan.settings.buffers).steps() if self._resume else None
        jobs = [
            replace(job, folder=folder / f"{job.role}-{job.index}", resumed_at=resumed_at, post_mortem=post_mortem)
            for job in plan.jobs
        ]
        # These two first, as finding places on Ray and importing TensorBoard must not use up the run's time.
        self._place([job for job in jobs if job.placement], manager, stack)
        self._reporter = Reporter(plan, display, self._roster, resume=self._resume)
        stack.callback(self._close_reporter)
        self._clock, checkpoints = Clock(), self._checkpoints()
        stack.callback(self._end_workers)
        self._start_all([job for job in jobs if not job.placement], resumed_at)
        self._watch(checkpoints)
        summary = self._reporter.conclude()
        self._result = replace(self._result, steps=self._reporter.meter.steps(), metrics=summary.metrics)
        # A run that failed at once has nothing to keep, and its checkpoint would stand in the next try's way.
        if checkpoints is not None and not (self._failure and self._result.steps == 0):
            self._write_last(checkpoints)
        display.summary(summary)

    def _prepare(self, manager: Manager, stack: ExitStack) -> Path:
        """Make the buffers and weights, and return the folder that holds the workers' own."""
        plan, folder = self._plan, self._plan.folder
        if self._resume:
            with self._signals.interrupting():
                if not resume_members(plan, manager, progress=self._display.bars):
                    self._display.note("there is no checkpoint, so the weights and any buffers in memory start empty")
        else:
            create_members(plan, manager)
        if folder is None:
            return stack.enter_context(temporary_workers_folder())
        folder.prepare(resume=self._resume, note=self._display.note)
        return folder.workers

    def _close_reporter(self) -> None:
        before = self._signals.interrupts
        self._reporter.close(self._limits.grace, lambda: self._signals.interrupts > before)

    def _checkpoints(self) -> Checkpoints | None:
        settings, folder = self._plan.settings, self._plan.folder
        if settings.checkpoint is None or folder is None:
            return None
        return Checkpoints(self._plan.name, folder.checkpoint, settings.checkpoint.seconds, self._display.note)

    def _write_last(self, checkpoints: Checkpoints) -> None:
        before = self._signals.interrupts
        is_written = checkpoints.write_last(lambda: self._signals.interrupts > before)
        if not is_written and self._signals.interrupts == before:
            self._failure = self._failure or "its last checkpoint could not be written."

    def _place(self, jobs: list[Job], manager: Manager, stack: ExitStack) -> None:
        plan, display = self._plan, self._display
        if plan.cluster is None:
            return
        self._cluster = Cluster(
            plan.cluster,
            token_of_run(manager),
            {buffer.name: buffer.spec.to_json() for buffer in plan.buffers},
            capture=display.capture,
            output=display.output,
            note=display.note,
            gateway=self._meet_gateway,
        )
        stack.callback(self._cluster.close)
        for job in jobs:
            self._start(job)
        with self._signals.interrupting():
            self._cluster.wait_until_placed()

    def _meet_gateway(self, pid: int) -> None:
        if self._roster.gateway_started(pid):
            self._display.note(f"the gateway died and was replaced (pid {pid}). Its samplers' open episodes are cut.")

    def _start_all(self, jobs: list[Job], resumed_at: int | None) -> None:
        for job in jobs:
            if self._signals.first:
                return
            self._start(job)
        if self._cluster is not None:
            self._cluster.release()
        how = "started" if resumed_at is None else f"resumed at {resumed_at:,} steps"
        self._display.note(f'run "{self._plan.name}" {how}: {", ".join(map(str, self._running))}')

    def _start(self, job: Job) -> Worker:
        try:
            if self._cluster and job.placement:
                worker: Worker = self._cluster.start(job)
            else:
                worker = WorkerProcess(job, capture=self._display.capture, terminal=self._lender.terminal)
        except OSError as error:
            raise ReplayError(
                f"could not start {job}: {error.strerror}. Lower the counts, or raise the limits (ulimit -n, -u)."
            ) from None
        self._running.append(worker)
        self._roster.started(job, worker.pid)
        return worker

    def _end_workers(self) -> None:
        for worker in self._running:
            worker.end()

    def _watch(self, checkpoints: Checkpoints | None) -> None:
        while self._running or self._restarts.waiting:
            time.sleep(_TICK)
            self._lender.is_closed |= self._signals.first is not None
            self._clock.tick(is_paused=self._lender.is_wanted and not self._signals.first)
            if self._cluster is not None:
                self._cluster.attend()
            for worker in list(self._running):
                self._attend(worker)
            self._lender.attend()
            self._enforce_limits()
            for job in self._restarts.take_due():
                self._restart(job)
            self._attend_checkpoints(checkpoints)
            self._reporter.attend(shows_progress=bool(self._running) and not self._lender.is_wanted)

    def _enforce_limits(self) -> None:
        if self._deadline is None:
            left = [worker.job for worker in self._running] + self._restarts.waiting
            if self._signals.first:
                self._stop(reason_for(self._signals.first))
            elif not self._lender.is_wanted and (
                reason := reason_to_stop(self._plan, left, self._clock.seconds, self._reporter.meter)
            ):
                self._stop(reason)
        elif self._signals.interrupts > 1 or self._clock.seconds > self._deadline:
            self._kill_the_rest()

    def _attend_checkpoints(self, checkpoints: Checkpoints | None) -> None:
        if self._signals.wants_checkpoint:
            self._signals.wants_checkpoint = False
            if checkpoints is None:
                self._display.note('got SIGUSR1, but has nowhere to write a checkpoint. Add "checkpoint: {}".')
            else:
                self._display.note("got SIGUSR1: writing a checkpoint")
                checkpoints.ask()
        if checkpoints is not None:
            checkpoints.attend(may_start=self._deadline is None)

    def _attend(self, worker: Worker) -> None:
        # In this order, so that all is there that came before an end, or before a message.
        code, messages = worker.exit_code(), worker.messages()
        for text, descriptor in worker.output(last=code is not None or any("terminal" in each for each in messages)):
            self._display.output(text, descriptor)
        for message in messages:
            self._hear(worker, message)
        if self._deadline is None and self._clock.seconds - self._returned.get(worker, math.inf) > _SLOW_EXIT:
            self._returned[worker] = math.inf
            self._display.note(f"{worker.job} ({worker.job.target}) has returned, but is still there. {HELD_UP}.")
        raised = self._dying.get(worker)
        # A thread or a child of its own can keep a worker from exiting after it has raised.
        if code is None and (raised is None or self._clock.seconds - raised < self._limits.grace):
            return
        self._end(worker, failed=bool(code) or raised is not None)
        if code and raised is None:
            self._tell_failure(worker.job, worker.cause_of_death())
        if code or raised is not None:
            self._schedule_restart(worker.job, time.monotonic() - worker.started)

    def _hear(self, worker: Worker, message: dict[str, Any]) -> None:
        if "metrics" in message:
            self._reporter.record(worker.job, message["metrics"])
        elif "status" in message:
            self._roster.described(worker.job, message["status"])
        elif lost := message.get("lost"):
            self._reporter.record(worker.job, {"lost_steps": (lost, 1, lost)})
        elif "terminal" in message and isinstance(worker, WorkerProcess):
            self._lender.hear(worker, message["terminal"])
        elif "returned" in message:
            self._returned[worker] = self._clock.seconds
        elif "failure" in message:
            self._dying[worker] = self._clock.seconds
            self._tell_failure(worker.job, self._shorten(message["failure"]), f"failed:\n{message['failure']}")
        else:
            self._stop(f"{worker.job} asked to" + (f": {message['stop']}" if message["stop"] else ""))

    def _end(self, worker: Worker, *, failed: bool) -> None:
        worker.end()
        self._running.remove(worker)
        self._dying.pop(worker, None)
        self._returned.pop(worker, None)
        self._lender.forget(worker)
        self._roster.ended(worker.job, failed=failed)

    def _shorten(self, traceback: str) -> str:
        if hash(traceback) in self._tracebacks:
            return f"failed in the same way: {traceback.splitlines()[-1]}"
        self._tracebacks.add(hash(traceback))
        return f"failed:\n{traceback}"

    def _tell_failure(self, job: Job, cause: str, in_full: str | None = None) -> None:
        self._display.note(f"{job} ({job.target}) {cause}")
        if self._deadline is not None or job.restarts >= job.most_restarts:
            self._failure = self._failure or f"{job} ({job.target}) {in_full or cause}"
            self._stop(f"{job} failed" + (f", with no restart left of {job.most_restarts}" if job.restarts else ""))

    def _schedule_restart(self, job: Job, lifetime: float) -> None:
        if self._deadline is not None:
            self._failure = self._failure or f"{job} ({job.target}) failed, and the run stopped before its restart."
            return
        pause = self._restarts.schedule(job, lifetime)
        self._display.note(f"restarting {job} in {pause:g} s (restart {job.restarts + 1} of {job.most_restarts})")

    def _restart(self, job: Job) -> None:
        if self._deadline is not None:
            return
        try:
            self._display.note(f"restarted {self._start(job)}")
        except ReplayError as error:  # the shortage that killed it may pass, so this is one more failure
            self._tell_failure(job, f"failed: {error}")
            self._schedule_restart(job, 0.0)

    def _stop(self, reason: str) -> None:
        if self._deadline is None:
            self._deadline, self._result = (
                self._clock.seconds + self._limits.grace,
                replace(self._result, reason=reason),
            )
            hint = " (Ctrl-C again kills the workers at once)" if reason == reason_for(signal.SIGINT) else ""
            self._display.note(f"stopping: {reason}{hint}")
            self._restarts.cancel()
            for worker in self._running:
                worker.ask_to_stop()

    def _kill_the_rest(self) -> None:
        for worker in list(self._running):
            has_ended = worker in self._returned or worker in self._dying
            why = "interrupted again" if self._signals.interrupts > 1 else why_killed(self._limits.grace, has_ended)
            self._end(worker, failed=worker not in self._returned)
            self._display.note(f"killed {worker.job} ({worker.job.target}): {why}.")

    def _suspend(self) -> None:
        """Pass Ctrl-Z on: the workers lead groups of their own, which the terminal does not signal."""
        for worker in self._running:
            worker.signal_group(signal.SIGSTOP)
        paused = time.monotonic()
        os.kill(os.getpid(), signal.SIGSTOP)
        if self._deadline is not None:
            self._deadline += time.monotonic() - paused
        for worker in self._running:
            worker.signal_group(signal.SIGCONT)
