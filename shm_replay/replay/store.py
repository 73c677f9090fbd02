"""A ring, mapped into this process, with its name and settings. Buffers, weights and inspectors stand on it."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

from shm_replay._core import native
from shm_replay.errors import Closed, InvalidInput, NoSpace, NotFound, ReplayError
from shm_replay.replay.layout import RowLayout, live_layout
from shm_replay.replay.options import random_state
from shm_replay.replay.schema.spec import BufferSpec, WeightsSpec
from shm_replay.replay.schema.values import Array
from shm_replay.shm import backing, run
from shm_replay.shm.folder import Files, Folder, file_sizes, sync
from shm_replay.shm.liveness import is_stopped
from shm_replay.shm.names import Identity
from shm_replay.shm.segment import Segment, damaged, size_with_header
from shm_replay.shm.shortages import SHORTAGES, explaining_shortages, shortage
from shm_replay.shm.state_header import HEADER_ROOM, StateHeader

COUNTERS = native.COUNTERS
MAX_HANDLES = native.MAX_SEATS
AWAITED = {
    native.TOO_FEW: "min_size",
    native.NO_WINDOW: "a window",
    native.LOCKED: "the lock",
    native.TOO_EARLY: "the rate limit",
    native.NO_ROOM: "room",
    native.ALL_TAKEN: "rows to take",
}
LEFT_ROWS = "rows that where= leaves untaken hold the writers until they are taken or removed"
ROLES = {native.WRITING: "writer", native.READING: "reader"}

log = logging.getLogger("shm_replay")
_unreachable: set[Identity] = set()  # those that have been logged


class RingState(TypedDict):
    head: int  # the next ticket
    span: int  # how many of the tickets before it can name a stored row
    wrapped: bool
    writers: int  # opened so far, as are the streams
    streams: int
    offers: int  # to a reservoir, since the last clear
    seed: int
    highest: list[float]  # each tree's default priority
    removed: int  # steps
    vacated: int  # those of them that went since the last clear
    most_steps: int  # that were stored at any removal since then
    chunk_head: int
    handles: int  # opened so far


class Seat(NamedTuple):
    """What an open handle shows of itself."""

    role: str | None  # None if the seat is free
    pid: int
    alive: bool
    counts: dict[str, int]  # of all who have held it
    gauges: dict[str, int]  # see GAUGES in the core


def closed_by(was_freed: bool, it: str = "it") -> str:
    """What the manager has done."""
    return f"removed {it}" if was_freed else "closed the run"


@dataclass(frozen=True)
class Store:
    identity: Identity
    spec: BufferSpec
    ring: native.Ring
    needs_manager: bool = False  # this process's handles end with it
    folder: Path | None = None
    # For who only looks at a folder. It raises Closed if what was read until now may have been changing.
    confirm: Callable[[], None] | None = None
    lost: str | None = None  # what taking up its folder had to leave out

    @property
    def address(self) -> str:
        return self.identity.address

    @property
    def disk_bytes(self) -> int:
        return sum(file_sizes(self.ring.file_sizes)) if self.folder else 0

    @property
    def memory_bytes(self) -> int:
        return size_with_header(description_of(self.spec, self.folder), self.ring.size)

    def flush(self) -> None:
        sync(self.ring.descriptors(), self.folder)

    def counts(self) -> dict[str, int]:
        return dict(zip(COUNTERS, self.ring.seats()[:, 3:].sum(axis=0).tolist(), strict=True))

    def seats(self) -> list[Seat]:
        # A seat may come into use between the two reads.
        both = zip(self.ring.seats().tolist(), self.ring.gauges().tolist(), strict=False)
        return [
            Seat(
                ROLES.get(role, "other") if role else None,
                pid,
                bool(alive),
                dict(zip(COUNTERS, counts, strict=True)),
                dict(zip(native.GAUGES, gauges, strict=True)),
            )
            for (role, pid, alive, *counts), gauges in both
        ]

    def open_handles(self) -> dict[str, int]:
        """How many "writers" and "readers" live processes have open."""
        roles = [role for role, _, alive in self.ring.seats()[:, :3].tolist() if alive]
        return {"writers": roles.count(native.WRITING), "readers": roles.count(native.READING)}

    def state(self) -> RingState:
        return cast(RingState, native.ring_state(self.ring))

    def is_being_written(self) -> bool:
        return native.is_being_written(self.ring)

    def audit(self, first: int, end: int) -> dict[str, tuple[int, int]]:
        """Each kind of flaw that these slots have, with how often and the first slot concerned."""
        counts, slots = native.audit(self.ring, first, end).tolist()
        return {kind: (count, slot) for kind, count, slot in zip(native.FLAWS, counts, slots, strict=True) if count}

    def layout(self) -> RowLayout:
        return live_layout(self.spec, self.ring)

    def slots(self) -> Array:
        """The rows' own memory, as records. Nothing guards it against writers."""
        return native.row_memory(self.ring).view(self.layout().dtype)

    def pace(self) -> str:
        """How the rate limit stands, for a wait's message."""
        counts, limit = self.counts(), self.spec.rate_limit
        ratio = limit.samples_per_insert if limit else 0
        return (
            f"the rate limit of {ratio:g} samples per insert: {counts['added']:,} added, {counts['sampled']:,} sampled"
        )

    def budget_shortage(self) -> str | None:
        """What to say if the budget has evicted rows for which there were still slots."""
        needed, budget = self.ring.budget_needed(), self.spec.variable_bytes
        if not (needed and budget):
            return None
        return (
            f"{self.address} holds only about {min(budget / needed, 1):.0%} of its capacity of {self.spec.capacity:,} "
            f"rows, as their values use up variable_bytes={budget:,} first. "
            f"About variable_bytes={float(f'{1.1 * needed:.2g}'):,.0f} would hold them all."
        )

    def manager_is_gone(self) -> str | None:
        """Why nothing more can be waited for, if so."""
        if self.ring.has_manager() and not self.ring.is_closed():
            return None
        if self.ring.was_freed():
            return "its manager has removed it"
        return f"its manager has {'closed' if self.ring.is_closed() else 'died'}"

    def check_manager(self) -> None:
        if self.needs_manager and not self.ring.has_manager():
            raise Closed(f"{self.address} is closed: {self.manager_is_gone()}. Attach again to reach the next run.")

    def miss_manager(self) -> None:
        """For a handle that has found none."""
        self.check_manager()
        if not (self.identity in _unreachable or self.ring.is_closed() or backing.has_segment(self.identity.segment)):
            _unreachable.add(self.identity)
            log.warning(
                "%s is of a dead run that has since been replaced or cleaned away, so nobody else can attach to what "
                "this process has open. Attach again; with needs_manager=True, handles raise Closed at such a death.",
                self.address,
            )

    def lock_holder(self) -> str:
        """For a wait's message."""
        pid = self.ring.lock_holder()
        return f"the index lock, which process {pid} holds" + (" and is stopped" if is_stopped(pid) else "")

    def failure(self, status: int, error_number: int) -> ReplayError:
        """The error for what can go wrong with any handle."""
        if status == native.CLOSED:
            return Closed(f"{self.address} is closed: its manager has {closed_by(self.ring.was_freed())}.")
        if status == native.NO_SEAT:
            return NoSpace(
                f"{self.address} has {native.MAX_SEATS:,} open writers and readers, which is the limit. Close "
                "those that are done; one writer(streams=n) serves n environments."
            )
        if error_number in SHORTAGES:
            return shortage(f"open a handle on {self.address}", error_number)
        return ReplayError(f"no handle on {self.address} could be opened: {os.strerror(error_number)}.")


