"""Checks a config against what an earlier run left on disk, before anything is allocated or replaced."""

import os
import shlex
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from shm_replay import Field
from shm_replay.errors import Damaged, InvalidInput, NotFound, quoted
from shm_replay.launch.config.buffer_plan import BufferPlan
from shm_replay.launch.config.document import KeyPath
from shm_replay.launch.config.problems import ConfigError
from shm_replay.launch.config.run_plan import RunPlan
from shm_replay.launch.config.staffing import RANDOM
from shm_replay.launch.config.validation import located
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.checkpoint.format import BLOCK_BYTES
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.disk.keeping import TO_CHANGE_MORE, tree_shapes
from shm_replay.replay.disk.viewing import glance_at
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.shm.disks import check_file_system
from shm_replay.shm.folder import check_empty, explaining_files, holds_buffer
from shm_replay.shm.run import remove_dead_runs

_MOST_PROBLEMS = 10


def check_start(plan: RunPlan, *, resume: bool | Literal["auto"], progress: bool = False) -> bool:
    """Raise unless the run can start without harm to an earlier run's files. Returns whether it is resumed."""
    folder = plan.folder
    if resume and RANDOM in plan.settings.name:
        problem = f"has {RANDOM}, so no earlier run had it. To resume one, give its name, as in --set name=NAME."
        raise ConfigError(plan.root.describe(("name",), problem))
    if folder is not None:
        with located(plan.root, ("checkpoint", "folder")):
            folder.check_writable()
    elif resume and not any(buffer.folder for buffer in plan.buffers):
        flag = "--auto-resume" if resume == "auto" else "--resume"
        problem = f'{flag} needs to know where the checkpoint is. Add "checkpoint: {{folder: runs}}".'
        raise ConfigError(plan.root.describe(("checkpoint",), problem))
    checkpoint = folder.checkpoint if folder and os.path.lexists(folder.checkpoint) else None
    kept = [buffer for buffer in plan.buffers if _was_kept(plan, buffer)]
    resume = bool(checkpoint or kept) if resume == "auto" else resume
    if kept and not resume:
        raise InvalidInput(
            f"{kept[0].folder} holds an earlier run's buffer.\nAdd --resume (in Python, resume=True) to go on with it. "
            f"To start over, remove it or add --set buffers.{kept[0].name}.folder=ANOTHER."
        )
    if folder and checkpoint and not resume:
        raise InvalidInput(
            f"{checkpoint} is an earlier run's checkpoint, and this run would overwrite it.\n"
            f"Add --resume (in Python, resume=True) to continue that run. To start over, remove {folder.path} or add "
            "--set name=ANOTHER."
        )
    if resume and not (checkpoint or kept):
        absent = [f"{folder.checkpoint} does not exist"] if folder else []
        absent += [f"{buffer.folder} holds no rows" for buffer in plan.buffers if buffer.folder]
        raise NotFound(
            f"there is no checkpoint to resume from: {', and '.join(absent)}.\n"
            "Check the working folder, checkpoint.folder and name, or leave out --resume to start afresh."
        )
    if problems := [plan.root.describe(*misfit) for misfit in _folder_misfits(plan, kept, bool(checkpoint))]:
        remedy = f"Change the config back. To keep the rows under other settings, {TO_CHANGE_MORE}."
        raise ConfigError("\n".join([*problems[:_MOST_PROBLEMS], remedy]))
    if checkpoint:
        _check_checkpoint(plan, checkpoint, progress)
    return resume


def _was_kept(plan: RunPlan, buffer: BufferPlan) -> bool:
    if buffer.folder is None:
        return False
    with located(plan.root, ("buffers", buffer.name, "folder")), explaining_files(buffer.folder):
        check_file_system(buffer.folder)
        if not holds_buffer(buffer.folder):
            check_empty(buffer.folder)
    return buffer.was_kept()


def _folder_misfits(plan: RunPlan, kept: list[BufferPlan], has_checkpoint: bool) -> Iterator[tuple[KeyPath, str]]:
    for buffer in plan.buffers:
        path, folder = ("buffers", buffer.name), buffer.folder
        if folder and kept and not has_checkpoint and not holds_buffer(folder):  # its disk may not be mounted
            yield (*path, "folder"), f"{folder} holds no buffer, though {kept[0].folder} does."
        if folder is None or buffer not in kept:
            continue
        ours, stored = buffer.spec, glance_at(folder).spec
        differences = dict(_differences(ours, stored, "folder"))
        for key in ("capacity", "variable_bytes"):
            if (here := getattr(ours, key)) != (there := getattr(stored, key)):
                differences.setdefault(key, f"is {here} here, but {there} in the folder.")
        if (here := sorted(tree_shapes(ours))) != (there := sorted(tree_shapes(stored))):
            differences["priority"] = f"the trees, by name and default, are {here} here, but {there} in the folder."
        if added := ours.annotations.keys() - stored.annotations.keys():
            differences["annotations"] = f"the folder has no room for {quoted(sorted(added))}."
        yield from (((*path, key), problem) for key, problem in differences.items())


