"""Joining batches, and choosing rows of one, however they are laid out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shm_replay.errors import InvalidInput
from shm_replay.replay import recycled
from shm_replay.replay.batch import Batch, BatchFormat, Headers, RecurrentBatch, leaves_by_name, leaves_of
from shm_replay.replay.ragged import Ragged, rearranged, type_text, varies
from shm_replay.replay.schema.paths import Path, name_of, nest
from shm_replay.replay.schema.values import Array, as_array


def has_rows_of(tensors: Any, batch: Batch) -> bool:
    """Whether the tensors that were made of a batch still have its rows in its order, which a tree map may change."""
    names = [name for name in ("ids", "source") if hasattr(tensors, name) and hasattr(batch, name)]
    return all(np.array_equal(as_array(getattr(tensors, name)), getattr(batch, name)) for name in names)


class Combined(Batch):
    """A batch that was made of the batches `parts`. `source` says which of them each id came from.

    If the parts lie side by side, then `ids`, `weights`, `source` and `info` have a column for each.
    A part may be a Combined in its turn. If they are recurrent, it has their `lengths` too.
    """

    lengths: Array

    def __init__(
        self, whole: Batch, parts: tuple[Batch, ...], is_mixture: object = False, lender: list[Batch] | None = None
    ) -> None:
        """is_mixture: each part is from the source in that place of a Mixture. lender: see `give_back`."""
        Batch.__init__(self, whole._arrays, whole.ids, whole.weights, whole._headers, whole._format)
        self.parts, self._is_mixture, self._lender = parts, is_mixture, lender
        if whole._format.recurrent:
            self.lengths = vars(whole)["lengths"]

    def _widths(self) -> list[int] | None:
        """How many columns of ids each part has, if they lie side by side."""
        if self.ids.ndim == 1:
            return None
        widths = [part.ids.shape[1] if part.ids.ndim > 1 else 1 for part in self.parts]
        return widths if sum(widths) == self.ids.shape[1] else None

    @property
    def source(self) -> NDArray[np.int64]:
        places = np.arange(len(self.parts))
        if widths := self._widths():
            return np.tile(np.repeat(places, widths), (self.size, 1))
        return places.repeat([part.ids.size for part in self.parts]).reshape(self.ids.shape)

    def _read_info(self) -> dict[str, Array]:
        if self.ids.ndim == 1:
            return super()._read_info()
        join = np.column_stack if self._widths() else np.concatenate
        return {name: join([part.info[name] for part in self.parts]) for name in self.parts[0].info}

    def _summary(self) -> str:
        sizes = " + ".join(str(part.size) for part in self.parts)
        return f"<Combined batch of {sizes}: {', '.join(self._leaves())}>"


def is_mixture(batch: Combined) -> bool:
    return bool(batch._is_mixture)


def give_back(batches: Sequence[object]) -> None:
    """For a call that drew these and then failed: each mix-in gets its fresh rows back, for its next batch."""
    for batch in reversed(batches):
        if isinstance(batch, Combined):
            lender = vars(batch).pop("_lender", None)
            if lender is None:
                give_back(batch.parts)
            elif batch.parts[0].size:
                lender.insert(0, batch.parts[0])


def check_alike(batches: Sequence[Batch], user: str) -> None:
    """Arrays of equal shapes could still have their axes in another order."""
    each = [sorted(batch._leaves()) for batch in batches]
    if any(names != each[0] for names in each):
        raise InvalidInput(
            f"{user} needs the same fields from each buffer, but got {' and '.join(map(str, each))}. "
            "Select those that they share with reader(fields=...), and give each window the options that add arrays."
        )
    leaves: list[Mapping[str, object]] = [batch._leaves() for batch in batches]
    pads = [{name: repr(array.pad) for name, array in named.items() if isinstance(array, Ragged)} for named in leaves]
    if unlike := [name for name, pad in pads[0].items() if any(other.get(name, pad) != pad for other in pads)]:
        raise InvalidInput(f'{user} needs the same pad for "{unlike[0]}" in each buffer, since a Ragged has only one.')
    forms = [batch._format for batch in batches]
    if len({(frozenset(f.pads), f.time_major, f.episodes, f.concatenated, f.recurrent, f.by_agent) for f in forms}) > 1:
        raise InvalidInput(f"{user} got windows whose time axes differ. Read every buffer through the same window.")


def _batch_of(batches: Sequence[Any], arrays: dict[str, Any], join: Callable[[list[Array]], Array]) -> Batch:
    """`join` makes one of the batches' ids, and likewise of all else that they have for each row."""
    form = batches[0]._format
    ids, weights = join([batch.ids for batch in batches]), join([batch.weights for batch in batches])
    whole = Batch(arrays, ids, weights, [], form)
    return RecurrentBatch(whole, join([batch.lengths for batch in batches])) if form.recurrent else whole


