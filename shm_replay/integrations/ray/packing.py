"""From a sampler's many small calls to a few orders."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from shm_replay.integrations.ray.messages import (
    MOST_BYTES,
    Close,
    Cut,
    Order,
    Packed,
    Priorities,
    Repeats,
    Steps,
    WriterTag,
)
from shm_replay.replay import recycled
from shm_replay.replay.schema.fields import Field, item_bytes
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array, Shape
from shm_replay.replay.schema.varying import from_bytes

Parts = Sequence[Any]  # as Prepared.to_bytes returns them
Rows = tuple[WriterTag, int, Parts]  # and the first id. A plain tuple, since there is one for each add.
Call = Rows | Cut | Priorities | Close

_LARGE = 256  # bytes in a value, from which it pays to look for repeats and to use recycled memory


def pack(calls: Iterable[Call], spec: BufferSpec) -> list[Order]:
    """Each writer's steps and cuts keep their order. Its priorities follow them, as they name only earlier steps."""
    keeps_turns = spec.back_pressure == "episodes"  # or more episodes could be open at once than there is room for
    runs: list[tuple[WriterTag, list[Call]]] = []
    latest: dict[WriterTag, list[Call]] = {}
    for call in calls:
        tag = call[0] if isinstance(call, tuple) else call.tag
        own = latest.get(tag)
        if own is None or (keeps_turns and own is not runs[-1][1]):
            own = latest[tag] = []
            runs.append((tag, own))
        own.append(call)
    return [order for tag, own in runs for order in _orders(tag, own, spec)]


def _orders(tag: WriterTag, calls: list[Call], spec: BufferSpec) -> Iterator[Order]:
    rows: list[Rows] = []
    for call in calls:
        if isinstance(call, tuple):
            rows.append(call)
        elif isinstance(call, Cut):
            if rows:
                yield _steps(rows, spec)
            rows = []
            yield call
    if rows:
        yield _steps(rows, spec)
    if updates := [call for call in calls if isinstance(call, Priorities)]:
        trees = zip(*(update.priorities for update in updates), strict=True)
        yield Priorities(tag, np.concatenate([update.ids for update in updates]), list(map(np.concatenate, trees)))
    yield from (call for call in calls if isinstance(call, Close))


def _steps(calls: list[Rows], spec: BufferSpec) -> Steps:
    (tag, first_id, first_parts), leaves = calls[0], spec.schema.leaves
    every = list(itertools.chain.from_iterable([parts for _, _, parts in calls]))
    columns = [every[place :: len(first_parts)] for place in range(len(first_parts))]  # zip would wake the collector
    active = _joined(columns[-1]).view(bool).reshape(-1, tag.streams)
    leading = active.shape
    arrays = [_array_of(leaf.field, column, leading) for leaf, column in zip(leaves, columns, strict=False)]
    nexts = {leaf.column: place for place, leaf in enumerate(leaves) if leaf.is_next}
    values = [_shrunk(leaf.field, arrays, place, nexts.get(place)) for place, leaf in enumerate(leaves)]
    priorities = [_joined(column).view(np.float32).reshape(leading) for column in columns[len(leaves) : -1]]
    return Steps(tag, first_id, values, priorities, active)


def _array_of(field: Field, parts: Parts, leading: Shape) -> Any:
    if not field.varies:
        return _joined(parts).view(field.dtype).reshape(*leading, *field.shape)
    data, lengths = zip(*parts, strict=True)
    return from_bytes(field, _joined(data), _joined(lengths).view(np.int64).reshape(leading))


def split(parts: Parts, spec: BufferSpec, streams: int, most_rows: int, row_bytes: int) -> Iterator[tuple[int, Parts]]:
    """A large call in pieces that fit a parcel, each with its first row. `row_bytes` is without values that vary."""
    count, leaves = len(parts[-1]), spec.schema.leaves
    offsets = {
        place: np.append(0, np.frombuffer(parts[place][1], np.int64).cumsum()) * item_bytes(leaf.field)
        for place, leaf in enumerate(leaves)
        if leaf.field.varies
    }
    sizes = sum(offsets.values(), np.arange(count + 1) * row_bytes)[::streams]  # before each step
    step, most_steps = 0, max(most_rows // streams, 1)
    while step < len(sizes) - 1:
        fitting = int(sizes.searchsorted(sizes[step] + MOST_BYTES, "right")) - 1
        start, step = step * streams, min(max(fitting, step + 1), step + most_steps)
        end = step * streams

        def rows_of(part: bytes, start: int = start, end: int = end) -> memoryview:
            return memoryview(part)[len(part) // count * start : len(part) // count * end]

        yield (
            start,
            [
                (memoryview(part[0])[offsets[place][start] : offsets[place][end]], rows_of(part[1]))
                if place in offsets
                else rows_of(part)
                for place, part in enumerate(parts)
            ],
        )


def _shrunk(field: Field, arrays: list[Array], place: int, next_place: int | None) -> Array | Packed | Repeats:
    def compressed(array: Array) -> Array | Packed:
        return Packed.of(array) if field.compress and array.size else array

    values = arrays[place]
    if next_place is None or field.varies or field.nbytes < _LARGE:
        return compressed(values)
    word = next(size for size in (8, 4, 2, 1) if field.nbytes % size == 0)  # by bits, so that NaN and -0 stay
    ours, theirs = (array.reshape(*array.shape[:2], -1).view(f"u{word}") for array in (values, arrays[next_place]))
    is_new = np.ones(values.shape[:2], bool)
    is_new[1:] = (ours[1:] != theirs[:-1]).any(axis=2)
    return Repeats(next_place, is_new, compressed(values[is_new]))


def _joined(parts: Parts) -> Array:
    if len(parts) > 1 and len(parts[0]) >= 16 * _LARGE:
        return recycled.join([np.frombuffer(part, np.uint8) for part in parts])
    return np.frombuffer(parts[0] if len(parts) == 1 else b"".join(parts), np.uint8)
