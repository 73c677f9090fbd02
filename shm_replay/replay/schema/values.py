"""Turning what users pass into arrays of an exact type and shape, without ever changing a value's meaning.

The C core takes the usual inputs itself. These functions serve the rest, and say what is wrong with bad ones.
"""

import copy
import functools
import math
import numbers
import reprlib
import sys
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.errors import InvalidInput

Array = NDArray[Any]
Shape = tuple[int, ...]
_WRITING_BACK = ("annotate", "update_priorities")
_PLAIN_FLAGS = int | np.bool_ | None


@dataclass(frozen=True)
class Target:
    """Where a value is going."""

    subject: str  # 'field "obs" of demo/policy_0'
    verb: str  # "add"
    dtype: np.dtype[Any]
    shape: Shape = ()
    leading: Shape = ()  # axes for rows and streams
    finite: bool = False

    def refusal(self, expectation: str, got: object, remedy: str) -> InvalidInput:
        return InvalidInput(f"{self.subject} {expectation}, but {self.verb}() got {got}. {remedy}")


@functools.cache
def bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # here, so that `import shm_replay` stays light

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: Any) -> bool:
    """Of numpy, JAX or PyTorch."""
    name = dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype)  # numpy's own names are slow to make
    return name.removeprefix("torch.") == "bfloat16"


def as_bfloat16(value: Any) -> Array | None:
    """An array or tensor of that type with its bits as they are, which `as_array` would widen."""
    if not is_bfloat16(getattr(value, "dtype", None)):
        return None
    if hasattr(value, "detach"):
        return np.asarray(value.detach().cpu().view(sys.modules["torch"].int16).numpy().view(bfloat16()))
    return np.asarray(value)


def as_array(value: Any) -> Array:
    """Raises TypeError or ValueError for what is no array."""
    if type(value) is np.ndarray and value.dtype.kind != "V":
        return value
    if hasattr(value, "detach"):  # a PyTorch tensor, which numpy refuses if it has a gradient
        value = value.detach().cpu()
        if str(value.dtype).startswith(("torch.bfloat", "torch.float8")):
            value = value.float()
    elif isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [as_array(item) for item in value]
    array = np.asarray(value)
    is_short_float = array.dtype.kind == "V" and array.dtype.name.startswith(("bfloat", "float8"))  # JAX's
    return array.astype(np.float32) if is_short_float else array


def is_set(flag: Any) -> bool:
    """Whether a flag, or the last of several, would be stored as true. `[False]` would not, whatever `bool` says."""
    if isinstance(flag, _PLAIN_FLAGS):
        return bool(flag)
    return bool(as_array(flag).reshape(-1)[-1:].any())


