"""Arrays of different lengths, end to end."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NoReturn

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.replay import options
from shm_replay.replay.schema.values import Array, Shape, Target, as_array, conform

_LONG_RUN = 64  # items, from which slices are faster than an index for each
_is_known_to_jax = False


class Ragged:
    """What a batch holds for a field whose first axis varies.

    It is indexed as an array of its values would be: `x[3]` is one value, as a view, and `x[mask]` another Ragged.

    values: all of them, end to end.
    lengths: each one's, in the shape of the batch's leading axes, such as (batch, time). Both are numpy arrays, or else
        both are tensors, or JAX's arrays.
    pad: what `padded` fills in.
    """

    __slots__ = ("_offsets", "lengths", "pad", "values")

    def __init__(self, values: Any, lengths: Any, pad: float = 0) -> None:
        if not hasattr(values, "shape"):
            values = np.asarray(values)
        counts = as_array(lengths)
        is_whole = counts.dtype.kind in "iu" or not counts.size
        if not (len(values.shape) and is_whole and counts.min(initial=0) >= 0 and counts.sum() == len(values)):
            raise InvalidInput(
                f"a Ragged needs whole lengths, none negative, that add up to the length of its values, but got "
                f"{counts.dtype}{list(counts.shape)} for values of the shape {tuple(values.shape)}."
            )
        if isinstance(values, np.ndarray) or not hasattr(lengths, "shape") or isinstance(lengths, np.ndarray):
            lengths = _like(values, counts.astype(np.int64, copy=False))
        if pad and isinstance(values, np.ndarray):
            conform(pad, Target("pad", "Ragged", values.dtype))
        self.values, self.lengths, self.pad, self._offsets = values, lengths, pad, None
        _introduce_to_jax()

    @property
    def shape(self) -> Shape:
        """That of `lengths`."""
        return tuple(self.lengths.shape)

    @property
    def dtype(self) -> Any:
        """That of the values."""
        return self.values.dtype

    @property
    def offsets(self) -> Any:
        """Flat, from 0: where each value begins, and then where the last one ends."""
        if self._offsets is None:
            library, flat = _library_of(self.lengths), self.lengths.reshape(-1)
            offsets = library.concatenate([library.zeros_like(flat.sum()[None]), flat.cumsum(0)])
            if library is not np:  # under jit it is a tracer, which must not outlive the call
                return offsets
            self._offsets = offsets
        return self._offsets

    def mask(self, length: int | None = None, side: Literal["right", "left"] = "right") -> Any:
        """True where `padded` has an item.

        length, side: as for `padded`.
        """
        length = self._length_for(length)
        places, lengths = _like(self.lengths, np.arange(length)), self.lengths[..., None]
        return (
            places < lengths
            if options.one_of(side, "side", ["right", "left"]) == "right"
            else (places >= length - lengths)
        )

    def padded(self, length: int | None = None, side: Literal["right", "left"] = "right") -> Any:
        """One array, in which each value is padded with the field's `pad`.

        length: by default the longest value's. A shorter one is refused.
        side: where the padding goes, "left" or "right".
        """
        mask, values = self.mask(length, side), self.values
        if isinstance(values, np.ndarray):
            array = np.full((*mask.shape, *values.shape[1:]), self.pad, values.dtype)
            array[mask] = values
            return array
        library, width = _library_of(values), mask.shape[-1]
        starts = self.offsets[:-1] if side == "right" else self.offsets[1:] - width
        places = starts.reshape(*self.shape, 1) + _like(self.lengths, np.arange(width))
        padding = library.full_like(values[:0].sum(0)[None], self.pad, dtype=values.dtype)
        return library.concatenate([values, padding])[library.where(mask, places, len(values))]

    def _length_for(self, length: int | None) -> int:
        is_traced = "Tracer" in type(self.lengths).__name__
        longest = 0 if is_traced or not math.prod(self.shape) else int(self.lengths.max())
        if length is None and is_traced:
            raise InvalidInput("under jit, the longest value is not known. Pass length=.")
        name = "length, which must hold the longest value,"
        return longest if length is None else options.whole(length, name, longest)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and len(self.shape) == 1:
            place: Any = range(len(self))[index]
        else:
            place = _numbered(self)[as_array(index) if hasattr(index, "detach") else index]
        if np.ndim(place):
            return _gathered(self, np.asarray(place))
        offsets = self.offsets
        return self.values[int(offsets[place]) : int(offsets[place + 1])]

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a Ragged is no rectangular array. Use its padded(), or its values and lengths.")

    def __reduce__(self) -> tuple[Any, ...]:
        return ragged_of, (self.values, self.lengths, self.pad)

    def __repr__(self) -> str:
        return f"<Ragged {type_text(self)}>" if hasattr(self.values, "shape") else f"<Ragged of {self.values!r}>"


def ragged_of(values: Any, lengths: Any, pad: float = 0) -> Ragged:
    """Unchecked: for what is known to fit, and for whatever a tree map makes of the two."""
    ragged = Ragged.__new__(Ragged)
    ragged.values, ragged.lengths, ragged.pad, ragged._offsets = values, lengths, pad, None
    if not _is_known_to_jax and "jax" in sys.modules:
        _introduce_to_jax()
    return ragged


def _introduce_to_jax() -> None:
    global _is_known_to_jax
    if _is_known_to_jax or sys.modules.get("jax") is None:
        return
    from jax.tree_util import register_pytree_node

    _is_known_to_jax = True
    register_pytree_node(
        Ragged,
        lambda ragged: ((ragged.values, ragged.lengths), PadValue(ragged.pad)),
        lambda pad, parts: ragged_of(*parts, pad.number),
    )


class PadValue:
    """As part of a pytree's structure, in which NaN must equal itself."""

    def __init__(self, number: float) -> None:
        self.number = number

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PadValue) and repr(self.number) == repr(other.number)

    def __hash__(self) -> int:
        return hash(repr(self.number))


