"""What sampling returns: arrays, how they are laid out, and which buffer each row is from."""

import functools
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices
from shm_replay.replay.origin import HeaderFormat, Origin, no_info  # noqa: F401 (pickles name the first)
from shm_replay.replay.printing import batch_text
from shm_replay.replay.ragged import type_text
from shm_replay.replay.schema.paths import Path, name_of, walk
from shm_replay.replay.schema.values import Array

STEP_IDS = "step_ids"


@dataclass(frozen=True)
class BatchFormat:
    """Where each array has its rows and its time. An array without a time axis has its rows first."""

    pads: Mapping[str, float]  # by the name of each array that has a time axis
    time_major: bool = False  # time comes just before the rows, and not just after
    episodes: bool = False  # its length differs between batches
    concatenated: bool = False  # it stands in for the rows' axis
    recurrent: bool = False  # the batch has `lengths` in the place of a mask
    by_agent: frozenset[str] = frozenset()  # these arrays have an axis of agents before the other two
    has_step_ids: bool = False  # which the window added, and so are no field of that name

    def row_axis(self, name: str) -> int:
        return 1 + (name in self.by_agent) if self.time_major and name in self.pads else 0

    def time_axis(self, name: str) -> int | None:
        """None if it has none of its own."""
        if name not in self.pads or self.concatenated:
            return None
        return self.row_axis(name) - 1 if self.time_major else 1


Headers = list[tuple[Array, Origin]]  # several, in the order of the rows, if batches were joined


def leaves_of(arrays: Mapping[str, Any]) -> dict[Path, Any]:
    return {path: leaf for path, leaf in (walk(arrays) if arrays else ()) if leaf is not None}


def leaves_by_name(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in leaves_of(arrays).items()}


def has_leaf(name: object, arrays: Mapping[str, Any]) -> bool:
    return isinstance(name, str) and "/" in name and name in leaves_by_name(arrays)


def leaf_named(name: str, arrays: Mapping[str, Any], noun: str) -> Any:
    """For a name that is no key of `arrays`, such as "obs/pixels"."""
    if name in (leaves := leaves_by_name(arrays)):
        return leaves[name]
    hint = f"Use batch.{name}." if name in ("ids", "weights", "size", "info") else choices(name, leaves, f"{noun}s")
    raise KeyError(f"this batch has no {noun} {name!r}. {hint}") from None