def _copy_other(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is OrderedDict:
        return OrderedDict(snapshot(dict(value)))
    # A writer takes a tensor that has a gradient, but deepcopy does not.
    return value.detach().clone() if hasattr(value, "detach") else copy.deepcopy(value)


# A deep copy, for values whose giver may reuse its arrays in place, as environments and agents do.
snapshot: Callable[[Any], Any] = native.copier(_copy_other)


def _shape_remedy(got: Shape, target: Target) -> str:
    count = got[0] if got else 0
    if target.verb == "add" and not target.leading and count > 1 and got[1:] == target.shape:
        return f"For {count} environments use writer(streams={count}); for {count} rows use extend()."
    if target.verb == "extend" and got == target.leading[1:] + target.shape:
        return "For one row use add()."
    if target.verb in _WRITING_BACK and len(target.leading) == 1 and len(got) == 2 + len(target.shape):
        return 'Give one for each id. For one for each step, read with step_ids=True, and follow batch["step_ids"].'
    if target.leading and got[len(target.leading) :] == target.shape and len(got) >= len(target.leading):
        return "Every value needs the same leading axes, one entry for each row or stream."
    return "Values are never reshaped or broadcast: reshape it, or declare the shape that it has."


def _in_shape(array: Array, target: Target) -> Array:
    wanted = target.leading + target.shape
    is_one_element = not target.shape and array.shape[: len(wanted)] == wanted and array.size == math.prod(wanted)
    if array.shape == wanted or is_one_element or (array.shape == (0,) and target.leading[:1] == (0,)):
        return array.reshape(wanted)
    expectation = f"has shape {target.shape}"
    if target.leading:
        expectation += f", so {str(wanted).replace('-1', 'rows')} was expected"
    raise target.refusal(expectation, array.shape, _shape_remedy(array.shape, target))


def _first(array: Array, bad: Array) -> str:
    place = tuple(int(index) for index in np.argwhere(bad)[0])
    return reprlib.repr(array.item(place)) + (f" at {list(place)}" if place else "")


def _to_integers(array: Array, target: Target) -> Array:
    kind = target.dtype.kind
    low, high = (0, 1) if kind == "b" else (int(np.iinfo(target.dtype).min), int(np.iinfo(target.dtype).max))
    if array.dtype.kind in "fO":
        with np.errstate(invalid="ignore"):
            broken = np.asarray(array % 1 != 0)
        if broken.any():
            raise target.refusal(
                f"is {target.dtype}", _first(array, broken), "Round it, or declare the field as a float."
            )
    # Compared as Python integers, which neither wrap nor round.
    for extreme in (array.min(), array.max()) if array.size else ():
        if not low <= int(extreme) <= high:
            raise target.refusal(
                f"is {target.dtype}, which holds {low} to {high}",
                _first(array, np.asarray(array == extreme)),
                "Scale it, or declare a wider type.",
            )
    return array.astype(target.dtype, order="C")


def _to_floats(array: Array, target: Target) -> Array:
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            if array.dtype.kind == "O":
                array = array.astype(np.complex128 if target.dtype.kind == "c" else np.float64)
            result = array.astype(target.dtype, order="C")
    except OverflowError:
        raise target.refusal(f"is {target.dtype}", "an integer too large for it", "Scale it.") from None
    unbounded = ~np.isfinite(result)
    if unbounded.any():
        if (overflowed := unbounded & np.isfinite(array)).any():
            raise target.refusal(
                f"is {target.dtype}",
                f"{_first(array, overflowed)}, which would become infinite",
                "Scale it, or declare a wider type.",
            )
        if target.finite:
            raise target.refusal(
                "must be finite",
                _first(array, unbounded),
                "Look for an overflow or a division by zero upstream.",
            )
    return result


def _holds_numbers(array: Array, target: Target) -> bool:
    allows_complex = target.dtype.kind == "c"
    if array.dtype.kind != "O":
        return array.dtype.kind in ("biufc" if allows_complex else "biuf")
    number = numbers.Complex if allows_complex else numbers.Real
    return all(isinstance(item, number | np.bool_) for item in array.flat)


def conform(value: Any, target: Target, active: Array | None = None) -> Array:
    """`value` as a C-contiguous array of the target's type and shape. Inactive entries become zero, unchecked."""
    if target.dtype.kind == "V" and (active is None or active.all()):
        same = as_it_is(value, target.dtype, target.leading + target.shape, target.finite)
        if same is not None:
            return same
    try:
        array = as_array(value)
        if isinstance(value, list | tuple) and array.dtype.kind == "f" and target.dtype.kind in "iu":
            exact = np.array(value, dtype=object)  # as floats, the large integers of a mixed list were rounded
            array = exact if _holds_numbers(exact, target) else array
    except (TypeError, ValueError, RuntimeError) as error:
        is_reset = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict)
        remedy = "env.reset() returns (obs, info): pass the first." if is_reset else f"It is no array: {error}"
        raise target.refusal("takes numbers", reprlib.repr(value), remedy) from None
    if array.dtype.kind in "biufcO" and (array.ndim or _holds_numbers(array, target) or active is not None):
        array = _in_shape(array, target)
        if active is not None and not active.all():
            array = array.copy()
            array[~active] = 0
    if not _holds_numbers(array, target):
        raise target.refusal(f"takes {target.dtype} numbers", reprlib.repr(value), "Convert it first.")
    return (_to_integers if target.dtype.kind in "biu" else _to_floats)(array, target)


def as_it_is(value: Any, dtype: np.dtype[Any], shape: Shape, finite: bool) -> Array | None:
    """The value, copied only to be contiguous, if `conform` would find nothing to change or refuse."""
    if not hasattr(value, "shape"):
        return None
    try:
        array = as_bfloat16(value) if dtype.kind == "V" else as_array(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    if array is None or array.dtype != dtype or array.shape != shape or (finite and not np.isfinite(array).all()):
        return None
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def conform_ids(ids: Any, subject: str, verb: str) -> NDArray[np.int64]:
    """Ids in whichever shape they came. Floats are refused: they may already have been rounded to other ids."""
    try:
        array = as_array(ids)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype == np.int64 and array.flags.c_contiguous and array.flags.aligned:
        return array
    target = Target(f"ids of {subject}", verb, np.dtype(np.int64))
    if array.size and array.dtype.kind not in "iu":
        raise target.refusal("are int64", reprlib.repr(ids), "Pass what add() returned, or batch.ids.")
    return _to_integers(array, target)
