"""Values that are numbers already: in arrays, or as the nested lists of JSON."""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from shm_replay.datasets.containers.cells import dtype_for, narrowest
from shm_replay.datasets.table import BadValue, CellType
from shm_replay.datasets.uneven import PICKLED_BY_RLLIB
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape

_SKIP = 'skip the column with columns={"NAME": None} (--map NAME=-).'


def no_number(value: Any) -> str:
    """Why no field takes this value, and the remedy."""
    if value is None:
        return f"is missing or null. Give it a value, or {_SKIP}"
    if isinstance(value, str) and value.startswith(PICKLED_BY_RLLIB):
        return (
            "was pickled and compressed by RLlib, and pickles are never loaded. "
            "Write the data again with output_compress_columns=[]."
        )
    if isinstance(value, bytes):
        return f"holds bytes, and encoded images, videos and pickles are never loaded. Save arrays, or {_SKIP}"
    kind = "the text " if isinstance(value, str) else ""
    return f"takes numbers, but the file has {kind}{reprlib.repr(value)}. Save it as a number, or {_SKIP}"


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for each in value:
            yield from _items(each)
    else:
        yield value


def as_numbers(cells: Array, *, is_exact: bool = False) -> Array:
    """With `is_exact`, integers beside floats stay Python's, so that none is rounded."""
    if cells.dtype != object:
        return cells
    rows = cells.tolist()
    try:
        values = np.array(rows)
    except ValueError:
        values = None
    if values is None or values.dtype.kind not in "biufc":
        for item in _items(rows):
            if not isinstance(item, int | float | np.number | np.bool_ | np.ndarray):
                raise BadValue(no_number(item))
    if values is None:
        raise BadValue("has lists of different lengths. Give every row of it as many numbers.")
    return np.array(rows, object) if is_exact and values.dtype.kind == "f" else values


class TypedCells(CellType):
    def __init__(self, *, has_dtypes: bool) -> None:
        self.has_dtypes = has_dtypes

    def decode(self, cells: Array, field: Field) -> Array:
        return as_numbers(cells, is_exact=field.dtype.kind in "iu")

    def shape_of_first(self, cells: Array, name: str) -> Shape:
        shape = as_numbers(cells[:1]).shape[1:]
        if 0 in shape:
            raise BadValue(f"is an empty list. Give it a value, or {_SKIP}")
        return shape

    def dtype_for(self, needs: set[str], name: str) -> DTypeLike:
        return np.result_type(*needs or ["float64"]) if self.has_dtypes else dtype_for(needs, name)

    def needs(self, cells: Array, shape: Shape) -> set[str]:
        if not self.has_dtypes:
            return narrowest([str(item) for item in _items(cells.tolist()) if isinstance(item, int | float)])
        rows = _items(cells.tolist()) if cells.dtype == object else [cells]
        return {dtype.name for dtype in {np.asarray(row).dtype for row in rows} if dtype.kind in "biufc"}
