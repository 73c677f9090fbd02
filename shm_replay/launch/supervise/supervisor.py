"""Carries out a plan: owns the shared memory, starts the workers, watches them and stops them."""

import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from shm_replay import Manager
from shm_replay.errors import ReplayError
from shm_replay.launch.config.folders import temporary_workers_folder
from shm_replay.launch.config.jobs import Job
from shm_replay.launch.config.run_plan import RunPlan
from shm_replay.launch.process import WorkerProcess
from shm_replay.launch.remote.cluster import Cluster, RemoteWorker
from shm_replay.launch.supervise.checkpoints import Checkpoints
from shm_replay.launch.supervise.meter import Meter, Metrics, Progress
from shm_replay.launch.supervise.metrics import MetricsLog
from shm_replay.launch.supervise.restarts import Restarts
from shm_replay.launch.supervise.roster import Roster
from shm_replay.launch.supervise.signals import Signals
from shm_replay.launch.supervise.stocking import create_members, load_members
from shm_replay.replay.internal import abandon, token_of_run

_TICK = 0.05

Worker = WorkerProcess | RemoteWorker


class Display(Protocol):
    """Where the supervisor says what happens. Any text may hold a user's words."""

    period: float  # seconds between calls of progress
    capture: Sequence[int]  # the workers' descriptors that must go through output
    bars: bool  # whether long work before the start may draw a progress bar

    def progress(self, progress: Progress) -> None: ...
    def summary(self, progress: Progress) -> None: ...
    def note(self, text: str) -> None: ...
    def output(self, text: str) -> None: ...


def supervise(plan: RunPlan, display: Display, *, resume: bool = False, keep_on_failure: bool = False) -> int:
    """Run to the end, in the main thread, and return the exit status."""
    return _Supervisor(plan, display, resume).run(keep_on_failure)


