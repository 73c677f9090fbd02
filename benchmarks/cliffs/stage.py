"""What a call is given: a filled buffer with its live writer, and handles that are closed after it."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import shm_replay as sr
from benchmarks.cliffs.measuring import Prepared
from benchmarks.cliffs.sampler import Sampler
from benchmarks.cliffs.setups import FALLEN, Case, Setup
from benchmarks.timing import Job

BATCH = 256
CHUNK_BYTES = 128  # what a small compressed value takes


@dataclass
class Stage:
    setup: Setup
    case: Case
    manager: sr.Manager
    buffer: sr.Buffer
    sampler: Sampler
    folder: Path
    handles: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @property
    def priority(self) -> float:
        """What a learner gives to the rows that it has drawn."""
        return FALLEN if self.case.fallen else 1.0

    def keep(self, handle: Any) -> Any:
        self.handles.callback(handle.close)
        return handle

    def reader(self, **options: Any) -> sr.Reader:
        return self.keep(self.buffer.reader(self.setup.window, **options))

    def writer(self, **options: Any) -> sr.Writer:
        return self.keep(self.buffer.writer(**options))

    def inspector(self) -> sr.Inspector:
        return self.keep(sr.Inspector(self.buffer))

    def fall(self) -> None:
        self.sampler.let_priorities_fall()
        self.case = self.case._replace(fallen=True)


class Call(NamedTuple):
    public: str  # the names in tests/public.txt that it runs, without their packages
    detail: str
    setup: Setup
    make: Callable[[Stage], Job | Prepared]

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.public.split()[0], self.detail)))


@contextlib.contextmanager
def staged(setup: Setup, case: Case, least_rows: int) -> Iterator[Stage]:
    """least_rows: the capacity in the smallest case."""
    options = {"capacity": case.rows, "episodic": setup.episodic, **setup.options}
    held, fill = case.rows, int(case.rows * setup.share)
    if setup.few_rows:
        held = int(least_rows * 0.9)
        if setup.compressed:
            options["compressed_bytes"] = held * CHUNK_BYTES
        else:
            fill = held
    if setup.learning_starts_full:
        options["min_size"] = int(case.rows * 0.9)  # the ends of episodes take rows too
    with sr.Manager() as manager, tempfile.TemporaryDirectory() as folder:
        if setup.loaded:
            with sr.Manager() as earlier:
                saved = earlier.create("b", setup.fields, **options)
                with contextlib.closing(Sampler(saved, setup, case.length, held, fill)):
                    saved.save(Path(folder, "earlier.npz"))
            buffer, fill = manager.load("b", Path(folder, "earlier.npz")), 0
        else:
            buffer = manager.create("b", setup.fields, folder=Path(folder, "b") if setup.on_disk else None, **options)
        with contextlib.closing(Sampler(buffer, setup, case.length, held, fill)) as sampler:
            yield Stage(setup, case, manager, buffer, sampler, Path(folder))
