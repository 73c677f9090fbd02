"""Batches in given shares: of fresh and replayed rows, or of several sources."""

import copy
import itertools
import math
import os
import random
import reprlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from shm_replay.errors import Closed, InvalidInput
from shm_replay.recipes.members import Member, emptied
from shm_replay.recipes.routes import Route
from shm_replay.replay import options
from shm_replay.replay.batch import STEP_IDS, Batch, batch_behind, format_of, origins_of
from shm_replay.replay.batch_ids import are_for_steps, is_for_steps
from shm_replay.replay.internal import store_read_by
from shm_replay.replay.joining import (
    Combined,
    check_alike,
    concatenate,
    concatenate_into,
    give_back,
    has_rows_of,
    is_mixture,
    select,
    stand_in,
)
from shm_replay.replay.origin import Origin
from shm_replay.replay.out import Blank, blanks_like, conform_out, shape_unknown
from shm_replay.replay.priorities import no_priorities
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.paths import Path
from shm_replay.replay.schema.values import Array, as_array
from shm_replay.replay.source import (
    Source,
    await_untaken,
    batch_size_limit,
    blanks_of,
    example_of,
    reader_behind,
    reseeded,
    why_not_take,
)
from shm_replay.replay.waiting import Waiter


def _countdown(timeout: float | None) -> Callable[[], float | None]:
    """Tells the seconds left, since one timeout covers all that a call waits for."""
    return _none if timeout is None else Waiter("a scheme", options.seconds(timeout), _none).remaining


def _none() -> None:
    return None


def _limit(timeout: float | None) -> dict[str, float]:
    """As keywords. A user's source need not take a timeout for what it is sent back, unless its caller gives one."""
    return {} if timeout is None else {"timeout": timeout}


class _Scheme:
    """After a fork it becomes a new one, as a reader does: it rounds in its own way, and the parent keeps the rows."""

    _all: ClassVar[weakref.WeakSet["_Scheme"]] = weakref.WeakSet()
    _forks = 0

    def _start(self, members: list[Member], seed: int | None) -> None:
        self._drawn_from, self._forks_before = members, _Scheme._forks
        self._random = random.Random(options.random_state(seed)).random
        self._held: list[Batch] = []  # taken by a call that then failed. Unmarked, they could be evicted unseen.
        _Scheme._all.add(self)

    @staticmethod
    def _count_fork() -> None:
        _Scheme._forks += 1

    @staticmethod
    def _part_from_parent() -> None:
        for scheme in _Scheme._all:
            scheme._random = random.Random(f"{scheme._random()} {_Scheme._forks - scheme._forks_before}").random
            scheme._held = []

    def _reseeded(self, seed: int) -> Self:
        own, *seeds = np.random.SeedSequence(seed).generate_state(1 + len(self._drawn_from), np.uint64).tolist()
        other = copy.copy(self)
        other._start(list(map(Member.reseeded, self._drawn_from, seeds)), own)
        other._held = self._held
        return other

    @property
    def closed(self) -> bool:
        """Whether any of its sources is. They remain the caller's to close."""
        return any(member.source.closed for member in self._drawn_from)


os.register_at_fork(before=_Scheme._count_fork, after_in_child=_Scheme._part_from_parent)
reseeded.register(_Scheme, _Scheme._reseeded)


