"""Replacing a file so that a kill, a power cut or a full disk leaves the old one whole."""

import contextlib
import errno
import fcntl
import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from shm_replay.errors import InvalidInput, NoSpace

PathLike = str | os.PathLike[str]


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidInput(f"expected the path of a file, but got {path!r}.")
    return Path(path).expanduser()


def _open_unnamed(folder: int) -> int | None:
    """A file that vanishes if we are killed, on the file systems that have those."""
    try:
        return os.open(".", os.O_TMPFILE | os.O_RDWR, 0o666, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL):
            return None
        raise


def _remove_leftovers(target: Path) -> None:
    """Partial files of killed saves. A save that is under way holds a lock on its own."""
    for path in target.parent.glob(f".{glob.escape(target.name[:100])}.{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(target)
    partial = f".{target.name[:100]}.{os.urandom(4).hex()}.partial"
    with contextlib.ExitStack() as stack:
        folder = os.open(target.parent, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        stack.callback((target.parent / partial).unlink, missing_ok=True)
        unnamed = _open_unnamed(folder)
        fd = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder) if unnamed is None else unnamed
        file = stack.enter_context(open(fd, "r+b"))
        with contextlib.suppress(OSError):  # without locks, nobody removes leftovers either
            fcntl.flock(fd, fcntl.LOCK_EX)
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(fd, target.stat().st_mode & 0o777)
        yield file
        file.flush()
        os.fsync(fd)
        if unnamed is not None:
            os.link(f"/proc/self/fd/{fd}", partial, dst_dir_fd=folder, follow_symlinks=True)
        os.replace(partial, target.name, src_dir_fd=folder, dst_dir_fd=folder)
        with contextlib.suppress(OSError):  # not every file system can sync a folder
            os.fsync(folder)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that becomes `path` if the block ends well. Missing folders are made, and links are followed."""
    target = as_path(path).resolve()
    if os.path.exists(target) and not os.path.isfile(target):
        raise InvalidInput(f"{path} is a folder or a device. Give the path of a file.")
    try:
        with _replacing(target) as file:
            yield file
    except OSError as error:
        if error.errno is None:  # one of ours, such as a Timeout
            raise
        kept = f"{path} was not written, and any earlier file of that name is whole"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise NoSpace(f"{kept}: {error.strerror}. The disk needs room for both at once.") from None
        raise InvalidInput(f"{kept}: {error.strerror}. Choose a place that you can write to.") from None
