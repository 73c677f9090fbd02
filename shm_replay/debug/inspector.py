"""A read-only view of a buffer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shm_replay.closing import Closing
from shm_replay.debug import following, mistakes, scanning, searching, statistics, structure
from shm_replay.debug.findings import Finding
from shm_replay.errors import Closed, NotFound
from shm_replay.replay import options, printing
from shm_replay.replay.batch import Batch
from shm_replay.replay.checkpoint.atomic import PathLike
from shm_replay.replay.checkpoint.saving import Saved, save
from shm_replay.replay.opening import Inspectable, is_file, is_folder, open_source
from shm_replay.replay.read import listing
from shm_replay.replay.read.backlog import Backlogs
from shm_replay.replay.read.filters import Where, filter_for
from shm_replay.replay.read.handle import check_newest
from shm_replay.replay.read.pipeline import make_pipeline
from shm_replay.replay.schema.values import conform_ids
from shm_replay.replay.store import Store
from shm_replay.replay.windows import Transitions, Window
from shm_replay.shm.shortages import explaining_shortages

_EVICTIONS_REPORTED = 1000
_SPARE = 64  # runners-up, for rows of high priority that are evicted during the search
_PERCENTILES = (0, 10, 50, 90, 100)


class Inspector(Closing):
    """Maps a buffer read-only and takes no lock, so it cannot change or hold up the run.

    It goes on working after the manager has closed or died, but raises Closed once another manager opens its folder.

    Calls that return steps give a `Batch`.

    source: "run/name", a run's name, a Buffer, the path of a checkpoint, which is loaded into shared memory, or that
        of a buffer's folder, which is read in place.
    name: which buffer, if the run or checkpoint has several.
    """

    def __init__(self, source: Inspectable, *, name: str | None = None) -> None:
        self._is_checkpoint = is_file(source) and not is_folder(source)
        self._open_store: Store | None = open_source(source, name)
        self._address = self._viewed.address
        self._nbytes, self._backlogs = self._viewed.memory_bytes, Backlogs()

    @property
    def _viewed(self) -> Store:
        if self._open_store is None:
            raise Closed(f"this inspector of {self._address} is closed.")
        if self._open_store.confirm:
            self._open_store.confirm()
        return self._open_store

    def stats(self) -> dict[str, Any]:
        """Sizes, open handles, counts since the buffer was created, and the backlog of any consumers.

        The keys are `stored`, `capacity`, `bytes`, `writers`, `readers` and the `manager`'s state; the rows `added`,
        `evicted`, `removed`, `sampled`, `taken` and `missed`; a reservoir's rows `declined` by the lottery or
        `collided` in a busy slot; the priorities `updated` and `dropped`; `batches`, `cuts`, `lock_waits` and
        `takeovers`; and `evicted_hits`, which sums up how often the last 1,000 evicted rows were drawn.

        A buffer on disk also has `folder` and `disk_bytes`. With consumers, `consumers` has each one's steps `waiting`
        and `unacknowledged`, which takes a look at each of those.
        """
        ring = self._viewed.ring
        counts = self._viewed.counts()
        stored, removed = ring.steps(), ring.steps_removed()
        manager = "closed" if ring.is_closed() else "alive" if ring.has_manager() else "dead"
        return {
            "stored": stored,
            "capacity": self._viewed.spec.capacity,
            "bytes": self._nbytes,
            **(
                {"folder": str(folder), "disk_bytes": self._viewed.disk_bytes}
                if (folder := self._viewed.folder)
                else {}
            ),
            **counts,
            "removed": removed,
            "evicted": max(counts["added"] - counts["declined"] - counts["collided"] - removed - stored, 0),
            "evicted_hits": self._evicted_hits(),
            **self._viewed.open_handles(),
            "manager": "checkpoint" if self._is_checkpoint else manager,
            **({"consumers": self._backlogs.now(self._viewed)} if self._viewed.spec.consumers else {}),
        }

    def _evicted_hits(self) -> dict[str, float] | None:
        """How often the rows last evicted had been drawn."""
        log = self._viewed.ring.evictions()
        log = log[log[:, 0] > 0]
        hits = log[np.argsort(log[:, 0])[-_EVICTIONS_REPORTED:], 1]
        if not len(hits):
            return None
        percentiles = np.percentile(hits, _PERCENTILES).tolist()
        summary = {"rows": len(hits), "mean": float(hits.mean()), "std": float(hits.std())}
        return summary | {f"p{level}": value for level, value in zip(_PERCENTILES, percentiles, strict=True)}

    @explaining_shortages("read the rows")
    def rows(
        self,
        *,
        ids: Any = None,
        fields: str | Sequence[str] | None = None,
        last: int | None = None,
        where: Where | None = None,
    ) -> Batch:
        """Stored steps, oldest first: all, those of `ids` (in that order), or the `last` so many.

        fields: only these. A stream's newest step has no `next_*` values yet, so it is left out unless this omits
            those.
        where: only those that match, as for `Reader.sample`.
        """
        store = self._viewed
        pipeline = scanning.step_pipeline(store, fields)
        last = None if last is None else options.whole(last, "last", 0)
        if ids is not None:
            ids = conform_ids(ids, store.address, "rows").reshape(-1)
        passing = filter_for(store, where)
        if ids is None and (last is None or passing):
            ids = listing.all_ids(store, passing)
        if last is None:
            return pipeline.read(ids, passing)
        return scanning.read_last(store, pipeline, min(last, store.spec.capacity), ids, passing)

    def tail(self, count: int = 10, *, fields: str | Sequence[str] | None = None) -> Batch:
        """The newest steps, oldest first.

        count: how many.
        fields: as for `rows`.
        """
        return self.rows(last=options.whole(count, "count", 0), fields=fields)

    def follow(
        self, *, fields: str | Sequence[str] | None = None, last: int = 0, timeout: float | None = None
    ) -> Iterator[tuple[Batch, int]]:
        """The steps added from this call on, each once, as pairs of a batch and a count of steps missed.

        Writers do not wait for it, so steps that they overwrite first are missed. It ends when the run does.

        fields: as for `rows`.
        last: begin with this many of the steps already stored.
        timeout: seconds without a new step until Timeout.
        """
        store = self._viewed
        pipeline, timeout = scanning.step_pipeline(store, fields), options.seconds(timeout)
        head = store.ring.extent()[0]
        earlier = listing.newest_ids(store, options.whole(last, "last", 0), head)
        return following.follow(lambda: self._viewed, pipeline, head, earlier, timeout)

    @explaining_shortages("find the episode")
    def episode(self, id: int, *, fields: str | Sequence[str] | None = None) -> Batch:
        """The stored steps of one episode, finished or not. `id` is the episode's, or that of any of its steps.

        fields: as for `rows`.
        """
        ids = searching.episode_ids(self._viewed, options.whole(id, "id", -(2**63), 2**63 - 1))
        return self.rows(ids=ids, fields=fields)

    @explaining_shortages("find the highest priorities")
    def highest(
        self, count: int = 10, *, fields: str | Sequence[str] | None = None, priority: str | None = None
    ) -> Batch:
        """The steps of highest priority, highest first.

        count: how many.
        fields: as for `rows`.
        priority: which of several named trees.
        """
        store = self._viewed
        tree = scanning.choose_tree(store, priority)
        pipeline = scanning.step_pipeline(store, fields, tree)
        count, given = options.whole(count, "count", 0), pipeline.read(listing.NO_IDS)
        needs_next = any(leaf.is_next and leaf.name in given for leaf in store.spec.schema.leaves)
        ids = searching.highest_ids(store, count and count + _SPARE, tree, needs_next=needs_next)
        return pipeline.read(ids[:count])

    @explaining_shortages("draw a batch")
    def sample(
        self,
        batch_size: int,
        window: Window | None = None,
        *,
        beta: float = 0.4,
        seed: int | None = None,
        fields: str | Sequence[str] | None = None,
        priority: str | None = None,
        uniform: bool = False,
        newest: int | None = None,
        where: Where | None = None,
    ) -> Batch:
        """Draw as a reader would, but leave no trace. It never waits. By priority, it reads every row's.

        batch_size, beta, where: as for `Reader.sample`.
        window, seed, fields, priority, uniform, newest: as for `Buffer.reader`.
        """
        store = self._viewed
        episode_first = isinstance(window, Transitions) and window.episode_first
        uniform = options.flag(uniform, "uniform") or episode_first or not store.spec.trees
        tree = 0 if uniform and priority is None else scanning.choose_tree(store, priority)
        pipeline, state = make_pipeline(store, window, fields, tree=tree), options.random_state(seed)
        size, beta = options.whole(batch_size, "batch_size", 1, pipeline.most_rows), options.real(beta, "beta", 0)
        eligible = check_newest(store, newest), filter_for(store, where)
        if arrays := pipeline.plan.peek(size, beta, state, -1 if uniform else tree, episode_first, *eligible):
            return pipeline.batch(arrays)
        row = "matching row" if where or newest else "row"
        raise NotFound(
            f"{store.address} has no {row} with a complete window and a positive mass that stays long enough to "
            f"be read, among {store.ring.steps():,} stored steps. Try again after more are added, or use a shorter "
            "window."
        )

    @explaining_shortages("describe the fields")
    def describe(
        self, *, fields: str | Sequence[str] | None = None, progress: bool = False
    ) -> dict[str, dict[str, Any]]:
        """For each field: dtype, shape, rows, the min, max, mean and std of its finite elements, and nan and inf.

        One of any length also has `lengths`, with their min, max and mean. Those of text count characters.

        fields: only these.
        progress: show a bar.
        """
        return statistics.describe(self._viewed, fields, options.flag(progress, "progress"))

    @explaining_shortages("check the buffer")
    def check(self, *, watch: float = 5.0, progress: bool = False) -> list[Finding]:
        """Look for damage and for the usual mistakes. Each finding is a dict: level, kind, message and cause.

        watch: the seconds for which a sampler may add nothing. 0 does not look for silent samplers.
        progress: show a bar.
        """
        store, watch = self._viewed, options.real(watch, "watch", 0)
        samplers = mistakes.Watch(store)
        return [
            *structure.check_structure(store),
            *mistakes.check_values(store, options.flag(progress, "progress")),
            *mistakes.check_priorities(store),
            *mistakes.check_budget(store),
            *samplers.findings(watch),
        ]

    def save(self, path: PathLike, *, progress: bool = False) -> Saved:
        """Write a checkpoint, atomically, while writers and learners go on.

        path, progress: as for `Buffer.save`.
        """
        return save(path, [self._viewed], {}, progress)

    def close(self) -> None:
        """Let go of the buffer's memory."""
        self._open_store = None

    def __repr__(self) -> str:
        return f"<Inspector of {self._address}>"

    def __str__(self) -> str:
        if self._open_store is None:
            return repr(self)
        return printing.buffer_text(self._address, self._viewed.spec, self._viewed.ring.steps(), self._viewed.folder)


def inspected(view: Inspector) -> Store:
    """For the commands, which show more than an Inspector promises."""
    return view._viewed
