"""Batches as tensors.

A tensor keeps its array alive, and an array's memory is recycled only when the array is gone. Every copy out of that
memory has finished when its call returns, so nothing is reused under a live tensor or a pending copy.
"""

import copy
import functools
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor

from shm_replay.errors import InvalidInput
from shm_replay.replay.batch import Batch, batch_behind, has_leaf, leaf_named, with_arrays
from shm_replay.replay.joining import Combined, parted
from shm_replay.replay.schema.values import Array

Device = torch.device | str | int | None


class TensorBatch(dict[str, Any]):
    """A batch's fields as tensors, nested as they were. Get one from `to_tensors`.

    `weights`, and a recurrent batch's `lengths`, lie with the fields. `ids`, and a combined batch's `source`, stay on
    the CPU, where `update_priorities` needs them.
    """

    # It is a dict because a DataLoader rebuilds any other mapping, and would drop these.
    ids: Tensor
    weights: Tensor
    lengths: Tensor
    source: Tensor
    _rows: Batch  # the batch without its arrays

    @property
    def size(self) -> int:
        """The number of rows. `len` is the number of fields."""
        return self._rows.size

    @property
    def info(self) -> dict[str, Array]:
        """As `Batch.info`, in numpy."""
        return self._rows.info

    @functools.cached_property
    def parts(self) -> tuple["TensorBatch", ...]:
        """A combined batch's parts, on its device. They are moved only when they are asked for."""
        if not isinstance(self._rows, Combined):
            raise AttributeError("only a batch of MixIn, Mixture or combine() has parts.")
        return tuple(to_tensors(part, self.weights.device) for part in self._rows.parts)

    def to(self, device: Device, *, non_blocking: bool = False) -> Self:
        """The same batch on another device."""
        target = as_device(device)
        return self._with_each(lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def _with_each(self, function: Callable[[Tensor], Tensor]) -> Self:
        result = copy.copy(self)
        vars(result).pop("parts", None)
        result.update({name: map_tensors(function, node) for name, node in self.items()})
        for name in vars(self).keys() & {"weights", "lengths"}:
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


def map_tensors(function: Callable[[Tensor], Tensor], node: Any) -> Any:
    if isinstance(node, Tensor):
        return function(node)
    if isinstance(node, TensorBatch):
        return node._with_each(function)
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
        # Our batches are none of these, but a transform's result may be. PyTorch would write to the first.
        if not array.flags.writeable or not array.dtype.isnative or min(array.strides, default=0) < 0:
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(array)
    if isinstance(node, TensorBatch | Tensor):
        return node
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

    Any other mapping of arrays, such as a `Snapshot` or batches by policy, becomes a plain dict.
    """
    if not isinstance(batch, Mapping):
        raise InvalidInput(f"to_tensors() takes a batch, or a mapping of arrays, but got {reprlib.repr(batch)}.")
    target = as_device(device)
    tensors: dict[str, Any] = _share(batch)
    if target is not None and (target.type != "cpu" or not isinstance(batch, Batch)):
        tensors = map_tensors(lambda tensor: tensor.to(target), tensors)
    return tensors
