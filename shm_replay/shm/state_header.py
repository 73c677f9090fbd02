"""The start of a folder's `state`: who has it, and how far its rows can be trusted."""

import json
import os
import struct
import time
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from shm_replay.shm.names import Identity

HEADER_ROOM = 4096
_SECTOR = 512  # which a disk writes whole or not at all
_MAGIC = b"SHMSTATE"
_PREAMBLE = struct.Struct("<8sII")  # the magic, and the length and CRC-32 of the JSON that follows
_TRIES = 3  # a read can meet a write halfway


def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _place_of(files: tuple[int, ...]) -> tuple[int, list[int]]:
    return os.fstat(files[0]).st_dev, [os.fstat(fd).st_ino for fd in files]


@dataclass(frozen=True)
class StateHeader:
    owner: Identity
    settings: int  # the CRC-32 of buffer.json
    boot: str | None  # in which the page cache had all that was written, or None if there is doubt of that
    device: int
    inodes: list[int]
    closed: int | None = None  # a CRC-32 of the counts, once all is on the disk
    claims: int = 0  # how often a next owner has begun to change the rows

    @classmethod
    def new(cls, owner: Identity, settings: int, files: tuple[int, ...]) -> Self:
        return cls(owner, settings, _boot(), *_place_of(files))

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
        device, inodes = _place_of(files)
        return inodes == self.inodes and (self.closed is not None or (self.boot, self.device) == (_boot(), device))

    def claimed(self, *, is_trusted: bool) -> Self:
        return replace(self, closed=None, boot=self.boot if is_trusted else None, claims=self.claims + 1)