def description_of(spec: BufferSpec, folder: Path | None) -> dict[str, Any]:
    return spec.to_json() | ({"folder": str(folder)} if folder else {})


def memory_for(spec: BufferSpec, folder: Path | None) -> int:
    """The size of the segment."""
    return size_with_header(description_of(spec, folder), spec.new_ring(on_disk=bool(folder)).size)


def sizes_in_folder(spec: BufferSpec) -> Files:
    return file_sizes(spec.new_ring(on_disk=True).file_sizes)


def _new_store(identity: Identity, spec: BufferSpec, folder: Path | None) -> Store:
    return Store(
        identity, spec, spec.new_ring(keeps_newest=identity.kind == "weights", on_disk=bool(folder)), folder=folder
    )


def _map(store: Store, segment: Segment, offset: int, files: Files | None, writable: bool) -> None:
    with_semaphore = writable and store.identity.kind == "buffer"
    parts = (*files, HEADER_ROOM, False) if files else None
    try:
        segment.map(store.ring, offset, store.address, parts, writable=writable, with_semaphore=with_semaphore)
    except FileNotFoundError:
        raise run.gone(store.identity, "semaphore") from None


@explaining_shortages("lay out a segment")
def lay_out_store(
    identity: Identity, spec: BufferSpec, segment: Segment, folder: Path | None = None, files: Files | None = None
) -> Store:
    """Nobody else can map it until the segment is marked ready. A folder's state must be all zeros."""
    store = _new_store(identity, spec, folder)
    offset = segment.lay_out(description_of(spec, folder), store.ring.size, identity.address)
    _map(store, segment, offset, files, writable=True)
    store.ring.format(random_state(spec.seed))
    return store


