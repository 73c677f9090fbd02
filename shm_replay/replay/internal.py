"""What the layers above may ask of replay/'s public objects. As members, these would be promised to users."""

from shm_replay.replay.buffer import Buffer
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.store import Store
from shm_replay.replay.weights import Weights
from shm_replay.shm.names import Identity


def store_of(buffer: Buffer) -> Store:
    """Raises Closed once the manager has closed the buffer in this process."""
    return buffer._store


def spec_of(buffer: Buffer) -> BufferSpec:
    return buffer._spec


def identity_of(member: Buffer | Weights) -> Identity:
    return member._identity
