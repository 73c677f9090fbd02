"""The files of a buffer on disk, and the lock that gives them one manager. docs/disk.md has the format."""

import contextlib
import json
import os
import stat
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from shm_replay.closing import Closing
from shm_replay.errors import Damaged, InvalidInput, NameInUse, NotFound, ReplayError
from shm_replay.shm import disks, liveness
from shm_replay.shm.shortages import shortage_number
from shm_replay.shm.state_header import HEADER_ROOM, StateHeader

FORMAT, VERSION = "shm_replay folder", 1
SETTINGS = "buffer.json"  # comes last, so a folder that has it is whole
_UNFINISHED, _NEXT_STATE = "buffer.json.partial", "state.next"
_MOST_SETTINGS_BYTES = 4 << 20


class Files(NamedTuple):
    """Something for each of the files that the core maps."""

    state: int
    rows: int
    values: int


def file_sizes(ring_parts: tuple[int, int, int]) -> Files:
    return Files(HEADER_ROOM + ring_parts[0], *ring_parts[1:])


def folder_path(given: object) -> Path:
    """Absolute, since other processes have other working folders."""
    if (
        not isinstance(given, str | os.PathLike)
        or not isinstance(text := os.fspath(given), str)
        or "\0" in text
        or not text
    ):
        raise InvalidInput(f"expected the path of a folder, but got {given!r}.")
    return Path(os.path.realpath(os.path.expanduser(text)))


def holds_buffer(path: str | os.PathLike[str]) -> bool:
    return os.path.lexists(os.path.join(os.path.expanduser(path), SETTINGS))


@contextlib.contextmanager
def explaining_files(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, ReplayError) or error.errno is None or shortage_number(error):
            raise
        if error.errno in disks.NO_ROOM:
            raise disks.disk_failure(path, error.errno, "Free some of it.") from None
        raise InvalidInput(f"{path} cannot be used for a buffer: {error.strerror}.") from None


def sync(files: tuple[int, ...], path: Path | None) -> None:
    """The state is the first of them, and goes last."""
    try:
        for fd in reversed(files):
            os.fsync(fd)
    except OSError as error:
        # The kernel reports a lost write once, and then forgets the page.
        with contextlib.suppress(OSError):
            if header := StateHeader.read(files[0]):
                replace(header, cache=None).write(files[0])
        raise disks.disk_failure(path, error.errno or 0, "Its rows are verified at the next opening.") from None


def check_empty(path: Path) -> None:
    """What a killed creation has left does not count."""
    found = set(os.listdir(path)) - {"lost+found"} if os.path.lexists(path) else set()
    if SETTINGS in found:
        raise NameInUse(f"{path} holds a buffer already. Go on with it by manager.open, or choose another folder.")
    if others := found - ({_UNFINISHED, _NEXT_STATE, *Files._fields} if _UNFINISHED in found else set()):
        raise InvalidInput(f'{path} is not empty: it has "{min(others)}". Give a buffer a new or empty folder.')


