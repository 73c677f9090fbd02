"""Rows as numpy records: how the core lays them out, and how to move them into another layout."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shm_replay._core import native
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array, is_bfloat16


class Bits(NamedTuple):
    """A word that holds flags beside a number."""

    number: int  # a mask of the lowest bits
    flags: Mapping[str, int]


@dataclass(frozen=True)
class RowLayout:
    dtype: np.dtype[np.void]  # the header's parts, and the columns under "fields"
    bits: Mapping[str, Bits]  # of the parts that have flags

    def has_flag(self, part: str, words: Array, name: str) -> Array:
        """Whether each of these words of `part` has the flag."""
        return np.asarray(words & words.dtype.type(self.bits[part].flags[name]), bool)

    def number(self, part: str, words: Array) -> Array:
        numbers: Array = words & words.dtype.type(self.bits[part].number)
        return numbers


_LIVE_BITS = {
    "hits": Bits(native.TAKEN - 1, {"taken": native.TAKEN}),
    "next": Bits(native.VALUE_BITS, {"open": native.OPEN, "last": native.LAST, "cut": native.CUT}),
    "step": Bits(native.VALUE_BITS, {"tail": native.TAIL, "terminal": native.TERMINAL}),
}


def is_in_arena(field: Field) -> bool:
    """Then a row holds only where its value is."""
    return bool(field.compress) or field.varies


def plain_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One that numpy knows without another library."""
    return np.dtype("<u2") if is_bfloat16(dtype) else dtype


def record(parts: Iterable[tuple[str, Any, int]], size: int) -> np.dtype[np.void]:
    """The dtype of `size` bytes with these names, types and offsets."""
    names, formats, offsets = zip(*sorted(parts, key=lambda part: part[2]), strict=True)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def live_layout(spec: BufferSpec, ring: native.Ring) -> RowLayout:
    header_size, size, offsets = ring.row_layout()
    packed = record(native.PACKED_PARTS, native.PACKED_BYTES)
    columns = [
        (
            leaf.name,
            packed if is_in_arena(leaf.field) else (plain_dtype(leaf.field.dtype), leaf.field.shape),
            offset - header_size,
        )
        for leaf, offset in zip(spec.schema.columns, offsets, strict=True)
    ]
    header = [(name, *place) for name, place in ring.header_layout().items()]
    marks = {f"mark_{index}": Bits(0, {"taken": native.TAKEN}) for index in range(len(spec.consumers))}
    fields = ("fields", record(columns, size - header_size), header_size)
    return RowLayout(record([*header, fields], size), _LIVE_BITS | marks)


def convert(rows: Array, source: RowLayout, target: RowLayout) -> Array:
    """Parts and flags go by name. What only the target has is 0, and what it lacks is dropped."""
    if source == target:
        return rows
    converted = np.zeros(len(rows), target.dtype)
    _copy_parts(rows, converted)
    for part in source.bits.keys() & target.bits.keys() & _shared_names(rows, converted):
        words = converted[part]
        words[...] = source.number(part, rows[part])
        for name in source.bits[part].flags.keys() & target.bits[part].flags.keys():
            words[source.has_flag(part, rows[part], name)] |= words.dtype.type(target.bits[part].flags[name])
    return converted


def _shared_names(one: Array, other: Array) -> set[str]:
    return set(one.dtype.names or ()) & set(other.dtype.names or ())


def _copy_parts(source: Array, target: Array) -> None:
    """numpy itself would match the parts of two records by position."""
    if target.dtype.names is None:
        target[...] = source
    for name in _shared_names(source, target):
        _copy_parts(source[name], target[name])
