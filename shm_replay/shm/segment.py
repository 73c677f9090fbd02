"""Segments that describe themselves: a preamble, a JSON description, and from the next page on a body."""

import contextlib
import json
import os
import struct
import zlib
from typing import Any

from shm_replay._core import native
from shm_replay.closing import Closing
from shm_replay.errors import Damaged
from shm_replay.shm import backing, liveness
from shm_replay.shm.shortages import explaining_shortages
from shm_replay.terminal import pretty_bytes

FORMAT_VERSION = 2
MAX_DESCRIPTION = 128 << 20
FREED_HINT = 0xFFFF  # it was removed from its run before it was laid out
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


class Segment(Closing):
    """An open descriptor of a segment. It holds no locks, so it sees everybody's."""

    def __init__(self, name: str, *, create: backing.Creation = "never", writable: bool = True) -> None:
        """Raises FileNotFoundError, or FileExistsError if it was to be new."""
        self.name, self.fd = name, -1
        self.fd = backing.open_segment(name, create, writable=writable)

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def __del__(self) -> None:
        self.close()

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def has_its_name(self) -> bool:
        return os.fstat(self.fd).st_nlink > 0

    def has_manager(self) -> bool:
        return self.is_held(liveness.MANAGER)

    def is_held(self, byte: int) -> bool:
        return liveness.is_held(self.fd, byte)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.fd, size, offset)

    def write(self, offset: int, data: bytes) -> int:
        """Returns how much there was room for."""
        return os.pwrite(self.fd, data, offset)

    def cut_to(self, size: int) -> None:
        os.ftruncate(self.fd, min(self.size, size))

    def add_semaphore(self) -> None:
        backing.create_semaphore(self.name)

    def map(
        self,
        ring: native.Ring,
        offset: int,
        what: str,
        files: tuple[int, int, int, int, bool] | None,
        *,
        writable: bool,
        with_semaphore: bool,
    ) -> None:
        """Raises FileNotFoundError if the semaphore is gone. files: as Ring.map takes them."""
        with explaining_shortages(f"map {what} ({pretty_bytes(ring.size + sum(ring.file_sizes))})"):
            ring.map(
                self.fd,
                offset,
                writable,
                backing.semaphore_of(self.name) if with_semaphore else None,
                *filter(None, [files]),
            )

    def write_hint(self, hint: int) -> None:
        """Leave a small number for whoever lays the segment out later."""
        backing.reserve(self.fd, _PREAMBLE.size, self.name)
        self.write(_HINT_AT, hint.to_bytes(2, "little"))

    def read_hint(self) -> int:
        return int.from_bytes(self.read(_HINT_AT, 2), "little")

    def lay_out(self, description: dict[str, Any], body: int, what: str) -> int:
        """Reserve the memory and write the header, as yet unready. Returns the body's offset."""
        text = _encode(description)
        self.cut_to(_PREAMBLE.size)  # whatever a process killed at this job left
        backing.reserve(self.fd, size_with_header(description, body), what)
        preamble = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, 0, self.read_hint(), len(text), zlib.crc32(text))
        self.write(0, preamble + text)
        return _body_offset(len(text))

    def mark_ready(self) -> None:
        self.write(_READY_AT, b"\x01")

    def describe(self, what: str) -> tuple[dict[str, Any], int] | None:
        """The description and the body's offset, or None while the segment is being made."""
        # The flag is read first and alone: all that is read after it was written before it.
        if self.read(_READY_AT, 1) in (b"", b"\x00"):
            return None
        preamble = self.read(0, _PREAMBLE.size).ljust(_PREAMBLE.size, b"\xff")
        magic, version, ready, _, length, checksum = _PREAMBLE.unpack(preamble)
        if magic != _MAGIC:
            raise damaged(what, "it does not start as a shm_replay segment does")
        if version != FORMAT_VERSION:
            raise Damaged(
                f"{what} has format version {version}, but this shm_replay reads version {FORMAT_VERSION}. "
                "Use the same version of shm_replay as its manager, upgrading if that is newer."
            )
        text = self.read(_PREAMBLE.size, min(length, MAX_DESCRIPTION))
        if ready != 1 or len(text) != length or zlib.crc32(text) != checksum:
            raise damaged(what, "its header fails its checksum")
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(description := json.loads(text), dict):
                return description, _body_offset(length)
        raise damaged(what, "its description cannot be read")


def damaged(what: str, cause: str) -> Damaged:
    return Damaged(f"{what} is damaged: {cause}. Start the run again, which replaces it.")
