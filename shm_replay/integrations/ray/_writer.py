"""A buffer and its writers, as a sampler on another machine sees them."""

import os
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from shm_replay.errors import InvalidInput, ReplayError
from shm_replay.integrations.ray._messages import REMEMBERED_IDS, Close, Cut, Origin, Priorities
from shm_replay.integrations.ray._outbox import Outbox
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.paths import nest
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store
from shm_replay.replay.write.writer import Writer
from shm_replay.shm.names import Identity

_REMOTE = 1 << 62  # far above a buffer's own ids, so that neither kind is taken for the other
_ROW_BITS, _WRITER_BITS = 42, 20


def _rehearsal(identity: Identity, spec: BufferSpec) -> Store:
    """A private ring of two rows. Storing there first refuses what the buffer would, in the same words."""
    fields = nest(
        (leaf.path, Field(leaf.field.dtype, leaf.field.shape, next=leaf.field.next)) for leaf in spec.schema.columns
    )
    small = BufferSpec(fields, capacity=2, priority=spec.trees, episodic=spec.episodic, rate_limit=spec.rate_limit)
    small.min_size = 1 << 62  # never reached, so the rate limit refuses too large a call but holds none
    ring = small.new_ring()
    with open(os.memfd_create("shm_replay"), "rb+") as memory:
        memory.truncate(ring.size)
        ring.map(memory.fileno(), 0, True, None)
    ring.format(0)
    return Store(identity, spec, ring)


class RemoteWriter(Writer):
    def __init__(self, store: Store, outbox: Outbox, **options: Any) -> None:
        super().__init__(store, **options)
        self._outbox = outbox
        self._begin()

    def _begin(self) -> None:
        self._origin = Origin(next(self._outbox.writer_numbers), self._streams or 1)
        self._first_id = self._next_id = _REMOTE + (self._origin.number % (1 << _WRITER_BITS) << _ROW_BITS)

    def _recover(self, error: BaseException) -> None:
        """A signal's handler may raise when a call is rehearsed but not yet put. The gateway would then join episodes
        and miscount ids, so to the gateway we become a new writer."""
        if not isinstance(error, ReplayError):
            self._outbox.put(Close(self._origin))
            self._begin()

    def add(self, *row: Any, **keywords: Any) -> Any:
        outbox = self._outbox
        with outbox.lock:
            if not outbox.is_open:
                outbox.make_room(self._timeout)
            try:
                parts = self._copy_add(*row, **keywords)
                first, active = self._next_id, parts[-1]
                self._next_id += len(active)
                outbox.put((self._origin, first, parts), len(active))
            except BaseException as error:
                self._recover(error)
                raise
            outbox.accepted += len(active) - active.count(0)
        if self._streams is None:
            return first if active[0] else -1
        return _ids(first, active)

    def extend(self, *row: Any, **keywords: Any) -> NDArray[np.int64]:
        outbox, streams = self._outbox, self._origin.streams
        with outbox.lock:
            if not outbox.is_open:
                outbox.make_room(self._timeout)
            try:
                parts = self._copy_extend(*row, **keywords)
                first, active = self._next_id, parts[-1]
                count, most = len(active), max(outbox.most_rows // streams, 1) * streams
                self._next_id += count
                for start in range(0, count, most):
                    end = min(start + most, count)
                    piece = [memoryview(part)[len(part) // count * start : len(part) // count * end] for part in parts]
                    outbox.put((self._origin, first + start, piece), end - start)
            except BaseException as error:
                self._recover(error)
                raise
            outbox.accepted += count - active.count(0)
        return _ids(first, active).reshape((-1,) if self._streams is None else (-1, streams))

    def _suggest(self, ids: NDArray[np.int64], priorities: list[Array | None], /) -> int:
        outbox = self._outbox
        with outbox.lock:
            self._open_store()
            if not outbox.is_open:
                outbox.make_room(self._timeout)
            known = (ids >= max(self._first_id, self._next_id - REMEMBERED_IDS)) & (ids < self._next_id)
            if count := int(known.sum()):
                each = [np.full(count, np.nan) if values is None else values[known] for values in priorities]
                size = 8 * count * (1 + len(each))
                outbox.put(Priorities(self._origin, ids[known], each), -(-size // outbox.row_bytes))
        return count

    def _cut(self, streams: NDArray[np.bool_], /) -> bool:
        with self._outbox.lock:
            try:
                if was_open := super()._cut(streams):
                    self._outbox.put(Cut(self._origin, streams))
            except BaseException as error:
                self._recover(error)
                raise
        return was_open

    def _close(self) -> None:
        with self._outbox.lock:
            if not self.closed and self._next_id > self._first_id:
                self._outbox.put(Close(self._origin))
            super()._close()

    def __del__(self) -> None:
        if hasattr(self, "_next_id"):  # unless its options were refused
            self._close()


def _ids(first: int, active: bytes) -> NDArray[np.int64]:
    ids = np.arange(first, first + len(active))
    return np.where(np.frombuffer(active, bool), ids, -1) if 0 in active else ids


class RemoteBuffer(Buffer):
    """`size` returns the buffer's len and full, as last heard."""

    def __init__(
        self, identity: Identity, spec: BufferSpec, outbox: Outbox, size: Callable[[], tuple[int, bool]]
    ) -> None:
        self._identity, self._spec, self._outbox, self._size = identity, spec, outbox, size

    @property
    def _store(self) -> NoReturn:
        raise InvalidInput(
            f"{self.address} is on the launching machine, so a sampler on Ray can only write to it. "
            "Read or save it in a learner, or in a sampler group without ray."
        )

    @property
    def full(self) -> bool:
        return self._size()[1]

    def __len__(self) -> int:
        return self._size()[0]

    def writer(
        self, *, streams: int | None = None, on_gap: Literal["refuse", "cut"] = "refuse", timeout: float | None = None
    ) -> Writer:
        store = _rehearsal(self._identity, self._spec)
        return RemoteWriter(store, self._outbox, streams=streams, on_gap=on_gap, timeout=timeout)

    def __reduce__(self) -> NoReturn:
        raise InvalidInput(f"on Ray, {self.address} cannot be pickled. Write to it from the sampler's own process.")

    def __repr__(self) -> str:
        return f"<Buffer {self.address}, through Ray: about {len(self):,} steps, capacity {self.capacity:,}>"

    __str__ = __repr__
