"""Batches made of other batches, which remember their parts."""

import copy
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.errors import InvalidInput
from shm_replay.replay import options
from shm_replay.replay.batch import Batch
from shm_replay.replay.joining import _padded_to, concatenate, leaves_of
from shm_replay.replay.schema.paths import name_of, nest
from shm_replay.replay.schema.values import Array


class Combined(Batch):
    """A batch that was made of the batches `parts`. `source` says which of them each id came from.

    If the parts lie side by side, then `ids`, `weights`, `source` and `info` have a column for each.
    """

    __slots__ = ("_origin", "parts")

    def __init__(self, whole: Batch, parts: tuple[Batch, ...], origin: tuple[str, ...] = ()) -> None:
        super().__init__(whole._arrays, whole.ids, whole.weights, whole._headers, whole._format)
        self.parts = parts
        self._origin = origin  # the buffers that a Mixture drew the parts from

    @property
    def source(self) -> NDArray[np.int64]:
        places = np.arange(len(self.parts))
        if self.ids.ndim == 1:
            return np.repeat(places, [part.size for part in self.parts])
        return np.tile(places, (self.size, 1))

    @property
    def info(self) -> dict[str, Array]:
        if self.ids.ndim > 1 and self._info is None:
            self._info = {name: np.stack([part.info[name] for part in self.parts], 1) for name in self.parts[0].info}
        return super().info

    def __reduce__(self) -> tuple[Any, ...]:
        whole = Batch(self._arrays, self.ids, self.weights, self._headers, self._format)
        return Combined, (whole, self.parts, self._origin)

    def __repr__(self) -> str:
        sizes = " + ".join(str(part.size) for part in self.parts)
        return f"<Combined batch of {sizes}: {', '.join(self._leaves())}>"


def _stacked(nodes: list[Any]) -> Any:
    first = nodes[0]
    if type(first) is np.ndarray:
        return native.join(nodes)
    if type(first) is dict:
        return {name: _stacked([node[name] for node in nodes]) for name in first}
    return first and tuple(map(_stacked, map(list, zip(*nodes, strict=True))))  # None is a place left out


def by_rows(parts: tuple[Batch, ...], origin: tuple[str, ...] = ()) -> Combined:
    """For parts that are known to be alike. Checking that at each batch costs as much as drawing small rows."""
    filled = [part for part in parts if len(part.ids)] or parts
    form = filled[0]._format
    if len(filled) == 1 or form.episodes or form.time_major:
        return Combined(concatenate(filled), parts, origin)
    whole = Batch(
        _stacked([part._arrays for part in filled]),
        native.join([part.ids for part in filled]),
        native.join([part.weights for part in filled]),
        [headers for part in filled for headers in part._headers],
        form,
    )
    return Combined(whole, parts, origin)


def check_alike(batches: Sequence[Batch], user: str) -> None:
    """Arrays of equal shapes could still have their axes in another order."""
    each = [sorted(map(name_of, leaves_of(batch))) for batch in batches]
    if any(names != each[0] for names in each):
        raise InvalidInput(
            f"{user} needs the same fields from each buffer, but got {' and '.join(map(str, each))}. "
            "Select those that they share with reader(fields=...)."
        )
    forms = [batch._format for batch in batches]
    if len({(frozenset(form.pads), form.time_major, form.episodes, form.concatenated) for form in forms}) > 1:
        raise InvalidInput(f"{user} got windows whose time axes differ. Read every buffer through the same window.")


def _by_features(name: str, arrays: list[Array], first: Batch) -> Array:
    form = first._format
    leading = 2 if name in form.pads and not form.concatenated else 1
    if leading == 2 and form.episodes:
        time = 0 if form.time_major else 1
        longest = max(array.shape[time] for array in arrays)
        arrays = [_padded_to(array, longest, time, form.pads[name]) for array in arrays]
    try:
        columns = [array[..., None] if array.ndim == leading else array for array in arrays]
        return np.concatenate(columns, axis=-1, casting="no")
    except (ValueError, TypeError):
        found = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
        raise InvalidInput(
            f'by="features" needs "{name}" to differ in its last axis at most, but got {found}. Use by="list".'
        ) from None


def combine(batches: Iterable[Batch], *, by: Literal["rows", "features", "list"] = "rows") -> Combined:
    """One batch from one batch for each body. Two arrays of (4, 3) give (8, 3), (4, 6), or a list of both."""
    options.one_of(by, "by", ["rows", "features", "list"])
    parts = tuple(batches) if isinstance(batches, Iterable) else ()
    if not parts or not all(isinstance(part, Batch) and part.ids.ndim == 1 for part in parts):
        raise InvalidInput(
            f"combine() takes a list of batches, one from each body's reader, but got {reprlib.repr(batches)}."
        )
    first = parts[0]
    if any(part.size != first.size for part in parts):
        raise InvalidInput(
            f"combine() needs as many rows from each body, but got {[part.size for part in parts]}. "
            "Sample the same number from each, or use a Mixture for unequal shares."
        )
    check_alike(parts, "combine()")
    if by == "rows":
        return Combined(concatenate(parts), parts)
    if by == "features" and first._format.concatenated:
        raise InvalidInput('concatenated episodes do not line up for by="features". Read padded sr.Episodes().')
    each = [leaves_of(part) for part in parts]
    lists = {path: [leaves[path] for leaves in each] for path in each[0]}
    whole = copy.copy(first)
    whole._arrays = nest(
        (path, arrays if by == "list" else _by_features(name_of(path), arrays, first)) for path, arrays in lists.items()
    )
    whole.ids = np.stack([part.ids for part in parts], 1)
    whole.weights = np.stack([part.weights for part in parts], 1)
    return Combined(whole, parts)
