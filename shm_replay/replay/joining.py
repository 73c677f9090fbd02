"""Joining batches, and choosing rows of one, whichever window cut them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shm_replay.errors import InvalidInput
from shm_replay.replay.batch import Batch
from shm_replay.replay.schema.paths import Path, name_of, nest, walk
from shm_replay.replay.schema.values import Array


def leaves_of(batch: Batch) -> dict[Path, Array]:
    return {path: array for path, array in (walk(batch._arrays) if batch._arrays else ()) if array is not None}


def _padded_to(array: Array, length: int, axis: int, pad: float) -> Array:
    if array.shape[axis] == length:
        return array
    widths = [(0, length - size if index == axis else 0) for index, size in enumerate(array.shape)]
    return np.pad(array, widths, constant_values=pad)


def _join(name: str, arrays: list[Array], first: Batch) -> Array:
    axis, pad = 0, first._format.pads.get(name)
    if pad is not None and not first._format.concatenated:
        axis = int(first._format.time_major)
        if first._format.episodes:
            longest = max(array.shape[1 - axis] for array in arrays)
            arrays = [_padded_to(array, longest, 1 - axis, pad) for array in arrays]
    try:
        return np.concatenate(arrays, axis=axis, casting="no")
    except (ValueError, TypeError):
        found = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
        raise InvalidInput(
            f'"{name}" differs between the batches to be joined: {found}. Use equal fields and windows.'
        ) from None


def concatenate(batches: Sequence[Batch]) -> Batch:
    """The rows of these batches, one after another. Padded episodes are padded to the longest of all."""
    first = batches[0]
    if len(batches) == 1:
        return first
    if all(batch._arrays.keys() == first._arrays.keys() for batch in batches) and all(
        type(array) is np.ndarray for batch in batches for array in batch._arrays.values()
    ):
        arrays = {name: _join(name, [batch._arrays[name] for batch in batches], first) for name in first._arrays}
    else:
        each = [leaves_of(batch) for batch in batches]
        if any(leaves.keys() != each[0].keys() for leaves in each):
            found = " and ".join(str(sorted(map(name_of, leaves))) for leaves in each)
            raise InvalidInput(
                f"batches with different fields cannot be joined: {found}. Select the same with fields=."
            )
        arrays = nest((path, _join(name_of(path), [leaves[path] for leaves in each], first)) for path in each[0])
    ids, weights = (
        np.concatenate([batch.ids for batch in batches]),
        np.concatenate([batch.weights for batch in batches]),
    )
    return Batch(arrays, ids, weights, [part for batch in batches for part in batch._headers], first._format)


def select(batch: Batch, chosen: NDArray[np.bool_]) -> Batch:
    """The rows for which `chosen` is true."""
    form = batch._format

    def rows_of(path: Path, array: Array) -> Array:
        if name_of(path) not in form.pads:
            return array.compress(chosen, axis=0)
        if form.concatenated:
            return array.compress(np.repeat(chosen, batch["lengths"]), axis=0)
        return array.compress(chosen, axis=int(form.time_major))

    ends = np.cumsum([len(headers) for headers, _ in batch._headers])
    parts = [
        (headers[part], header_format)
        for (headers, header_format), part in zip(batch._headers, np.split(chosen, ends[:-1]), strict=True)
    ]
    arrays = nest((path, rows_of(path, array)) for path, array in leaves_of(batch).items())
    return Batch(arrays, batch.ids[chosen], batch.weights[chosen], parts, form)


def with_arrays(batch: Batch, arrays: dict[str, object]) -> Batch:
    """The same rows with other arrays."""
    return Batch(arrays, batch.ids, batch.weights, batch._headers, batch._format)
