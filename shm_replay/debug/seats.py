"""The seats of a ring, by name."""

from typing import NamedTuple

from shm_replay._core import native
from shm_replay.replay.store import COUNTERS


class Seat(NamedTuple):
    role: int  # 0 if it is free
    pid: int
    alive: bool
    counts: dict[str, int]  # of all who have held it
    # The rest are SIGNS in ring.h, in that order.
    waits_for: int
    waiting_since: int
    fetched: int
    ages: int
    aged: int
    dead_pid: int
    dead_role: int
    died_at: int


def read_seats(ring: native.Ring) -> list[Seat]:
    return [
        Seat(role, pid, bool(alive), dict(zip(COUNTERS, counts, strict=True)), *signs)
        # A seat may come into use between the two reads.
        for (role, pid, alive, *counts), signs in zip(ring.seats().tolist(), ring.gauges().tolist(), strict=False)
    ]
