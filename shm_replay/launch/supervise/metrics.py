"""Keeps a run's progress on disk: as JSON lines, and for TensorBoard when asked."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from shm_replay.launch.supervise.meter import Progress
from shm_replay.strict_json import to_json


def line_of(run: str, progress: Progress) -> dict[str, Any]:
    buffers = {each.pop("name"): each for each in map(asdict, progress.buffers)}
    when = {"time": time.time(), "seconds": progress.seconds, "steps": sum(each.steps for each in progress.buffers)}
    return {"run": run, **when, "buffers": buffers, "metrics": progress.metrics}


class MetricsLog:
    """Training is worth more than its log, so a write that fails is noted and the run goes on."""

    def __init__(self, folder: Path, *, tensorboard: bool, resume: bool, note: Callable[[str], None]) -> None:
        self._path, self._note = folder / "metrics.jsonl", note
        self._events: Any = None
        self._is_failing = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not resume:
                _move_aside(folder)
            if tensorboard:
                from tensorboard.summary import Writer

                self._events = Writer(str(folder / "tensorboard"))
        except Exception as error:  # TensorBoard has errors of its own
            self._fail(error)

    def write(self, line: dict[str, Any]) -> None:
        try:
            self._append(to_json(line))
            if self._events is not None:
                buffers, steps, now = line["buffers"], line["steps"], line["time"]
                scalars = {f"{name}/{key}": value for name, each in buffers.items() for key, value in each.items()}
                for tag, value in (scalars | line["metrics"]).items():
                    self._events.add_scalar(tag.encode(errors="replace").decode(), value, steps, wall_time=now)
                self._events.flush()
        except Exception as error:
            self._fail(error)
        else:
            self._is_failing = False

    def _append(self, line: str) -> None:
        with self._path.open("a+b") as file:
            # A kill or a full disk may have left half a line, which must not spoil this one.
            is_torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(b"\n" * bool(is_torn) + line.encode() + b"\n")

    def _fail(self, error: Exception) -> None:
        if not self._is_failing:
            cause = getattr(error, "strerror", None) or error
            self._note(f"cannot write metrics into {self._path.parent}: {cause}. Set metrics.folder. The run goes on.")
        self._is_failing = True

    def close(self) -> None:
        if self._events is not None:
            with suppress(Exception):
                self._events.close()


def _move_aside(folder: Path) -> None:
    """An earlier run's curves must neither be lost nor run into this one's."""
    for number in count(1):
        moves = {"metrics.jsonl": f"metrics.{number}.jsonl", "tensorboard": f"tensorboard.{number}"}
        if not any(os.path.lexists(folder / new) for new in moves.values()):
            for old, new in moves.items():
                with suppress(FileNotFoundError):
                    (folder / old).rename(folder / new)
            return
