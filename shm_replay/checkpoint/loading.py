"""Filling a new ring from a checkpoint."""

import logging
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from shm_replay._core import native
from shm_replay.checkpoint import format
from shm_replay.checkpoint.archive import Archive
from shm_replay.checkpoint.progress import progress_bar
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay import options
from shm_replay.replay.spec import BufferSpec
from shm_replay.replay.store import Store

log = logging.getLogger("shm_replay")

OVERRIDES = ("capacity", "min_size", "priority", "compressed_bytes", "rate_limit")


def spec_with(saved: BufferSpec, overrides: Mapping[str, Any]) -> BufferSpec:
    for name in overrides:
        if name not in OVERRIDES:
            raise InvalidInput(f'load() cannot change "{name}". {choices(name, OVERRIDES, "settings that it can")}')
    settings = saved.settings() | dict(overrides)
    if "min_size" not in overrides:
        settings["min_size"] = min(saved.min_size, options.whole(settings["capacity"], "capacity", 1))
    spec = BufferSpec(**settings)
    if set(spec.trees) != set(saved.trees):
        raise InvalidInput(
            f"the checkpoint has the priority trees {quoted(saved.trees)}, but load() got {quoted(spec.trees)}. "
            "Their settings can change, but not their names."
        )
    return BufferSpec(**settings | {"priority": {name: spec.trees[name] for name in saved.trees}})


def _fresh_ids(head: int) -> int:
    """Far beyond what the saved run can have issued since, and at random, to differ from any other load's."""
    return head + 2**44 + secrets.randbelow(2**46)


def restore(archive: Archive, source: str, store: Store, progress: bool) -> None:
    saved, ring = archive.buffers[source], store.ring
    past = saved.spec.capacity, saved.head, saved.span, _fresh_ids(saved.head)
    row_type, note_type = format.row_dtype(store.spec, ring), format.note_dtype(store.spec)
    nothing = np.empty(0, np.uint64)
    native.begin_restoring(ring, past)
    with progress_bar("loading", sum(saved.blocks), progress) as advance:
        for block, count in enumerate(saved.blocks):
            rows = archive.array(format.block_member(source, block, "rows"), row_type, (count,))
            notes, packed = nothing, nothing
            if store.spec.notes:
                notes = archive.array(format.block_member(source, block, "annotations"), note_type, (count,))
            if store.spec.compressed_bytes:
                packed = archive.byte_array(format.block_member(source, block, "packed"))
            if not native.restore_block(ring, past, rows, notes, packed):
                raise archive.damaged(f'block {block} of "{source}" holds a row that no buffer could have held')
            advance(count)

    has_more_room = store.spec.capacity > saved.spec.capacity or (
        (store.spec.compressed_bytes or 0) > (saved.spec.compressed_bytes or 0)
    )
    wrapped = saved.wrapped and not has_more_room
    native.finish_restoring(ring, wrapped, saved.writers, saved.streams, saved.highest, saved.counts)
    if (kept := ring.steps()) < saved.steps:
        log.warning(
            "%s has room for the newest %d of the %d steps in %s", store.address, kept, saved.steps, archive.path
        )
