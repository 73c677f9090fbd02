"""Policy weights: a small ring that publishers write and samplers read at its newest row.

It has a slot for each publisher, one for the newest version, which is never evicted, and one for a version that
a reader has pinned, so that a fast publisher cannot overwrite every copy that a slow reader begins.
The manager makes the segment empty. The first to know the arrays' shapes lays it out, under a lock on a byte.
"""

import contextlib
import os
import reprlib
import time
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from shm_replay._core import native
from shm_replay.errors import Closed, InvalidInput, ReplayError
from shm_replay.replay import options
from shm_replay.replay.attaching import await_member
from shm_replay.replay.read.pipeline import Pipeline, make_pipeline
from shm_replay.replay.schema.fields import Field, fields_like
from shm_replay.replay.schema.paths import name_of, nest, walk
from shm_replay.replay.schema.spec import WeightsSpec
from shm_replay.replay.schema.values import is_bfloat16
from shm_replay.replay.store import Store, closed_by, create_store, map_store
from shm_replay.replay.waiting import Waiter
from shm_replay.replay.write.form import Form
from shm_replay.replay.write.writer import Writer
from shm_replay.shm import liveness, run
from shm_replay.shm.names import Identity
from shm_replay.shm.segment import FREED_HINT, Segment

_PUBLISHED = "\0published"  # a field that no array is called
MAX_PUBLISHERS = 64
_WAITING, _NOT_WAITING = -1, 0  # shown in the place of a version
_MOST_COPIES = 8  # in a call that has no deadline


class Snapshot(Mapping[str, Any]):
    """One whole version of the weights, as a mapping of arrays that are the caller's own.

    version: its number.
    """

    def __init__(self, arrays: dict[str, Any], version: int, published: float) -> None:
        self._arrays, self._published = arrays, published
        self.version = version

    @property
    def age(self) -> float:
        """Seconds since it was published."""
        return time.monotonic() - self._published

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"<Snapshot {self.version} of {len(self)} arrays, {self.age:.3f} s old>"


def check_publishable(arrays: object) -> None:
    if not isinstance(arrays, Mapping):
        raise InvalidInput(f"publish() takes a mapping of names to arrays, but got {type(arrays).__name__}.")


def _fields_for(example: Mapping[str, Any]) -> dict[str, Any]:
    """As `fields_like`, which would widen bfloat16 and take text."""
    stand_ins, narrow = [], set()
    for path, value in walk(example):
        if isinstance(value, str | bytes):
            raise InvalidInput(f'weights are arrays of numbers, but "{name_of(path)}" is {reprlib.repr(value)}.')
        if is_bfloat16(getattr(value, "dtype", None)):
            narrow.add(path)
        stand_ins.append((path, np.broadcast_to(0, value.shape) if path in narrow else value))
    fields = fields_like(nest(stand_ins))
    return nest((path, Field("bfloat16", each.shape) if path in narrow else each) for path, each in walk(fields))