class Batch(Mapping[str, Any]):
    """Field names to C-contiguous arrays, nested as the schema is. It is the caller's, to keep or change.

    Values of any length come as a `Ragged`, and text and bytes as arrays of objects.

    ids: which rows these are.
    weights: the importance weights, as float32.
    """

    # What a subclass adds lies in its __dict__, and so follows it through copies and pickles.
    __slots__ = ("_arrays", "_format", "_headers", "_info", "ids", "weights")

    def __init__(
        self,
        arrays: dict[str, Any],
        ids: NDArray[np.int64],
        weights: NDArray[np.float32],
        headers: Headers,
        batch_format: BatchFormat,
    ) -> None:
        self._arrays = arrays
        self.ids = ids
        self.weights = weights
        self._headers = headers
        self._format = batch_format
        self._info: dict[str, Array] | None = None
        if "jax" in sys.modules and type(self) not in _known_to_jax:  # it may be imported at any time, but not by us
            _introduce_to_jax(type(self))

    @property
    def size(self) -> int:
        """The number of rows. `len` is the number of fields, as for any mapping."""
        try:
            return len(self.ids)
        except AttributeError:  # see has_passed_jax
            return len(self.weights)

    @property
    def info(self) -> dict[str, Array]:
        """Each row's `priority`, `hits` (earlier draws), `writer`, `stream`, `episode` and `step`, when it was read.

        The last two are -1 without episodes.
        """
        if self._info is None:
            self._info = self._read_info()
        return self._info

    def _read_info(self) -> dict[str, Array]:
        each = [origin.info(headers) for headers, origin in self._headers] or [no_info()]
        return {name: np.concatenate([info[name] for info in each]) for name in each[0]} if each[1:] else each[0]

    def _leaves(self) -> dict[str, Array]:
        return leaves_by_name(self._arrays)

    def _with_arrays(self, arrays: dict[str, Any], form: BatchFormat | None) -> Self:
        if has_passed_jax(self):
            return _without_ids(type(self), arrays, _beside_the_arrays(self))
        rows = arrays, self.ids, self.weights, self._headers, form or self._format
        return _assemble(type(self), rows, getattr(self, "__dict__", {}))

    def __getitem__(self, name: str) -> Any:
        try:
            return self._arrays[name]
        except KeyError:
            if name == STEP_IDS and has_passed_jax(self):
                raise KeyError(_not_through_jax(name)) from None
            return leaf_named(name, self._arrays, "array")

    def __contains__(self, name: object) -> bool:
        return name in self._arrays or has_leaf(name, self._arrays)

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    # A mapping compares its values with ==, which arrays cannot answer with one bool.
    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = None  # type: ignore[assignment]

    def __copy__(self) -> Self:
        return self._with_arrays(self._arrays, None)

    def __reduce__(self) -> tuple[Any, ...]:
        if has_passed_jax(self):
            return _without_ids, (type(self), self._arrays, _beside_the_arrays(self))
        rows = self._arrays, self.ids, self.weights, self._headers, self._format
        if type(self) is Batch:
            return Batch, rows
        return _assemble, (type(self), rows, {name: value for name, value in vars(self).items() if name != "_lender"})

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "ids" or (name in ("info", "parts", "source") and has_passed_jax(self)):
                raise AttributeError(_not_through_jax(name))
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<Batch from JAX: {self._arrays!r}>" if has_passed_jax(self) else self._summary()

    def _summary(self) -> str:
        arrays = ", ".join(f"{name}: {type_text(array)}" for name, array in self._leaves().items())
        return f"<Batch of {self.size}: {arrays}>"

    def __str__(self) -> str:
        if has_passed_jax(self) or self._format.recurrent:
            return repr(self)
        return batch_text(self.size, self._leaves(), self.ids, self.weights)


B = TypeVar("B", bound=Batch)


def _assemble(kind: type[B], rows: tuple[Any, ...], added: dict[str, Any]) -> B:
    batch = kind.__new__(kind)
    Batch.__init__(batch, *rows)
    if added:
        vars(batch).update(added)
    return batch


