"""Where the rows of a Stable-Baselines3 buffer live, and when they go.

SB3 closes nothing, so a storage goes with the last reference to it, and a run that was made here with its last one.
"""

import contextlib
import gc
import itertools
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from shm_replay.errors import Closed, InvalidInput, NoSpace, Timeout
from shm_replay.replay.batch import Batch
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.checkpoint.format import BLOCK_BYTES
from shm_replay.replay.checkpoint.saving import save
from shm_replay.replay.internal import buffer_names, count_draw, has_closed, let_go_of, remove_member, spec_of, store_of
from shm_replay.replay.manager import Manager
from shm_replay.replay.read.pipeline import Pipeline, make_pipeline
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.fields import Fields
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store
from shm_replay.replay.write.writer import Writer
from shm_replay.shm.names import check_name

Run = Manager | str | None

# The fields that each pipeline copies. An n-step transition is put together from the last two.
_PARTS = {
    "whole": ("obs", "action", "reward", "next_obs", "terminated"),
    "first": ("obs", "action"),
    "last": ("next_obs", "terminated"),
}
_WORTH_A_COLLECTION = 16 << 20

_managers: weakref.WeakValueDictionary[str, Manager] = weakref.WeakValueDictionary()  # made here, or given
_made_here: weakref.WeakSet[Manager] = weakref.WeakSet()
_storages: "weakref.WeakSet[Storage]" = weakref.WeakSet()
_guard = threading.RLock()  # of those three


def name_of_run(run: Manager | str) -> str:
    """A name that, in this process, leads back to the manager for as long as that is open."""
    if not isinstance(run, Manager):
        return check_name(run)
    with _guard:
        _managers[run.name] = run
    return run.name


def _manager_of(run: Run) -> Manager:
    if isinstance(run, Manager):
        return run
    manager = _managers.get(run or "")
    if manager is None or has_closed(manager):
        manager = Manager(run or f"sb3-{os.urandom(4).hex()}")
        _managers[manager.name] = manager
        _made_here.add(manager)
    return manager


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Or a finalizer could close a run while we are at work on it."""
    with _guard:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


def _remove(manager: Manager, buffer: Buffer | None) -> None:
    with _undisturbed():
        if buffer is not None:
            remove_member(manager, buffer)
        if manager in _made_here and not buffer_names(manager):
            manager.close()


def _place(run: Run, make: Callable[[Manager, str], Buffer]) -> tuple[Manager, Buffer]:
    """Make a buffer under the run's first free name."""
    with _undisturbed():
        # A model that has learnt is held by a cycle through its callback, which Python may not look at for hours.
        if sum(storage.nbytes for storage in _storages) > _WORTH_A_COLLECTION:
            gc.collect()
        manager = _manager_of(run)
        taken = buffer_names(manager)
        names = itertools.chain(["replay"], (f"replay_{number}" for number in itertools.count(2)))
        try:
            return manager, make(manager, next(name for name in names if name not in taken))
        except NoSpace as error:
            raise NoSpace(
                f"{error} The capacity is Stable-Baselines3's buffer_size, 1,000,000 unless you pass another. "
                "SharedReplayBuffer reserves all of it at once, where SB3's own buffer grows as it fills."
            ) from None
        finally:
            _remove(manager, None)  # the run, if that left it empty


class EmptySlot(InvalidInput):
    """A slot has no transition."""


class _Mapping(NamedTuple):
    """All that keeps the memory mapped."""

    store: Store
    ids: Array  # by slot, as are the links and the fields
    links: Array
    fields: Array
    writer: Writer
    reader: Reader
    pipelines: dict[str, Pipeline]


