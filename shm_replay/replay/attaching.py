"""Waiting for a buffer or weights to be there to open."""

from collections.abc import Callable
from typing import TypeVar

from shm_replay.errors import Closed, NotFound
from shm_replay.replay import options
from shm_replay.replay.waiting import Waiter
from shm_replay.shm import run
from shm_replay.shm.names import Identity, Kind

Member = TypeVar("Member")


def await_member(
    address: str,
    kind: Kind,
    open_member: Callable[[Identity, bool], Member],
    timeout: float | None,
    needs_manager: bool,
) -> Member:
    """`open_member` raises Closed for one that needs a manager and has none. Another run may yet take its place."""
    timeout, needs_manager = options.seconds(timeout), options.flag(needs_manager, "needs_manager")
    waiter = Waiter(f'attaching to "{address}"', timeout, lambda: None)
    while True:
        try:
            return open_member(run.find(address, kind), needs_manager)
        except (NotFound, Closed) as error:
            if timeout == 0:
                raise
            why = str(error).partition(". ")[0].rstrip(".")
        waiter.pause(lambda why=why: f"it ({why})", longest=0.05)  # type: ignore[misc]
