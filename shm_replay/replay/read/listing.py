"""Which steps a ring holds. It takes no lock, and works in pieces, between which Ctrl-C and other threads get in."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.replay.batch import Batch
from shm_replay.replay.read.interrupting import interruptibly
from shm_replay.replay.read.pipeline import Pipeline
from shm_replay.replay.store import Store

Ids: TypeAlias = NDArray[np.int64]

PIECE_SLOTS = 1 << 15
PIECE_BYTES = 1 << 20
NO_IDS: Ids = np.empty(0, np.int64)


def piece_rows(pipeline: Pipeline) -> int:
    return max(PIECE_BYTES // pipeline.usual_row_bytes, 1)


def read_in_pieces(
    pipeline: Pipeline, ids: Ids, rows: int | None = None, passing: native.Filter | None = None
) -> Iterator[Batch]:
    """Batches of up to so many rows, by default few enough for the cache. None is empty."""
    rows = rows or piece_rows(pipeline)
    for start in range(0, len(ids), rows):
        if (batch := pipeline.read(ids[start : start + rows], passing)).size:
            yield batch


def in_slots(store: Store, tickets: Ids) -> Ids:
    """The id in each ticket's slot, or 0. It is negated if the row was removed, or only holds last `next_*` values."""
    return native.scan_slots(store.ring, tickets)


def steps_between(store: Store, first: int, end: int, passing: native.Filter | None = None) -> Iterator[Ids]:
    """The steps in the slots of these tickets, or those of them that pass a filter."""
    for start in range(first, end, PIECE_SLOTS):
        ids = np.empty(min(end - start, PIECE_SLOTS), np.int64)
        yield ids[len(ids) - native.scan_steps(store.ring, start, ids, passing) :]


def tickets_in_use(store: Store) -> tuple[int, int]:
    """The first ticket and the head, between which all stored steps lie."""
    head, span, _, _ = store.ring.extent()
    if store.spec.variable_bytes:
        # A byte budget empties the oldest slots, so the steps usually lie just behind the head. Their count tells.
        reach = 2 * store.ring.steps() + 256
        while 2 * reach < span:
            found, oldest, removed = 0, head, store.ring.steps_removed()
            for ids in steps_between(store, head - reach, head):
                found, oldest = found + len(ids), int(ids.min(initial=oldest))
            stored = store.ring.steps() + store.ring.steps_removed() - removed  # some that were found may have gone
            if found + store.ring.extent()[0] - head >= stored:
                return max(head - reach, oldest), head
            reach *= 4
    return head - span, head


def id_pieces(store: Store, passing: native.Filter | None = None) -> Iterator[Ids]:
    """The stored steps, slot by slot from the oldest."""
    return steps_between(store, *tickets_in_use(store), passing)


def all_ids(store: Store, passing: native.Filter | None = None) -> Ids:
    """The stored steps, oldest first."""
    first, head = tickets_in_use(store)
    ids, start, is_sorted = np.empty(head - first, np.int64), head - first, head - first > PIECE_SLOTS
    # From the head back, so that no stream that is being written shows a gap.
    for end in range(head, first, -PIECE_SLOTS):
        slots, later = min(end - first, PIECE_SLOTS), start
        start -= native.scan_steps(store.ring, end - slots, ids[start - slots : start], passing)
        if is_sorted:
            piece = ids[start : later + 1]
            is_sorted = bool((piece[:-1] < piece[1:]).all())
    ids = ids[start:]
    if not is_sorted:
        # A ring's ids come in a few ascending runs, which the stable sort only has to merge.
        interruptibly(lambda: ids.sort(kind="stable" if store.spec.eviction == "fifo" else None), len(ids))
    return ids


def newest_ids(store: Store, count: int, before: int = native.VALUE_BITS) -> Ids:
    """The newest steps of those whose ids are below `before`, oldest first."""
    if not count:
        return NO_IDS
    if 2 * count > store.ring.steps():
        ids = all_ids(store)
        return ids[: ids.searchsorted(before)][-count:]
    parts, held, sure, floor = [NO_IDS], 0, 0, 0
    for found, ceiling in _backwards(store, 2 * count + 16):
        parts.append(steps := found[(found > floor) & (found < before)])
        held, sure = held + len(steps), sure + int(np.count_nonzero(steps >= ceiling))
        if sure >= count:
            break
        if held > 2 * count + PIECE_SLOTS:  # so that memory follows the count
            parts, held = [_highest(parts, count)], count
            floor = parts[0][0]
    return _highest(parts, count)


def _highest(parts: list[Ids], count: int) -> Ids:
    def work() -> Ids:
        ids = np.concatenate(parts[::-1])
        ids.sort()
        return ids[-count:]

    return interruptibly(work, sum(map(len, parts)))


def _backwards(store: Store, size: int) -> Iterator[tuple[Ids, int]]:
    """Growing pieces of `in_slots` from the head back, each with a number above all ids that are yet to come."""
    end, span, first_written, strays = store.ring.extent()
    first, is_shuffled = end - span, store.spec.eviction == "reservoir" and span == store.spec.capacity
    size = PIECE_SLOTS if is_shuffled else size
    while end > first:
        start = max(end - min(size, PIECE_SLOTS), first)
        found = native.scan_slots(store.ring, np.arange(start, end))
        ceiling = native.VALUE_BITS if is_shuffled else start  # a row that outlives its lap is below its ticket
        if start < first_written and not is_shuffled:
            # Loaded rows are far below their tickets. Of any strays + 1 in a row, one is above all before it.
            loaded = np.abs(found[: first_written - start])
            loaded = loaded[(loaded > 0) & (loaded < first_written)]
            ceiling = int(loaded[: strays + 1].max()) if len(loaded) > strays else start
        yield found, ceiling
        end, size = start, 2 * size


def episode_of(store: Store, step: int) -> Ids:
    """The steps of its episode that links lead to from this one, in order. Empty, if it is no stored step."""
    own = np.array([step])
    if step <= 0 or in_slots(store, own)[0] != step:
        return NO_IDS
    head, before, after = store.ring.extent()[0], [own], [own]
    for pieces, forwards in ((after, True), (before, False)):
        # The head, or it would follow a writer for as long as the episode lasts.
        while len(pieces) == 1 or (len(pieces[-1]) == PIECE_SLOTS and pieces[-1][-1] < head):
            pieces.append(native.scan_links(store.ring, int(pieces[-1][-1]), forwards, PIECE_SLOTS))
    return np.concatenate([*(piece[::-1] for piece in reversed(before)), *after[1:]])