class _Supervisor:
    _roster: Roster  # once there is a manager

    def __init__(self, plan: RunPlan, display: Display, resume: bool) -> None:
        self._plan = plan
        self._limits = plan.settings.stop
        self._display = display
        self._resume = resume
        self._running: list[Worker] = []
        self._cluster: Cluster | None = None
        self._dying: dict[Worker, float] = {}  # those that have sent a traceback, and when
        self._tracebacks: set[int] = set()  # the hashes of those shown
        self._failed = False
        self._restarts = Restarts()
        self._signals = Signals()
        self._deadline: float | None = None  # the end of the grace period, once stopping
        self._posted = Metrics()  # the display, the log and the roster each have intervals of their own
        self._log: tuple[MetricsLog, Meter, float] | None = None

    def run(self, keep_on_failure: bool) -> int:
        plan = self._plan
        with self._signals.caught(self._suspend), Manager(plan.settings.name) as manager, ExitStack() as stack:
            plan.check_room()  # only now, since replacing a dead run of this name has freed its memory
            folder = self._prepare(manager, stack)
            self._roster = Roster(manager.name, token_of_run(manager))
            if self._signals.first is None:
                resumed_at = Meter(manager.name, plan.settings.buffers).steps() if self._resume else None
                jobs = [
                    replace(job, folder=folder / f"{job.role}-{job.index}", resumed_at=resumed_at) for job in plan.jobs
                ]
                # These two first, as finding places on Ray and importing TensorBoard must not use up the run's time.
                self._place([job for job in jobs if job.placement], manager, stack)
                self._open_log(stack)
                meter = Meter(manager.name, plan.settings.buffers)
                checkpoints = self._checkpoints()
                stack.callback(self._end_workers)
                self._start_all([job for job in jobs if not job.placement], resumed_at)
                self._watch(meter, checkpoints)
                summary = meter.read(whole_run=True)
                self._publish(last=True)
                # A run that failed at once has nothing to keep, and its checkpoint would stand in the next try's way.
                if checkpoints is not None and not (self._failed and meter.steps() == 0):
                    self._write_last(checkpoints)
                self._display.summary(summary)
                if self._failed and keep_on_failure:
                    abandon(manager)
                    self._display.note(
                        f'kept the run "{manager.name}" in shared memory. Look at it with `shm-replay top '
                        f"{manager.name}`, and remove it with `shm-replay clean {manager.name}`."
                    )
        if self._failed:
            return 1
        return 128 + self._signals.first if self._signals.first else 0

    def _prepare(self, manager: Manager, stack: ExitStack) -> Path:
        """Make the buffers and weights, and return the folder that holds the workers' own."""
        plan, folder = self._plan, self._plan.folder
        if folder is not None and self._resume:
            with self._signals.interrupting():
                load_members(plan, manager, folder.checkpoint, progress=self._display.bars)
        else:
            create_members(plan, manager)
        if folder is None:
            return stack.enter_context(temporary_workers_folder())
        folder.prepare(resume=self._resume, note=self._display.note)
        return folder.workers

    def _open_log(self, stack: ExitStack) -> None:
        settings, folder = self._plan.settings, self._plan.metrics_folder
        if settings.metrics is None or folder is None:
            return
        log = MetricsLog(folder, tensorboard=settings.metrics.tensorboard, resume=self._resume, note=self._display.note)
        stack.callback(log.close)
        self._log = log, Meter(settings.name, settings.buffers), settings.metrics.seconds

    def _publish(self, *, last: bool = False) -> None:
        if last or self._roster.is_due():
            self._roster.post(self._posted.means())
        if self._log is not None:
            log, meter, period = self._log
            if last or meter.since_read() >= period:
                log.write(meter.read(only_new=True))

    def _checkpoints(self) -> Checkpoints | None:
        settings, folder = self._plan.settings, self._plan.folder
        if settings.checkpoint is None or folder is None:
            return None
        return Checkpoints(settings.name, folder.checkpoint, settings.checkpoint.seconds, self._display.note)

    def _write_last(self, checkpoints: Checkpoints) -> None:
        before = self._signals.interrupts
        if not checkpoints.write_last(lambda: self._signals.interrupts > before):
            self._failed |= self._signals.interrupts == before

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
        self._display.note(f'run "{self._plan.settings.name}" {how}: {", ".join(map(str, self._running))}')

    def _start(self, job: Job) -> Worker:
        try:
            cluster = self._cluster if job.placement else None
            worker = cluster.start(job) if cluster else WorkerProcess(job, capture=self._display.capture)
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

    def _watch(self, meter: Meter, checkpoints: Checkpoints | None) -> None:
        shown = meter.seconds()
        while self._running or self._restarts.waiting:
            time.sleep(_TICK)
            if self._cluster is not None:
                self._cluster.attend()
            for worker in list(self._running):
                self._attend(worker, meter)
            if self._deadline is None:
                if reason := self._reason_to_stop(meter):
                    self._stop(reason)
            elif self._signals.interrupts > 1:
                self._kill_the_rest("interrupted again")
            elif time.monotonic() > self._deadline:
                self._kill_the_rest(
                    f"still running {self._limits.grace:g} s after the stop. "
                    "Check context.stopping more often, or raise stop.grace"
                )
            for job in self._restarts.take_due():
                self._restart(job)
            if checkpoints is not None:
                checkpoints.attend(may_start=self._deadline is None)
            self._publish()
            if self._running and meter.seconds() - shown >= self._display.period:
                shown = meter.seconds()
                self._display.progress(meter.read())

    def _attend(self, worker: Worker, meter: Meter) -> None:
        code = worker.exit_code()  # before reading, so that an ended worker's last words are all there
        if text := worker.output(last=code is not None):
            self._display.output(text)
        for message in worker.messages():
            if "metrics" in message:
                self._record(worker.job, message["metrics"], meter)
            elif "status" in message:
                self._roster.described(worker.job, message["status"])
            elif lost := message.get("lost"):
                self._record(worker.job, {"lost_steps": (lost, 1, lost)}, meter)
            elif "failure" in message:
                self._dying[worker] = time.monotonic()
                self._tell_failure(worker.job, self._shorten(message["failure"]))
            else:
                self._stop(f"{worker.job} asked to" + (f": {message['stop']}" if message["stop"] else ""))
        raised = self._dying.get(worker)
        # A thread or a child of its own can keep a worker from exiting after it has raised.
        if code is None and (raised is None or time.monotonic() - raised < self._limits.grace):
            return
        worker.end()
        self._running.remove(worker)
        self._dying.pop(worker, None)
        self._roster.ended(worker.job, failed=bool(code) or raised is not None)
        if code and raised is None:
            self._tell_failure(worker.job, worker.cause_of_death())
        if code or raised is not None:
            self._schedule_restart(worker.job, time.monotonic() - worker.started)

    def _record(self, job: Job, reported: Mapping[str, Sequence[float]], meter: Meter) -> None:
        for metrics in (meter.metrics, self._posted, *([self._log[1].metrics] if self._log else [])):
            metrics.add(reported)
        self._roster.reported(job, reported)

    def _shorten(self, traceback: str) -> str:
        if hash(traceback) in self._tracebacks:
            return f"failed in the same way: {traceback.splitlines()[-1]}"
        self._tracebacks.add(hash(traceback))
        return f"failed:\n{traceback}"

    def _tell_failure(self, job: Job, cause: str) -> None:
        self._display.note(f"{job} ({job.target}) {cause}")
        if self._deadline is not None or job.restarts >= job.most_restarts:
            self._failed = True
            self._stop(f"{job} failed" + (f", with no restart left of {job.most_restarts}" if job.restarts else ""))

    def _schedule_restart(self, job: Job, lifetime: float) -> None:
        if self._deadline is not None:
            self._failed = True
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

    def _reason_to_stop(self, meter: Meter) -> str | None:
        limits = self._limits
        if self._signals.first == signal.SIGINT:
            return "interrupted (Ctrl-C again kills the workers at once)"
        if self._signals.first:
            return f"got {signal.Signals(self._signals.first).name}"
        left = [worker.job for worker in self._running] + self._restarts.waiting
        if not left:
            return "every worker has returned"
        if any(job.role == "learner" for job in self._plan.jobs) and not any(job.role == "learner" for job in left):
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
            self._restarts.cancel()
            for worker in self._running:
                worker.ask_to_stop()

    def _kill_the_rest(self, why: str) -> None:
        while self._running:
            worker = self._running.pop(0)
            worker.end()
            self._roster.ended(worker.job, failed=True)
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
