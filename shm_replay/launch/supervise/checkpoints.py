"""Writes a run's checkpoints in a thread, so that a slow disk never holds up supervision."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from shm_replay.errors import ReplayError
from shm_replay.replay.checkpoint.saving import flush_and_save_run
from shm_replay.terminal import pretty_bytes

_TICK = 0.02


class Checkpoints:
    def __init__(self, run: str, path: Path, period: float, note: Callable[[str], None]) -> None:
        self._run, self._path, self._period, self._note = run, path, period, note
        self._due = time.monotonic() + period
        self._writing: _Write | None = None
        self._is_asked_for = False

    def ask(self) -> None:
        """For one that begins now, or after the one under way."""
        self._is_asked_for = True

    def attend(self, *, may_start: bool) -> None:
        """Report a write that has ended, and start the next when it is due. Never waits."""
        if self._writing is not None:
            if not self._writing.is_alive():
                self._collect(self._writing)
        elif self._is_asked_for or (may_start and time.monotonic() >= self._due):
            self._writing, self._is_asked_for = _Write(self._run, self._path), False

    def write_last(self, abandoned: Callable[[], bool]) -> bool:
        """Write one more and wait for it. Returns whether it was written."""
        self._note("writing the last checkpoint (Ctrl-C abandons it)")
        if self._writing is not None and self._await(self._writing, abandoned) is None:
            return False
        return bool(self._await(_Write(self._run, self._path), abandoned))

    def _await(self, write: "_Write", abandoned: Callable[[], bool]) -> bool | None:
        while write.is_alive():
            if abandoned():
                self._note("abandoned the checkpoint. The previous one, if any, is whole.")
                return None
            write.join(_TICK)
        return self._collect(write)

    def _collect(self, write: "_Write") -> bool:
        self._note(write.report)
        self._writing = None
        self._due = time.monotonic() + self._period  # from the end, so that a slow disk is not written without pause
        return write.succeeded


class _Write(threading.Thread):
    def __init__(self, run: str, path: Path) -> None:
        super().__init__(name="shm_replay checkpoint", daemon=True)
        self._run, self._path = run, path
        self.succeeded = False
        self.report = ""
        self.start()

    def run(self) -> None:
        started = time.monotonic()
        try:
            saved, flushed = flush_and_save_run(self._run, self._path)  # which maps the run, so may outlive it
        except Exception as error:  # whatever went wrong, the training is worth more than this checkpoint
            cause = str(error) if isinstance(error, ReplayError) else f"{type(error).__name__}: {error}"
            self.report = f"checkpoint failed: {cause}"
            return
        self.succeeded = True
        self.report = (
            "checkpoint: "
            + (f"{flushed:,} steps flushed in their folders; " if flushed else "")
            + (f"{saved.steps:,} steps, " if saved.steps or not flushed else "the rest, ")
            + f"{pretty_bytes(saved.bytes)} in {time.monotonic() - started:.1f} s"
            + (f" ({saved.overwritten:,} more were overwritten meanwhile)" if saved.overwritten else "")
            + f": {self._path}"
        )
