"""How far each sampler's parcels have been stored. It is among the run's names, so it outlives a gateway."""

import struct

from shm_replay.shm import liveness
from shm_replay.shm.names import record_segment
from shm_replay.shm.segment import Segment

_ENTRY = struct.Struct("<qq")  # the position, and the steps stored. One write cannot be split by a kill.


class Ledger:
    def __init__(self, run: str, token: str) -> None:
        """Waits until the gateway before is quite dead."""
        self._segment = Segment(record_segment(run, token, "ledger"), create="if missing")
        liveness.succeed_the_last_owner(self._segment.fd)

    def read(self, entry: int) -> tuple[int, int]:
        return _ENTRY.unpack(self._segment.read(entry * _ENTRY.size, _ENTRY.size).ljust(_ENTRY.size, b"\0"))

    def write(self, entry: int, position: int, stored: int) -> None:
        self._segment.write(entry * _ENTRY.size, _ENTRY.pack(position, stored))