def _headers(batches: Sequence[Batch]) -> Headers:
    return [each for batch in batches for each in batch._headers]


def _lined_up(name: str, arrays: list[Array], form: BatchFormat) -> list[Array]:
    """Padded episodes are padded to the longest of all."""
    if not form.episodes or (time := form.time_axis(name)) is None:
        return arrays
    longest = max(array.shape[time] for array in arrays)

    def padded(pad: Any, array: Array) -> Array:
        shape = [longest - size if axis == time else size for axis, size in enumerate(array.shape)]
        return np.concatenate([array, np.full(shape, pad, array.dtype)], axis=time)

    return [each if each.shape[time] == longest else rearranged(padded, [each], form.pads[name]) for each in arrays]


def _described(arrays: list[Array]) -> str:
    return ", ".join(map(type_text, arrays))


def _stacked(arrays: list[Any], axis: int = 0) -> Any:
    """The core is faster, and recycles its memory, but takes only contiguous arrays."""
    if type(arrays[0]) is Ragged:
        if not all(type(array) is Ragged for array in arrays):
            raise TypeError("only some vary")
        return rearranged(lambda _, *places: np.concatenate(places, axis=axis), arrays)
    if arrays[0].dtype.hasobject and len({type(np.ravel(array)[0]) for array in arrays if np.size(array)}) > 1:
        raise TypeError("some are text, and some bytes")
    if not axis:
        try:
            return recycled.join(arrays)
        except TypeError:
            pass
    return np.concatenate(arrays, axis=axis, casting="no")


def _joined(nodes: list[Any], name: str, form: BatchFormat) -> Any:
    """Nodes that are nested differently raise LookupError."""
    first = nodes[0]
    if type(first) is np.ndarray or type(first) is Ragged:
        try:
            if form.time_major or form.episodes:
                return _stacked(_lined_up(name, nodes, form), form.row_axis(name))
            return _stacked(nodes)
        except (ValueError, TypeError):
            if not all(isinstance(node, np.ndarray | Ragged) for node in nodes):
                raise LookupError from None
            raise InvalidInput(
                f'"{name}" differs between the batches to be joined: {_described(nodes)}. Use equal fields and windows.'
            ) from None
    for node in nodes:
        if type(node) is not type(first) or (first is not None and len(node) != len(first)):
            raise LookupError
    prefix = name and name + "/"
    if type(first) is dict:
        return {key: _joined([node[key] for node in nodes], prefix + key, form) for key in first}
    if type(first) is tuple:
        return tuple(_joined([node[at] for node in nodes], f"{prefix}{at}", form) for at in range(len(first)))
    # A list has an array for each body, and None is a place of a tuple that was left out.
    return first and [_joined(list(bodies), name, form) for bodies in zip(*nodes, strict=True)]


def concatenate(batches: Sequence[Batch]) -> Batch:
    """The rows of these batches, one after another. If only one has any, its arrays are not copied."""
    if len(batches) == 1:
        return batches[0]
    filled = [batch for batch in batches if len(batch.ids)] or batches
    first = filled[0]
    if len(filled) == 1:
        whole = _batch_of(filled, first._arrays, lambda arrays: arrays[0])
    else:
        try:
            whole = _batch_of(filled, _joined([batch._arrays for batch in filled], "", first._format), _stacked)
        except LookupError:
            found = " and ".join(str(sorted(leaves_by_name(batch))) for batch in filled)
            raise InvalidInput(
                f"batches with different fields cannot be joined: {found}. Select the same with fields=."
            ) from None
    whole._headers = _headers(batches)
    return whole


