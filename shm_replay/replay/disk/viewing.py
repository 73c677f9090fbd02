"""Looking at a folder that no manager has, in place and without changing a byte of it."""

import contextlib
from dataclasses import replace
from pathlib import Path

from shm_replay.errors import NameInUse, NotFound
from shm_replay.replay.disk.remains import Remains, map_alone
from shm_replay.replay.store import Store, confirmer, log, open_store, sizes_in_folder
from shm_replay.shm import disks
from shm_replay.shm.backing import nameless_file
from shm_replay.shm.folder import Folder, check_empty, discard


def _live_store(remains: Remains) -> Store | None:
    """That of the run which is using the folder, if one is."""
    try:
        if remains.folder.has_manager():
            raise remains.folder.in_use()
        remains.check_unused()
    except NameInUse as in_use:
        with contextlib.suppress(NotFound):
            return open_store(remains.header.owner, writable=False)
        raise NameInUse(f"{in_use} If it is being opened or closed just now, try again.") from None
    return None


def glance_at(path: Path) -> Store:
    """Only for its settings and counts, as its rows may be unsound."""
    with Folder.existing(path, writable=False) as folder:
        remains = Remains(folder, writable=False)
        remains.read_state()
        return remains.store


def view_folder(path: Path, progress: bool) -> Store:
    """The rows that `Manager.open` would find. What that would change in them, this changes in private pages."""
    with Folder.existing(path, writable=False) as folder:
        remains = Remains(folder, writable=False)
        # Before the look for users, so that none can come and go unseen.
        confirm = confirmer(remains.store.ring, path, remains.header, remains.store.state()["handles"])
        if live := _live_store(remains):
            return live
        if not remains.was_closed:  # on another machine, somebody may have it open
            disks.check_file_system(path)
        remains.await_rest()
        survey = remains.survey(progress)
        identity = replace(remains.header.owner, run=str(path))  # so that messages name the folder
        with nameless_file("state") as state:
            state.truncate(sizes_in_folder(remains.spec).state)
            files = remains.files._replace(state=state.fileno())
            store = map_alone(identity, remains.spec, folder, files, writable=True, keeps_changes_private=True)
        store.ring.format(0)
        lost = remains.damage_in(survey)
        remains.hand_over(survey, store)
        store.ring.mark_closed()
    confirm()
    if lost:
        log.warning("the folder %s is damaged, and only its whole rows are read: %s", path, lost)
    return replace(store, confirm=confirm, lost=lost)


def is_unused(path: Path) -> bool:
    """Whether no row was ever added to the folder's buffer."""
    store = glance_at(path)
    return not (store.counts()["added"] or store.state()["span"])


def discard_unused(path: Path) -> None:
    def check(folder: Folder) -> None:
        Remains(folder, writable=False).check_unused()
        if not is_unused(path):
            check_empty(path)

    discard(path, check)
