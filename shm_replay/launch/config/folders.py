"""Where a run keeps its files: the checkpoint, and a folder for each worker."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from shm_replay.errors import InvalidInput


@dataclass(frozen=True)
class RunFolder:
    path: Path  # absolute, since a worker may change its working folder

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def workers(self) -> Path:
        return self.path / "workers"

    def check_writable(self) -> None:
        """Creates nothing, so that a dry run can call it."""
        nearest = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        if not os.path.isdir(nearest):
            raise self._unwritable(f"{nearest} is not a folder")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise self._unwritable(f"{nearest} is read-only")

    def prepare(self, *, resume: bool, note: Callable[[str], None]) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # A run killed before its first checkpoint cannot be resumed, and its state must not leak into a new one.
            if not resume and any(files for _, _, files in os.walk(self.workers)):
                names = (self.path / f"workers.{number}" for number in count(1))
                aside = self.workers.rename(next(name for name in names if not os.path.lexists(name)))
                note(f"moved the workers' files of an earlier run, which left no checkpoint, to {aside}")
        except OSError as error:
            raise self._unwritable(error.strerror) from None

    def _unwritable(self, cause: str | None) -> InvalidInput:
        return InvalidInput(f"cannot write checkpoints into {self.path}: {cause}. Choose another folder.")


@contextmanager
def temporary_workers_folder() -> Iterator[Path]:
    """Only a name. The first worker to want it makes it, so a killed run that had no use for it leaves nothing."""
    path = Path(tempfile.gettempdir(), f"shm_replay-{os.urandom(12).hex()}")
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
