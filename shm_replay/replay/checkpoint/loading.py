"""Filling a new ring from a checkpoint."""

import contextlib
import functools
import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay import options
from shm_replay.replay.checkpoint import format
from shm_replay.replay.checkpoint.archive import Archive, SavedBuffer
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.checkpoint.resizing import NewestRows, RandomRows
from shm_replay.replay.layout import RowLayout, convert
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store
from shm_replay.shm.shortages import check_room_for_threads

log = logging.getLogger("shm_replay")

_READERS = 2
_Block = tuple[Array, Array, Array]
OVERRIDES = ("capacity", "min_size", "priority", "variable_bytes", "compressed_bytes", "rate_limit", "annotations")


def spec_with(saved: BufferSpec, overrides: Mapping[str, Any]) -> BufferSpec:
    for name in overrides:
        if name not in OVERRIDES:
            raise InvalidInput(f'load() cannot change "{name}". {choices(name, OVERRIDES, "settings that it can")}')
    settings = saved.settings()
    if "variable_bytes" in overrides:
        settings["compressed_bytes"] = None
    elif saved.variable_bytes and saved.eviction == "reservoir" and "capacity" in overrides:  # each keeps its share
        share = saved.variable_bytes // saved.capacity
        settings["compressed_bytes"] = share * options.whole(overrides["capacity"], "capacity", 1)
    settings |= overrides
    if "min_size" not in overrides:
        settings["min_size"] = min(saved.min_size, options.whole(settings["capacity"], "capacity", 1))
    spec = BufferSpec(**settings)
    for name, field in saved.annotations.items():
        if spec.annotations.get(name, field) != field:
            raise InvalidInput(
                f'the checkpoint\'s annotation "{name}" is {field}, but load() got {spec.annotations[name]}. '
                "Annotations can be added, but not changed."
            )
    if not spec.trees.keys() >= saved.trees.keys():
        raise InvalidInput(
            f"the checkpoint has the priority trees {quoted(saved.trees)}, but load() got {quoted(spec.trees)}. "
            "Their settings can change and trees can be added, but each must keep its name."
        )
    settings["priority"] = saved.trees | spec.trees  # rows hold the saved ones in their order
    settings["annotations"] = saved.annotations | spec.annotations
    return BufferSpec(**settings)


def fresh_ids(head: int) -> int:
    """Far beyond what the saved run can have issued since, and at random, to differ from any other load's."""
    return head + 2**44 + int.from_bytes(os.urandom(6)) % 2**46


def _resizer(
    archive: Archive, source: str, spec: BufferSpec, layout: RowLayout, first_id: int
) -> NewestRows | RandomRows:
    saved = archive.buffers[source]
    if spec.eviction == "reservoir":
        return RandomRows(sum(saved.blocks), spec.capacity, first_id, saved.seed)
    blocks = enumerate(saved.blocks)
    ids = (
        archive.array(format.block_member(source, block, "rows"), layout.dtype, (count,))["id"]
        for block, count in blocks
    )
    return NewestRows(ids, layout, spec.capacity, first_id)


def _read_ahead(make: Callable[[int], _Block], count: int) -> Generator[_Block, None, None]:
    """make(0), make(1), ..., made in threads while the caller works on the ones before."""
    check_room_for_threads(_READERS)
    with ThreadPoolExecutor(_READERS) as threads:
        upcoming = deque(threads.submit(make, index) for index in range(min(_READERS, count)))
        for index in range(_READERS, count + _READERS):
            current = upcoming.popleft().result()
            if index < count:
                upcoming.append(threads.submit(make, index))
            yield current


def _places(archive: Archive, source: str, store: Store, layout: RowLayout) -> list[Array | None]:
    """For each block, its slots if it can be read straight into them, which saves copying it."""
    saved, capacity = archive.buffers[source], store.spec.capacity
    if store.folder or capacity != saved.spec.capacity or layout != store.layout():
        return [None] * len(saved.blocks)
    slots, free_from = store.slots(), saved.head - saved.span
    places: list[Array | None] = []
    for block, count in enumerate(saved.blocks):
        ends = archive.row_starts(format.block_member(source, block, "rows"), layout.dtype, count, (0, count - 1), 8)
        first, last = np.frombuffer(ends, "<u8").tolist()  # a row begins with its id
        slot = first % capacity
        is_a_run = free_from <= first and last == first + count - 1 < saved.head and slot + count <= capacity
        places.append(slots[slot : slot + count] if is_a_run and not store.spec.variable_bytes else None)
        free_from = last + 1 if is_a_run else free_from
    return places


