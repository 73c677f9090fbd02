"""Where a batch's rows came from: their buffer, what it accepts back, and how to read their headers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay.priorities import Prioritized, conform_priority, no_priorities
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape, Target, conform
from shm_replay.replay.store import Store
from shm_replay.shm.names import Identity

_INFO = np.dtype([("priority", "f4"), *((name, "i8") for name in ("hits", "writer", "stream", "episode", "step"))])
_UPDATE = "update_priorities"
_VALUE_BITS = {"hits": ~native.TAKEN, "priority": ~native.INHERITED, "step": native.VALUE_BITS}

HeaderParts = Mapping[str, tuple[str, int, int]]  # by name: the type, the offset, and the bits that are no flags


@dataclass(frozen=True, eq=False)
class Origin:
    """It outlives the buffer, as the batch does. Sampling only copies the headers; decoding waits until asked."""

    buffer: Identity | None  # None if version 0.1.0 pickled the batch
    capacity: int
    trees: Mapping[str, Prioritized]
    tree: int  # the one that the reader updates, or -1
    annotations: Mapping[str, Field]
    header: HeaderParts | None  # None once the headers are decoded

    @property
    def address(self) -> str:
        return self.buffer.address if self.buffer else "an unknown buffer"

    def part(self, headers: Array, name: str) -> Array:
        assert self.header is not None
        kind, offset, bits = self.header[name]
        size = int(kind[1:])
        values: Array = headers.view(f"u{size}")[:, offset // size].astype(np.int64) & bits
        return values.astype(np.uint32).view(np.float32) if kind == "f4" else values

    def info(self, headers: Array) -> dict[str, Array]:
        if self.header is None:
            return {name: headers[name].copy() for name in _INFO.names or ()}
        count, tree = len(headers), f"priority_{max(self.tree, 0)}"
        return {"priority": self.part(headers, tree) if self.trees else np.ones(count, np.float32)} | {
            name: self.part(headers, name) if name in self.header else np.full(count, -1)
            for name in ("hits", "writer", "stream", "episode", "step")
        }

    def decoded(self, headers: Array) -> tuple[Array, "Origin"]:
        """For a pickle, which must not depend on how a live row is laid out."""
        records = np.empty(len(headers), _INFO)
        for name, values in self.info(headers).items():
            records[name] = values
        return records, Origin(self.buffer, self.capacity, self.trees, self.tree, self.annotations, None)

    def conform_priorities(self, priorities: Any, shape: Shape, own: Array | None = None) -> Array:
        """One for each id. Only those where `own` is true are looked at."""
        if self.tree < 0:
            raise which_tree(self.address, self.trees) if self.trees else no_priorities(self.address, _UPDATE)
        return conform_priority(priorities, list(self.trees.values())[self.tree], self.address, _UPDATE, shape, own)

    def conform_annotations(self, values: Mapping[str, Any], own: Array) -> dict[str, Array]:
        """The values of the ids where `own` is true."""
        arrays = {}
        for name in values or ["(none)"]:
            if (field := self.annotations.get(name)) is None:
                raise InvalidInput(
                    f'annotate() got "{name}", but {self.address} has no such annotation. Declare it in '
                    f"Manager.create(annotations=...). {choices(name, self.annotations, 'annotations')}"
                )
            subject = f'annotation "{name}" of {self.address}'
            target = Target(subject, "annotate", field.dtype, field.shape, own.shape, field.finite)
            arrays[name] = conform(values[name], target, own)[own]
        return arrays


def no_info() -> dict[str, Array]:
    return {name: np.empty(0, _INFO[name]) for name in _INFO.names or ()}


def which_tree(address: str, trees: Mapping[str, Prioritized]) -> InvalidInput:
    return InvalidInput(f"{address} has the priority trees {quoted(trees)}. Choose one with reader(priority=...).")


def origin_in(store: Store, tree: int) -> Origin:
    header = {
        name: (kind, offset, _VALUE_BITS.get(name.partition("_")[0], -1))
        for name, (kind, offset) in store.ring.header_layout().items()
    }
    return Origin(store.identity, store.spec.capacity, store.spec.trees, tree, store.spec.annotations, header)


class HeaderFormat(Origin):
    """What version 0.1.0 pickled beside raw headers. These numbers are that version's for ever, not the core's."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        header = {"hits": ("u4", 8, 2**31 - 1), "writer": ("u4", 16, -1), "stream": ("u4", 20, -1)}
        if state["episodic"]:
            header |= {"episode": ("i8", 40, -1), "step": ("u8", 48, 2**61 - 1)}
        header["priority_0"] = ("f4", 24 + 32 * state["episodic"] + 8 * state["tree"], -1)
        Origin.__init__(self, None, 1, {"": Prioritized()} if state["trees"] else {}, 0, {}, header)