def _library_of(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np
    return sys.modules["torch" if hasattr(array, "detach") else "jax.numpy"]


def _like(model: Any, array: Array) -> Any:
    """In the model's library, and on its device."""
    library = _library_of(model)
    return library.as_tensor(array, device=model.device) if hasattr(model, "detach") else library.asarray(array)


def type_text(array: Any) -> str:
    """As in int32[64, *, 7], text[64] or float32[64, 4]."""
    if isinstance(array, Ragged):
        return f"{array.dtype}[{', '.join(map(str, (*array.shape, '*', *array.values.shape[1:])))}]"
    kind = array.dtype if array.dtype != object else "bytes" if array.size and type(array.flat[0]) is bytes else "text"
    return f"{kind}{list(array.shape)}"


def varies(array: Any) -> bool:
    """Whether this is a batch's array of values of any length."""
    if type(array) is list and array:  # an array for each body
        array = array[0]
    return isinstance(array, Ragged) or (isinstance(array, np.ndarray) and array.dtype == object)


def _numbered(ragged: Ragged, first: int = 0) -> Array:
    return np.arange(first, first + math.prod(ragged.shape)).reshape(ragged.shape)


def _gathered(ragged: Ragged, places: Array) -> Ragged:
    """The values in these flat places. -1 stands for an empty one."""
    offsets, flat, values = as_array(ragged.offsets), places.reshape(-1), ragged.values
    lengths = np.append(np.diff(offsets), 0)[flat]
    starts, counts = offsets[flat[lengths > 0]], lengths[lengths > 0]
    begins_run = np.append(True, starts[1:] != (starts + counts)[:-1])[: len(starts)]
    total, runs = int(counts.sum()), int(begins_run.sum())
    if runs <= 1:
        values = values[int(starts[0]) : int(starts[0]) + total] if runs else values[:0]
    elif total >= _LONG_RUN * runs:
        ends = (starts + counts)[np.append(begins_run[1:], True)]
        pieces = [values[start:end] for start, end in zip(starts[begins_run].tolist(), ends.tolist(), strict=True)]
        values = _library_of(values).concatenate(pieces)
    else:
        values = values[np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(total)]
    return ragged_of(values, _like(ragged.lengths, lengths.reshape(places.shape)), ragged.pad)


def rearranged(arrange: Callable[..., Array], arrays: Sequence[Any], pad: Any = 0) -> Any:
    """`arrange(pad, *arrays)`, also for Ragged. It may only move entries along leading axes, and fill in `pad`."""
    if not isinstance(first := arrays[0], Ragged):
        return arrange(pad, *arrays)
    if any((each.dtype, each.values.shape[1:]) != (first.dtype, first.values.shape[1:]) for each in arrays):
        raise TypeError("their items differ")
    counts = np.cumsum([0, *(each.lengths.size for each in arrays)]).tolist()
    places = arrange(-1, *map(_numbered, arrays, counts))
    if len(arrays) > 1:
        lengths = np.concatenate([each.lengths.reshape(-1) for each in arrays])
        first = ragged_of(np.concatenate([each.values for each in arrays]), lengths, first.pad)
    return _gathered(first, places)


def replaced(array: Any, index: Any, new: Any = None) -> Any:
    """With these entries set to `new`, or to zeros or empty values. An array is changed in place."""
    if not isinstance(array, Ragged):
        array[index] = new if new is not None else type(array.flat[0])() if varies(array) and array.size else 0
        return array

    def arrange(empty: int, places: Array, *others: Array) -> Array:
        places[index] = others[0] if others else empty
        return places

    return rearranged(arrange, [array] if new is None else [array, new])
