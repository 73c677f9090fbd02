"""Starting a run from Python, as a guest in the caller's process."""

import logging
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from shm_replay.errors import InvalidInput, ReplayError
from shm_replay.launch.result import Result
from shm_replay.launch.script import main_script


def run(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] | Mapping[str, Any] | None = None,
    resume: bool | Literal["auto"] = False,
) -> Result:
    """Run a config to its end. A script must call this under `if __name__ == "__main__":`.

    config: a YAML file, or a mapping with the same keys. In a mapping, targets may be functions and `args` may hold
        any object that pickles.
    overrides: as for --set, ["stop.seconds=60"]; or a mapping, {"stop.seconds": 60}.
    resume: continue from the checkpoint. "auto" does so if there is one, and otherwise starts afresh.

    A run that fails raises ReplayError. Ctrl-C, SIGTERM and SIGHUP stop the run in good order, and then go to the
    caller's own handler, which for Ctrl-C raises KeyboardInterrupt. Without one, SystemExit is raised.
    """
    # Every worker imports this package, and has no need of what these bring in.
    from shm_replay.launch.config.resume import check_start
    from shm_replay.launch.config.run_plan import load_plan
    from shm_replay.launch.supervise.display import open_display
    from shm_replay.launch.supervise.signals import handlers_kept
    from shm_replay.launch.supervise.supervisor import supervise

    if not (isinstance(resume, bool) or resume == "auto"):
        raise InvalidInput(f'resume must be True, False or "auto", but got {resume!r}.')
    script = main_script()
    with handlers_kept(), _logging_kept():
        plan = load_plan(config, overrides or (), script)
        resume = check_start(plan, resume=resume)
        with open_display() as display:
            ending = supervise(plan, display, resume=resume)
    if ending.signal:
        if signal.getsignal(ending.signal) == signal.SIG_DFL:  # which would skip the caller's cleaning up
            raise SystemExit(128 + ending.signal)
        signal.raise_signal(ending.signal)
    if ending.failure:
        raise ReplayError(f'the run "{plan.name}" failed: {ending.failure}')
    return ending.result


@contextmanager
def _logging_kept() -> Iterator[None]:
    """A target's file is imported here to be checked, and may set logging up for its own workers."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    try:
        yield
    finally:
        root.setLevel(level)
        root.handlers = handlers
