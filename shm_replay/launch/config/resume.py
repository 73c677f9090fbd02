"""Checks a config against what an earlier run left on disk, before anything is allocated or replaced."""

import os
import shlex
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from shm_replay import Field
from shm_replay.errors import Damaged, InvalidInput, NotFound, quoted
from shm_replay.launch.config.document import KeyPath
from shm_replay.launch.config.problems import ConfigError
from shm_replay.launch.config.run_plan import RunPlan
from shm_replay.launch.config.staffing import RANDOM
from shm_replay.launch.config.validation import located
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.checkpoint.format import BLOCK_BYTES
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.shm.run import remove_dead_runs

_MOST_PROBLEMS = 10


def check_start(plan: RunPlan, *, resume: bool | Literal["auto"], progress: bool = False) -> bool:
    """Raise unless the run can start without harm to an earlier run's files. Returns whether it is resumed."""
    folder = plan.folder
    if resume and RANDOM in plan.settings.name:
        problem = f"has {RANDOM}, so no earlier run had it. To resume one, give its name, as in --set name=NAME."
        raise ConfigError(plan.root.describe(("name",), problem))
    if folder is None:
        if resume:
            flag = "--auto-resume" if resume == "auto" else "--resume"
            problem = f'{flag} needs to know where the checkpoint is. Add "checkpoint: {{folder: runs}}".'
            raise ConfigError(plan.root.describe(("checkpoint",), problem))
        return False
    with located(plan.root, ("checkpoint", "folder")):
        folder.check_writable()
    exists = os.path.lexists(folder.checkpoint)
    resume = exists if resume == "auto" else resume
    if exists and not resume:
        raise InvalidInput(
            f"{folder.checkpoint} is an earlier run's checkpoint, and this run would overwrite it.\n"
            f"Add --resume (in Python, resume=True) to continue that run. To start over, remove {folder.path} or add "
            "--set name=ANOTHER."
        )
    if resume and not exists:
        raise NotFound(
            f"there is no checkpoint to resume from: {folder.checkpoint} does not exist.\n"
            "Check the working folder, checkpoint.folder and name, or leave out --resume to start afresh."
        )
    if resume:
        _check_checkpoint(plan, folder.checkpoint, progress)
    return resume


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
        if buffer.name not in archive.specs:
            yield path, f"is not in the checkpoint, whose buffers are: {quoted(archive.specs)}."
            continue
        for key, problem in _differences(buffer.spec, archive.specs[buffer.name]):
            yield (*path, key), problem
    # What the config leaves out would be missing from the next checkpoint, and so lost.
    dropped = [name for name in archive.specs if name not in plan.settings.buffers]
    for name in dropped:
        yield ("buffers",), f'the checkpoint also has the buffer "{name}", which would be lost.'
    for name in archive.weights:
        if name not in plan.weights and name not in dropped:
            yield ("weights",), f'the checkpoint also has the weights "{name}", which would be lost.'


def _differences(ours: BufferSpec, saved: BufferSpec) -> Iterator[tuple[str, str]]:
    for key in ("episodic", "eviction", "back_pressure"):
        if (here := getattr(ours, key)) != (there := getattr(saved, key)):
            yield key, f"is {str(here).lower()} here, but {str(there).lower()} in the checkpoint."
    if ours.consumers != saved.consumers:
        yield "consumers", f"they are {list(ours.consumers)} here, but {list(saved.consumers)} in the checkpoint."
    if not ours.trees.keys() >= saved.trees.keys():
        yield "priority", f"the trees are {quoted(ours.trees)} here, but {quoted(saved.trees)} in the checkpoint."
    if ours.episodic == saved.episodic:  # else the two flags of an episode's end would be named as well
        yield from _changed_fields("fields", _leaves(ours), _leaves(saved))
    kept = {name: field for name, field in ours.annotations.items() if name in saved.annotations}  # more may be added
    yield from _changed_fields("annotations", kept, saved.annotations)


def _leaves(spec: BufferSpec) -> dict[str, Field]:
    return {leaf.name: leaf.field for leaf in spec.schema.columns}


def _changed_fields(key: str, ours: Mapping[str, Field], saved: Mapping[str, Field]) -> Iterator[tuple[str, str]]:
    for name in {**ours, **saved}:
        here, there = ours.get(name, "absent"), saved.get(name, "absent")
        if here != there:
            yield key, f'"{name}" is {here} here, but {there} in the checkpoint.'