def create_store(
    identity: Identity, spec: BufferSpec, segment: Segment, fill: Callable[[Store], None] | None = None
) -> Store:
    """Lay out an empty segment, and mark it ready once `fill` has returned."""
    store = lay_out_store(identity, spec, segment)
    if fill:
        fill(store)
    segment.mark_ready()
    return store


@explaining_shortages("map a segment")
def map_store(identity: Identity, segment: Segment, *, writable: bool) -> Store | None:
    """None if the segment is not ready. No offset comes from the segment: all follow from its checked settings."""
    found = segment.describe(identity.address)
    if found is None:
        return None
    description, offset = found
    folder = Path(description.pop("folder")) if isinstance(description.get("folder"), str) else None
    try:
        spec = (WeightsSpec if identity.kind == "weights" else BufferSpec).from_json(description)
    except InvalidInput as error:
        raise damaged(identity.address, str(error)) from None
    store = _new_store(identity, spec, folder)
    if segment.size != (size := offset + store.ring.size):
        raise damaged(identity.address, f"it has {segment.size:,} bytes, and should have {size:,}")
    if folder is None:
        _map(store, segment, offset, None, writable)
        return store
    with Folder.existing(folder, writable=writable) as opened:
        state, header = opened.open_state()
        if header.owner != identity or header.claims:
            raise NotFound(f"{identity.address} is no more: its folder {folder} has been opened again since.")
        _map(store, segment, offset, opened.open_files(state, file_sizes(store.ring.file_sizes)), writable)
    return store if writable else replace(store, confirm=confirmer(store.ring, folder, header))


def confirmer(ring: native.Ring, folder: Path, header: StateHeader, handles: int | None = None) -> Callable[[], None]:
    """See Store.confirm. handles: how many the ring has had, if one more must end the looking too."""

    def confirm() -> None:
        state = ring.descriptors()[0]
        now = StateHeader.read(state)
        is_same = now is not None and now.claims == header.claims and os.fstat(state).st_nlink
        if not is_same or handles not in (None, native.ring_state(ring)["handles"]):
            raise Closed(f"{folder} has been opened again, or removed, since this began to look at it. Look anew.")

    return confirm


def open_store(identity: Identity, *, writable: bool) -> Store:
    with run.open_member(identity, writable=writable) as segment:
        store = map_store(identity, segment, writable=writable)
        if store is not None:
            return store
        if segment.has_manager():
            raise NotFound(f"{identity.address} is not ready: it is still being created, or was damaged.")
        raise NotFound(f"{identity.address} was never finished: its manager died while creating it.")
