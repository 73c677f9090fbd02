"""A sampler's handle on a buffer. `add` and `extend` are the core's, with no Python in between."""

from collections.abc import Callable
from typing import Any, Literal, NoReturn

import numpy as np

from shm_replay._core import native
from shm_replay.closing import Closing
from shm_replay.errors import Closed, InvalidInput, NoSpace, quoted
from shm_replay.replay import options
from shm_replay.replay.priorities import conform_for_trees
from shm_replay.replay.schema.values import Array, Shape, conform_ids
from shm_replay.replay.store import LEFT_ROWS, Store, log
from shm_replay.replay.waiting import Waiter
from shm_replay.replay.write.form import Form, Prepared
from shm_replay.shm.disks import disk_failure

MAX_STREAMS = 65_536


class Writer(native.Writer, Closing):
    """Stores rows. Only a rate limit or back-pressure makes it wait. Get one from `Buffer.writer`."""

    # A subclass that sends rows elsewhere overrides the core's three ways to the ring: `_commit` (of prepared rows),
    # `_suggest` (priorities) and `_cut`. `add` and `extend` then prepare their rows, and call its `_commit`.
    _form_type = Form

    def __init__(
        self,
        store: Store,
        *,
        streams: int | None = None,
        on_gap: Literal["refuse", "cut"] = "refuse",
        timeout: float | None = None,
    ) -> None:
        self._timeout = options.seconds(timeout)
        self._store: Store | None = store
        self._address, self._spec = store.address, store.spec
        self._streams = None if streams is None else options.whole(streams, "streams", 1, MAX_STREAMS)
        self._every_stream = np.ones(self._streams or 1, bool)
        cuts_at_gaps = options.one_of(on_gap, "on_gap", ["refuse", "cut"]) == "cut"
        self._form, relays = self._form_type(store.spec.schema), type(self)._commit is not Writer._commit
        super().__init__(store.ring, self._form, self._address, self._streams or 0, cuts_at_gaps, relays)

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Give stored rows a sampler's own estimate, and return how many ids still named their row.

        `priorities` serve every tree, or map the names of trees to theirs. Ids of -1 are skipped. Never waits.

        ids: as `add` or `extend` gave them.
        """
        verb = "update_priorities"
        ids = conform_ids(ids, self._address, verb)
        stored = np.asarray(ids != -1)
        each = conform_for_trees(priorities, self._spec.trees, self._address, verb, ids.shape, stored)
        return self._suggest(ids[stored], [None if values is None else values[stored] for values in each])

    def end_episode(self, *, active: Any = None) -> None:
        """Cut the open episode of every stream, or of those true in `active`. It then counts as truncated."""
        if not self._spec.episodic:
            raise InvalidInput(f"{self._address} has no episodes to end. Create it with episodic=True.")
        chosen = self._every_stream
        if active is not None:
            leading = () if self._streams is None else (self._streams,)
            chosen = self._form.convert(self._address, "end_episode", native.ACTIVE_OPTION, active, leading, None)
            chosen = chosen.reshape(-1)
        self._cut(chosen)

    def close(self) -> None:
        """Cut the open episodes and give up the handle."""
        self._close()
        self._store = None

    def __reduce__(self) -> NoReturn:
        raise InvalidInput("a Writer cannot be pickled. Send the Buffer, and call its writer() in the other process.")

    def __repr__(self) -> str:
        return f"<{'closed ' if self.closed else ''}Writer of {self._address}>"

    # The core calls the rest, for what it does not handle itself.

    def _convert_priority(self, verb: str, value: Any, leading: Shape, active: Array | None) -> list[Array | None]:
        return conform_for_trees(value, self._spec.trees, self._address, verb, leading, active)

    def _fail(self, status: int, row: int, column: int, error_number: int) -> NoReturn:
        if status == native.GAP:
            raise self._gap(row, self._spec.schema.columns[column].name)
        if status == native.NO_SLOT:
            raise NoSpace(
                f"every slot of {self._address} is being written by another writer; {row} rows of this call were "
                "stored. Raise the capacity (or variable_bytes) well above the number of writers."
            )
        if status == native.DISK_ERROR:
            raise disk_failure(self._open_store().folder, error_number, f"{row} rows of this call were stored.")
        if status == native.TOO_LONG:
            raise self._too_long(row, self._spec.schema.columns[column].name)
        if status == native.NEVER_FITS and row:
            raise NoSpace(
                f"under back-pressure, {self._address} can never make room for this call: it needs {row:,} bytes in "
                f"one piece, and variable_bytes={self._spec.variable_bytes:,} must also hold the unfinished episodes. "
                "Nothing was stored. Add fewer at a time, end episodes sooner, or raise variable_bytes."
            )
        if status == native.NEVER_FITS:
            raise NoSpace(
                f"under back-pressure, {self._address} can never make room for this call: with the unfinished "
                f"episodes it needs more than the capacity of {self._spec.capacity:,} rows. Nothing was stored. "
                "Add fewer at a time, end episodes sooner, or raise the capacity to hold one from every stream."
            )
        if status == native.TOO_LARGE and (limit := self._spec.rate_limit):
            raise InvalidInput(
                f"{row:,} steps in one call could deadlock under the rate limit of {self._address}, which allows "
                f"{limit._most_steps:,}. Add fewer at a time, or raise the tolerance."
            )
        raise self._open_store().failure(status, error_number)

    def _too_long(self, size: int, name: str) -> InvalidInput:
        spec, most = self._spec, self._open_store().ring.most_row_bytes
        if size <= most:
            limit, remedy = f"a value has at most {native.MAX_VALUE_BYTES:,}", "split it over several rows"
        else:
            whose = "each of a reservoir's rows" if spec.eviction == "reservoir" else "one row"
            limit = f"variable_bytes={spec.variable_bytes:,} allows {whose} {most:,}"
            remedy = "shorten it, or raise variable_bytes"
        return InvalidInput(
            f'a row for {self._address} has {size:,} bytes, most of them in "{name}", but {limit}. '
            f"Nothing was stored: {remedy}."
        )

    def _report_shortage(self) -> None:
        if self._store and (shortage := self._store.budget_shortage()):
            log.warning("%s", shortage)

    def _miss_manager(self) -> None:
        self._open_store().miss_manager()

    def _open_store(self) -> Store:
        if self._store is None or self.closed:
            raise Closed(f"this writer of {self._address} is closed. Open another with buffer.writer().")
        return self._store

    def _waiter(self, _: None) -> Callable[[int, int, int], None]:
        store = self._open_store()
        waiter = Waiter(f"a writer of {self._address}", self._timeout, store.manager_is_gone)

        def awaited(status: int) -> str:
            if status == native.NO_ROOM:
                hint = f"; {LEFT_ROWS}" if store.ring.leaves_rows() else ""
                takers = f"the consumers {quoted(self._spec.consumers)}" if self._spec.consumers else "learners"
                hint += "; rows that are held need acknowledging" if self._spec.consumers else ""
                hint += "; the capacity or variable_bytes is used up" if self._spec.variable_bytes else ""
                return f"{takers} to take the oldest {self._spec.back_pressure} (back-pressure{hint})"
            return f"learners, under {store.pace()}"

        return lambda status, counted, amount: waiter.listen(lambda: awaited(status), store.ring, counted, amount)

    def _gap(self, row: int, name: str) -> InvalidInput:
        step, stream = divmod(row, self._streams or 1)
        place = (f" in row {step}" if step else "") + ("" if self._streams is None else f" of stream {stream}")
        return InvalidInput(
            f'field "{name}" of {self._address}{place} differs from the previous step\'s "next_{name}", though that '
            "step did not end the episode. The usual causes: the environment was reset without terminated or "
            "truncated being set, a normaliser moved between the two, or an array was reused in place. "
            'Call writer.end_episode() before such a step, or use writer(on_gap="cut").'
        )


def prepare(writer: Writer, verb: str, row: Any, priority: Any = None, active: Any = None) -> Prepared:
    """The first half of `add` or `extend`: convert the rows, and refuse what that call would. Stores nothing."""
    return writer._prepare(verb == "extend", row, priority=priority, active=active)


def commit(writer: Writer, prepared: Prepared) -> Any:
    """The second half: store what this writer has prepared, and return the ids. It can be repeated after a Timeout."""
    return writer._commit(prepared)
