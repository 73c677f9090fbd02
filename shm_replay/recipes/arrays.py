"""What the batch helpers share: finding a batch's arrays, and making a batch with some of them replaced."""

import copy
import dataclasses
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from shm_replay.errors import InvalidInput, choices
from shm_replay.replay.batch import Batch
from shm_replay.replay.schema.paths import Path, is_within, name_of, nest, walk
from shm_replay.replay.schema.values import Array

AnyBatch = TypeVar("AnyBatch", bound=Mapping[str, Any])


def arrays_of(batch: object, user: str) -> dict[Path, Any]:
    if not isinstance(batch, Mapping):
        raise InvalidInput(f"{user} takes a batch, or a mapping of arrays, but got {reprlib.repr(batch)}.")
    if isinstance(batch, dict) and hasattr(batch, "ids"):  # a TensorBatch, which would come back without its ids
        raise InvalidInput(f"{user} works on numpy arrays, but got tensors. Call it before to_tensors().")
    return {path: array for path, array in (walk(batch) if batch else ()) if array is not None}


def paths_within(arrays: Mapping[Path, Any], field: str, user: str) -> list[Path]:
    paths = [path for path in arrays if is_within(path, field)]
    if not paths:
        raise InvalidInput(
            f"{user} found no {field!r} in the batch. Name the array with field=. "
            f"{choices(field, map(name_of, arrays), 'arrays')}"
        )
    return paths


def copies_of(path: Path) -> list[Path]:
    """Everywhere that a window can put the values of a field."""
    both = [path, (f"next_{path[0]}", *path[1:])]
    return both + [("neighbours", *each) for each in both]


def on_each_body(function: Callable[[Any], Array], value: Any) -> Any:
    """combine(by="list") leaves a list of arrays where other batches have one."""
    is_bodies = isinstance(value, list) and value and all(isinstance(item, np.ndarray) for item in value)
    return [function(item) for item in value] if is_bodies else function(value)


def rebuilt(batch: AnyBatch, arrays: Mapping[Path, Any], pads: Mapping[str, float] | None = None) -> AnyBatch:
    """The same kind of batch, with the same ids, around other arrays. `pads` are for new ones with a time axis."""
    if not isinstance(batch, Batch):
        return cast(AnyBatch, nest(arrays.items()))
    result = copy.copy(batch)
    result._arrays = nest(arrays.items())
    if pads:
        result._format = dataclasses.replace(batch._format, pads={**batch._format.pads, **pads})
    return result


def real_steps(batch: Batch, name: str) -> Array:
    """An array with a time axis as one row for each step: without padding, and window after window."""
    array: Array = batch[name]
    if batch._format.concatenated:
        return array
    mask = batch["mask"]
    return np.asarray(array.swapaxes(0, 1)[mask.T] if batch._format.time_major else array[mask])
