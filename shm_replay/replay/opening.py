"""Opening what is to be looked at, read-only: a buffer of a live or dead run, of a checkpoint, or in a folder."""

import os
from dataclasses import replace
from typing import TypeAlias

from shm_replay.errors import InvalidInput, NotFound, choices, quoted
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.disk.viewing import glance_at, view_folder
from shm_replay.replay.manager import Manager
from shm_replay.replay.store import Store, open_store
from shm_replay.shm import names, run
from shm_replay.shm.folder import folder_path, holds_buffer
from shm_replay.shm.shortages import explaining_shortages

Inspectable: TypeAlias = Buffer | str | os.PathLike[str]


def is_file(source: object) -> bool:
    """Whether this is meant as a path. "a/b" is an address, unless there is such a file, or such a folder."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    if os.path.isfile(source) or source.startswith(("/", ".", "~")) or source.count("/") > 1:
        return True
    return (source.endswith(".npz") or holds_buffer(source)) and source.partition("/")[0] not in names.runs()


def is_folder(source: object) -> bool:
    """Whether this is meant as the folder of a buffer, and is one."""
    return isinstance(source, str | os.PathLike) and is_file(source) and holds_buffer(source)


def buffers_of(source: str | os.PathLike[str]) -> list[str]:
    """The names of the buffers in a checkpoint, a folder or a run, or the one that an address names."""
    if is_folder(source):
        return [glance_at(folder_path(source)).identity.name]
    if is_file(source):
        with Archive(os.path.expanduser(source)) as archive:
            return list(archive.specs)
    if "/" in (text := os.fspath(source)):
        return [run.find(text, "buffer").name]
    return list(names.members(text, run.token_of(names.check_name(text)), "buffer"))


@explaining_shortages("open a buffer to look at")
def open_source(source: Inspectable, name: str | None, *, progress: bool = False) -> Store:
    if isinstance(source, Buffer):
        _choose(source.address, [source.name], name)
        return open_store(source._identity, writable=False)
    if not isinstance(source, str | os.PathLike):
        raise InvalidInput(
            f'expected "run/name", a Buffer, or the path of a checkpoint or a folder, but got {source!r}.'
        )
    text = os.fspath(source)
    name = _choose(text, buffers_of(source), name)
    if is_folder(source):
        return view_folder(folder_path(source), progress)
    if is_file(source):
        return _load(text, name, progress)
    return open_store(run.find(f"{text.partition('/')[0]}/{name}", "buffer"), writable=False)


def _choose(source: str, known: list[str], name: str | None) -> str:
    if name is None and not known:
        raise NotFound(f"{source} has no buffers.")
    if name is None and len(known) > 1:
        raise InvalidInput(f"{source} has the buffers {quoted(known)}. Choose one with name= (--name).")
    if name is not None and name not in known:
        raise NotFound(f'{source} has no buffer "{name}". {choices(name, known, "buffers")}')
    return name or known[0]


def _load(path: str, name: str, progress: bool) -> Store:
    """A checkpoint's rows are linked and packed as a ring has them, so a ring is what reads them.

    Its run is closed at once. The memory lasts as long as our mapping, and no kill can leave it behind after that.
    """
    with Manager() as manager:
        identity = manager.load(name, os.path.expanduser(path), source=name, progress=progress)._identity
        store = open_store(identity, writable=False)
    return replace(store, identity=replace(identity, run=path))  # so that messages name the file
