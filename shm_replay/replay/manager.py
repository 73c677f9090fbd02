"""The owner of a run: it creates the buffers and weights, and removes their names."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NoReturn, Self

import posix_ipc

from shm_replay._core import native
from shm_replay.errors import Closed, InvalidInput, NameInUse
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.priorities import Prioritized
from shm_replay.replay.schema import Field, Fields
from shm_replay.replay.spec import BufferSpec
from shm_replay.replay.store import create_store
from shm_replay.replay.weights import MAX_PUBLISHERS, Weights
from shm_replay.shm.memory import check_room
from shm_replay.shm.names import Identity, Kind, check_name
from shm_replay.shm.run import start_run
from shm_replay.shm.segment import Segment, create_semaphore, unlink


class Manager:
    """Owns the run `name` (a random one by default) until it is closed or the process exits.

    If its process is killed, the run stays, to be inspected; the next manager of that name replaces it.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name = f"run-{os.urandom(4).hex()}" if name is None else check_name(name)
        self._claim, self._token = start_run(self._name)
        self._buffers: list[Buffer] = []
        self._weights: list[Weights] = []
        self._presences: list[native.Presence] = []  # by which each segment's users see that we are alive
        self._closed = False
        self._guard = threading.RLock()  # or a close could miss the names that another thread is making
        atexit.register(self.close)

    @property
    def name(self) -> str:
        return self._name

    def create(
        self,
        name: str,
        fields: Fields,
        *,
        capacity: int,
        priority: Prioritized | Mapping[str, Prioritized] | None = None,
        eviction: Literal["fifo"] = "fifo",
        min_size: int = 1,
        episodic: bool = False,
        annotations: Mapping[str, Field] | None = None,
        compressed_bytes: int | None = None,
    ) -> Buffer:
        """Make a buffer and reserve all its memory.

        fields: names to `Field`s, nested in dicts and tuples as needed.
        capacity: in rows. Each finished episode takes one more for its last `next_*` values.
        priority: None draws uniformly. A mapping makes one named tree for each entry.
        eviction: "fifo" replaces the oldest row.
        min_size: `sample` waits until this many steps are stored, or the ring is full.
        episodic: add the fields `terminated` and `truncated`, and link steps so that windows can be cut.
        annotations: names to `Field`s that learners write with `Reader.annotate`.
        compressed_bytes: the memory for all compressed values. When it is used up, the oldest rows go.
        """
        spec = BufferSpec(
            fields,
            capacity=capacity,
            priority=priority,
            eviction=eviction,
            min_size=min_size,
            episodic=episodic,
            annotations=annotations,
            compressed_bytes=compressed_bytes,
        )
        with self._new_member("buffer", name) as (identity, segment), segment:
            check_room(spec.nbytes, identity.address)
            create_semaphore(identity.segment)
            self._buffers.append(Buffer(create_store(identity, spec, segment)))
            return self._buffers[-1]

    def create_weights(self, name: str, *, example: Mapping[str, Any] | None = None, publishers: int = 1) -> Weights:
        """Make a place for a policy's weights.

        example: arrays like those to come, to reserve the memory now and not at the first `publish`.
        publishers: how many processes may be publishing at once.
        """
        publishers = options.whole(publishers, "publishers", 1, MAX_PUBLISHERS)
        with self._new_member("weights", name) as (identity, segment):
            segment.write_hint(publishers)
            weights = Weights(identity, segment)
            if example is not None:
                weights._lay_out(example, None)
            self._weights.append(weights)
            return weights

    @contextlib.contextmanager
    def _new_member(self, kind: Kind, name: str) -> Iterator[tuple[Identity, Segment]]:
        """A new, empty segment, which is removed again if filling it fails."""
        identity = Identity(self._name, self._token, kind, check_name(name, kind))
        if self._claim.is_inherited:
            raise InvalidInput(f'only the process that made the manager of "{self._name}" can add to the run.')
        with self._guard:
            if self._closed:
                raise Closed(f'the manager of "{self._name}" is closed.')
            try:
                segment = Segment(identity.segment, flags=posix_ipc.O_CREX)
            except FileExistsError:
                raise NameInUse(
                    f"the {kind} {identity.address} exists already. Attach to it, or use another name."
                ) from None
            presence = native.Presence()
            try:
                presence.hold(segment.fd, native.MANAGER_BYTE)
                yield identity, segment
            except BaseException:
                unlink([identity.segment], [identity.segment])
                presence.close()
                segment.close()
                raise
            self._presences.append(presence)

    def close(self) -> None:
        """End every wait, and remove the run's names. The memory is freed when the last process lets go of it."""
        if self._claim.is_inherited:
            return
        with self._guard:
            if self._closed:
                return
            self._closed = True
            atexit.unregister(self.close)
            try:
                for buffer in self._buffers:
                    buffer._store.ring.mark_closed()
                    buffer._open_store = None
                for weights in self._weights:
                    weights._release()
            finally:
                self._claim.remove(self._token)
                for presence in self._presences:
                    presence.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InvalidInput("a Manager cannot be pickled. Send its buffers and weights instead.")

    def __repr__(self) -> str:
        return f"<{'closed ' if self._closed else ''}Manager of {self._name}>"
