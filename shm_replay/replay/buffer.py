"""A named ring of rows in shared memory or in a folder, as one process sees it."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shm_replay._core import native
from shm_replay.errors import Closed
from shm_replay.replay import removing
from shm_replay.replay.attaching import await_member
from shm_replay.replay.checkpoint.atomic import PathLike
from shm_replay.replay.checkpoint.saving import Saved, save
from shm_replay.replay.printing import buffer_text
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.store import Store, closed_by, open_store
from shm_replay.replay.windows import Window
from shm_replay.replay.write.writer import Writer
from shm_replay.shm.names import Identity

_HANDLE_FOR = dict.fromkeys(["add", "extend"], "writer") | dict.fromkeys(
    ["sample", "take", "update_priorities", "annotate", "acknowledge"], "reader"
)


class Buffer:
    """Hands out writers and readers. Get one from `Manager.create` or `attach`. It pickles as its identity.

    `len(buffer)` is the number of steps stored now.
    """

    _folder: Path | None = None

    # A subclass for a buffer on another machine sets `_identity` and `_spec`, and has `_store` refuse.
    def __init__(self, store: Store) -> None:
        self._identity, self._spec, self._folder = store.identity, store.spec, store.folder
        self._open_store: Store | None = store
        self._was_freed, self._needs_manager = False, store.needs_manager

    @property
    def _store(self) -> Store:
        if (store := self._open_store) is not None and not store.ring.was_freed():
            if store.needs_manager:
                store.check_manager()
            return store
        self._open_store, self._was_freed = None, self._was_freed or store is not None  # or we would hold its memory
        raise Closed(f"{self.address} is closed: its manager has {closed_by(self._was_freed)}.")

    @property
    def _is_open(self) -> bool:
        store = self._open_store
        return (
            store is not None and not store.ring.was_freed() and (not store.needs_manager or store.ring.has_manager())
        )

    @property
    def name(self) -> str:
        """Its name within the run."""
        return self._identity.name

    @property
    def address(self) -> str:
        """What `attach` and `Inspector` take: "run/name"."""
        return self._identity.address

    @property
    def capacity(self) -> int:
        """How many rows it holds when it is full."""
        return self._spec.capacity

    @property
    def fields(self) -> dict[str, Any]:
        """Its `Field`s, nested as they were declared."""
        return copy.deepcopy(self._spec.schema.fields)

    @property
    def annotations(self) -> dict[str, Field]:
        """The `Field` of each annotation, by name."""
        return dict(self._spec.annotations)

    @property
    def consumers(self) -> tuple[str, ...]:
        """Their names."""
        return self._spec.consumers

    @property
    def episodic(self) -> bool:
        """Whether its steps are linked into episodes, so that windows can be cut."""
        return self._spec.episodic

    @property
    def folder(self) -> Path | None:
        """Where it is on disk, or None if it is in memory."""
        return self._folder

    @property
    def full(self) -> bool:
        """Whether every slot has been used, or rows have begun to be evicted. Only `clear` makes it false again."""
        return self._store.ring.is_full()

    def __len__(self) -> int:
        """The steps stored now."""
        return self._store.ring.steps()

    def __bool__(self) -> bool:
        return True  # or `buffer or other` would pass over an empty one

    def writer(
        self, *, streams: int | None = None, on_gap: Literal["refuse", "cut"] = "refuse", timeout: float | None = None
    ) -> Writer:
        """Open a handle that stores rows.

        streams: each `add` takes one step of this many environments, on a leading axis.
        on_gap: when an observation is not the previous next observation, "refuse" it or "cut" the episode.
        timeout: how long a rate limit or back-pressure may hold a call. It then raises Timeout and stores nothing.
        """
        return Writer(self._store, streams=streams, on_gap=on_gap, timeout=timeout)

    def reader(
        self,
        window: Window | None = None,
        *,
        seed: int | None = None,
        fields: str | Sequence[str] | None = None,
        priority: str | None = None,
        uniform: bool = False,
        replace: bool = True,
        include_newest: bool = False,
        normalize: Literal["tree", "batch"] = "tree",
        threads: int = 1,
        newest: int | None = None,
        where: Mapping[str, Any] | None = None,
        consumer: str | None = None,
        acknowledge: bool = False,
    ) -> Reader:
        """Open a handle that draws batches of rows or, on an episodic buffer, of windows.

        window: what to cut around each drawn step: `Transitions`, `Sequences`, `Episodes` or `Neighbours`.
        seed: the same calls with the same seed draw the same rows from the same contents.
        fields: return, and copy, only these, and what the window adds.
        priority: which of several named trees to draw by and update.
        uniform: ignore priorities when drawing, and give weights of 1.
        replace: False draws no row twice in a batch. It needs uniform draws.
        include_newest: the last row of each batch is the newest that can be drawn.
        normalize: the weight is 1 for the least mass in the "tree", or for the least in the "batch".
        threads: how many, up to 64 and the caller's among them, share the copying and unpacking of large values. They
            change no draw. They start with the first such batch, sleep between batches, and start anew after a fork.
        newest: draw only among so many of the rows last added, counted as the capacity is.
        where: as for `sample`, but for all this reader's draws, takes and lists of ids.
        consumer: under which of the buffer's consumers it takes.
        acknowledge: rows that it takes and does not `acknowledge` return to that consumer when it closes or dies.
        """
        return Reader(
            self._store,
            window,
            seed=seed,
            fields=fields,
            priority=priority,
            uniform=uniform,
            replace=replace,
            include_newest=include_newest,
            normalize=normalize,
            threads=threads,
            newest=newest,
            where=where,
            consumer=consumer,
            acknowledge=acknowledge,
        )

    def remove(
        self,
        ids: Any = None,
        *,
        where: Mapping[str, Any] | None = None,
        episodes: bool = False,
        timeout: float | None = None,
    ) -> int:
        """Remove steps, as if they had been evicted, and return how many went.

        ids: a batch of this buffer, or ids of any shape.
        where: as for `Reader.sample`. With `ids` too, a step needs both.
        episodes: with each of those steps, remove all that is stored of its episode.
        timeout: for the learners' lock.
        """
        return removing.remove(self._store, ids, where, episodes, timeout)

    def clear(self, *, timeout: float | None = None) -> None:
        """Remove every row, and be as new. Writers and readers stay open, and no id is used again.

        timeout: for the learners' lock.
        """
        removing.clear(self._store, timeout)

    def flush(self) -> None:
        """Return once all earlier adds, removals, priorities, annotations and marks, of any process, are on the disk.

        They then outlast a power cut. Writers and learners go on. Without a folder, it does nothing.
        """
        if (store := self._store).ring.is_closed() and store.folder:
            raise store.failure(native.CLOSED, 0)
        store.flush()

    def save(self, path: PathLike, *, progress: bool = False) -> Saved:
        """Write a checkpoint, atomically, while writers and learners go on.

        path: the file. One that is there is replaced once the new one is whole.
        progress: show a bar.
        """
        return save(path, [self._store], {}, progress)

    def _release(self, *, alone: bool) -> None:
        """For the manager, as it closes the run or removes this."""
        self._store.ring.mark_closed(alone)
        self._open_store, self._was_freed = None, alone

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            handle = _HANDLE_FOR.get(name)
            hint = f" It belongs to a handle: buffer.{handle}().{name}(...)." if handle else ""
            raise AttributeError(f"a Buffer has no attribute {name!r}.{hint}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (self._identity, self._needs_manager)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Buffer) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        state = f"{len(self):,} steps, capacity {self.capacity:,}" if self._is_open else "closed"
        return f"<Buffer {self.address}: {state}>"

    def __str__(self) -> str:
        return buffer_text(self.address, self._spec, len(self), self._folder) if self._is_open else repr(self)


def _attach(identity: Identity, needs_manager: bool = False) -> Buffer:
    store = dataclasses.replace(open_store(identity, writable=True), needs_manager=needs_manager)
    store.check_manager()
    return Buffer(store)


def attach(address: str, *, timeout: float | None = 0, needs_manager: bool = False) -> Buffer:
    """Open the buffer "run/name", from any process of the same user.

    address: the run's name and the buffer's, with a slash between them.
    timeout: how long to wait for it to exist. None waits for ever.
    needs_manager: it and its handles raise Closed once the manager has died, and a dead run is not attached to.
    """
    return await_member(address, "buffer", _attach, timeout, needs_manager)
