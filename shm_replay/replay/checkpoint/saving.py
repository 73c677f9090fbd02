"""Writing a checkpoint of a live run, through read-only copies that take no lock."""

import json
import logging
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from shm_replay._core import native
from shm_replay.errors import NotFound
from shm_replay.replay.checkpoint import format
from shm_replay.replay.checkpoint.atomic import PathLike, replacing
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.layout import convert
from shm_replay.replay.read.listing import tickets_in_use
from shm_replay.replay.schema.paths import walk
from shm_replay.replay.schema.values import Array, is_bfloat16
from shm_replay.replay.store import Store, open_store
from shm_replay.replay.weights import Snapshot, Weights
from shm_replay.shm import names, run
from shm_replay.shm.shortages import explaining_shortages

log = logging.getLogger("shm_replay")

_STARTS = 8


@dataclass(frozen=True)
class Saved:
    """What a checkpoint holds.

    steps: how many were saved.
    overwritten: how many more were evicted by writers before they could be copied.
    bytes: the file's size.
    """

    steps: int
    overwritten: int
    bytes: int


class _Members:
    """Writes arrays into the archive."""

    def __init__(self, archive: zipfile.ZipFile, file: BinaryIO) -> None:
        self._archive, self._file = archive, file

    def write(self, name: str, array: Array) -> None:
        header, data = format.npy_header(array.dtype, array.shape), array.reshape(-1).view(np.uint8).data
        # Not through ZipFile.open, whose checksum takes longer than the copy and the write together.
        member = zipfile.ZipInfo(name)
        member.file_size = member.compress_size = len(header) + len(data)
        member.CRC = format.checksum(header, data)
        start = member.header_offset = self._file.tell()
        self._file.write(member.FileHeader() + header)
        self._file.write(data)
        self._archive.filelist.append(member)
        self._archive.start_dir = self._file.tell()
        # Starts the disk on these pages now, so that it works while we copy, and the final fsync has little left.
        os.posix_fadvise(self._file.fileno(), start, self._file.tell() - start, os.POSIX_FADV_DONTNEED)


