"""How far each sampler's parcels have been stored. It is among the run's names, so it outlives a gateway."""

import fcntl
import os
import struct

import posix_ipc

from shm_replay.shm.names import run_segment
from shm_replay.shm.segment import Segment

_ENTRY = struct.Struct("<qq")  # the position, and the steps stored. One write cannot be split by a kill.


class Ledger:
    def __init__(self, run: str, token: str) -> None:
        """Waits until the gateway before is quite dead."""
        self._segment = Segment(f"{run_segment(run)}:{token}:ledger", flags=posix_ipc.O_CREAT)
        fcntl.flock(self._segment.fd, fcntl.LOCK_EX)

    def read(self, line: int) -> tuple[int, int]:
        return _ENTRY.unpack(os.pread(self._segment.fd, _ENTRY.size, line * _ENTRY.size).ljust(_ENTRY.size, b"\0"))

    def write(self, line: int, position: int, stored: int) -> None:
        os.pwrite(self._segment.fd, _ENTRY.pack(position, stored), line * _ENTRY.size)
