"""Turning stored values into a network's inputs. Each helper returns a new batch, and leaves the given one alone."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.recipes.arrays import AnyBatch, arrays_of, copies_of, on_each_body, paths_within, presence_for, rebuilt
from shm_replay.replay import options
from shm_replay.replay.batch import Batch, format_of
from shm_replay.replay.schema.paths import name_of
from shm_replay.replay.schema.values import Array, as_array


def _encode(values: Array, widths: list[int], start: int, real: Array | None, name: str) -> Array:
    """`values` has a last axis with an entry for each width."""
    if values.dtype.kind not in "biu":
        raise InvalidInput(f'one_hot() encodes integers, but "{name}" is {values.dtype}. Store it as an integer.')
    if values.shape[-1:] != (len(widths),):
        raise InvalidInput(
            f'one_hot() got {len(widths)} numbers of classes, but "{name}" has shape {values.shape}. '
            "Give one for each entry of its last axis, or a single number."
        )
    counts = np.ones(values.shape, bool)
    if real is not None:
        counts &= real.reshape(real.shape + (1,) * (values.ndim - real.ndim))
    places = values.astype(np.int64) - start
    if (outside := counts & ((places < 0) | (places >= widths))).any():
        where = tuple(np.argwhere(outside)[0])
        raise InvalidInput(
            f'one_hot() expected "{name}" from {start} to {start + widths[where[-1]] - 1}, but got {values[where]}. '
            "Check the number of classes, and start=."
        )
    encoded = np.zeros((*values.shape[:-1], sum(widths)), np.float32)
    np.put_along_axis(encoded, np.where(counts, places, 0) + np.cumsum([0, *widths[:-1]]), counts, axis=-1)
    return encoded


def one_hot(
    batch: AnyBatch, classes: int | Sequence[int], *, field: str = "action", into: str | None = None, start: int = 0
) -> AnyBatch:
    """The batch with `field` one-hot along a new last axis, as float32. Padding becomes all zeros.

    batch: it is left as it was.
    classes: how many there are; or, for a multi-discrete field, how many for each entry. Those are laid end to end.
    into: keep `field`, and add the result under this name.
    start: the lowest value.
    """
    is_multi = isinstance(classes, Iterable)
    widths = [
        options.whole(width, "classes", 1, 1 << 24)
        for width in (classes if isinstance(classes, Iterable) else [classes])
    ]
    start = options.whole(start, "start", -(2**31), 2**31)
    arrays = arrays_of(batch, "one_hot()")
    path, *others = paths_within(arrays, field, "one_hot()")
    if others:
        raise InvalidInput(f'"{field}" holds several arrays. Encode one at a time, as in field="{name_of(path)}".')
    if into is not None and (not isinstance(into, str) or not into or "/" in into or into in batch):
        raise InvalidInput(f'into must be a name without "/" that the batch does not have yet, but got {into!r}.')
    is_timed = isinstance(batch, Batch) and name_of(path) in format_of(batch).pads
    mask = batch.get("mask") if is_timed else None
    if isinstance(batch, Batch) and (present := presence_for(path, arrays)):
        mask = arrays[present]  # which is false in a sequence's padding too
    masks = iter(mask) if isinstance(mask, list) else None

    def encode(value: Any) -> Array:
        values = as_array(value) if is_multi else as_array(value)[..., None]
        real = next(masks) if masks else mask
        if real is not None and values.shape[: real.ndim] != real.shape:
            raise InvalidInput(f'"{field}" no longer lines up with "mask". Encode each body before combine().')
        return _encode(values, widths, start, real, field)

    result = path if into is None else (into,)
    arrays[result] = on_each_body(encode, arrays[path])
    return rebuilt(batch, arrays, {name_of(result): name_of(path)} if is_timed else None)


def scale_frames(batch: AnyBatch, *, field: str = "obs") -> AnyBatch:
    """The batch with the uint8 arrays of `field`, and of its next value, divided by 255, as float32.

    batch: it is left as it was.
    """
    arrays = arrays_of(batch, "scale_frames()")
    paths = paths_within(arrays, field, "scale_frames()", skips_varying=True)
    found: list[np.dtype[Any]] = []

    def scale(value: Any) -> Array:
        array = as_array(value)
        found.append(array.dtype)
        return np.divide(array, np.float32(255), dtype=np.float32) if array.dtype == np.uint8 else value

    for path in [each for own in paths for each in copies_of(own, field, arrays)]:
        arrays[path] = on_each_body(scale, arrays[path])
    if np.dtype(np.uint8) not in found:
        raise InvalidInput(
            f'scale_frames() scales uint8 frames, but "{field}" is {found[0]}. Was it scaled already? '
            "Otherwise name the frames with field=."
        )
    return rebuilt(batch, arrays)