class RecurrentBatch(Batch):
    """A batch whose rows are episodes. `batch[policy][field]` is (agent, time, episode, dim), or (time, episode, dim),
    and need not be contiguous.

    lengths: each episode's real steps.
    ids, weights: as in any `Batch`.
    """

    def __init__(self, whole: Batch, lengths: Array) -> None:
        super().__init__(whole._arrays, whole.ids, whole.weights, whole._headers, whole._format)
        self.lengths = lengths

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"this batch has no policy {name!r}. {choices(name, self._arrays, 'policies')}")
        return super().__getitem__(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """As version 0.1.0 pickled it."""
        arrays = state["_arrays"]
        RecurrentBatch.__init__(self, with_arrays(state["_rows"], arrays, recurrent_format(arrays)), state["lengths"])

    def _summary(self) -> str:
        return f"<RecurrentBatch of {self.size} episodes: {', '.join(self._arrays)}>"


def recurrent_format(arrays: Mapping[str, Any]) -> BatchFormat:
    """Such episodes are stored padded, so no pad is ever needed."""
    leaves = leaves_by_name(arrays)
    by_agent = frozenset(name for name, array in leaves.items() if array.ndim == 4)
    return BatchFormat(dict.fromkeys(leaves, 0), time_major=True, recurrent=True, by_agent=by_agent)


def with_arrays(batch: B, arrays: dict[str, Any], form: BatchFormat | None = None) -> B:
    """The same kind of batch, of the same rows, around other arrays."""
    return batch._with_arrays(arrays, form)


def format_of(batch: Batch) -> BatchFormat:
    return batch._format


def origins_of(batch: Batch) -> list[Origin]:
    """Also of the parts that happen to have no rows, so that no refusal depends on how shares were rounded."""
    return [origin for _, origin in batch._headers]


def is_cut(batch: Batch) -> NDArray[np.bool_]:
    """For each step of an episodic buffer, whether its writer ended the episode there, and not the environment."""
    return np.asarray(_header_part(batch, "next") & native.CUT != 0)


def links_in(batch: Batch) -> Array:
    """For each step of an episodic buffer, the word that leads to the next, with its flags."""
    return _header_part(batch, "next").view(np.uint64)


def priorities_in(batch: Batch, tree: int) -> Array:
    """As `info["priority"]`, for any tree of the buffer."""
    return _header_part(batch, f"priority_{tree}")


def _header_part(batch: Batch, name: str) -> Array:
    return np.concatenate([origin.part(headers, name) for headers, origin in batch._headers])


@functools.singledispatch
def batch_behind(given: object) -> Batch | None:
    """The batch that knows where these rows are from, or None if this is no batch. Tensors register theirs."""
    if isinstance(given, Batch) and has_passed_jax(given):
        raise InvalidInput("a batch that has passed through JAX has no ids. Pass the batch as it was sampled.")
    return given if isinstance(given, Batch) else None


# To JAX, batches are pytrees, so that jit, device_put and tree.map take them.

_known_to_jax: set[type] = set()
_introducing = threading.Lock()


def has_passed_jax(batch: Batch) -> bool:
    """What JAX makes of a batch has no ids, because JAX would cut them to 32 bits and so name other rows."""
    return not hasattr(batch, "ids")


def _not_through_jax(name: str) -> str:
    return f"a batch that has passed through JAX has no {name}. Take it from the batch as it was sampled."


def _for_jax(batch: Batch) -> dict[str, Any]:
    if has_passed_jax(batch):
        return batch._arrays
    left_out = STEP_IDS if batch._format.has_step_ids else None
    return {name: _without_text(node) for name, node in batch._arrays.items() if name != left_out}


def _without_text(node: Any) -> Any:
    """JAX has no such arrays, so None stands in for them."""
    if type(node) is dict:
        return {key: _without_text(child) for key, child in node.items()}
    if type(node) in (tuple, list):
        return type(node)(map(_without_text, node))
    return None if type(node) is np.ndarray and node.dtype == object else node


def _without_ids(kind: type[B], arrays: dict[str, Any], beside: dict[str, Any]) -> B:
    """Of the same class as what went in, which JAX takes for part of a tree's structure."""
    batch = kind.__new__(kind)
    batch._arrays = arrays
    for name, value in beside.items():
        setattr(batch, name, value)
    if "jax" in sys.modules and kind not in _known_to_jax:
        _introduce_to_jax(kind)
    return batch


class FromJax(Batch):
    """As version 0.1.0 pickled a batch that had passed through JAX."""

    def __new__(cls, arrays: dict[str, Any], beside: dict[str, Any]) -> Any:
        return _without_ids(RecurrentBatch if "lengths" in beside else Batch, arrays, beside)


def _beside_the_arrays(batch: Batch) -> dict[str, Any]:
    return {name: getattr(batch, name) for name in ("weights", "lengths") if hasattr(batch, name)}


def _introduce_to_jax(kind: type) -> None:
    if sys.modules["jax"] is None:
        return
    from jax.tree_util import register_pytree_node

    with _introducing:
        if kind not in _known_to_jax:
            register_pytree_node(
                kind,
                lambda batch: ((_for_jax(batch), _beside_the_arrays(batch)), None),
                lambda _, kept: _without_ids(kind, *kept),
            )
            _known_to_jax.add(kind)
