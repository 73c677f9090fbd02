"""A buffer and its writers, as a sampler on another machine sees them."""

from collections.abc import Callable
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from shm_replay.errors import InvalidInput, ReplayError
from shm_replay.integrations.ray.messages import REMEMBERED_IDS, Close, Cut, Priorities, Removal, WriterTag, first_id_of
from shm_replay.integrations.ray.outbox import Outbox
from shm_replay.integrations.ray.packing import split
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.read.filters import Where, plain_where
from shm_replay.replay.removing import check_choice
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store
from shm_replay.replay.write.form import Prepared
from shm_replay.replay.write.relaying import rehearsal
from shm_replay.replay.write.writer import Writer
from shm_replay.shm.names import Identity


class RemoteWriter(Writer):
    """Stores each call in a rehearsal's ring, and then puts it in the outbox."""

    def __init__(
        self, store: Store, outbox: Outbox, streams: int | None, on_gap: Literal["refuse", "cut"], timeout: float | None
    ) -> None:
        super().__init__(store, streams=streams, on_gap=on_gap, timeout=timeout)
        self._outbox, self._most_wait = outbox, options.seconds(timeout)
        self._begin(1 if streams is None else int(streams))

    def _begin(self, streams: int) -> None:
        self._tag = WriterTag(next(self._outbox.writer_numbers), streams)
        self._first_id = self._next_id = first_id_of(self._tag.number)

    def _miss_manager(self) -> None:
        """Its ring is its own, and never had one."""

    def _recover(self, error: BaseException) -> None:
        """A signal's handler may raise when a call is rehearsed but not yet put. The gateway would then join episodes
        and miscount ids, so to the gateway we become a new writer."""
        if not isinstance(error, ReplayError):
            self._outbox.put(Close(self._tag))
            self._begin(self._tag.streams)

    def _commit(self, prepared: Prepared, /) -> Any:
        outbox = self._outbox
        with outbox.lock:
            if not outbox.is_open:
                outbox.make_room(self._most_wait)
            try:
                parts = prepared.to_bytes()
                rehearsed = super()._commit(prepared)
                first, active = self._next_id, parts[-1]
                count = len(active)
                self._next_id += count
                size = outbox.size_of(parts) if self._spec.has_varying else count
                if 0 < size <= outbox.most_rows:
                    outbox.put((self._tag, first, parts), size)
                elif count:
                    for start, piece in split(parts, self._spec, self._tag.streams, outbox.most_rows, outbox.row_bytes):
                        outbox.put((self._tag, first + start, piece), outbox.size_of(piece))
            except BaseException as error:
                self._recover(error)
                raise
            outbox.accepted += count - active.count(0)
        if type(rehearsed) is int:
            return first if active[0] else -1
        ids = np.arange(first, first + count)
        ids = np.where(np.frombuffer(active, bool), ids, -1) if 0 in active else ids
        return ids if rehearsed.ndim == 1 else ids.reshape(rehearsed.shape)

    def _suggest(self, ids: NDArray[np.int64], priorities: list[Array | None], /) -> int:
        outbox = self._outbox
        with outbox.lock:
            super()._suggest(ids[:0], [None] * len(priorities))  # refuses a closed writer
            if not outbox.is_open:
                outbox.make_room(self._most_wait)
            known = (ids >= max(self._first_id, self._next_id - REMEMBERED_IDS)) & (ids < self._next_id)
            if count := int(known.sum()):
                each = [np.full(count, np.nan) if values is None else values[known] for values in priorities]
                size = 8 * count * (1 + len(each))
                outbox.put(Priorities(self._tag, ids[known], each), -(-size // outbox.row_bytes))
        return count

    def _cut(self, streams: NDArray[np.bool_], /) -> bool:
        with self._outbox.lock:
            try:
                if was_open := super()._cut(streams):
                    self._outbox.put(Cut(self._tag, streams))
            except BaseException as error:
                self._recover(error)
                raise
        return was_open

    def close(self) -> None:
        with self._outbox.lock:
            if not self.closed and self._next_id > self._first_id:
                self._outbox.put(Close(self._tag))
            super().close()

    def __del__(self) -> None:
        if hasattr(self, "_next_id"):  # unless its options were refused
            self.close()


class RemoteBuffer(Buffer):
    """`size` returns the buffer's len and full, as last heard. `remove` has the gateway do that."""

    def __init__(
        self,
        identity: Identity,
        spec: BufferSpec,
        outbox: Outbox,
        size: Callable[[], tuple[int, bool]],
        remove: Callable[[Removal], int],
    ) -> None:
        self._identity, self._spec, self._outbox, self._size = identity, spec, outbox, size
        self._remove = remove

    @property
    def _store(self) -> NoReturn:
        raise InvalidInput(
            f"{self.address} is on the launching machine, so a sampler on Ray can only add and remove rows. "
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
        return RemoteWriter(rehearsal(self._identity, self._spec), self._outbox, streams, on_gap, timeout)

    def remove(
        self, ids: Any = None, *, where: Where | None = None, episodes: bool = False, timeout: float | None = None
    ) -> int:
        ids = check_choice(self._identity, self._spec, ids, where, episodes)
        return self._after_own_steps(Removal(ids, plain_where(where), bool(episodes), options.seconds(timeout)))

    def clear(self, *, timeout: float | None = None) -> None:
        self._after_own_steps(Removal(None, None, False, options.seconds(timeout)))

    def _after_own_steps(self, removal: Removal) -> int:
        self._outbox.flush(removal.timeout)
        return self._remove(removal)

    def __reduce__(self) -> NoReturn:
        raise InvalidInput(f"on Ray, {self.address} cannot be pickled. Write to it from the sampler's own process.")

    def __repr__(self) -> str:
        return f"<Buffer {self.address}, through Ray: about {len(self):,} steps, capacity {self.capacity:,}>"

    __str__ = __repr__
