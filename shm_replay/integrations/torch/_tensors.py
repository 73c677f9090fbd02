"""Batches as tensors.

A tensor keeps its array alive, and an array's memory is recycled only when the array is gone. Every copy out of that
memory has finished when its call returns, so nothing is reused under a live tensor or a pending copy.
"""

import copy
import functools
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from shm_replay.errors import InvalidInput
from shm_replay.replay.batch import Batch, batch_behind, format_of, has_leaf, leaf_named, origins_of, with_arrays
from shm_replay.replay.joining import Combined, has_rows_of, parted
from shm_replay.replay.ragged import PadValue, Ragged, ragged_of
from shm_replay.replay.schema.values import Array, is_bfloat16

Device = torch.device | str | int | None

_WITH_THE_FIELDS, _ON_THE_CPU = ("weights", "lengths"), ("ids", "source")
_BESIDE = "\0beside"  # no field has this name
# PyTorch's modules that move a batch and that split it among devices, and what each must treat as it does a field.
_MOVER, _SPLITTER = "torch.distributed.utils", "torch.nn.parallel.scatter_gather"
_REBUILDERS = {_MOVER: _WITH_THE_FIELDS, _SPLITTER: _WITH_THE_FIELDS + _ON_THE_CPU}


class _Unseen:
    """What PyTorch passes on as it is. A source's batches have one structure, and those of other buffers another.

    Otherwise a tree map could join them, and their ids would pass for the first one's.
    """

    def __init__(self, value: dict[str, Any]) -> None:
        self.value = value

    def _identities(self) -> frozenset[Any]:
        origins = origins_of(self.value["_rows"]) if "_rows" in self.value else []
        return frozenset(origin.buffer for origin in origins)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unseen) and self._identities() == other._identities()

    def __hash__(self) -> int:
        return hash(self._identities())


