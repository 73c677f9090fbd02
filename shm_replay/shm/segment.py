"""Segments that describe themselves: a preamble, a JSON description, and from the next page on a body."""

import contextlib
import json
import os
import struct
import zlib
from typing import Any, Self

import posix_ipc

from shm_replay._core import native
from shm_replay.errors import Damaged, NoSpace
from shm_replay.shm import memory
from shm_replay.shm.names import FOLDER

FORMAT_VERSION = 1
MAX_DESCRIPTION = 1 << 20
_MAGIC = b"SHMREPLY"
# Magic, format version, ready, a hint (see write_hint), and the description's length and CRC-32.
_PREAMBLE = struct.Struct("<8sIHHII")
_READY_AT = 12
_HINT_AT = 14
_PAGE = 4096


def _encode(description: dict[str, Any]) -> bytes:
    return json.dumps(description, separators=(",", ":")).encode()


def _body_offset(length: int) -> int:
    return -(-(_PREAMBLE.size + length) // _PAGE) * _PAGE


def size_with_header(description: dict[str, Any], body: int) -> int:
    return _body_offset(len(_encode(description))) + body


class Segment:
    """An open descriptor of a segment. It holds no locks, so it sees everybody's."""

    def __init__(self, name: str, *, flags: int = 0, writable: bool = True) -> None:
        """Raises FileNotFoundError, or with `posix_ipc.O_CREX` FileExistsError."""
        self.name, self.fd = name, -1
        try:
            # Never with `size=`, which would resize a segment that exists.
            self.fd = posix_ipc.SharedMemory(f"/{name}", flags, mode=0o600, read_only=not writable).fd
        except posix_ipc.ExistentialError:
            raise (FileExistsError if flags else FileNotFoundError)(name) from None
        except posix_ipc.PermissionsError:
            raise Damaged(f"{FOLDER / name} is not open to this user. Use another run name.") from None
        if os.fstat(self.fd).st_uid != os.geteuid():
            self.close()
            raise Damaged(f"{FOLDER / name} belongs to another user. Use another run name.")

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def has_its_name(self) -> bool:
        return os.fstat(self.fd).st_nlink > 0

    def has_manager(self) -> bool:
        return native.is_present(self.fd, native.MANAGER_BYTE)

    def write_hint(self, hint: int) -> None:
        """Leave a small number for whoever lays the segment out later."""
        memory.reserve(self.fd, _PREAMBLE.size, self.name)
        os.pwrite(self.fd, hint.to_bytes(2, "little"), _HINT_AT)

    def read_hint(self) -> int:
        return int.from_bytes(os.pread(self.fd, 2, _HINT_AT), "little")

    def lay_out(self, description: dict[str, Any], body: int, what: str) -> int:
        """Reserve the memory and write the header, as yet unready. Returns the body's offset."""
        text = _encode(description)
        os.ftruncate(self.fd, min(self.size, _PREAMBLE.size))  # whatever a process killed at this job left
        memory.reserve(self.fd, size_with_header(description, body), what)
        preamble = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, 0, self.read_hint(), len(text), zlib.crc32(text))
        os.pwrite(self.fd, preamble + text, 0)
        return _body_offset(len(text))

    def mark_ready(self) -> None:
        os.pwrite(self.fd, b"\x01", _READY_AT)

    def describe(self, what: str) -> tuple[dict[str, Any], int] | None:
        """The description and the body's offset, or None while the segment is being made."""
        # The flag is read first and alone: all that is read after it was written before it.
        if os.pread(self.fd, 1, _READY_AT) in (b"", b"\x00"):
            return None
        preamble = os.pread(self.fd, _PREAMBLE.size, 0).ljust(_PREAMBLE.size, b"\xff")
        magic, version, ready, _, length, checksum = _PREAMBLE.unpack(preamble)
        if magic != _MAGIC:
            raise damaged(what, "it does not start as a shm_replay segment does")
        if version != FORMAT_VERSION:
            raise Damaged(
                f"{what} has format version {version}, but this shm_replay reads version {FORMAT_VERSION}. "
                "Use the same version of shm_replay as its manager, upgrading if that is newer."
            )
        text = os.pread(self.fd, min(length, MAX_DESCRIPTION), _PREAMBLE.size)
        if ready != 1 or len(text) != length or zlib.crc32(text) != checksum:
            raise damaged(what, "its header fails its checksum")
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(description := json.loads(text), dict):
                return description, _body_offset(length)
        raise damaged(what, "its description cannot be read")


def damaged(what: str, cause: str) -> Damaged:
    return Damaged(f"{what} is damaged: {cause}. Start the run again, which replaces it.")


def create_semaphore(name: str) -> None:
    try:
        posix_ipc.Semaphore(f"/{name}", posix_ipc.O_CREX, mode=0o600, initial_value=0).close()
    except (OSError, MemoryError) as error:
        memory.check_room(_PAGE, "a semaphore")
        raise NoSpace(f"a semaphore could not be made in {FOLDER}: {error}") from None


def unlink(segments: list[str], semaphores: list[str]) -> None:
    for names, remove in (
        (segments, posix_ipc.unlink_shared_memory),
        (semaphores, posix_ipc.unlink_semaphore),
    ):
        for name in names:
            with contextlib.suppress(posix_ipc.ExistentialError):
                remove(f"/{name}")
