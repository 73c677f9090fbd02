"""What the layers above may ask of replay/'s public objects. As members, these would be promised to users."""

from shm_replay.replay.buffer import Buffer
from shm_replay.replay.manager import Manager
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