class Weights:
    """A policy's named arrays. Get them from `Manager.create_weights` or `attach_weights`."""

    # A subclass for weights on another machine sets `_identity`, and has `_map` return None.
    def __init__(
        self, identity: Identity, segment: Segment, *, writable: bool = True, needs_manager: bool = False
    ) -> None:
        self._identity, self._writable, self._needs_manager = identity, writable, needs_manager
        self._open_segment: Segment | None = segment
        self._mapped: tuple[Store, Pipeline] | None = None
        self._was_freed = False
        self._writer: Writer | None = None
        self._follower: _Follower | None = None

    @property
    def name(self) -> str:
        """Their name within the run."""
        return self._identity.name

    @property
    def address(self) -> str:
        """What `attach_weights` takes: "run/name"."""
        return self._identity.address

    @property
    def version(self) -> int:
        """The newest version, or 0. Versions grow, and may skip numbers."""
        mapped = self._map()
        return self._version_of(mapped[0], mapped[0].ring.newest()) if mapped else 0

    def publish(self, arrays: Mapping[str, Any], *, timeout: float | None = None) -> int:
        """Store a new version and return its number. The first one fixes the names, types and shapes.

        It waits only if another process is at that moment publishing the very first version.

        arrays: by name, nested as you like.
        timeout: for that wait.
        """
        check_publishable(arrays)
        store, _ = self._map() or self._lay_out(arrays, options.seconds(timeout))
        if self._writer is None:
            self._writer = _Publisher(store)
        return self._version_of(store, self._writer.add({**arrays, _PUBLISHED: time.monotonic()}))

    def latest(self, *, newer_than: int = 0) -> Snapshot | None:
        """The newest whole version, or None if there is no newer one. Never waits.

        The version that is being copied is kept from being overwritten. If other readers compete for that protection,
        and eight copies in a row are lost, it returns None too.

        newer_than: the version that the caller has.
        """
        return self._fetch(newer_than, None)

    def _fetch(self, newer_than: int, waiter: Waiter | None) -> Snapshot | None:
        if type(newer_than) is not int:
            newer_than = options.whole(newer_than, "newer_than", 0)
        snapshot = self._copy_newest(newer_than, waiter)
        if snapshot is not None and self._writable:
            self._show_fetched(snapshot.version)
        return snapshot

    def _show_fetched(self, version: int) -> bool:
        """False if it has no seat to show it in. Only watchers care, so it leaves half of the seats to publishers."""
        try:
            if self._follower is None and (mapped := self._mapped):
                if len(mapped[0].ring.gauges()) >= native.MAX_SEATS // 2:
                    return False
                self._follower = _Follower(mapped[0].ring, 0, -1, True, False, False, False, False, 0)
            if follower := self._follower:
                follower._show_fetched(version)
        except ReplayError:
            return False
        return follower is not None

    def _copy_to_save(self) -> Snapshot | None:
        is_published, snapshot = self.version > 0, self._copy_newest(0, None)
        if is_published and snapshot is None:
            raise ReplayError(
                f"the weights {self.address} were overwritten each of the {_MOST_COPIES} times that they were "
                "copied, so nothing was saved. Publish them less often, or save from the run itself."
            )
        return snapshot

    def _copy_newest(self, newer_than: int, waiter: Waiter | None) -> Snapshot | None:
        """A version that was the newest at some time during the call."""
        if (mapped := self._map()) is None:
            return None
        store, pipeline = mapped
        ring, pinned = store.ring, 0
        oldest = wanted = ring.newest()
        if self._version_of(store, wanted) <= max(newer_than, 0):
            return None
        for _ in range(_MOST_COPIES):
            # The first try only takes a free pin. A later one joins its holder, or takes one that is stale.
            found = ring.pin(pinned, wanted) if self._writable else 0
            try:
                arrays = pipeline.read_row(wanted)
            finally:
                if found == wanted != pinned:
                    ring.pin(wanted, 0)
            if arrays is not None:
                return Snapshot(arrays, self._version_of(store, wanted), float(arrays.pop(_PUBLISHED)))
            if waiter:
                waiter.retry(lambda: "a version that stays for long enough to be copied")
            pinned, lost = ring.pin(0, 0) if self._writable else 0, wanted
            wanted = pinned if oldest <= pinned != lost else ring.newest()
        return None

    def wait(self, *, newer_than: int = 0, timeout: float | None = None) -> Snapshot:
        """As `latest`, but waits until there is such a version.

        newer_than: the version that the caller has.
        timeout: seconds until Timeout.
        """
        waiter = self._waiter(options.seconds(timeout))
        if (snapshot := self._fetch(newer_than, waiter)) is not None:
            return snapshot

        def awaited() -> str:
            return f"a version after {newer_than}" if newer_than else "the first version"

        hold = None
        try:
            if not (self._writable and self._show_fetched(_WAITING)):
                hold = liveness.Hold()  # only without a seat, as giving it up delays the return
                with contextlib.suppress(OSError):  # only watchers care
                    hold.take(self._segment.fd, liveness.WAITING + os.getpid())
            while (snapshot := self._fetch(newer_than, waiter)) is None:
                if self._writable and (mapped := self._mapped):
                    waiter.listen(awaited, mapped[0].ring, native.ARRIVALS, 1)
                else:
                    waiter.pause(awaited)
        finally:
            if hold:
                hold.close()
            elif snapshot is None:
                self._show_fetched(_NOT_WAITING)
        return snapshot

    @staticmethod
    def _version_of(store: Store, row_id: int) -> int:
        return max(row_id - store.spec.capacity + 1, 0)

    @property
    def _segment(self) -> Segment:
        if self._open_segment is None:
            raise Closed(
                f"the weights {self.address} are closed: their manager has {closed_by(self._was_freed, 'them')}."
            )
        return self._open_segment

    def _waiter(self, timeout: float | None) -> Waiter:
        def is_hopeless() -> str | None:
            return None if self._segment.has_manager() else "their manager has closed or died"

        return Waiter(f"a user of the weights {self.address}", timeout, is_hopeless)

    def _check_manager(self) -> None:
        if self._needs_manager and not self._segment.has_manager():
            raise Closed(
                f"the weights {self.address} are closed: their manager has closed or died. "
                "Attach again to reach the next run."
            )

    def _map(self) -> tuple[Store, Pipeline] | None:
        if self._mapped[0].ring.was_freed() if self._mapped else self._segment.read_hint() == FREED_HINT:
            self._let_go(was_freed=True)
        if self._needs_manager:
            self._check_manager()
        if self._mapped is None and (store := map_store(self._identity, self._segment, writable=self._writable)):
            self._mapped = store, make_pipeline(store)
        return self._mapped

    def _lay_out(self, example: Mapping[str, Any], timeout: float | None) -> tuple[Store, Pipeline]:
        check_publishable(example)
        fields = {**_fields_for(example), _PUBLISHED: Field("float64")}
        waiter = self._waiter(timeout)
        with liveness.Hold() as hold:
            while not hold.take(self._segment.fd, liveness.LAYING_OUT):
                waiter.pause(lambda: "another process to lay out the first version")
            if self._map() is None:
                slots = min(self._segment.read_hint(), MAX_PUBLISHERS) + 2  # they may be being removed
                create_store(self._identity, WeightsSpec(fields, capacity=slots), self._segment)
        mapped = self._map()
        assert mapped is not None
        return mapped

    def _resume(self, version: int, arrays: Mapping[str, Any]) -> None:
        """For the manager: publish saved weights under the version that they had."""
        native.skip_tickets(self._lay_out(arrays, None)[0].ring, version - 1)
        self.publish(arrays)

    def _release(self, *, alone: bool) -> None:
        """For the manager, as it closes the run or removes these."""
        if mapped := self._map():
            mapped[0].ring.mark_closed(alone)
        elif alone:
            self._segment.write_hint(FREED_HINT)
        self._let_go(was_freed=alone)

    def _let_go(self, *, was_freed: bool) -> None:
        self._was_freed = was_freed
        self._mapped = self._writer = self._follower = self._open_segment = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (self._identity, self._needs_manager)

    def __repr__(self) -> str:
        return f"<Weights {self.address}>"


