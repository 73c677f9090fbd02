"""Arrays that a caller gives a batch to fill."""

import itertools
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay.batch import Batch, format_of, leaves_by_name, leaves_of
from shm_replay.replay.ragged import varies
from shm_replay.replay.schema.paths import Path, name_of
from shm_replay.replay.schema.values import Array, Shape, as_bfloat16, is_bfloat16


class Blank(NamedTuple):
    """One array of a batch that is yet to be drawn."""

    path: Path
    dtype: np.dtype[Any]
    shape: Shape


def blanks_like(example: Batch, rows: int) -> list[Blank] | None:
    """None if the shapes depend on what is drawn."""
    if (form := format_of(example)).episodes or any(map(varies, leaves_of(example).values())):
        return None
    blanks = []
    for path, array in leaves_of(example).items():
        axis = form.row_axis(name_of(path))
        blanks.append(Blank(path, array.dtype, (*array.shape[:axis], rows, *array.shape[axis + 1 :])))
    return blanks


def shape_unknown(reason: str) -> InvalidInput:
    return InvalidInput(f"out= needs a batch whose shape is known beforehand, but {reason}. Leave it out.")


def _as_numpy(name: str, value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if not hasattr(value, "detach"):  # as PyTorch's tensors have
        raise InvalidInput(f'out["{name}"] must be a numpy array or a CPU tensor, but got {reprlib.repr(value)}.')
    try:
        is_narrow = is_bfloat16(value.dtype) and value.is_cpu and not value.requires_grad
        array: Array = as_bfloat16(value) if is_narrow else value.numpy()  # type: ignore[assignment]
    except (TypeError, RuntimeError) as error:
        raise InvalidInput(
            f'out["{name}"] must be a plain CPU tensor without a gradient. PyTorch says: {error}'
        ) from None
    return array


def arrays_in(out: Any, names: list[str]) -> list[Array]:
    """Views of its arrays and tensors, in this order. It must have these and no others."""
    if not isinstance(out, Mapping):
        raise InvalidInput(f"out must be a mapping of arrays, nested as the batch is, but got {reprlib.repr(out)}.")
    leaves = leaves_by_name(out)
    if missing := [name for name in names if name not in leaves]:
        raise InvalidInput(
            f"out has no array for {quoted(missing)}. Give one for each of the batch's: {quoted(names)}."
        )
    if len(leaves) > len(names):
        extra = [name for name in leaves if name not in names]
        raise InvalidInput(f"out has {quoted(extra)}, which the batch has not. Its arrays are {quoted(names)}.")
    return [_as_numpy(name, leaves[name]) for name in names]


def conform_out(out: Any, blanks: list[Blank]) -> dict[Path, Array]:
    """As `arrays_in`, but by path, and refuses any that cannot be filled as it is."""
    names = [name_of(blank.path) for blank in blanks]
    arrays = arrays_in(out, names)
    for name, array, blank in zip(names, arrays, blanks, strict=True):
        if array.dtype != blank.dtype or array.shape != blank.shape:
            raise InvalidInput(
                f'out["{name}"] must be {blank.dtype}{list(blank.shape)}, but got {array.dtype}{list(array.shape)}. '
                "Make it like that array of a batch of this size."
            )
        if not array.flags.carray:
            raise InvalidInput(f'out["{name}"] must be writable, aligned and C-contiguous. Pass a copy of it.')
    for (name, array), (other_name, other) in itertools.combinations(zip(names, arrays, strict=True), 2):
        if np.may_share_memory(array, other):
            raise InvalidInput(f'out["{name}"] and out["{other_name}"] share memory. Give each an array of its own.')
    return {blank.path: array for blank, array in zip(blanks, arrays, strict=True)}
