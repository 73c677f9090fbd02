"""The start of a folder's `state`: who has it, and how far its rows can be trusted."""

import json
import os
import struct
import time
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from shm_replay._core import native
from shm_replay.shm.names import Identity

HEADER_ROOM = 4096
_SECTOR = 512  # which a disk writes whole or not at all
_MAGIC = b"SHMSTATE"
_PREAMBLE = struct.Struct("<8sII")  # the magic, and the length and CRC-32 of the JSON that follows
_TRIES = 3  # a read can meet a write halfway


def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _checksum(*parts: object) -> int:
    return zlib.crc32(json.dumps(parts).encode())


def _mark_of_files(files: tuple[int, ...], *, is_closed: bool) -> int:
    """It changes if they are copied, or once they are closed, if anything is written over the rows or the values."""
    found = [os.fstat(fd) for fd in files]
    changes = [each.st_ctime_ns for each in found[1:] if each.st_size and is_closed]
    return _checksum([each.st_ino for each in found if each.st_size], native.lineage_of(files[0])[0], changes)


def _mark_of_cache(state: int) -> int:
    """It changes whenever the page cache may have been lost."""
    return _checksum(_boot(), os.fstat(state).st_dev, native.lineage_of(state)[1])


@dataclass(frozen=True)
class StateHeader:
    owner: Identity
    settings: int  # the CRC-32 of buffer.json
    files: int
    cache: int | None  # None if there is doubt that it has all that was written
    closed: int | None = None  # a CRC-32 of the counts, once all is on the disk
    claims: int = 0  # how often a next owner has begun to change the rows

    @classmethod
    def new(cls, owner: Identity, settings: int, files: tuple[int, ...]) -> Self:
        return cls(owner, settings, _mark_of_files(files, is_closed=False), _mark_of_cache(files[0]))

    @classmethod
    def read(cls, fd: int) -> Self | None:
        """None if it is damaged."""
        for _ in range(_TRIES):
            sector = os.pread(fd, _SECTOR, 0).ljust(_SECTOR)
            magic, length, checksum = _PREAMBLE.unpack_from(sector)
            text = sector[_PREAMBLE.size :][:length]
            if magic == _MAGIC and zlib.crc32(text) == checksum:
                try:
                    parts = json.loads(text)
                    run, token, name, generation = parts["owner"]
                    header = cls(**parts | {"owner": Identity(str(run), str(token), "buffer", str(name), generation)})
                except (LookupError, TypeError, ValueError):
                    return None
                return header if type(header.claims) is int else None
            time.sleep(0.001)
        return None

    def write(self, fd: int) -> None:
        """Returns once it is on the disk."""
        parts = asdict(self) | {"owner": [self.owner.run, self.owner.token, self.owner.name, self.owner.generation]}
        text = json.dumps(parts, separators=(",", ":"), ensure_ascii=False).encode()
        os.pwrite(fd, (_PREAMBLE.pack(_MAGIC, len(text), zlib.crc32(text)) + text).ljust(_SECTOR, b"\0"), 0)
        os.fdatasync(fd)

    def vouches_for(self, files: tuple[int, ...]) -> bool:
        """Whether these files have all that was written. A copy may have been made of a folder that was changing."""
        is_closed = self.closed is not None
        return self.files == _mark_of_files(files, is_closed=is_closed) and (
            is_closed or self.cache == _mark_of_cache(files[0])
        )

    def sealed(self, summary: int, files: tuple[int, ...]) -> Self:
        return replace(self, files=_mark_of_files(files, is_closed=True), closed=summary)

    def claimed(self, files: tuple[int, ...], *, is_trusted: bool) -> Self:
        anew = self.new(self.owner, self.settings, files)
        return replace(anew, cache=anew.cache if is_trusted else None, claims=self.claims + 1)