def _check_checkpoint(plan: RunPlan, path: Path, progress: bool) -> None:
    name = plan.name
    # Starting replaces a dead run, which may be the only good copy. Without one, loading finds any damage.
    has_dead_run = _is_dead(name)
    try:
        with Archive(path) as archive:
            if problems := [plan.root.describe(*misfit) for misfit in _misfits(plan, archive)]:
                remedy = f"So {path} does not fit. Change the config back, or start a run of another name."
                raise ConfigError("\n".join([*problems[:_MOST_PROBLEMS], remedy]))
            if has_dead_run:
                _verify(archive, progress)
    except Damaged as error:
        if not has_dead_run:
            raise
        rescue = f"shm-replay save {name} {shlex.quote(str(path))}"
        raise Damaged(f"{error}\nThe killed run is still in memory. To resume from that: {rescue}") from None


def _is_dead(run: str) -> bool:
    try:
        return run in remove_dead_runs([run], dry_run=True)[0]
    except NotFound:
        return False


def _verify(archive: Archive, progress: bool) -> None:
    try:
        with zipfile.ZipFile(archive.path) as file:
            total = sum(map(archive.size_of, file.namelist()))
            with progress_bar("checking", total, progress) as advance:
                for name in file.namelist():
                    with file.open(name) as member:
                        while data := member.read(BLOCK_BYTES):  # the last read compares the checksum
                            advance(len(data))
    except Damaged:
        raise
    except (zipfile.BadZipFile, OSError, EOFError, RuntimeError, ValueError) as error:
        raise archive.damaged(str(error)) from None


def _misfits(plan: RunPlan, archive: Archive) -> Iterator[tuple[KeyPath, str]]:
    for buffer in plan.buffers:
        path = ("buffers", buffer.name)
        is_in_folder = buffer.folder is not None and holds_buffer(buffer.folder)
        if is_in_folder and (buffer.was_kept() or buffer.name not in archive.specs):
            continue
        if buffer.name not in archive.specs:
            nor = f" Nor does {buffer.folder} hold a buffer." if buffer.folder else ""
            yield path, f"is not in the checkpoint, whose buffers are: {quoted(archive.specs)}.{nor}"
            continue
        for key, problem in _differences(buffer.spec, archive.specs[buffer.name], "checkpoint"):
            yield (*path, key), problem
    # What the config leaves out would be missing from the next checkpoint, and so lost.
    dropped = [name for name in archive.specs if name not in plan.settings.buffers]
    for name in dropped:
        yield ("buffers",), f'the checkpoint also has the buffer "{name}", which would be lost.'
    for name in archive.weights:
        if name not in plan.weights and name not in dropped:
            yield ("weights",), f'the checkpoint also has the weights "{name}", which would be lost.'


def _differences(ours: BufferSpec, saved: BufferSpec, place: str) -> Iterator[tuple[str, str]]:
    for key in ("episodic", "eviction", "back_pressure"):
        if (here := getattr(ours, key)) != (there := getattr(saved, key)):
            yield key, f"is {str(here).lower()} here, but {str(there).lower()} in the {place}."
    if ours.consumers != saved.consumers:
        yield "consumers", f"they are {list(ours.consumers)} here, but {list(saved.consumers)} in the {place}."
    if not ours.trees.keys() >= saved.trees.keys():
        yield "priority", f"the trees are {quoted(ours.trees)} here, but {quoted(saved.trees)} in the {place}."
    if ours.episodic == saved.episodic:  # else the two flags of an episode's end would be named as well
        yield from _changed_fields("fields", _leaves(ours), _leaves(saved), place)
    kept = {name: field for name, field in ours.annotations.items() if name in saved.annotations}  # more may be added
    yield from _changed_fields("annotations", kept, saved.annotations, place)


def _leaves(spec: BufferSpec) -> dict[str, Field]:
    return {leaf.name: leaf.field for leaf in spec.schema.columns}


def _changed_fields(
    key: str, ours: Mapping[str, Field], saved: Mapping[str, Field], place: str
) -> Iterator[tuple[str, str]]:
    for name in {**ours, **saved}:
        here, there = ours.get(name, "absent"), saved.get(name, "absent")
        if here != there:
            yield key, f'"{name}" is {here} here, but {there} in the {place}.'