def concatenate_into(batches: Sequence[Batch], arrays: dict[Path, Array]) -> Batch:
    """As `concatenate`, in arrays that are known to fit."""
    each = [leaves_of(batch._arrays) for batch in batches]
    for path, array in arrays.items():
        np.concatenate([leaves[path] for leaves in each], axis=batches[0]._format.row_axis(name_of(path)), out=array)
    whole = _batch_of(batches, nest(arrays.items()), _stacked)
    whole._headers = _headers(batches)
    return whole


def _by_features(name: str, arrays: list[Array], form: BatchFormat) -> Array:
    if any(map(varies, arrays)):
        raise InvalidInput(f'by="features" cannot join "{name}", whose values have any length. Use by="list".')
    leading = 1 + max(form.row_axis(name), form.time_axis(name) or 0)
    arrays = _lined_up(name, arrays, form)
    try:
        return np.asarray(_stacked([array[..., None] if array.ndim == leading else array for array in arrays], -1))
    except (ValueError, TypeError):
        raise InvalidInput(
            f'by="features" needs "{name}" to differ in its last axis at most, but got {_described(arrays)}. '
            'Use by="list".'
        ) from None


def side_by_side(batches: Sequence[Batch], *, as_lists: bool) -> Batch:
    """Alike batches of one size, joined along each array's last axis, or as lists of arrays."""
    each = [leaves_of(batch._arrays) for batch in batches]
    arrays: dict[Any, Any] = {path: [leaves[path] for leaves in each] for path in each[0]}
    if not as_lists:
        arrays = {path: _by_features(name_of(path), bodies, batches[0]._format) for path, bodies in arrays.items()}
    whole = _batch_of(batches, nest(arrays.items()), np.column_stack)
    whole._headers = _headers(batches)
    return whole


def select(batch: Batch, chosen: NDArray[np.bool_]) -> Batch:
    """The rows for which `chosen` is true, of a batch that has one id for each row."""
    form = batch._format

    def rows_of(name: str, array: Array) -> Any:
        is_steps = form.concatenated and name in form.pads
        kept = np.repeat(chosen, batch["lengths"]) if is_steps else chosen
        return rearranged(lambda _, each: each.compress(kept, axis=form.row_axis(name)), [array])

    def pieces(sizes: list[int]) -> list[Array]:
        return np.split(chosen, np.cumsum(sizes)[:-1]) if sizes else []

    arrays = nest((path, rows_of(name_of(path), array)) for path, array in leaves_of(batch._arrays).items())
    whole = _batch_of([batch], arrays, lambda arrays: np.asarray(arrays[0][chosen]))
    masks = pieces([len(headers) for headers, _ in batch._headers])
    kept = [(headers[mask], origin) for (headers, origin), mask in zip(batch._headers, masks, strict=True)]
    # One empty entry names a buffer. With more, a batch that is split and joined over and over would double each time.
    empty = {origin: (headers, origin) for headers, origin in kept if not len(headers)}
    whole._headers = [each for each in kept if len(each[0])] + list(empty.values())
    if not isinstance(batch, Combined):
        return whole
    parts = map(select, batch.parts, pieces([part.size for part in batch.parts]))
    return Combined(whole, tuple(parts), batch._is_mixture)


def stand_in(batch: Batch) -> Batch:
    """No rows, of no buffer, laid out as this batch's are."""
    nothing = select(batch, np.zeros(batch.size, bool))
    return _batch_of([nothing], nothing._arrays, lambda arrays: arrays[0])


def parted(batch: Batch, source: Array, count: int) -> Combined:
    """As a Mixture of `count` sources would have returned it."""
    return Combined(batch, tuple(select(batch, source == place) for place in range(count)), True)