def _widened(
    rows: Array, annotations: Array, saved: BufferSpec, layout: RowLayout, spec: BufferSpec, live: RowLayout
) -> tuple[Array, Array]:
    """As the ring takes them, which may have more trees and annotations."""
    rows = convert(rows, layout, live)
    for tree in range(len(saved.trees), len(spec.trees)):
        rows[f"priority_{tree}"] = 1
    if len(spec.annotations) > len(saved.annotations):
        earlier, annotations = annotations, np.zeros(len(rows), format.annotation_dtype(spec))
        for name in earlier.dtype.names or ():
            annotations[name] = earlier[name]
    return rows, annotations


def restore(archive: Archive, source: str, store: Store, progress: bool) -> None:
    saved, ring = archive.buffers[source], store.ring
    past = saved.head, saved.span, fresh_ids(saved.head)
    layout, annotation_type = format.row_layout(saved.spec), format.annotation_dtype(saved.spec)
    live, places = store.layout(), _places(archive, source, store, layout)

    def read(block: int) -> tuple[Array, Array, Array]:
        member, shape = functools.partial(format.block_member, source, block), (saved.blocks[block],)
        nothing = np.empty(0, np.uint64)
        return (
            archive.array(member("rows"), layout.dtype, shape, places[block]),
            archive.array(member("annotations"), annotation_type, shape) if saved.spec.annotations else nothing,
            archive.byte_array(member("packed")) if store.spec.variable_bytes else nothing,
        )

    resizer, capacity = None, store.spec.capacity
    if capacity != saved.spec.capacity:
        first_id = -(-past[2] // capacity) * capacity  # in slot 0
        resizer = _resizer(archive, source, store.spec, layout, first_id)
        past = first_id + resizer.count, resizer.count, first_id + resizer.count
    native.begin_restoring(ring, past)
    blocks = contextlib.closing(_read_ahead(read, len(saved.blocks)))  # so that no thread outlives an error
    with progress_bar("loading", sum(saved.blocks), progress) as advance, blocks as each:
        for block, (rows, annotations, packed) in enumerate(each):
            advance(len(rows))
            if resizer:
                kept_rows = resizer.renumber(rows)
                rows, annotations = rows[kept_rows], annotations[kept_rows] if len(annotations) else annotations
            widened = _widened(rows, annotations, saved.spec, layout, store.spec, live)
            status = native.restore_block(ring, past, *widened, packed)
            if status == native.TOO_LONG and ring.most_row_bytes < saved.spec.new_ring().most_row_bytes:
                raise InvalidInput(
                    f'"{source}" of {archive.path} has a row with more than the {ring.most_row_bytes:,} bytes that '
                    f"variable_bytes={store.spec.variable_bytes:,} allows one. Nothing was loaded. Raise that."
                )
            if status != native.OK:
                raise archive.damaged(f'block {block} of "{source}" holds a row that no buffer could have held')

    finish_restoring(store, saved, past[1], is_resized=resizer is not None)
    if (kept := ring.steps()) < saved.steps:
        log.warning("%s has room for %d of the %d steps in %s", store.address, kept, saved.steps, archive.path)


def finish_restoring(store: Store, saved: SavedBuffer, span: int, *, is_resized: bool) -> None:
    """Once the rows are in their slots, carry over all else."""
    has_more_room = store.spec.capacity > saved.spec.capacity or (
        (store.spec.variable_bytes or 0) > (saved.spec.variable_bytes or 0)
    )
    wrapped = saved.wrapped and not has_more_room
    # A reservoir with room to spare can only go on as if it had been offered just the rows that it has.
    offers = max(saved.offers, span) if span == store.spec.capacity else span
    # One that was being filled again after a clear goes on with that. See write/reservoir.c in the core.
    is_refilling = store.spec.eviction == "reservoir" and saved.removed > 0 and not is_resized and saved.offers < span
    counts = [saved.counts.get(name, 0) for name in native.COUNTERS]
    native.finish_restoring(
        store.ring,
        wrapped,
        saved.writers,
        saved.streams,
        saved.highest,
        counts,
        (saved.offers, True) if is_refilling else (offers, False),
        saved.seed,
        (saved.removed, 0 if is_resized else saved.vacated, saved.most_steps),
    )
