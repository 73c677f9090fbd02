"""The buffer in a folder, for the commands that change one."""

import contextlib
from collections.abc import Iterator

from shm_replay import Buffer, Manager, attach
from shm_replay.replay.disk.viewing import glance_at
from shm_replay.shm.folder import folder_path


@contextlib.contextmanager
def buffer_in(folder: str, progress: bool) -> Iterator[Buffer]:
    """Through the run that has it, or else in one of our own."""
    store = glance_at(folder_path(folder))
    if store.ring.has_manager():
        yield attach(store.address)
        return
    with Manager() as manager:
        yield manager.open(store.identity.name, folder, progress=progress)
