"""The half of a reader that makes batches."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.closing import Closing
from shm_replay.errors import Closed, InvalidInput, choices, quoted
from shm_replay.replay import options
from shm_replay.replay.batch import Batch
from shm_replay.replay.joining import concatenate, select
from shm_replay.replay.origin import which_tree
from shm_replay.replay.out import blanks_like, conform_out
from shm_replay.replay.priorities import unknown_tree
from shm_replay.replay.read.filters import Filters, Where
from shm_replay.replay.read.listing import all_ids
from shm_replay.replay.read.pipeline import MAX_BATCH_ROWS, EpisodePipeline, Pipeline, make_pipeline
from shm_replay.replay.schema.values import conform_ids
from shm_replay.replay.store import LEFT_ROWS, Store
from shm_replay.replay.waiting import Waiter
from shm_replay.replay.windows import Transitions, Window
from shm_replay.shm.shortages import shortage


def check_newest(store: Store, newest: int | None) -> int:
    """For the core, to which 0 is all rows."""
    if newest is None:
        return 0
    if store.spec.eviction == "reservoir":
        raise InvalidInput(f"{store.address} is a reservoir, whose rows have no order. Leave newest= out.")
    return min(options.whole(newest, "newest", 1), store.spec.capacity)


class ReadHandle(native.Reader, Closing):
    """Draws, takes and reads batches through one window."""

    def __init__(
        self,
        store: Store,
        window: Window | None,
        *,
        seed: int | None,
        fields: str | Sequence[str] | None,
        priority: str | None,
        uniform: bool,
        replace: bool,
        include_newest: bool,
        normalize: Literal["tree", "batch"],
        threads: int = 1,
        newest: int | None = None,
        where: Where | None = None,
        consumer: str | None = None,
        acknowledge: bool = False,
    ) -> None:
        self._address, self._spec = store.address, store.spec
        episode_first = isinstance(window, Transitions) and window.episode_first
        uniform = options.flag(uniform, "uniform") or episode_first or not store.spec.trees
        self._tree = self._choose_tree(priority, uniform)
        self._distinct = not options.flag(replace, "replace")
        self._includes_newest = options.flag(include_newest, "include_newest")
        if self._distinct and (not uniform or episode_first):
            raise InvalidInput(
                f"replace=False needs every row of {self._address} to be equally likely. "
                "Pass uniform=True, and do not draw episode first."
            )
        threads = options.whole(threads, "threads", 1, native.MAX_THREADS)
        pipeline = make_pipeline(store, window, fields, tree=self._tree, threads=threads)
        self._parts: tuple[Store, Pipeline] | None = store, pipeline
        self._filters: Filters | None = Filters(store, where, pipeline.walk.get("needed", ()))
        self._newest = check_newest(store, newest)
        self._consumer, self._acknowledges = consumer, options.flag(acknowledge, "acknowledge")
        consumer_place = self._choose_consumer()
        self._cannot_take = self._why_not_take(pipeline)
        self._most_rows = pipeline.most_rows
        if self._distinct:
            self._most_rows = min(self._most_rows, self._newest or store.spec.capacity)
        super().__init__(
            store.ring,
            options.random_state(seed),
            self._tree,
            uniform,
            self._distinct,
            self._includes_newest,
            episode_first,
            options.one_of(normalize, "normalize", ["tree", "batch"]) == "batch",
            self._newest,
            consumer_place,
            self._acknowledges,
        )

    def _choose_consumer(self) -> int:
        name, known = self._consumer, self._spec.consumers
        if name is None and not self._acknowledges:
            return 0
        if isinstance(name, str) and name in known:
            return known.index(name)
        problem = "acknowledge=True needs a consumer" if name is None else f"there is no consumer {name!r}"
        remedy = choices(str(name), known, "consumers") if known else "Create it with consumers=[...], and name one."
        raise InvalidInput(f"on {self._address}, {problem}. {remedy}")

    def _choose_tree(self, name: str | None, uniform: bool) -> int:
        trees = list(self._spec.trees)
        if name is not None:
            if name not in trees:
                raise unknown_tree(name, self._spec.trees, self._address)
            return trees.index(name)
        if len(trees) > 1 and not uniform:
            raise which_tree(self._address, self._spec.trees)
        return 0 if len(trees) == 1 else -1

    def sample(
        self,
        batch_size: int,
        *,
        beta: float = 0.4,
        timeout: float | None = None,
        out: Mapping[str, Any] | None = None,
        where: Where | None = None,
    ) -> Batch:
        """Draw a batch, waiting until the buffer has `min_size` steps and something can be drawn.

        batch_size: how many rows, or windows.
        beta: the exponent of the importance weights.
        timeout: seconds until Timeout. 0 polls.
        out: arrays or CPU tensors to fill, nested as the batch is. The batch then shares their memory.
        where: draw only steps whose scalar fields, annotations and `has_*` flags all match. Each name maps to a
            value, or to an inclusive range (low, high) with None for an open end.
        """
        _, pipeline = self._parts or self._closed()
        filters = self._filters or self._closed()
        passing = filters.usual if where is None else filters.with_also(where)
        if type(batch_size) is not int or not 0 < batch_size <= self._most_rows:
            batch_size = options.whole(batch_size, self._batch_size_name(), 1, self._most_rows)
        if type(beta) is not float or not 0 <= beta < math.inf:
            beta = options.real(beta, "beta", 0)
        if timeout is not None:
            timeout = options.seconds(timeout)
        given = None if out is None else pipeline.arrays_to_fill(out)
        try:
            if (arrays := self._sample(pipeline.plan, batch_size, beta, timeout, given, passing)) is None:
                conform_out(out, blanks_like(self.read([]), batch_size) or [])  # says why the core would not have it
            assert arrays is not None
            return pipeline.batch(arrays)
        except MemoryError as error:
            raise shortage(f"draw {batch_size:,} rows of {self._address}") from error

    def _batch_size_name(self) -> str:
        if self._most_rows == MAX_BATCH_ROWS:
            return "batch_size"
        limits = {self._newest: "newest, as replace=False", self._spec.capacity: "the capacity, as replace=False"}
        limit = limits.get(self._most_rows, "this machine's memory")
        return f"batch_size, which is limited by {limit},"

    def take(
        self, count: int, *, at_least: int | None = None, timeout: float | None = None, where: Where | None = None
    ) -> Batch:
        """The `count` oldest windows not yet taken, by this consumer. They stay stored, and min_size is ignored.

        at_least: return as soon as this many are there, with up to `count`. 0 never waits for rows.
        timeout: seconds until Timeout.
        where: as for `sample`. The others stay untaken.
        """
        _, pipeline = self._parts or self._closed()
        filters = self._filters or self._closed()
        passing = filters.usual if where is None else filters.with_also(where)
        count = options.whole(
            count, "count, which cannot exceed the capacity,", 1, min(self._most_rows, self._spec.capacity)
        )
        least = count if at_least is None else options.whole(at_least, "at_least", 0, count)
        if self._cannot_take:
            raise InvalidInput(self._cannot_take)
        waiter = self._new_waiter(options.seconds(timeout))
        parts: list[Batch] = []
        have = head_start = losses = 0
        try:
            while True:
                wanted = count - have
                found = self._find(
                    pipeline.plan, wanted + head_start, max(least - have, 0), waiter.remaining(), passing
                )
                batch = pipeline.read(found := found[-wanted:] if head_start else found, passing)
                # Under back-pressure, rows go only once they are taken, so a short batch means a rival.
                is_contested = self._spec.back_pressure and batch.size < len(found)
                won = not is_contested and self._mark(pipeline.plan, batch.ids, waiter.remaining())
                if won is not False:  # else another learner was first
                    parts.append(batch if won is True else select(batch, won > 0))
                    have += parts[-1].size
                    if parts[-1].size == len(found):
                        return concatenate(parts)
                    # Writers evicted some as we copied them. If that goes on, we leave them the oldest.
                    head_start = min(2 * head_start + len(found) * (losses > 0), self._spec.capacity // 2)
                    losses += 1
                waiter.retry(lambda: "rows that stay stored and untaken for long enough to be taken")
        except BaseException as error:
            with contextlib.suppress(Closed):
                for part in parts:
                    self._unmark(pipeline.plan, part.ids)
            if type(error) is MemoryError:
                raise shortage(f"take {count:,} rows of {self._address}") from error
            raise

    def _await_untaken(self, timeout: float | None) -> None:
        """Wait until there is a row to take, and leave it."""
        _, pipeline = self._parts or self._closed()
        self._find(pipeline.plan, 1, 1, timeout, (self._filters or self._closed()).usual)

    def _why_not_take(self, pipeline: Pipeline) -> str | None:
        spec, walk = self._spec, pipeline.walk
        by_episodes = isinstance(pipeline, EpisodePipeline)
        if spec.eviction == "reservoir":
            return f"{self._address} is a reservoir, whose rows have no order to be taken in. Use sample()."
        if spec.consumers and self._consumer is None:
            return f"{self._address} has the consumers {quoted(spec.consumers)}. Name one with reader(consumer=...)."
        if spec.back_pressure and by_episodes != (spec.back_pressure == "episodes"):
            remedy = 'create it with back_pressure="episodes"' if by_episodes else "read it through sr.Episodes()"
            return f"{self._address} has back-pressure for {spec.back_pressure}, so take those, or {remedy}."
        looks_back = walk.get("before") or walk["frames"] > 1 or walk.get("from_start") or walk.get("stride", 1) > 1
        if spec.back_pressure == "steps" and looks_back:
            return (
                f"back-pressure lets writers evict each step of {self._address} once it is taken, and only then, so "
                "take() cannot serve frame stacks, burn-in or a stride. Take episodes, or drop back_pressure."
            )
        return None

    def read(self, ids: Any) -> Batch:
        """The windows of these steps, in this order, less those that are gone or incomplete.

        It is no draw: it never waits, counts no hits, and its weights are 1.

        ids: as `ids` or a writer gave them.
        """
        _, pipeline = self._open_parts()
        return pipeline.read(conform_ids(ids, self._address, "read").reshape(-1))

    def ids(self, *, where: Where | None = None) -> NDArray[np.int64]:
        """The ids of all stored steps, or of those that match, oldest first.

        where: as for `sample`.
        """
        store, _ = self._open_parts()
        return all_ids(store, (self._filters or self._closed()).for_listing(where))

    def _open_parts(self) -> tuple[Store, Pipeline]:
        """For the calls that go on working after the run has ended."""
        store, pipeline = self._parts or self._closed()
        if store.ring.was_freed():
            raise store.failure(native.CLOSED, 0)
        store.check_manager()
        return store, pipeline

    def close(self) -> None:
        """Give up the handle. A call that another thread is waiting in ends in Closed."""
        self._close()
        self._parts = self._filters = None

    def __reduce__(self) -> NoReturn:
        raise InvalidInput("a Reader cannot be pickled. Send the Buffer, and call its reader() in the other process.")

    def __repr__(self) -> str:
        return f"<{'closed ' if self.closed else ''}Reader of {self._address}>"

    def _closed(self) -> NoReturn:
        raise Closed(f"this reader of {self._address} is closed. Open another with buffer.reader().")

    def _new_waiter(self, timeout: float | None) -> Waiter:
        store, _ = self._parts or self._closed()
        return Waiter(f"a reader of {self._address}", timeout, store.manager_is_gone)

    def _awaited(self, status: int, passing: native.Filter | None) -> str:
        store, pipeline = self._parts or self._closed()
        if status == native.TOO_EARLY:
            return f"samplers, under {store.pace()}"
        if status == native.LOCKED:
            return store.lock_holder()
        steps = store.ring.steps()
        if status == native.TOO_FEW:
            return f"min_size: {steps:,} of {self._spec.min_size:,} steps are stored"
        asked, among = passing.text if passing else "", f"among {steps:,} stored steps"
        needed = [leaf.name for leaf in self._spec.annotation_leaves if leaf.column in pipeline.walk.get("needed", ())]
        among += f" (a window needs the annotation {quoted(needed)} for each step)" if needed else ""
        if status == native.ALL_TAKEN:
            if self._spec.back_pressure:
                room = "the capacity or variable_bytes" if self._spec.variable_bytes else "the capacity"
                remedy = "acknowledge what was taken, " * self._acknowledges + f"take fewer or raise {room}"
                among += f" ({LEFT_ROWS if asked else f'if writers wait too, {remedy}'})"
            return f"enough complete windows that are not yet taken{asked and f' and match where={asked}'}, {among}"
        rows = "enough different rows" if self._distinct else "a row"
        rows += f" of the newest {self._newest:,}" * bool(self._newest) + f" matching where={asked}" * bool(asked)
        return f"{rows} with a complete window and a positive mass, {among}"

    # The core calls the rest.

    def _waiter(self, timeout: float | None, passing: native.Filter | None = None) -> Callable[[int, int, int], None]:
        store, _ = self._parts or self._closed()
        waiter = self._new_waiter(timeout)

        def wait(status: int, counted: int, amount: int) -> None:
            if status == native.LOCKED:  # the core has already slept on the semaphore
                waiter.pause(lambda: self._awaited(status, passing), rest=False)
            else:
                waiter.listen(lambda: self._awaited(status, passing), store.ring, counted, amount)

        return wait

    def _miss_manager(self) -> None:
        store, _ = self._parts or self._closed()
        store.miss_manager()

    def _fail(self, status: int, row: int, column: int, error_number: int) -> NoReturn:
        if self._parts is None or self.closed:
            self._closed()
        if status == native.TOO_LARGE and (limit := self._spec.rate_limit):
            raise InvalidInput(
                f"a batch above the tolerance of {limit.tolerance:g} could deadlock under the rate limit of "
                f"{self._address}. Sample fewer at a time, or raise the tolerance."
            )
        raise self._parts[0].failure(status, error_number)
