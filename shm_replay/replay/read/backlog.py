"""How many steps each of a buffer's consumers has yet to be done with."""

from shm_replay._core import native
from shm_replay.replay.read.listing import PIECE_SLOTS
from shm_replay.replay.store import Store


class Backlogs:
    """It remembers where each consumer's oldest such step was, so a later look costs only the backlog."""

    def __init__(self) -> None:
        self._firsts: dict[str, int] = {}

    def now(self, store: Store) -> dict[str, dict[str, int]]:
        """For each consumer: "waiting", which it can take, and "unacknowledged", which its readers hold."""
        return {name: self._of(store, index, name) for index, name in enumerate(store.spec.consumers)}

    def _of(self, store: Store, index: int, name: str) -> dict[str, int]:
        oldest = store.ring.settled()  # first: rows may yet come from there on
        head, span, _, _ = store.ring.extent()
        waiting = held = 0
        for start in range(max(self._firsts.get(name, 0), head - span), head, PIECE_SLOTS):
            end = min(start + PIECE_SLOTS, head)
            untaken, unacknowledged, first = native.scan_backlog(store.ring, index, start, end)
            waiting, held = waiting + untaken, held + unacknowledged
            oldest = min(oldest, first) if first < end else oldest
        self._firsts[name] = oldest
        return {"waiting": waiting, "unacknowledged": held}
