"""What a sampler and the gateway say to each other."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shm_replay.replay import codec, recycled
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.schema.values import Array

MOST_BYTES = 8 << 20  # in a parcel, unless one step of a writer's streams is larger
# A remote writer's ids number its own rows, inactive ones too. The gateway knows the real ids of the latest.
REMEMBERED_IDS = 1 << 17
_REMOTE = 1 << 62  # far above a buffer's own ids, so that neither kind is taken for the other
_ROW_BITS, _WRITER_BITS = 42, 20


def first_id_of(writer_number: int) -> int:
    return _REMOTE + (writer_number % (1 << _WRITER_BITS) << _ROW_BITS)


def keep_freed_memory() -> None:
    """Or glibc gives each parcel's memory back, and the page faults cost more than all the copying.

    It keeps twice the largest block that was ever freed.
    """
    bytes(3 * MOST_BYTES)


class WriterTag(NamedTuple):
    """One of a sampler's writers."""

    number: int
    streams: int


@dataclass
class Packed:
    """The array of a field that is stored compressed, and so is worth compressing on the way."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, values: Array) -> "Packed":
        return cls(values.dtype, values.shape, codec.compress(values.reshape(-1).view(np.uint8).data))


@dataclass
class Repeats:
    """An observation's array, less the values that repeat the step before's next observation."""

    next_place: int  # which of the values that is
    is_new: NDArray[np.bool_]
    new: Array | Packed


def expanded(values: list[Array | Packed | Repeats]) -> list[Array]:
    def unpacked(value: Any) -> Any:
        if isinstance(value, Packed):
            size = math.prod(value.shape) * value.dtype.itemsize
            return np.frombuffer(codec.decompress(value.data, size), value.dtype).reshape(value.shape)
        return value

    arrays = list(map(unpacked, values))
    for place, value in enumerate(arrays):
        if isinstance(value, Repeats):
            next_values = arrays[value.next_place]
            arrays[place] = whole = recycled.empty(next_values.shape, next_values.dtype)
            whole[1:] = next_values[:-1]
            whole[value.is_new] = unpacked(value.new)
    return arrays


@dataclass
class Steps:
    """Checked rows, with the axes (time, stream)."""

    tag: WriterTag
    first_id: int
    values: list[Array | Packed | Repeats]  # for each of the schema's leaves
    priorities: list[Array]  # for each tree; NaN is the default
    active: NDArray[np.bool_]


@dataclass
class Cut:
    tag: WriterTag
    streams: NDArray[np.bool_]


@dataclass
class Priorities:
    tag: WriterTag
    ids: NDArray[np.int64]
    priorities: list[Array]  # for each tree; NaN leaves it as it is


@dataclass
class Close:
    tag: WriterTag


Order = Steps | Cut | Priorities | Close


def length_of(order: Order) -> int:
    return len(order.active) if isinstance(order, Steps) else 1


@dataclass
class Parcel:
    """A sampler's orders for one buffer. Their lengths, summed over all parcels, give each its position."""

    position: int
    orders: list[Order]


@dataclass
class Removal:
    """The arguments of `remove`, checked, or with neither ids nor a filter those of `clear`."""

    ids: NDArray[np.int64] | None
    where: dict[str, Any] | None
    episodes: bool
    timeout: float | None

    def carry_out(self, buffer: Buffer) -> int:
        if self.ids is not None or self.where is not None:
            return buffer.remove(self.ids, where=self.where, episodes=self.episodes, timeout=self.timeout)
        buffer.clear(timeout=self.timeout)
        return 0


@dataclass
class Report:
    """A sampler's heartbeat."""

    messages: list[dict[str, Any]]  # for the launcher
    accepted: dict[str, int]  # steps so far, by buffer
    fetched: dict[str, int]  # the version, by weights
    awaited_weights: str | None


@dataclass
class News:
    """The answer to a heartbeat."""

    stopping: bool = False
    sizes: dict[str, tuple[int, bool]] = field(default_factory=dict)  # each buffer's len and full
    versions: dict[str, int] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)  # what this sampler's steps wait for, by buffer


class Version(NamedTuple):
    """One version of a set of weights."""

    number: int
    arrays: Any  # a reference to them, or they themselves
    published: float  # by time.monotonic(); between machines, counted from now
