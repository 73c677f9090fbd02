"""Finding runs and what they hold, read-only. A part that cannot be read is a problem to report, and hides no other."""

import contextlib
import os
from pathlib import Path
from typing import Any

from shm_replay.errors import NotFound, ReplayError, choices
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.disk.viewing import glance_at
from shm_replay.replay.internal import newest_version
from shm_replay.replay.store import Store, map_store
from shm_replay.shm import names, run
from shm_replay.shm.folder import folder_path, holds_buffer
from shm_replay.shm.names import Identity, Kind
from shm_replay.shm.segment import FREED_HINT, Segment

Report = dict[str, Any]
_UNREADABLE = (ReplayError, OSError, ValueError)  # posix_ipc raises the last for a name that is no segment


class MemberView:
    """A buffer or a set of weights. It has no store until its segment has been laid out."""

    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.segment = Segment(identity.segment, writable=False)
        self.store: Store | None = None

    def map(self) -> None:
        self.store = self.store or map_store(self.identity, self.segment, writable=False)

    def was_freed(self) -> bool:
        return self.store.ring.was_freed() if self.store else self.segment.read_hint() == FREED_HINT

    def version(self) -> int:
        return newest_version(self.store) if self.store else 0


class RunView:
    """One run, for ever: it outlasts the run's names, and never turns to a later run of the same name."""

    def __init__(self, name: str) -> None:
        known = names.runs(with_remains=True)
        if name not in known:
            raise NotFound(f'there is no run "{name}". {choices(name, known, "runs")}')
        self.name = name
        self.token: str | None = None
        self.pid: int | None = None
        self.members: dict[Kind, dict[str, MemberView]] = {"buffer": {}, "weights": {}}
        self.problems: list[str] = []
        self._segment: Segment | None = None
        self.refresh()

    def refresh(self) -> None:
        """Take in the buffers and weights that have appeared since, and let go of those that were removed."""
        self.problems = []
        try:
            self.token = self.token or self._read_header()
        except FileNotFoundError:
            self.problems.append(f'only parts of the run "{self.name}" are left. `shm-replay clean` removes them.')
        except _UNREADABLE as error:
            self.problems.append(str(error))
        if self.token is None:
            return
        for kind, members in self.members.items():
            for name in [name for name, member in members.items() if member.was_freed()]:
                del members[name]
            for name, identity in names.members(self.name, self.token, kind).items():
                try:
                    if name not in members or members[name].identity != identity:
                        members[name] = MemberView(identity)
                    members[name].map()
                    if kind == "buffer" and members[name].store is None:
                        self.problems.append(f"{self.name}/{name} is still being created, or was never finished.")
                except FileNotFoundError:  # the manager is closing
                    continue
                except _UNREADABLE as error:
                    self.problems.append(str(error))

    def _read_header(self) -> str:
        self._segment = self._segment or Segment(names.run_segment(self.name), writable=False)
        token, self.pid = run.read_header(self._segment, self.name)
        return token

    def buffers(self) -> dict[str, Store]:
        return {name: member.store for name, member in sorted(self.members["buffer"].items()) if member.store}

    def state(self) -> str:
        if self._segment is None:
            return "alive" if any(alive for _, alive in self._parts()) else "dead"
        if self._segment.has_manager():
            return "alive"
        return "dead" if self._segment.has_its_name() else "closed"

    def _parts(self) -> list[tuple[int, bool]]:
        """Each segment's size, and whether a manager holds it."""
        parts = []
        for name in [names.run_segment(self.name), *names.owned_by(self.name, self.token)]:
            with contextlib.suppress(*_UNREADABLE), Segment(name, writable=False) as segment:
                parts.append((segment.size, segment.has_manager()))
        return parts

    def outline(self) -> Report:
        return {
            "name": self.name,
            "state": self.state(),
            "pid": self.pid,
            "bytes": sum(size for size, _ in self._parts()),
            "buffers": [self._outline_buffer(name, store) for name, store in self.buffers().items()],
            "weights": [
                {"name": name, "version": member.version(), "bytes": member.segment.size}
                for name, member in sorted(self.members["weights"].items())
            ],
            "problems": self.problems,
        }

    def _outline_buffer(self, name: str, store: Store) -> Report:
        size = self.members["buffer"][name].segment.size
        return _buffer(name, store.ring.steps(), store.spec.capacity, size) | store.open_handles() | _on_disk(store)


def _buffer(name: str, stored: int, capacity: int, nbytes: int) -> Report:
    return {
        "name": name,
        "stored": stored,
        "capacity": capacity,
        "fill": stored / capacity,
        "bytes": nbytes,
        "writers": 0,
        "readers": 0,
    }


def _on_disk(store: Store) -> Report:
    return {"folder": str(store.folder), "disk_bytes": store.disk_bytes} if store.folder else {}


def outline_folder(path: Path) -> Report:
    """As a run's outline. The counts are those that its last run left, so no row is read."""
    store = glance_at(path)
    buffer = _buffer(store.identity.name, store.ring.steps(), store.spec.capacity, 0)
    return {
        "name": str(path),
        "state": "folder",
        "pid": None,
        "bytes": 0,
        "buffers": [
            buffer
            | store.open_handles()
            | _on_disk(store)
            | {"used_by": store.address if store.ring.has_manager() else None}
        ],
        "weights": [],
        "problems": [],
    }


def outline_checkpoint(archive: Archive) -> Report:
    """As a run's outline. The buffers' bytes are what a load would need."""
    return {
        "name": str(archive.path),
        "state": "checkpoint",
        "pid": None,
        "bytes": archive.nbytes,
        "buffers": [
            _buffer(name, saved.steps, saved.spec.capacity, saved.spec.nbytes)
            for name, saved in archive.buffers.items()
        ],
        "weights": [
            {"name": name, "version": saved.version, "bytes": sum(field.nbytes for _, field in saved.arrays)}
            for name, saved in archive.weights.items()
        ],
        "problems": [],
    }


def names_a_file(source: str) -> bool:
    """A run's name wins over a file's. For that file, write ./NAME."""
    if source.partition("/")[0] in names.runs(with_remains=True) and not ("/" in source and os.path.isfile(source)):
        return False
    return (
        os.path.isfile(source)
        or holds_buffer(source)
        or source.lower().endswith(".npz")
        or source.startswith(("/", ".", "~"))
    )


def outline(source: str) -> Report:
    if not names_a_file(source):
        return RunView(source).outline()
    if holds_buffer(source):
        return outline_folder(folder_path(source))
    with Archive(source) as archive:
        return outline_checkpoint(archive)


def outline_all() -> list[Report]:
    outlines = []
    for name in names.runs(with_remains=True):
        with contextlib.suppress(NotFound):  # it has just ended
            outlines.append(RunView(name).outline())
    return outlines