class Storage:
    """A buffer with a single writer, so that step t of environment e is in slot t * n_envs + e, as in SB3's arrays.

    How far it has got is kept in the buffer alone, so no Ctrl-C can leave two counts at odds.
    """

    def __init__(self, manager: Manager, buffer: Buffer, n_envs: int, earlier_writers: int) -> None:
        self.buffer, self.nbytes, self.writers = buffer, spec_of(buffer).nbytes, earlier_writers + 1
        self._manager = manager
        self.is_void = False  # it was empty at a fork, so this child loses nothing by making its own
        # Unlike weakref.finalize, it also runs as a multiprocessing worker ends, and never in a forked child.
        if manager in _made_here:
            Finalize(self, _remove, (manager, buffer), exitpriority=0)
        store = store_of(buffer)
        slots = store.slots()
        flags = store.layout().bits["next"].flags
        self._open_or_last = np.uint64(flags["open"] | flags["last"])
        slots.flags.writeable = False
        pipelines = {part: make_pipeline(store, None, fields) for part, fields in _PARTS.items()}
        self._mapping: _Mapping | None = _Mapping(
            store,
            slots["id"],
            slots["next"],
            slots["fields"],
            buffer.writer(streams=n_envs),
            buffer.reader(fields=[], seed=0),
            pipelines,
        )
        with _guard:
            _storages.add(self)

    @classmethod
    def create(cls, run: Run, fields: Fields, steps: int, n_envs: int) -> Self:
        def make(manager: Manager, name: str) -> Buffer:
            return manager.create(name, fields, capacity=steps * n_envs, episodic=True)

        return cls(*_place(run, make), n_envs, 0)

    @classmethod
    def load(cls, run: Run, checkpoint: Any, n_envs: int, writers: int) -> Self:
        """checkpoint: the bytes of one. writers: as the saved storage counted them."""
        with tempfile.NamedTemporaryFile(prefix="shm_replay-") as file:
            data = memoryview(checkpoint)  # in pieces, as no signal interrupts a write to a file
            file.writelines(data[start : start + BLOCK_BYTES] for start in range(0, len(data), BLOCK_BYTES))
            file.flush()
            return cls(*_place(run, lambda manager, name: manager.load(name, file.name)), n_envs, writers)

    def checkpoint(self) -> mmap.mmap:
        """Mapped from a file that is already unlinked, so it takes no memory that the kernel cannot have back."""
        with tempfile.TemporaryDirectory(prefix="shm_replay-") as folder:
            path = Path(folder, "checkpoint")
            save(path, [self._own_mapping.store], {}, False)
            with path.open("rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    @property
    def _own_mapping(self) -> _Mapping:
        if self._mapping is None:
            raise Closed(
                f"{self.buffer.address} belongs to the process that made it, not to this forked one. "
                "Make or load the model here, or call replay_buffer.reset() to start an empty buffer."
            )
        return self._mapping

    @property
    def writer(self) -> Writer:
        return self._own_mapping.writer

    def progress(self) -> tuple[int, int]:
        """The slot that comes next, and how many are used."""
        store = self._own_mapping.store
        state = store.state()
        if state["writers"] != self.writers:
            raise InvalidInput(
                f"a second writer was opened on {store.address}, but Stable-Baselines3 finds rows by their place. "
                "Other code may only read it; add transitions with replay_buffer.add(), after a reset()."
            )
        return state["head"] % store.spec.capacity, state["span"]

    def column(self, name: str) -> Array:
        """A read-only view of one field in every slot."""
        column: Array = self._own_mapping.fields[name]
        return column

    def ends(self, slots: Array) -> Array:
        """Whether nothing follows each step: its episode ended or was cut there, or it is its stream's newest."""
        return (self._own_mapping.links[slots] & self._open_or_last).astype(bool)

    def read(self, part: str, slots: Array) -> Batch:
        mapping = self._own_mapping
        # Not Reader.read, whose checks of the ids take longer than the copying.
        batch = mapping.pipelines[part].read(mapping.ids[slots])
        if batch.size != len(slots):
            raise EmptySlot(
                f"{self.buffer.address} has no transition at some of these places: they are beyond size(), or removed."
            )
        return batch

    def has_holes(self) -> bool:
        return self._own_mapping.store.ring.steps_removed() > 0

    def is_stored(self, slots: Array) -> Array:
        stamps = self._own_mapping.ids[slots]
        return np.isin(stamps, self._own_mapping.reader.read(stamps).ids)

    def draw_slots(self, count: int) -> Array:
        """Among those whose rows were not removed. It counts as a draw."""
        try:
            return np.asarray(self._own_mapping.reader.sample(count, timeout=0).ids % self.buffer.capacity)
        except Timeout:
            raise InvalidInput(f"sample() needs a transition, but all of {self.buffer.address} were removed.") from None

    def count_draw(self, batch: Batch) -> None:
        """Reading by id leaves no trace, and `top` would show a learner that never samples."""
        try:  # noqa: SIM105 (suppress would cost more than the counting)
            count_draw(self._own_mapping.reader, batch.ids)
        except Closed:
            pass  # what a closed manager leaves can still be read

    def remove(self) -> None:
        """At once, and from a given run too."""
        if self._mapping:
            with _guard:
                _storages.discard(self)
                self._mapping = None
            _remove(self._manager, self.buffer)


def _let_go_after_fork() -> None:
    """Or the workers of a SubprocVecEnv would keep the memory for as long as they live."""
    _guard.release()
    for storage in _storages:
        storage.is_void = not storage._own_mapping.store.state()["span"]
        storage._mapping = None
        if storage._manager in _made_here:
            let_go_of(storage.buffer)
    _storages.clear()
    _managers.clear()


os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_let_go_after_fork)