class TensorBatch(dict[str, Any]):
    """A batch's fields as tensors, nested as they were. Get one from `to_tensors`.

    `weights`, and a recurrent batch's `lengths`, lie with the fields. `ids`, and a combined batch's `source`, stay on
    the CPU, where `update_priorities` needs them.

    parts: those of a combined batch, as `TensorBatch`es too, which are moved when you first ask for them.
    """

    # It is a dict because a DataLoader rebuilds any other mapping, and would drop these.
    ids: Tensor
    weights: Tensor
    lengths: Tensor
    source: Tensor
    _rows: Batch  # the batch without its arrays

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if (parcel := super().pop(_BESIDE, None)) is not None:
            moved, kept = parcel
            vars(self).update(kept.value, **moved)
            vars(self).update({name: moved[name].cpu() for name in moved.keys() & _ON_THE_CPU})

    def items(self) -> Any:
        """DataParallel and DDP rebuild a dict from its items, so they alone get one more, with what lies beside."""
        caller = None if torch.compiler.is_compiling() else sys._getframe(1).f_globals.get("__name__")
        if caller not in _REBUILDERS:
            return super().items()
        kept = self._beside()
        if (
            caller == _SPLITTER
            and "_rows" in kept
            and ((form := format_of(self._rows)).time_major or form.concatenated)
        ):
            return super().items()  # no one axis has the rows of both the fields and the weights
        moved = {name: kept.pop(name) for name in _REBUILDERS[caller] if name in kept}
        return [*super().items(), (_BESIDE, (moved, _Unseen(kept)))]

    def _beside(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "parts"}

    def _whole(self, wanted: str) -> Batch:
        if not has_rows_of(self, self._rows):
            raise AttributeError(
                f"these rows have been rearranged, and have no {wanted}. Ask the batch as it was drawn."
            )
        return self._rows

    @property
    def size(self) -> int:
        """The number of rows. `len` is the number of fields."""
        return len(self.ids)

    @property
    def info(self) -> dict[str, Array]:
        """As `Batch.info`, in numpy."""
        return self._whole("info").info

    @functools.cached_property
    def parts(self) -> tuple["TensorBatch", ...]:
        """A combined batch's parts, on its device. They are moved only when they are asked for."""
        if not isinstance(whole := self._whole("parts"), Combined):
            raise AttributeError("only a batch of MixIn, Mixture or combine() has parts.")
        return tuple(to_tensors(part, self.weights.device) for part in whole.parts)

    def to(self, device: Device, *, non_blocking: bool = False) -> Self:
        """The same batch on another device.

        device, non_blocking: as for a tensor.
        """
        target = as_device(device)
        return self._with_each(lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        """The same batch in pinned memory, with its weights. A DataLoader calls it."""
        return self._with_each(Tensor.pin_memory)

    def _with_each(self, function: Callable[[Tensor], Tensor]) -> Self:
        result = copy.copy(self)
        vars(result).pop("parts", None)
        result.update({name: map_tensors(function, node) for name, node in self.items()})
        for name in vars(self).keys() & _WITH_THE_FIELDS:
            setattr(result, name, function(getattr(self, name)))
        return result

    def copy(self) -> Self:
        return copy.copy(self)

    def __missing__(self, name: str) -> Any:
        return leaf_named(name, self, "tensor")

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or has_leaf(name, self)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if sources := vars(self).pop("_origin", None):  # version 0.1.0 pickled a Mixture's batch without its parts
            self._rows = parted(self._rows, self.source.numpy(), len(sources))

    def __repr__(self) -> str:
        return f"<TensorBatch: {super().__repr__()}>"


@batch_behind.register
def _(given: TensorBatch) -> Batch:
    return given._rows


def _flatten(batch: TensorBatch) -> tuple[list[Any], Any]:
    kept = batch._beside()
    beside = {name: kept.pop(name) for name in (*_WITH_THE_FIELDS, *_ON_THE_CPU) if name in kept}
    return [*batch.values(), *beside.values()], (tuple(batch), tuple(beside), _Unseen(kept))


def _flatten_with_keys(batch: TensorBatch) -> tuple[list[tuple[Any, Any]], Any]:
    children, context = _flatten(batch)
    keys = [*map(pytree.MappingKey, context[0]), *map(pytree.GetAttrKey, context[1])]
    return list(zip(keys, children, strict=True)), context


def _unflatten(children: Iterable[Any], context: Any) -> TensorBatch:
    (fields, beside, kept), children = context, list(children)
    batch = TensorBatch(zip(fields, children, strict=False))
    vars(batch).update(kept.value, **dict(zip(beside, children[len(fields) :], strict=True)))
    return batch


pytree.register_pytree_node(
    TensorBatch,
    _flatten,
    _unflatten,
    serialized_type_name="shm_replay.TensorBatch",
    flatten_with_keys_fn=_flatten_with_keys,
)
pytree.register_pytree_node(
    Ragged,
    lambda ragged: ([ragged.values, ragged.lengths], PadValue(ragged.pad)),
    lambda parts, pad: ragged_of(*[*parts, pad.number]),
    serialized_type_name="shm_replay.Ragged",
    flatten_with_keys_fn=lambda ragged: (
        [(pytree.GetAttrKey(name), getattr(ragged, name)) for name in ("values", "lengths")],
        PadValue(ragged.pad),
    ),
)


def map_tensors(function: Callable[[Tensor], Tensor], node: Any) -> Any:
    if isinstance(node, Tensor):
        return function(node)
    if isinstance(node, TensorBatch):
        return node._with_each(function)
    if isinstance(node, Ragged):
        return ragged_of(map_tensors(function, node.values), map_tensors(function, node.lengths), node.pad)
    if isinstance(node, dict):
        return {name: map_tensors(function, child) for name, child in node.items()}
    return _like(node, [map_tensors(function, child) for child in node]) if isinstance(node, tuple | list) else node


def _like(node: Any, children: list[Any]) -> Any:
    return getattr(node, "_make", type(node))(children)  # a named tuple has _make


def as_device(device: Device) -> torch.device | None:
    """Refuses a device that this machine does not have."""
    if device is None:
        return None
    try:
        return torch.empty(0, device=device).device  # with its index, which another thread would choose anew
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InvalidInput(f'PyTorch cannot use the device {device!r}: {cause}. Pass "cpu", or another.') from None


def _share(node: Any) -> Any:
    if isinstance(node, np.ndarray | np.generic):
        array = np.asarray(node)
        if array.dtype.kind in "OSU":  # text and bytes stay as they are
            return node
        if array.dtype.kind == "V" and is_bfloat16(array.dtype):
            return _share(array.view(np.int16)).view(torch.bfloat16)
        # Our batches are none of these, but a transform's result may be. PyTorch would write to the first.
        if not array.flags.writeable or not array.dtype.isnative or min(array.strides, default=0) < 0:
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(array)
    if isinstance(node, TensorBatch | Tensor):
        return node
    if isinstance(node, Ragged):
        return ragged_of(_share(node.values), _share(node.lengths), node.pad)
    if isinstance(node, Batch):
        return _share_batch(node)
    if isinstance(node, Mapping):
        return {name: _share(child) for name, child in node.items()}
    return _like(node, [_share(child) for child in node]) if isinstance(node, tuple | list) else node


def _share_batch(batch: Batch) -> TensorBatch:
    tensors = TensorBatch({name: _share(batch[name]) for name in batch})
    tensors.ids, tensors.weights, tensors._rows = _share(batch.ids), _share(batch.weights), with_arrays(batch, {})
    for name in ("lengths", "source") if type(batch) is not Batch else ():
        if (array := getattr(batch, name, None)) is not None:
            setattr(tensors, name, _share(array))
    return tensors


@overload
def to_tensors(batch: Batch, device: Device = None) -> TensorBatch: ...
@overload
def to_tensors(batch: Mapping[str, Any], device: Device = None) -> dict[str, Any]: ...
def to_tensors(batch: Mapping[str, Any], device: Device = None) -> dict[str, Any]:
    """A batch as tensors of the same types. On the CPU they share its memory, and nothing is copied.

    A `Ragged` becomes one of tensors, and text and bytes stay arrays of objects.
    Any other mapping of arrays, such as a `Snapshot` or batches by policy, becomes a plain dict.

    batch: from any source.
    device: by default the CPU.
    """
    if not isinstance(batch, Mapping):
        raise InvalidInput(f"to_tensors() takes a batch, or a mapping of arrays, but got {reprlib.repr(batch)}.")
    target = as_device(device)
    tensors: dict[str, Any] = _share(batch)
    if target is not None and (target.type != "cpu" or not isinstance(batch, Batch)):
        tensors = map_tensors(lambda tensor: tensor.to(target), tensors)
    return tensors
