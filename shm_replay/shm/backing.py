"""Where segments are kept: POSIX shared memory, with a semaphore beside each buffer.

A backing opens, lists, reserves and removes. All else works on the descriptor that it gives, whatever is behind it.
"""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Literal

import posix_ipc

from shm_replay._core import native
from shm_replay.errors import Damaged, NoSpace
from shm_replay.shm import memory
from shm_replay.shm.memory import FOLDER
from shm_replay.shm.shortages import explaining_shortages

Creation = Literal["never", "if missing", "new"]
_FLAGS = {"never": 0, "if missing": posix_ipc.O_CREAT, "new": posix_ipc.O_CREX}
_SEMAPHORE_FILE = "sem."  # glibc puts this before a semaphore's name, and with musl we do
_SEMAPHORE_BYTES = 4096
_PIECE = 256 << 20  # reserved at a time, so that Ctrl-C is answered


@contextlib.contextmanager
def _plain_errors(name: str, create: Creation) -> Iterator[None]:
    """posix_ipc has error classes of its own, and gives no errno."""
    try:
        yield
    except posix_ipc.ExistentialError:
        raise (FileNotFoundError if create == "never" else FileExistsError)(name) from None
    except posix_ipc.PermissionsError:
        raise Damaged(f"{FOLDER / name} is not open to this user. Use another run name.") from None
    except OSError as error:
        if error.errno is None:  # it says either that "this process" or that "the system" has too many files open
            error.errno = errno.EMFILE if "process" in str(error) else errno.ENFILE
        raise


def open_segment(name: str, create: Creation, *, writable: bool) -> int:
    """A descriptor. Raises FileNotFoundError, or FileExistsError if it was to be new."""
    with explaining_shortages(f"open {FOLDER / name}"), _plain_errors(name, create):
        # Never with `size=`, which would resize a segment that exists.
        fd: int = posix_ipc.SharedMemory(f"/{name}", _FLAGS[create], mode=0o600, read_only=not writable).fd
    if os.fstat(fd).st_uid != os.geteuid():
        os.close(fd)
        raise Damaged(f"{FOLDER / name} belongs to another user. Use another run name.")
    return fd


def reserve(fd: int, nbytes: int, what: str) -> None:
    """Grow a segment to `nbytes` of real pages, so that no later access ends in SIGBUS, or leave it as it was."""
    before = os.fstat(fd).st_size
    memory.check_room(nbytes - before, what)
    try:
        for start in range(0, nbytes, _PIECE):
            size = min(_PIECE, nbytes - start)
            native.ask_for_huge_pages(fd, start, size)
            os.posix_fallocate(fd, start, size)
    except BaseException as error:
        os.ftruncate(fd, before)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.ENOMEM, errno.EFBIG):
            raise memory.no_room(nbytes, what) from None
        raise


def semaphore_of(segment: str) -> str:
    return f"/{segment}" if native.PREFIXES_SEMAPHORES else f"/{_SEMAPHORE_FILE}{segment}"


def create_semaphore(name: str) -> None:
    with explaining_shortages("make a semaphore"):
        try:
            with _plain_errors(name, "new"):
                posix_ipc.Semaphore(semaphore_of(name), posix_ipc.O_CREX, mode=0o600, initial_value=0).close()
        except OSError as error:
            memory.check_room(_SEMAPHORE_BYTES, "a semaphore")
            raise NoSpace(f"a semaphore could not be made in {FOLDER}: {error}") from None


def has_segment(name: str) -> bool:
    return os.path.exists(os.path.join(FOLDER, name))


def segments_after(prefix: str) -> list[str]:
    """The rest of each segment's name that starts so."""
    with explaining_shortages(f"list {FOLDER}"):
        return sorted(file.removeprefix(prefix) for file in os.listdir(FOLDER) if file.startswith(prefix))


def semaphores_after(prefix: str) -> list[str]:
    return segments_after(_SEMAPHORE_FILE + prefix)


def rename(old: str, new: str) -> None:
    os.replace(FOLDER / old, FOLDER / new)


def remove(names: Iterable[str]) -> None:
    """Unlink the segment and the semaphore of each name, where there is one. This takes no descriptor."""
    for name in names:
        with contextlib.suppress(posix_ipc.ExistentialError):
            posix_ipc.unlink_shared_memory(f"/{name}")
        with contextlib.suppress(posix_ipc.ExistentialError):
            posix_ipc.unlink_semaphore(semaphore_of(name))


def nameless_file(label: str) -> BinaryIO:
    """In memory, for as long as it is open or mapped. The Pythons of conda and uv lack os.memfd_create."""
    return open(native.create_nameless_file(f"shm_replay {label}"), "r+b")
