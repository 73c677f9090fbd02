"""A read-only view of a buffer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from shm_replay._core import native
from shm_replay.checkpoint.atomic import PathLike
from shm_replay.checkpoint.saving import Saved, save
from shm_replay.errors import Closed
from shm_replay.replay import options
from shm_replay.replay.batch import Batch
from shm_replay.replay.cutter import make_cutter
from shm_replay.replay.store import Store, open_store
from shm_replay.replay.values import conform_ids
from shm_replay.shm import run

_EVICTIONS_REPORTED = 1000
_PERCENTILES = (0, 10, 50, 90, 100)


class Inspector:
    """Maps the buffer "run/name" read-only and takes no lock, so it cannot change or hold up the run.

    It goes on working after the manager has closed or died.
    """

    def __init__(self, address: str) -> None:
        self._address = address
        self._open_store: Store | None = open_store(run.find(address, "buffer"), writable=False)
        self._nbytes = self._store.spec.nbytes

    @property
    def _store(self) -> Store:
        if self._open_store is None:
            raise Closed(f"this inspector of {self._address} is closed.")
        return self._open_store

    def stats(self) -> dict[str, Any]:
        """Sizes, open handles, and counts since the buffer was created."""
        ring = self._store.ring
        seats = ring.seats()
        roles = seats[seats[:, 2] == 1, 0]
        counts = self._store.counts()
        stored = ring.steps()
        return {
            "stored": stored,
            "capacity": self._store.spec.capacity,
            "bytes": self._nbytes,
            **counts,
            "evicted": max(counts["added"] - counts["declined"] - counts["collided"] - stored, 0),
            "evicted_hits": self._evicted_hits(),
            "writers": int((roles == native.WRITING).sum()),
            "readers": int((roles == native.READING).sum()),
            "manager": "closed" if ring.is_closed() else "alive" if ring.has_manager() else "dead",
        }

    def _evicted_hits(self) -> dict[str, float] | None:
        """How often the rows last evicted had been drawn."""
        log = self._store.ring.evictions()
        log = log[log[:, 0] > 0]
        hits = log[np.argsort(log[:, 0])[-_EVICTIONS_REPORTED:], 1]
        if not len(hits):
            return None
        percentiles = np.percentile(hits, _PERCENTILES).tolist()
        summary = {"rows": len(hits), "mean": float(hits.mean()), "std": float(hits.std())}
        return summary | {f"p{level}": value for level, value in zip(_PERCENTILES, percentiles, strict=True)}

    def rows(self, *, ids: Any = None, fields: str | Sequence[str] | None = None, last: int | None = None) -> Batch:
        """Stored steps, oldest first: all, those of `ids` (in that order), or the `last` so many.

        A stream's newest step has no `next_*` values yet, so it is left out unless `fields` omits those.
        """
        store = self._store
        cutter = make_cutter(store, None, fields, only_complete=False)
        capacity = store.spec.capacity
        last = None if last is None else options.whole(last, "last", 0)
        if ids is not None:
            ids = conform_ids(ids, store.address, "rows").reshape(-1)
        wanted = capacity if last is None else min(last, capacity)
        limit = wanted
        while True:
            known = np.sort(store.ring.ids(limit)) if ids is None else ids
            known = known[max(len(known) - limit, 0) :] if ids is None or last is not None else known
            batch = cutter.read(known)
            if last is None or batch.size == wanted or len(known) < limit:
                return batch
            if batch.size > wanted:
                return cutter.read(batch.ids[-wanted:])
            limit *= 2  # some of the newest could not be read

    def tail(self, count: int = 10) -> Batch:
        """The newest steps, oldest first."""
        return self.rows(last=count)

    def save(self, path: PathLike, *, progress: bool = False) -> Saved:
        """Write a checkpoint, atomically, while writers and learners go on."""
        return save(path, [self._store], {}, progress)

    def close(self) -> None:
        self._open_store = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Inspector of {self._address}>"
