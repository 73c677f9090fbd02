"""A folder as its last run left it: how it stood, and which of its rows are sound."""

import functools
import json
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.errors import InvalidInput, NameInUse
from shm_replay.replay.checkpoint import format
from shm_replay.replay.checkpoint.archive import SavedBuffer
from shm_replay.replay.checkpoint.loading import finish_restoring, fresh_ids
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.store import Store, sizes_in_folder
from shm_replay.shm.backing import nameless_file
from shm_replay.shm.folder import Files, Folder
from shm_replay.shm.names import Identity
from shm_replay.shm.state_header import HEADER_ROOM

CALL_PATIENCE = 5.0  # seconds
_SLOTS_A_CALL, _BYTES_A_CALL = 1 << 16, 32 << 20  # bound the time between looks at signals
_SUMMED = (*format.STATE, "removed", "vacated", "most_steps", "chunk_head")


def summary_of(store: Store) -> int:
    """A checksum of all that the next run takes from the state."""
    state, counts = dict(store.state()), store.counts()
    words = [*(state[name] for name in _SUMMED), *(counts[name] for name in format.COUNTERS), store.ring.steps()]
    return zlib.crc32(json.dumps(words, separators=(",", ":")).encode())


def await_calls(store: Store) -> int:
    """For a ring that is closed. Returns 0, or the pid of a process that stays in its call."""
    patience = time.monotonic() + CALL_PATIENCE
    while (pid := native.caller_in(store.ring)) and time.monotonic() < patience:
        time.sleep(0.002)
    return pid


def map_alone(
    identity: Identity,
    spec: BufferSpec,
    folder: Folder,
    files: Files,
    *,
    writable: bool,
    keeps_changes_private: bool = False,
) -> Store:
    """With an index that nobody else has, and which takes memory only where it is used."""
    ring = spec.new_ring(on_disk=True)
    with nameless_file("index") as memory:
        memory.truncate(ring.size)
        ring.map(memory.fileno(), 0, writable, None, (*files, HEADER_ROOM, keeps_changes_private))
    return Store(identity, spec, ring, folder=folder.path)


@dataclass(frozen=True)
class RowSurvey:
    is_verified: bool
    flawed: NDArray[np.bool_]  # by slot
    steps: int
    flawed_rows: int
    flawed_annotations: int
    oldest: int
    newest: int


