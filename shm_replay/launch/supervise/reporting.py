"""Carries a run's figures to all who want them: the display, `top`, the metrics file and the hook."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from shm_replay.launch.config.jobs import Job
from shm_replay.launch.config.run_plan import RunPlan
from shm_replay.launch.supervise.display import Display
from shm_replay.launch.supervise.hook import Hook
from shm_replay.launch.supervise.meter import Meter, Metrics, Progress
from shm_replay.launch.supervise.metrics import MetricsLog, line_of
from shm_replay.launch.supervise.roster import Roster
from shm_replay.strict_json import to_json


class Reporter:
    def __init__(self, plan: RunPlan, display: Display, roster: Roster, *, resume: bool) -> None:
        self._name, self._display, self._roster = plan.name, display, roster
        settings, folder = plan.settings.metrics, plan.metrics_folder
        self._log: MetricsLog | None = None
        if settings is not None and folder is not None:
            self._log = MetricsLog(folder, tensorboard=settings.tensorboard, resume=resume, note=display.note)
        self._hook = Hook(plan.hook, display.note) if plan.hook else None
        self._line_period = display.period if settings is None else settings.seconds
        self.meter, self._line_meter = (Meter(plan.name, plan.settings.buffers) for _ in range(2))
        self._of_lines, self._posted = Metrics(), Metrics()  # `top` asks far more often

    def record(self, job: Job, reported: Mapping[str, Sequence[float]]) -> None:
        self._of_lines.add(reported)
        self._posted.add(reported)
        self._roster.reported(job, reported)

    def attend(self, *, shows_progress: bool) -> None:
        if self._roster.is_due():
            self._roster.post(self._posted.means())
        if self._line_meter.since_read() >= self._line_period:
            self._write_line()
        if shows_progress and self.meter.since_read() >= self._display.period:
            self._display.progress(replace(self.meter.read(), metrics=self._of_lines.latest()))
        if self._hook:
            self._hook.attend()

    def conclude(self) -> Progress:
        """Once the workers have ended. The rates are those of the whole run."""
        self._roster.post(self._posted.means())
        self._write_line()
        return replace(self.meter.read(whole_run=True), metrics=self._of_lines.latest())

    def close(self, grace: float, abandoned: Callable[[], bool]) -> None:
        if self._log:
            self._log.close()
        if self._hook:
            self._hook.close(grace, abandoned)

    def _write_line(self) -> None:
        line = line_of(self._name, replace(self._line_meter.read(), metrics=self._of_lines.end_interval()))
        if self._log:
            self._log.write(line)
        if self._hook:
            self._hook.send(json.loads(to_json(line)))