class MixIn(_Scheme):
    """Batches of fresh rows, which no learner has taken, followed by replayed ones.

    reader: any source that can `take`, with any window.
    replay_ratio: the replayed share. 0 only takes, and 1 only samples.
    seed: of the rounding. The reader's own seed chooses the replayed rows.
    """

    def __init__(self, reader: Source, *, replay_ratio: float = 0.66, seed: int | None = None) -> None:
        self._start([Member(reader, "MixIn")], seed)
        self._ratio = options.real(replay_ratio, "replay_ratio", 0, 1)
        if self._ratio < 1 and (reason := why_not_take(reader)):
            raise InvalidInput(f"MixIn takes its fresh rows, but {reason}")
        self._size_name, self._most_rows = batch_size_limit(reader)
        self._removals_seen = 0

    def sample(
        self, batch_size: int, *, beta: float = 0.4, timeout: float | None = None, out: Mapping[str, Any] | None = None
    ) -> Combined:
        """Up to `batch_size` rows, with `parts` (fresh, replayed). If fresh rows are short, so is the batch.

        It waits for a fresh row, and for the buffer's min_size. If that fails, the next call has the rows it took.

        beta, timeout, out: as for `Reader.sample`, but `out` is refused, since the batch's size is not known.
        """
        if out is not None:
            raise shape_unknown("a mix-in's is short when fresh rows are")
        (member,), ratio = self._drawn_from, self._ratio
        if type(batch_size) is not int or not 0 < batch_size <= (self._most_rows or batch_size):
            batch_size = options.whole(batch_size, self._size_name, 1, self._most_rows)
        if type(beta) is not float or not 0 <= beta < math.inf:
            beta = options.real(beta, "beta", 0)
        left = _countdown(timeout)

        wanted = min(int(batch_size * (1 - ratio) + self._random()), batch_size)
        fresh = self._take(member, wanted, left) if ratio < 1 else None
        count = 0 if fresh is None else len(fresh.ids)
        replayed = batch_size - count
        if count < wanted:
            replayed = min(int(count * ratio / (1 - ratio) + self._random()), replayed)
        old = None
        if replayed:
            old = member.checked(member.source.sample(replayed, beta=beta, timeout=left()))
        assert member.nothing is not None
        parts = (member.nothing if fresh is None else fresh, member.nothing if old is None else old)
        if not member.is_known:
            check_alike(parts, "MixIn")
        batch = Combined(concatenate(parts), parts, lender=self._held)
        if fresh is not None:
            del self._held[0]
        return batch

    def _take(self, member: Member, wanted: int, left: Callable[[], float | None]) -> Batch | None:
        """Up to `wanted` fresh rows. They stay first in `_held` until the batch is made."""
        source, held = member.source, self._held
        if (reader := reader_behind(source)) is not None:
            self._drop_removed(reader)
        if not held and not (wanted and member.nothing is not None):
            # Even if rounding left no place for a fresh row, wait for one, or an idle buffer would be replayed freely.
            if reader is not None:
                await_untaken(reader, left())
                return None
            held.append(member.checked(source.take(1, at_least=1, timeout=left())))
        missing = wanted - sum(batch.size for batch in held) if held else wanted
        if missing > 0:
            count = min(missing, member.capacity)
            more = member.checked(source.take(count, at_least=0 if held else 1, timeout=left()))
            if not held or more.size:
                held.append(more)
        if len(held) > 1:
            held[:] = [concatenate(held)]
        if missing < 0:
            first = np.arange(held[0].size) < wanted
            held[:] = select(held[0], first), select(held[0], ~first)
        return held[0]

    def _drop_removed(self, reader: Reader) -> None:
        """After a removal, a held row that is gone may have been among those, and is not to be delivered."""
        if (removals := store_read_by(reader).ring.steps_removed()) == self._removals_seen:
            return
        kept = [select(batch, np.isin(batch.ids, reader.read(batch.ids).ids)) for batch in self._held]
        self._held[:], self._removals_seen = [batch for batch in kept if batch.size], removals

    def update_priorities(self, ids: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """Set the priorities of fresh and replayed rows alike.

        ids, priorities, timeout: as for `Reader.update_priorities`.
        """
        return int(self._drawn_from[0].source.update_priorities(ids, priorities, **_limit(timeout)))

    def acknowledge(self, batch: Any) -> int:
        """Acknowledge the fresh rows of a `batch` that it drew, as `Reader.acknowledge` does."""
        whole, source = batch_behind(batch), self._drawn_from[0].source
        if not (isinstance(whole, Combined) and len(whole.parts) == 2 and not is_mixture(whole)):
            raise InvalidInput(f"acknowledge() takes a batch that this MixIn drew, but got {reprlib.repr(batch)}.")
        if not hasattr(source, "acknowledge"):
            raise InvalidInput(f"{reprlib.repr(source)} has no acknowledge(). Give MixIn a reader.")
        return int(source.acknowledge(whole.parts[0]))

    def annotate(self, ids: Any, /, *, timeout: float | None = None, **values: Any) -> int:
        """Write to fresh and replayed rows alike.

        ids, values, timeout: as for `Reader.annotate`.
        """
        return int(_annotating(self._drawn_from[0])(ids, **_limit(timeout), **values))


def _annotating(member: Member) -> Any:
    if not hasattr(member.source, "annotate"):
        raise InvalidInput(f"{reprlib.repr(member.source)} has no annotate(). Annotate through a reader of its buffer.")
    return member.source.annotate


class Mixture(_Scheme):
    """Batches from several sources, such as a reader for each buffer. Their fields and windows must be alike.

    readers: the sources.
    shares: each one's part of a batch, relative to their sum; equal by default.
    seed: of the rounding, which keeps each share's mean and the batch's size.
    """

    def __init__(
        self, readers: Iterable[Source], *, shares: Iterable[float] | None = None, seed: int | None = None
    ) -> None:
        members = [Member(source, "Mixture") for source in (readers if isinstance(readers, Iterable) else [readers])]
        if not members:
            raise InvalidInput("Mixture got no readers. Pass a list with one for each buffer.")
        if shares is None:
            shares = [1.0] * len(members)
        sizes = [options.real(share, "a share", 0, 1e300) for share in shares] if isinstance(shares, Iterable) else []
        if len(sizes) != len(members) or not sum(sizes):
            raise InvalidInput(
                f"shares must be a list of {len(members)} numbers, one for each reader and not all 0, "
                f"but got {reprlib.repr(shares)}."
            )
        sums = list(itertools.accumulate(sizes))
        self._bounds = [total / sums[-1] for total in sums]
        self._start(members, seed)
        self._are_known = all(member.is_known for member in members)
        if examples := [member.nothing for member in members if member.nothing is not None]:
            check_alike(examples, "Mixture")
            concatenate(examples)  # refuses unequal types and shapes now, not at some later batch

    def sample(
        self, batch_size: int, *, beta: float = 0.4, timeout: float | None = None, out: Mapping[str, Any] | None = None
    ) -> Combined:
        """`batch_size` rows, or fewer if a mix-in's are short, with one of `parts` for each source.

        Weights are each buffer's own.

        out: as a reader's. The parts keep arrays of their own.

        beta, timeout: as for `Reader.sample`.
        """
        batch_size, left = options.whole(batch_size, "batch_size", 1), _countdown(timeout)
        arrays = None if out is None else self._arrays_to_fill(out, batch_size)
        offset = self._random()  # one for all bounds, so that the counts add up
        parts: list[Any] = []
        start = 0
        try:
            for member, bound in zip(self._drawn_from, self._bounds, strict=True):
                end = min(int(batch_size * bound + offset), batch_size)
                if end == start:
                    parts.append(member.nothing)
                else:
                    parts.append(member.source.sample(end - start, beta=beta, timeout=left()))
                    member.checked(parts[-1])
                start = end
            if not self._are_known:
                drawn = [part for part in parts if part is not None]
                check_alike(drawn, "Mixture")
                parts = [stand_in(drawn[0]) if part is None else part for part in parts]
            return Combined(concatenate_into(parts, arrays) if arrays else concatenate(parts), tuple(parts), True)
        except BaseException:
            give_back(parts)
            raise

    @cached_property
    def _example(self) -> Batch | None:
        """If every source's batches have a fixed shape."""
        return example_of(self) if all(blanks_of(member.source, 1) for member in self._drawn_from) else None

    def _blanks(self, rows: int) -> list[Blank] | None:
        return None if self._example is None else blanks_like(self._example, rows)

    def _arrays_to_fill(self, out: Any, rows: int) -> dict[Path, Array]:
        if not (blanks := self._blanks(rows)):
            raise shape_unknown(
                "this Mixture draws Episodes or values of any length, or from a mix-in or a source of your own"
            )
        return conform_out(out, blanks)

    def update_priorities(self, batch: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """Send each row's priority to its source, passing over uniform ones. Returns how many were applied.

        batch: one that it drew. Ids will not do, as two buffers can use the same.
        priorities, timeout: as for `Reader.update_priorities`.
        """
        left, verb = _countdown(timeout), "update_priorities"
        (ids, routes), updates = self._routes(batch, verb), []
        if is_for_steps(batch, priorities):
            ids, routes = _of_steps(batch, routes)
        for route in routes:  # all are checked before any is written
            if checked := [route.priorities(origin, priorities, ids) for origin in route.origins if origin.trees]:
                update = route.member.source.update_priorities
                updates.append((update, route, checked[0]))
                if route.is_doubtful:
                    update(emptied(route.part), np.empty(0), **_limit(left()))
        if not updates:
            each = [member.origins for member in self._innermost()]
            if all(each) and not any(origin.trees for origins in each for origin in origins):
                raise no_priorities(f"each of {', '.join(origins[0].address for origins in each)}", verb)
        return sum(
            update(route.rows(ids), values, **_limit(left())) for update, route, values in updates if route.part.size
        )

    def annotate(self, batch: Any, /, *, timeout: float | None = None, **values: Any) -> int:
        """Send each row's values, or each step's, to its source. Returns how many were still stored.

        batch: one that it drew. Ids will not do, as two buffers can use the same.
        values, timeout: as for `Reader.annotate`.
        """
        left, (ids, routes), updates = _countdown(timeout), self._routes(batch, "annotate"), []
        for origin in dict.fromkeys(origin for route in routes for origin in route.origins):
            values = origin.by_name(values)
        if any(are_for_steps(batch, origin, values) for route in routes for origin in route.origins):
            ids, routes = _of_steps(batch, routes)
        for route in routes:
            if checked := [origin.conform_annotations(values, route.own & (ids != -1)) for origin in route.origins]:
                shaped = {name: route.shaped(each) for name, each in checked[0].items()}
                updates.append((annotate := _annotating(route.member), route, shaped))
                if route.is_doubtful:
                    nothing = {name: each[route.own][:0] for name, each in checked[0].items()}
                    annotate(emptied(route.part), **_limit(left()), **nothing)
        return sum(
            annotate(route.rows(ids), **_limit(left()), **shaped)
            for annotate, route, shaped in updates
            if route.part.size
        )

    def _innermost(self) -> Iterator[Member]:
        for member in self._drawn_from:
            yield from member.source._innermost() if type(member.source) is Mixture else [member]

    def _routes(self, given: Any, verb: str) -> tuple[Array, list[Route]]:
        try:
            if (batch := batch_behind(given)) is None:
                raise LookupError("an id alone does not say which buffer it is from")
            if given is not batch and isinstance(batch, Combined) and not has_rows_of(given, batch):
                raise LookupError("its rows have been rearranged since")
            routes = list(self._split(batch))
        except LookupError as reason:
            raise InvalidInput(
                f"a Mixture's {verb}() takes a batch that it drew, but got {reprlib.repr(given)}: {reason}. "
                "Pass the whole batch to the source that drew it."
            ) from None
        if self.closed:
            raise Closed("a source of this Mixture is closed. Make another Mixture of open ones.")
        return as_array(given.ids), routes

    def _split(self, batch: Batch, own: Array | None = None, member: Member | None = None) -> Iterator[Route]:
        """`batch` is the whole, or the part of it at `own`. `member` drew it, if that is known."""
        if member is not None and type(member.source) is Mixture:
            yield from member.source._split(batch, own)
        elif member is None and isinstance(batch, Combined):
            members = self._drawn_from if is_mixture(batch) else [None] * len(batch.parts)
            if len(members) != len(batch.parts):
                raise LookupError(f"it has {len(batch.parts)} parts, and this Mixture {len(members)} sources")
            source = batch.source
            if own is not None:
                source, inner = np.full(own.shape, -1), source
                source[own] = inner.reshape(-1)
            for place, part in enumerate(batch.parts):
                yield from self._split(part, source == place, members[place])
        elif origins := origins_of(batch):  # else it stands in for a source that had not yet been drawn from
            member = member or self._drawer_of(batch)
            if member.is_known and not member.has_drawn_from(batch):
                raise LookupError(f"it has rows of {_addresses(origins)} for {_addresses(member.origins)}")
            own = np.ones(batch.ids.shape, bool) if own is None else own
            yield Route(member, batch, own, member.origins if member.is_known else origins)

    def _drawer_of(self, batch: Batch) -> Member:
        """For a batch that a member drew alone. Of several readers of its buffer, the one with the same tree."""
        origin = origins_of(batch)[0]
        trees = {
            each.tree: member
            for member in self._innermost()
            for each in member.origins
            if each.buffer == origin.buffer and member.has_drawn_from(batch)
        }
        if origin.tree not in trees and len(trees) != 1:
            raise LookupError(f"{'several' if trees else 'none'} of its sources read {origin.address}")
        return trees.get(origin.tree) or next(iter(trees.values()))


def _of_steps(given: Any, routes: list[Route]) -> tuple[Array, list[Route]]:
    batch = batch_behind(given)
    assert batch is not None
    return as_array(given[STEP_IDS]), [route.of_steps(given, format_of(batch)) for route in routes]


def _addresses(origins: list[Origin]) -> str:
    return " and ".join(dict.fromkeys(origin.address for origin in origins))


blanks_of.register(Mixture, Mixture._blanks)


@example_of.register
def _(scheme: _Scheme) -> Batch | None:
    if not all(member.is_known for member in scheme._drawn_from):
        return None
    parts: Any = tuple(member.nothing for member in scheme._drawn_from) * (2 if isinstance(scheme, MixIn) else 1)
    return Combined(concatenate(parts), parts, isinstance(scheme, Mixture))
