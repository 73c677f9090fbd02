"""What the layers above may ask of replay/'s public objects. As members, these would be promised to users."""

from typing import Any

from shm_replay.replay.buffer import Buffer
from shm_replay.replay.manager import Manager
from shm_replay.replay.read.pipeline import Pipeline
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store
from shm_replay.replay.weights import Weights
from shm_replay.replay.write.writer import Writer


def store_of(buffer: Buffer) -> Store:
    """Raises Closed once the manager has closed the buffer in this process."""
    return buffer._store


def spec_of(buffer: Buffer) -> BufferSpec:
    return buffer._spec


def store_read_by(reader: Reader) -> Store:
    store, _ = reader._parts or reader._closed()
    return store


def pipeline_of(reader: Reader) -> Pipeline:
    _, pipeline = reader._parts or reader._closed()
    return pipeline


def count_draw(reader: Reader, ids: Array) -> None:
    """Count rows that were read by id as one batch drawn."""
    reader._count_draw(ids)


def cut_streams(writer: Writer, streams: Array) -> None:
    """`end_episode` for the streams of this mask, without its checks."""
    writer._cut(streams)


def newest_version(weights: Store) -> int:
    return Weights._version_of(weights, weights.ring.newest())


def destination_of(writer: Writer) -> tuple[str, BufferSpec]:
    """The address and the settings of its buffer."""
    return writer._address, writer._spec


def streams_of(writer: Writer) -> int | None:
    return writer._streams


def options_of(field: Field) -> dict[str, Any]:
    """The keywords that it was given, beyond its dtype and shape."""
    return field._options()


def let_go_of(buffer: Buffer) -> None:
    """Drop this handle's hold on the memory. The buffer stays open for everybody else."""
    buffer._open_store = None


def buffer_names(manager: Manager) -> set[str]:
    return {each.name for each in manager._members if isinstance(each, Buffer)}


def token_of_run(manager: Manager) -> str:
    return manager._run.token


def abandon(manager: Manager) -> None:
    """Give the run up but leave its names, as a killed manager does."""
    manager._abandon()


def has_closed(manager: Manager) -> bool:
    return manager._closed


def remove_member(manager: Manager, member: Buffer | Weights) -> None:
    """Close and unlink what the manager made, if it is still in the run."""
    with manager._guard:
        manager._remove([member])
