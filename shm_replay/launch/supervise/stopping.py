"""When a run ends, and in what words."""

import signal
import time
from collections.abc import Sequence

from shm_replay.launch.config.jobs import Job
from shm_replay.launch.config.run_plan import RunPlan
from shm_replay.launch.supervise.meter import Meter

HELD_UP = "A thread, a child process or an exit handler holds it up. End that in the function"


class Clock:
    """The time that counts towards the limits. It stands while a worker is in the debugger."""

    def __init__(self) -> None:
        self._started = self._ticked = time.monotonic()

    def tick(self, *, is_paused: bool) -> None:
        earlier, self._ticked = self._ticked, time.monotonic()
        self._started += (self._ticked - earlier) * is_paused

    @property
    def seconds(self) -> float:
        return self._ticked - self._started


def reason_for(number: int) -> str:
    return "interrupted" if number == signal.SIGINT else f"got {signal.Signals(number).name}"


def reason_to_stop(plan: RunPlan, left: Sequence[Job], seconds: float, meter: Meter) -> str | None:
    limits = plan.settings.stop
    if not left:
        return "every worker has returned"
    leading = "learner" if any(job.role == "learner" for job in plan.jobs) else "sampler"
    if not any(job.role == leading for job in left):
        return f"every {leading} has returned"
    if limits.seconds is not None and seconds >= limits.seconds:
        return f"reached the limit of {limits.seconds:g} s"
    if limits.steps is not None and meter.steps() >= limits.steps:
        return f"reached the limit of {limits.steps:,} steps"
    return None


def why_killed(grace: float, has_function_ended: bool) -> str:
    if has_function_ended:
        return (
            f"its function had ended, but its process was still there {grace:g} s after the stop. {HELD_UP}, or raise "
            "stop.grace"
        )
    return f"still running {grace:g} s after the stop. Check context.stopping more often, or raise stop.grace"
