"""What the batch helpers share: finding a batch's arrays, and making a batch with some of them replaced."""

import dataclasses
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from shm_replay.errors import InvalidInput, choices
from shm_replay.replay.batch import Batch, batch_behind, format_of, leaves_of, with_arrays
from shm_replay.replay.ragged import rearranged, varies
from shm_replay.replay.schema.paths import Path, is_within, name_of, nest
from shm_replay.replay.schema.values import Array

PRESENT = "present"
AnyBatch = TypeVar("AnyBatch", bound=Mapping[str, Any])


def arrays_of(batch: object, user: str) -> dict[Path, Any]:
    if not isinstance(batch, Mapping):
        raise InvalidInput(f"{user} takes a batch, or a mapping of arrays, but got {reprlib.repr(batch)}.")
    if isinstance(batch, dict) and batch_behind(batch) is not None:  # it would come back without its ids
        raise InvalidInput(f"{user} works on numpy arrays, but got tensors. Call it before to_tensors().")
    return leaves_of(batch)


def paths_within(arrays: Mapping[Path, Any], field: str, user: str, *, skips_varying: bool = False) -> list[Path]:
    paths = [path for path in arrays if is_within(path, field)]
    if not paths:
        raise InvalidInput(
            f"{user} found no {field!r} in the batch. Name the array with field=. "
            f"{choices(field, map(name_of, arrays), 'arrays')}"
        )
    fixed = [path for path in paths if not varies(arrays[path])]
    if len(fixed) < len(paths) and not (skips_varying and fixed):
        name = name_of(next(path for path in paths if path not in fixed))
        raise InvalidInput(f'{user} needs a fixed shape, but "{name}" has values of any length. Name another array.')
    return fixed


def copies_of(path: Path, field: str, arrays: Mapping[Path, Any]) -> list[Path]:
    """Everywhere that the batch has values of this leaf of `field`."""
    both = [path, (f"next_{path[0]}", *path[1:])]
    if both[1] not in arrays and "/" in field:  # as in lockstep, where each policy has its own next values
        both[1] = (path[0], f"next_{path[1]}", *path[2:])
    return [each for each in both + [("neighbours", *each) for each in both] if each in arrays]


def presence_for(path: Path, arrays: Mapping[Path, Any]) -> Path | None:
    """Where a lockstep batch says which agents of this array are no padding."""
    present, own = arrays.get((path[0], PRESENT)), arrays[path]
    if not (isinstance(present, np.ndarray) and present.dtype == bool and present.ndim > 1):
        return None
    return (path[0], PRESENT) if np.shape(own)[: present.ndim] == present.shape else None


def on_each_body(function: Callable[[Any], Array], value: Any) -> Any:
    """combine(by="list") leaves a list of arrays where other batches have one."""
    is_bodies = isinstance(value, list) and value and all(isinstance(item, np.ndarray) for item in value)
    return [function(item) for item in value] if is_bodies else function(value)


def rebuilt(batch: AnyBatch, arrays: Mapping[Path, Any], added: Mapping[str, str] | None = None) -> AnyBatch:
    """The same kind of batch, with the same ids, around other arrays.

    added: arrays that have a time axis, padded with 0, to the names of those whose axes they have.
    """
    if not isinstance(batch, Batch):
        return cast(AnyBatch, nest(arrays.items()))
    form = None
    if added:
        form = format_of(batch)
        by_agent = form.by_agent | {name for name, model in added.items() if model in form.by_agent}
        form = dataclasses.replace(form, pads={**form.pads, **dict.fromkeys(added, 0)}, by_agent=by_agent)
    return with_arrays(batch, nest(arrays.items()), form)


def real_steps(batch: Any, name: str) -> Any:
    """An array with a time axis as one row for each step: without padding, and window after window."""
    array: Array = batch[name]
    form = format_of(batch)
    if (time := form.time_axis(name)) is None:
        return array

    def real(_: object, array: Array) -> Array:
        by_row = np.moveaxis(array, (form.row_axis(name), time), (0, 1))
        if form.recurrent:
            return np.asarray(by_row[np.arange(by_row.shape[1]) < batch.lengths[:, None]])
        return np.asarray(by_row[batch["mask"].T if form.time_major else batch["mask"]])

    return rearranged(real, [array])
