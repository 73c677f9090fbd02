"""Where a batch's rows came from: their buffer, what it accepts back, and how to read their headers."""

import functools
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay.priorities import Prioritized, conform_priority, no_priorities
from shm_replay.replay.schema.fields import ENDINGS, Field
from shm_replay.replay.schema.paths import flat_names
from shm_replay.replay.schema.values import Array, Shape, Target, as_it_is, conform
from shm_replay.replay.store import Store
from shm_replay.shm.names import Identity

_COUNTS = ("hits", "writer", "stream", "episode", "step")
_UPDATE = "update_priorities"
_VALUE_BITS = {"hits": ~native.TAKEN, "priority": native.INHERITED - 1, "step": native.VALUE_BITS}

HeaderParts = Mapping[str, tuple[str, int, int]]  # by name: the type, the offset, and the bits that are no flags


@dataclass(frozen=True, eq=False)
class Origin:
    """It outlives the buffer, as the batch does. Sampling only copies the headers; decoding waits until asked."""

    buffer: Identity | None  # None if version 0.1.0 pickled the batch
    capacity: int
    trees: Mapping[str, Prioritized]
    tree: int  # the one that the reader updates, or -1
    annotations: Mapping[str, Field]  # and the mutable fields
    header: HeaderParts  # pickled with the headers, so that any later version can read them
    fixed: tuple[str, ...] = ()  # the other fields' names

    @property
    def address(self) -> str:
        return self.buffer.address if self.buffer else "an unknown buffer"

    def part(self, headers: Array, name: str) -> Array:
        kind, offset, bits = self.header[name]
        size = int(kind[1:])
        words = headers.view(f"u{size}")[:, offset // size]
        if kind == "f4":
            return np.asarray(words & bits).view(np.float32)
        return words.astype(np.int64) if bits == -1 else words.astype(np.int64) & bits

    def info(self, headers: Array) -> dict[str, Array]:
        count, tree = len(headers), f"priority_{max(self.tree, 0)}"
        return {"priority": self.part(headers, tree) if self.trees else np.ones(count, np.float32)} | {
            name: self.part(headers, name) if name in self.header else np.full(count, -1) for name in _COUNTS
        }

    # Every batch carries it, and pickling it anew each time would cost as much as pickling a small batch.
    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps([getattr(self, field.name) for field in fields(self)])

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)

    def conform_priorities(self, priorities: Any, shape: Shape, own: Array | None = None) -> Array:
        """One for each id. Only those where `own` is true are looked at."""
        if self.tree < 0:
            raise which_tree(self.address, self.trees) if self.trees else no_priorities(self.address, _UPDATE)
        return conform_priority(priorities, list(self.trees.values())[self.tree], self.address, _UPDATE, shape, own)

    def by_name(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Values for `annotate`, out of their dicts, and out of the tuples that the buffer's fields have."""
        named: dict[str, Any] = {}
        for name, value in flat_names(values):
            is_nest = name not in self.annotations and isinstance(value, tuple | list) and self._has_tuple(name)
            parts = {f"{name}/{at}": each for at, each in enumerate(value) if each is not None} if is_nest else None
            named |= self.by_name(parts) if parts else {name: value}
        return named

    def _has_tuple(self, name: str) -> bool:
        return any(f"{each}/".startswith(f"{name}/0/") for each in (*self.annotations, *self.fixed))

    def conform_annotations(self, values: Mapping[str, Any], own: Array) -> dict[str, Array]:
        """One of each for each id. Only those where `own` is true are looked at."""
        arrays = {}
        if not values:
            known = choices("", self.annotations, "annotations and mutable fields")
            raise InvalidInput(f"annotate() on {self.address} got no values. Give each as a keyword. {known}")
        for name in values:
            if (field := self.annotations.get(name)) is None:
                raise self._not_rewritable(name)
            if (exact := as_it_is(values[name], field.dtype, own.shape + field.shape, field.finite)) is None:
                subject = f'"{name}" of {self.address}'
                target = Target(subject, "annotate", field.dtype, field.shape, own.shape, field.finite)
                exact = conform(values[name], target, own)
            arrays[name] = exact
        return arrays

    def _not_rewritable(self, name: str) -> InvalidInput:
        known = choices(name, self.annotations, "annotations and mutable fields")
        if any(each.startswith(f"{name}/") for each in self.annotations):
            return InvalidInput(f'annotate() got one value for "{name}" of {self.address}, which has several. {known}')
        if name in ENDINGS and "episode" in self.header:
            return InvalidInput(f'annotate() got "{name}", but the episodes of {self.address} end as they were stored.')
        if any(f"{each}/".startswith(f"{name}/") for each in self.fixed):
            return InvalidInput(
                f'annotate() got "{name}", but that field of {self.address} is not mutable. Declare it with '
                f"sr.Field(..., mutable=True). {known}"
            )
        return InvalidInput(
            f'annotate() got "{name}", but {self.address} has no such annotation. Declare it in '
            f"Manager.create(annotations=...). {known}"
        )


@functools.lru_cache(maxsize=256)
def _unpickled(data: bytes) -> Origin:
    return Origin(*pickle.loads(data))


def no_info() -> dict[str, Array]:
    return {"priority": np.empty(0, np.float32)} | {name: np.empty(0, np.int64) for name in _COUNTS}


def which_tree(address: str, trees: Mapping[str, Prioritized]) -> InvalidInput:
    return InvalidInput(f"{address} has the priority trees {quoted(trees)}. Choose one with reader(priority=...).")


def origin_in(store: Store, tree: int) -> Origin:
    header = {
        name: (kind, offset, _VALUE_BITS.get(name.partition("_")[0], -1))
        for name, (kind, offset) in store.ring.header_layout().items()
    }
    spec = store.spec
    fixed = tuple(leaf.name for leaf in spec.schema.leaves if not leaf.field.mutable)
    return Origin(store.identity, spec.capacity, spec.trees, tree, spec.rewritable, header, fixed)


class HeaderFormat(Origin):
    """What version 0.1.0 pickled beside raw headers. These numbers are that version's for ever, not the core's."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        header = {"hits": ("u4", 8, 2**31 - 1), "writer": ("u4", 16, -1), "stream": ("u4", 20, -1)}
        if state["episodic"]:
            header |= {"episode": ("i8", 40, -1), "step": ("u8", 48, 2**61 - 1)}
        header["priority_0"] = ("f4", 24 + 32 * state["episodic"] + 8 * state["tree"], 2**31 - 1)
        Origin.__init__(self, None, 1, {"": Prioritized()} if state["trees"] else {}, 0, {}, header)