class Remains:
    """Making one only reads."""

    def __init__(self, folder: Folder, *, writable: bool) -> None:
        self.folder = folder
        state, self.header = folder.open_state()
        try:
            self.spec = BufferSpec.from_json(folder.settings)
        except InvalidInput as error:
            raise folder.damaged(str(error)) from None
        self.files = folder.open_files(state, sizes_in_folder(self.spec))
        self.store = map_alone(self.header.owner, self.spec, folder, self.files, writable=writable)
        self.was_closed = self.header.closed is not None

    def check_unused(self) -> None:
        """The handles of a run outlive its manager, unless that closed them."""
        pids = sorted({seat.pid for seat in self.store.seats() if seat.alive})
        if pids and not self.store.ring.is_closed():
            raise NameInUse(
                f"{self.folder.path} is still in use: the manager of {self.store.address} has died, but these "
                f"processes have writers or readers open: {', '.join(map(str, pids))}. End them first."
            )

    def await_rest(self) -> None:
        if pid := await_calls(self.store):
            raise NameInUse(
                f"{self.folder.path} is still in use: process {pid} is in the middle of a call on "
                f"{self.store.address}. Let it go on, or end it."
            )

    @functools.cached_property
    def saved(self) -> SavedBuffer:
        """For when it is at rest."""
        return self.read_state()

    def read_state(self) -> SavedBuffer:
        if self.was_closed and summary_of(self.store) != self.header.closed:
            raise self.folder.damaged('the counts in "state" fail their checksum')
        entry = {"settings": self.folder.settings, "state": self.store.state(), "counts": self.store.counts()}
        try:
            return replace(SavedBuffer.from_json(entry | {"blocks": [], "steps": 0}), steps=self.store.ring.steps())
        except InvalidInput as error:
            raise self.folder.damaged(f'"state" holds what no buffer could ({error})') from None

    def _stretches(self, first: int, size: int = _SLOTS_A_CALL) -> Iterator[tuple[int, int]]:
        end = first + self.spec.capacity
        return ((start, min(start + size, end)) for start in range(first, end, size))

    def survey(self, progress: bool) -> RowSurvey:
        """It reads the large values only if there is a reason to doubt them."""
        if self.header.vouches_for(self.files):
            glance = self._survey(False, _SLOTS_A_CALL, False)
            if not glance.flawed_rows and glance.steps == self.saved.steps:
                return glance
        slots = _BYTES_A_CALL * self.spec.capacity // self.store.disk_bytes
        return self._survey(True, min(slots + 1, _SLOTS_A_CALL), progress)

    def _survey(self, verifies: bool, size: int, progress: bool) -> RowSurvey:
        flawed, found = np.zeros(self.spec.capacity, bool), []
        past = self.saved.head, self.saved.span, self.saved.head
        with progress_bar("verifying", self.spec.capacity, progress) as advance:
            for first, end in self._stretches(0, size):
                found.append(native.survey_rows(self.store.ring, past, verifies, flawed, first, end))
                advance(end - first)
        steps, rows, annotations, oldest, newest = zip(*found, strict=True)
        return RowSurvey(
            verifies, flawed, sum(steps), sum(rows), sum(annotations), min(filter(None, oldest), default=0), max(newest)
        )

    def damage_in(self, survey: RowSurvey) -> str | None:
        """What is wrong with rows that were all on the disk once."""
        missing = self.saved.steps - survey.steps
        if not self.was_closed or not (missing or survey.flawed_rows or survey.flawed_annotations):
            return None
        return (
            f"it was closed with {self.saved.steps:,} steps and has {survey.steps:,} whole ones; "
            f"{survey.flawed_rows:,} rows and {survey.flawed_annotations:,} annotations fail their checks"
        )

    def _past(self, survey: RowSurvey) -> tuple[int, int, int]:
        """After a power cut, rows may be newer than the state, and ids may have been given that neither shows."""
        capacity, first = self.spec.capacity, self.saved.head - self.saved.span
        tickets = max(self.saved.head, survey.newest + 1) - first
        if self.spec.eviction == "reservoir" and tickets > capacity:  # a full one's head moves by whole laps
            tickets += -tickets % capacity
        head = first + tickets
        return head, min(tickets, capacity), fresh_ids(head) if survey.is_verified else head

    def hand_over(self, survey: RowSurvey, store: Store) -> None:
        """`store` has the same rows, and a new state. Nothing may be read from these remains afterwards."""
        saved, past, ring = self.saved, self._past(survey), store.ring
        native.begin_restoring(ring, past, self.store.state()["chunk_head"])
        lap = past[0] % self.spec.capacity  # the oldest slot
        for first, end in self._stretches(lap):
            native.keep_rows(ring, past, survey.is_verified, survey.flawed, first, end)
        gaps = sum(native.mend_links(ring, survey.oldest, *piece) for piece in self._stretches(lap))
        counts = saved.counts | {"added": max(saved.counts["added"], survey.steps)}
        # Readers only expect holes in an episode where something was removed.
        removed = saved.removed or (gaps if survey.is_verified and (survey.flawed_rows or not self.was_closed) else 0)
        # A reservoir has had an offer for each slot in use, unless it is filling again after a clear.
        offers = saved.offers if saved.offers < saved.span and saved.removed else max(saved.offers, past[1])
        finish_restoring(
            store, replace(saved, counts=counts, removed=removed, offers=offers), past[1], is_resized=False
        )