class Folder(Closing):
    """Open descriptors. They hold no locks, so they see everybody's."""

    def __init__(self, path: Path, *, writable: bool) -> None:
        self.path, self._access = path, os.O_RDWR if writable else os.O_RDONLY
        self._descriptors = contextlib.ExitStack()
        self._fd = self._settings_fd = self.checksum = -1
        self.settings: dict[str, Any] = {}

    def close(self) -> None:
        self._descriptors.close()

    def _open_file(self, name: str, flags: int = 0) -> int:
        fd = os.open(name, self._access | flags | os.O_NONBLOCK, 0o600, dir_fd=self._fd)  # a pipe would never open
        self._descriptors.callback(os.close, fd)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise self.damaged(f'"{name}" is no plain file')
        return fd

    def _enter(self) -> None:
        self._fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        self._descriptors.callback(os.close, self._fd)
        if os.fstat(self._fd).st_uid != os.geteuid():
            raise InvalidInput(f"{self.path} belongs to another user. Use a folder of your own, or a copy of that one.")

    def damaged(self, cause: str) -> Damaged:
        return Damaged(f"the folder {self.path} is damaged: {cause}. It was left as it is.")

    @classmethod
    @contextlib.contextmanager
    def existing(cls, path: Path, *, writable: bool) -> Iterator[Self]:
        with explaining_files(path), cls(path, writable=writable) as self:
            try:
                self._enter()
                self._settings_fd = self._open_file(SETTINGS)
            except (FileNotFoundError, NotADirectoryError):
                raise NotFound(f"{path} holds no buffer. Make one there with manager.create(..., folder=).") from None
            self._read_settings()
            yield self

    def _read_settings(self) -> None:
        text = os.pread(self._settings_fd, _MOST_SETTINGS_BYTES, 0)
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            raise self.damaged(f"{SETTINGS} cannot be read") from None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise Damaged(f"{self.path} is no shm_replay folder: its {SETTINGS} is another program's.")
        if (version := document.get("version")) != VERSION:
            raise Damaged(
                f"{self.path} has format version {version!r}, but this shm_replay reads up to version {VERSION}. "
                "Upgrade shm_replay."
            )
        self.settings, self.checksum = document.get("settings", {}), zlib.crc32(text)

    def open_state(self) -> tuple[int, StateHeader]:
        fd = self._open_part("state")
        if (header := StateHeader.read(fd)) is None:
            raise self.damaged('the header of "state" fails its checksum')
        if header.settings != self.checksum:
            raise self.damaged(f'{SETTINGS} was changed, or is not that of this "state"')
        return fd, header

    def open_files(self, state: int, sizes: Files) -> Files:
        files = Files(state, self._open_part("rows"), self._open_part("values"))
        for name, fd, size in zip(Files._fields, files, sizes, strict=True):
            if (found := os.fstat(fd).st_size) != size:
                cut = ", so it was cut short" * (found < size)
                raise self.damaged(f'"{name}" has {found:,} bytes and should have {size:,}{cut}')
        return files

    def _open_part(self, name: str) -> int:
        try:
            return self._open_file(name)
        except (FileNotFoundError, IsADirectoryError):
            raise self.damaged(f'the file "{name}" is missing') from None

    def has_manager(self) -> bool:
        return liveness.is_held(self._settings_fd, liveness.MANAGER)

    def lock(self, hold: liveness.Hold) -> None:
        if not hold.take(self._settings_fd, liveness.MANAGER):
            raise self.in_use()
        if not os.fstat(self._settings_fd).st_nlink:  # so the lock guards nothing
            raise NameInUse(f"another manager has just replaced or removed the buffer in {self.path}. Try again.")

    def in_use(self) -> NameInUse:
        try:
            whose = f' as "{self.open_state()[1].owner.address}". Attach to that, or close its manager first'
        except Damaged:  # it is being created
            whose = ". Close that one first"
        return NameInUse(f"{self.path} is in use by a live manager{whose}.")

    @contextlib.contextmanager
    def next_state(self, size: int) -> Iterator[int]:
        """A file of zeros, which becomes the state if the block ends well."""
        self._unlink(_NEXT_STATE)
        try:
            fd = self._open_file(_NEXT_STATE, os.O_CREAT | os.O_EXCL)
            disks.reserve_blocks({fd: size}, self.path)
            yield fd
            os.fchmod(self._fd, 0o700)
            self._rename(_NEXT_STATE, "state")
        finally:
            self._unlink(_NEXT_STATE)

    def _rename(self, old: str, new: str) -> None:
        os.rename(old, new, src_dir_fd=self._fd, dst_dir_fd=self._fd)
        os.fsync(self._fd)

    def _unlink(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self._fd)

    def discard(self) -> None:
        """For the holder of the lock. A kill leaves what a killed creation does."""
        with contextlib.suppress(FileNotFoundError):
            self._rename(SETTINGS, _UNFINISHED)
        self._unlink(*Files._fields, _NEXT_STATE, _UNFINISHED)

    @classmethod
    @contextlib.contextmanager
    def new(
        cls, path: Path, settings: dict[str, Any], sizes: Files, hold: liveness.Hold
    ) -> Iterator[tuple[Self, Files]]:
        """Locked, and with files of zeros. It only holds a buffer once the block has ended well."""
        with explaining_files(path), cls(path, writable=True) as self, contextlib.ExitStack() as on_failure:
            disks.check_file_system(path)
            check_empty(path)
            for missing in reversed([each for each in (path, *path.parents) if not os.path.lexists(each)]):
                missing.mkdir(0o700 if missing == path else 0o777, exist_ok=True)
                on_failure.callback(_remove_if_empty, missing)
                _sync_names(missing.parent)
            self._enter()
            self._settings_fd = self._open_file(_UNFINISHED, os.O_CREAT)
            self.lock(hold)
            if holds_buffer(path):  # another manager has finished one since we looked
                self._unlink(_UNFINISHED)
                check_empty(path)
            on_failure.callback(self.discard)
            os.fchmod(self._fd, 0o700)
            self._unlink(*Files._fields)
            files = Files(*(self._open_file(name, os.O_CREAT | os.O_EXCL) for name in Files._fields))
            disks.reserve_blocks(dict(zip(files, sizes, strict=True)), path)
            self._write_settings(settings)
            yield self, files
            for fd in (*files, self._settings_fd, self._fd):
                os.fsync(fd)
            self._rename(_UNFINISHED, SETTINGS)
            on_failure.pop_all()

    def _write_settings(self, settings: dict[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, "version": VERSION, "settings": settings}).encode() + b"\n"
        os.ftruncate(self._settings_fd, 0)
        with open(self._settings_fd, "wb", closefd=False) as file:
            file.write(text)
        self.settings, self.checksum = settings, zlib.crc32(text)


def discard(path: Path, check: Callable[[Folder], None] = lambda _: None) -> None:
    """Delete the buffer in a folder, unless `check` raises once nobody else can open it."""
    with Folder.existing(path, writable=True) as folder, liveness.Hold() as hold:
        folder.lock(hold)
        check(folder)
        folder.discard()


def _sync_names(path: Path) -> None:
    with contextlib.suppress(PermissionError):  # it can be written, but not read
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def _remove_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.rmdir()
