"""What sampling returns."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.errors import choices
from shm_replay.replay.printing import batch_text
from shm_replay.replay.schema.paths import name_of, walk
from shm_replay.replay.schema.values import Array


@dataclass(frozen=True)
class HeaderFormat:
    """Reads copies of row headers (Row and Links in ring.h). Sampling copies them; decoding waits until asked."""

    episodic: bool
    trees: int
    tree: int  # whose priorities to report

    @property
    def words(self) -> int:
        return 3 + 4 * self.episodic + self.trees

    def decode(self, headers: NDArray[np.uint64]) -> dict[str, Array]:
        halves = headers.view(np.uint32)
        count = len(headers)
        priority = self.words - self.trees + self.tree
        return {
            "priority": halves[:, 2 * priority].copy().view(np.float32) if self.trees else np.ones(count, np.float32),
            "hits": halves[:, 2].astype(np.int64) % 2**31,  # the bit above marks a taken row
            "writer": halves[:, 4].astype(np.int64),
            "stream": halves[:, 5].astype(np.int64),
            "episode": headers[:, 5].astype(np.int64) if self.episodic else np.full(count, -1),
            "step": headers[:, 6].astype(np.int64) & native.VALUE_BITS if self.episodic else np.full(count, -1),
        }


@dataclass(frozen=True)
class BatchFormat:
    """Which arrays have a time axis, and how it lies. Joining batches needs to know."""

    pads: Mapping[str, float]  # by the name of each array that has one
    time_major: bool = False
    episodes: bool = False  # its length differs between batches
    concatenated: bool = False  # it stands in for the batch axis


Headers = list[tuple[NDArray[np.uint64], HeaderFormat]]  # several if batches were joined

known_to_jax: set[type] = set()


def introduce_to_jax(kind: type) -> None:
    """Each new batch asks, since JAX may be imported at any time and must not be imported by us."""
    if sys.modules.get("jax") and kind not in known_to_jax:
        from shm_replay.replay.pytree import register

        register(kind)


def leaves_by_name(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in (walk(arrays) if arrays else ()) if leaf is not None}


def leaf_named(name: str, arrays: Mapping[str, Any], noun: str) -> Any:
    """For a name that is no key of `arrays`, such as "obs/pixels"."""
    if name in (leaves := leaves_by_name(arrays)):
        return leaves[name]
    hint = f"Use batch.{name}." if name in ("ids", "weights", "size", "info") else choices(name, leaves, f"{noun}s")
    raise KeyError(f"this batch has no {noun} {name!r}. {hint}") from None


class Batch(Mapping[str, Any]):
    """Field names to C-contiguous arrays, nested as the schema is. It is the caller's, to keep or change.

    ids: which rows these are, for update_priorities.
    weights: the importance weights, as float32.
    """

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
        if "jax" in sys.modules:  # saves the call, on the hottest path
            introduce_to_jax(type(self))

    @property
    def size(self) -> int:
        """The number of rows. `len` is the number of fields, as for any mapping."""
        return len(self.ids)

    @property
    def info(self) -> dict[str, Array]:
        """Each row's priority, hits (before this draw), writer, stream, episode and step, when it was read."""
        if self._info is None:
            parts = [header_format.decode(headers) for headers, header_format in self._headers]
            self._info = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self._info

    def _leaves(self) -> dict[str, Array]:
        return leaves_by_name(self._arrays)

    def __getitem__(self, name: str) -> Any:
        try:
            return self._arrays[name]
        except KeyError:
            return leaf_named(name, self._arrays, "array")

    def __contains__(self, name: object) -> bool:
        return name in self._arrays or (isinstance(name, str) and "/" in name and name in self._leaves())

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    # A mapping compares its values with ==, which arrays cannot answer with one bool.
    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self._arrays, self.ids, self.weights, self._headers, self._format)

    def __repr__(self) -> str:
        arrays = ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in self._leaves().items())
        return f"<Batch of {self.size}: {arrays}>"

    def __str__(self) -> str:
        return batch_text(self.size, self._leaves(), self.ids, self.weights)