class _Follower(native.Reader):
    """A seat in the weights' ring, which shows the version that this process has fetched."""

    def _miss_manager(self) -> None:
        """It only shows a number."""

    def _fail(self, *_: int) -> NoReturn:
        raise ReplayError("there is no seat to be had.")


class _VersionForm(Form):
    def flatten(self, subject: str, verb: str, row: Any, keywords: dict[str, Any]) -> list[Any]:
        known = [name for name in self.schema.fields if name != _PUBLISHED]
        if (given := [name for name in row if name != _PUBLISHED]) != known and set(given) != set(known):
            odd = reprlib.repr(sorted(set(given) ^ set(known), key=str))
            raise InvalidInput(
                f"the weights {subject} are the arrays {reprlib.repr(known)}, but publish() got {reprlib.repr(given)}. "
                f"Every version has the names of the first; these differ: {odd}."
            )
        return super().flatten(subject, "publish", row, keywords)

    def convert(self, subject: str, verb: str, *rest: Any) -> Any:
        return super().convert(subject, "publish", *rest)


class _Publisher(Writer):
    _form_type = _VersionForm


def published_fields(weights: Weights) -> dict[str, Any] | None:
    """What every version holds, if this process can tell yet."""
    if (mapped := weights._map()) is None:
        return None
    return {name: node for name, node in mapped[0].spec.schema.fields.items() if name != _PUBLISHED}


def _attach(identity: Identity, needs_manager: bool = False) -> Weights:
    weights = Weights(identity, run.open_member(identity, writable=True), needs_manager=needs_manager)
    weights._check_manager()
    return weights


def attach_weights(address: str, *, timeout: float | None = 0, needs_manager: bool = False) -> Weights:
    """Open the weights "run/name", from any process of the same user.

    address, timeout, needs_manager: as for `attach`.
    """
    return await_member(address, "weights", _attach, timeout, needs_manager)
