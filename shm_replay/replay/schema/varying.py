"""Turning what users pass for values of any length into all their items, end to end, and their lengths.

The core takes the usual inputs itself (bind/spans.c). This serves the rest, and says what is wrong with bad ones.
"""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shm_replay._core import native
from shm_replay.replay.ragged import Ragged, ragged_of
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape, Target, as_array, as_it_is, conform


def _rows_in(value: Any, leading: Shape, target: Target) -> list[Any]:
    if not leading:
        return [value]
    is_list = isinstance(value, Sequence | Ragged) and not isinstance(value, str | bytes | bytearray | memoryview)
    if not (is_list or len(getattr(value, "shape", ()))) or len(value) != leading[0]:
        count = "one" if leading[0] < 0 else f"one of {leading[0]:,}"
        got = f"{len(value):,} values" if is_list or len(getattr(value, "shape", ())) else reprlib.repr(value)
        raise target.refusal(f"takes a list with {count} for each row or stream", got, "For one row use add().")
    return [row for each in value for row in _rows_in(each, leading[1:], target)]


def _encoded(value: Any, field: Field, target: Target) -> bytes:
    if isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "OU":
        value = value.item()
    if field._varying == native.BYTES:
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        raise target.refusal("takes bytes", reprlib.repr(value), 'Encode it, or declare sr.Field("text") for a str.')
    if not isinstance(value, str):
        remedy = 'Decode it, or declare sr.Field("bytes").' if isinstance(value, bytes) else "Convert it with str()."
        raise target.refusal("takes a str", reprlib.repr(value), remedy)
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise target.refusal(
            "takes Unicode text",
            f"a lone surrogate at {error.start:,}",
            'Mend it, as with .encode(errors="replace").decode(), or store bytes.',
        ) from None


def _items_of(value: Any, field: Field, target: Target) -> Array:
    item_shape = field.shape[1:]
    try:
        shape = tuple(value.shape if hasattr(value, "shape") else as_array(value).shape)
    except (TypeError, ValueError, RuntimeError):
        shape = None  # conform says why it is no array
    if isinstance(value, Ragged) or (shape is not None and shape != (0,) and (not shape or shape[1:] != item_shape)):
        remedy = "Only the first axis varies." if shape else "Pass a list or an array, even for one number."
        if not target.leading and shape and (isinstance(value, Ragged) or shape[2:] == item_shape):
            remedy = "For several rows use extend()."
        got = reprlib.repr(value) if not shape or isinstance(value, Ragged) else shape
        raise target.refusal(f"has shape {field.shape}", got, remedy)
    if shape and not shape[0]:
        return np.empty((0, *item_shape), field.dtype)
    exact = replace(target, shape=(shape[0] if shape else 0, *item_shape), leading=())
    _check_size(math.prod(exact.shape) * field.dtype.itemsize, target)
    array = as_it_is(value, field.dtype, exact.shape, field.finite)
    return conform(value, exact) if array is None else array


def _check_size(size: int, target: Target) -> None:
    if size > native.MAX_VALUE_BYTES:
        limit = f"takes values of up to {native.MAX_VALUE_BYTES:,} bytes"
        raise target.refusal(limit, f"one of {size:,}", "Split it over several rows.")


def conform_varying(value: Any, field: Field, target: Target, active: Array | None) -> tuple[Array, Array]:
    """The lengths are flat. Inactive entries become empty, unchecked."""
    is_whole = active is None or active.all()
    if isinstance(value, Ragged) and field._varying == native.ARRAYS and value.shape == target.leading and is_whole:
        checked = Ragged(value.values, as_array(value.lengths))  # either may have been changed since it was made
        shape = (len(checked.values), *field.shape[1:])
        if tuple(checked.values.shape) == shape:
            values = as_it_is(checked.values, field.dtype, shape, field.finite)
            values = conform(checked.values, replace(target, shape=shape, leading=())) if values is None else values
            return values, np.ascontiguousarray(as_array(checked.lengths), np.int64).reshape(-1)
    rows = _rows_in(value, target.leading, target)
    kept = [True] * len(rows) if active is None else active.reshape(-1).tolist()
    if field._varying == native.ARRAYS:
        nothing = np.empty((0, *field.shape[1:]), field.dtype)
        arrays = [_items_of(row, field, target) if keeps else nothing for row, keeps in zip(rows, kept, strict=True)]
        return np.concatenate([nothing, *arrays]), np.array(list(map(len, arrays)), np.int64)
    strings = [_encoded(row, field, target) if keeps else b"" for row, keeps in zip(rows, kept, strict=True)]
    return np.frombuffer(b"".join(strings), np.uint8), np.array(list(map(len, strings)), np.int64)


def from_bytes(field: Field, data: bytes | Array, lengths: Array) -> Any:
    """What a batch would hold, with the shape of `lengths` for its leading axes. Without any, the one value."""
    if field._varying == native.ARRAYS:
        flat = np.frombuffer(data, field.dtype) if isinstance(data, bytes) else data.reshape(-1).view(field.dtype)
        values = flat.reshape(-1, *field.shape[1:])
        return ragged_of(values, lengths, field.pad) if lengths.ndim else values
    whole, ends = bytes(data), lengths.reshape(-1).cumsum().tolist()
    pieces = [whole[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    strings = objects([piece.decode() for piece in pieces] if field._varying == native.TEXT else pieces)
    return strings.reshape(lengths.shape)[()]


def objects(items: Sequence[Any]) -> Array:
    """A vector of just these, which np.array would look into."""
    return np.fromiter(items, object, len(items))
