"""A manager's hold on a folder, from creating or opening it until it is closed."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from shm_replay.closing import Closing
from shm_replay.errors import Damaged, InvalidInput, ReplayError, choices
from shm_replay.replay.checkpoint.loading import spec_with
from shm_replay.replay.disk.remains import Remains, await_calls, summary_of
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.store import Store, lay_out_store, sizes_in_folder
from shm_replay.shm import disks, liveness
from shm_replay.shm.folder import Folder
from shm_replay.shm.names import Identity
from shm_replay.shm.segment import Segment
from shm_replay.shm.state_header import StateHeader

log = logging.getLogger("shm_replay")

CHANGEABLE = ("min_size", "priority", "rate_limit")  # they move no byte of a row
TO_CHANGE_MORE = (
    "make a checkpoint with `shm-replay save`, and load that into a new folder with "
    "`manager.load(name, path, folder=...)`, which also takes the new settings"
)


def tree_shapes(spec: BufferSpec) -> list[tuple[str, str]]:
    """What of the priority trees is written into the rows."""
    return [(name, tree.default) for name, tree in spec.trees.items()]


def _changed(stored: BufferSpec, overrides: Mapping[str, Any]) -> BufferSpec:
    for name in overrides:
        if name not in CHANGEABLE:
            raise InvalidInput(
                f'open() cannot change "{name}". {choices(name, CHANGEABLE, "settings that it can")} '
                f"For others, {TO_CHANGE_MORE}."
            )
    asked = BufferSpec(**stored.settings() | dict(overrides))
    if sorted(tree_shapes(asked)) != sorted(tree_shapes(stored)):
        raise InvalidInput(
            f"the folder's priority trees, by name and default, are {tree_shapes(stored)}, but open() got "
            f"{tree_shapes(asked)}. To change those, {TO_CHANGE_MORE}."
        )
    return spec_with(stored, overrides)


class Keeper(Closing):
    """Closing it gives the folder up as a kill would."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._of_folder, self._of_state = liveness.Hold(), liveness.Hold()  # for other managers, and for our handles

    def close(self) -> None:
        self._of_state.close()
        self._of_folder.close()

    def create(
        self, identity: Identity, spec: BufferSpec, segment: Segment, fill: Callable[[Store], None] | None
    ) -> Store:
        with Folder.new(self._path, spec.to_json(), sizes_in_folder(spec), self._of_folder) as (folder, files):
            store = lay_out_store(identity, spec, segment, self._path, files)
            if fill:
                fill(store)
            self._of_state.take(files.state, liveness.MANAGER)
            StateHeader.new(identity, folder.checksum, files).write(files.state)
        return store

    def open(self, identity: Identity, segment: Segment, overrides: Mapping[str, Any], progress: bool) -> Store:
        """A kill at any point leaves a folder that opens with the same rows."""
        disks.check_file_system(self._path)
        with Folder.existing(self._path, writable=True) as folder:
            folder.lock(self._of_folder)
            remains = Remains(folder, writable=True)
            spec = _changed(remains.spec, overrides)
            remains.check_unused()
            remains.read_state()  # to refuse a damaged one before it is touched
            if not remains.store.ring.is_closed():
                remains.store.ring.mark_closed()  # or one who has the old Buffer could still open a writer
            remains.await_rest()
            survey = remains.survey(progress)
            if damage := remains.damage_in(survey):
                raise Damaged(f"{folder.damaged(damage)} To keep the whole rows, {TO_CHANGE_MORE}.")
            sizes = sizes_in_folder(spec)
            disks.reserve_blocks(dict(zip(remains.files, sizes, strict=True)), self._path)  # a copy may have holes
            with folder.next_state(sizes.state) as state:
                files = remains.files._replace(state=state)
                store = lay_out_store(identity, spec, segment, self._path, files)
                remains.header.claimed(remains.files, is_trusted=not survey.is_verified).write(remains.files.state)
                remains.hand_over(survey, store)
                self._of_state.take(state, liveness.MANAGER)
                StateHeader.new(identity, folder.checksum, files).write(state)
        if survey.flawed_rows or survey.flawed_annotations:
            log.warning(
                "%s was not closed, and part of it had not reached the disk: %d rows and %d annotations were left out",
                self._path,
                survey.flawed_rows,
                survey.flawed_annotations,
            )
        return store

    def seal(self, store: Store) -> None:
        """Once the ring is closed: put all on the disk, note that it is, and give the folder up."""
        with self:
            files = store.ring.descriptors()
            pid = await_calls(store)
            try:
                store.flush()
                if pid:
                    log.warning(
                        "%s is flushed but not marked as closed: process %d is still in a call", self._path, pid
                    )
                elif (header := StateHeader.read(files[0])) and header.cache is not None:
                    header.sealed(summary_of(store), files).write(files[0])
            except (ReplayError, OSError) as error:
                log.error("%s is not marked as closed: %s", self._path, error)