class _BlockCopier:
    """Copies a ring's rows, oldest first, up to where its head was at the start."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._spec, self._ring = spec, ring = store.spec, store.ring
        self._live, self.layout = store.layout(), format.row_layout(spec)
        row_type, annotation_type = self._live.dtype, format.annotation_dtype(spec)
        room = min(max(format.BLOCK_BYTES // (row_type.itemsize + annotation_type.itemsize), 1), spec.capacity)
        self._block_rows, self._annotations = np.empty(room, row_type), np.empty(room, annotation_type)
        self._packed = np.empty(format.BLOCK_BYTES if spec.variable_bytes else 0, np.uint8)
        # Writers can lap a small ring while we are off the processor. Nothing is written yet, so start again.
        for _ in range(_STARTS):
            first, _ = tickets_in_use(store)
            self.removed = ring.steps_removed()
            self.counts, self.stored, self.state = store.counts(), ring.steps(), store.state()
            self._ticket = first = max(first, self.state["head"] - self.state["span"])
            self._end = self.state["head"]
            self._first_block = self._copy()
            if spec.eviction == "reservoir" or self._oldest_ticket() <= first + (self._ticket - first) // 4:
                break

    def _oldest_ticket(self) -> int:
        return self._store.state()["head"] - self._spec.capacity

    def _copy(self) -> dict[str, Array]:
        self._ticket, count, packed_size, lacked = native.copy_block(
            self._ring, self._ticket, self._end, self._block_rows, self._annotations, self._packed
        )
        if lacked > len(self._packed) and not count:
            self._packed = np.empty(lacked + lacked // 4, np.uint8)
        parts = {"rows": convert(self._block_rows[:count], self._live, self.layout)} | (
            {"annotations": self._annotations[:count]} if self._spec.annotations else {}
        )
        return parts | ({"packed": self._packed[:packed_size]} if len(self._packed) else {})

    def blocks(self) -> Iterator[dict[str, Array]]:
        """Each block's arrays are reused for the next."""
        yield self._first_block
        head, lead = self._end, len(self._block_rows)
        can_be_overtaken = self._spec.eviction == "fifo" and not self._spec.back_pressure
        while self._ticket < head:
            # Behind the writers every row is already gone. Get ahead of them, by more each time they overtake us.
            if can_be_overtaken and (oldest := self._oldest_ticket()) > self._ticket:
                self._ticket, lead = min(oldest + min(lead, max(head - oldest, 0) // 2), head), 2 * lead
            yield self._copy()
        # A full reservoir's rows are copied as they are by then. So its state must be too, and all its slots.
        if self._spec.eviction == "reservoir" and self._store.state()["span"] == self._spec.capacity:
            self._end += self._spec.capacity - self.state["span"]
            while self._ticket < self._end:
                yield self._copy()
            self.counts, self.state = self._store.counts(), self._store.state()


def _save_buffer(members: _Members, store: Store, advance: Callable[[float], None]) -> dict[str, Any]:
    copier = _BlockCopier(store)
    blocks: list[int] = []
    steps = 0
    for parts in copier.blocks():
        if not len(parts["rows"]):
            continue
        for part, array in parts.items():
            members.write(format.block_member(store.identity.name, len(blocks), part), array)
        rows = parts["rows"]
        blocks.append(len(rows))
        advance(len(rows))
        steps += len(rows)
        if store.spec.episodic:
            steps -= int(np.count_nonzero(copier.layout.has_flag("step", rows["step"], "tail")))
    if store.confirm:
        store.confirm()
    counts, stored = {name: copier.counts[name] for name in format.COUNTERS}, copier.stored
    state = {name: value for name, value in copier.state.items() if name in format.STATE}
    if (now := store.state())["removed"]:  # as of the end, since those that went meanwhile may have left holes
        state |= {"removed": now["removed"], "vacated": now["vacated"], "most_steps": now["most_steps"]}
    overwritten = max(stored - steps - (now["removed"] - copier.removed), 0)
    if overwritten and store.folder and store.ring.is_closed():
        log.warning(
            "%d of the %d steps in %s fail their checksums, and were not saved", overwritten, stored, store.folder
        )
    elif overwritten > max(stored // 100, 1):
        log.warning(
            "writers overwrote %d of the %d steps of %s before they were saved", overwritten, stored, store.address
        )
    counts["added"] = max(counts["added"], steps)
    entry = {"settings": store.spec.to_json(), "state": state, "counts": counts, "blocks": blocks}
    return entry | {"steps": steps, "overwritten": overwritten}


def _save_weights(members: _Members, name: str, snapshot: Snapshot | None) -> dict[str, Any]:
    leaves = list(walk(dict(snapshot))) if snapshot else []
    for index, (_, array) in enumerate(leaves):
        members.write(format.weights_member(name, index), array)
    return {
        "version": snapshot.version if snapshot else 0,
        "arrays": [[path, array.dtype.name, array.shape] for path, array in leaves],
    }


@explaining_shortages("save a checkpoint")
def save(path: PathLike, stores: Sequence[Store], weights: Mapping[str, Weights], progress: bool) -> Saved:
    total = sum(store.state()["span"] for store in stores)
    with replacing(path) as file, progress_bar("saving", total, progress) as advance:
        with zipfile.ZipFile(file, "w") as archive:
            members = _Members(archive, file)
            buffers = {store.identity.name: _save_buffer(members, store, advance) for store in stores}
            versions = [format.version_for(store.spec, buffers[store.identity.name]["state"]) for store in stores]
            saved = {name: _save_weights(members, name, each._copy_to_save()) for name, each in weights.items()}
            versions += [2 for each in saved.values() for _, dtype, _ in each["arrays"] if is_bfloat16(dtype)]
            manifest: dict[str, Any] = {
                "format": format.FORMAT,
                "version": max(versions, default=1),
                "buffers": buffers,
                "weights": saved,
            }
            archive.writestr(zipfile.ZipInfo(format.MANIFEST), json.dumps(manifest))
        size = file.tell()
    entries = manifest["buffers"].values()
    return Saved(sum(entry["steps"] for entry in entries), sum(entry["overwritten"] for entry in entries), size)


@explaining_shortages("save a run")
def save_run(name: str, path: PathLike, *, progress: bool = False) -> Saved:
    """Save all buffers and weights of a run, live or dead, from any process. It only reads the run.

    name: the run's.
    path, progress: as for `Buffer.save`.
    """
    return save(path, *_members_of(name), progress)


@explaining_shortages("save a run")
def flush_and_save_run(name: str, path: PathLike) -> tuple[Saved, int]:
    """As `save_run`, but a folder is its own checkpoint. Also returns the steps that were flushed."""
    stores, weights = _members_of(name)
    on_disk = [open_store(store.identity, writable=True) for store in stores if store.folder]
    flushed = sum(store.ring.steps() for store in on_disk)
    for store in on_disk:
        store.flush()
    return save(path, [store for store in stores if not store.folder], weights, False), flushed


def _members_of(name: str) -> tuple[list[Store], dict[str, Weights]]:
    token = run.token_of(names.check_name(name))
    stores, weights = [], {}
    for kind in ("buffer", "weights"):
        for member, identity in names.members(name, token, kind).items():
            try:
                if kind == "buffer":
                    stores.append(open_store(identity, writable=False))
                else:
                    weights[member] = Weights(identity, run.open_member(identity, writable=False), writable=False)
            except NotFound as error:  # it may have been being loaded from the very file that we would replace
                raise NotFound(f"{error} Nothing was saved; the other buffers can be saved one by one.") from None
    if not stores and not weights:
        raise NotFound(f'the run "{name}" holds nothing to save.')
    # Had the run ended meanwhile, a part of it would replace a checkpoint of the whole.
    if run.token_of(name) != token or any(store.ring.is_closed() for store in stores):
        raise NotFound(f'the run "{name}" ended before it could be saved.')
    return stores, weights
