"""Who is alive. A process shows that it is by holding a lock on a byte of a segment, which the kernel frees at death.

A forked child does not inherit these locks. The core keeps the seats of writers and readers in the same way.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator

from shm_replay._core import native
from shm_replay.closing import Closing
from shm_replay.errors import ReplayError
from shm_replay.shm.shortages import explaining_shortages

MANAGER = native.MANAGER_BYTE  # on every segment of a run
CLEANER = MANAGER + 1  # on a run's own segment, beside MANAGER, by whoever only wants to remove a dead run
LAYING_OUT = MANAGER + 1  # on the weights' segment, by whoever publishes their first version
WAITING = 1 << 62  # plus its pid, by a process that waits for weights: before their first version there are no seats
_NO_SUCH_LOCKS = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK, errno.ENOENT)


class NoLocks(ReplayError):
    """No run can exist on this system."""


class Hold(Closing):
    """Locks on one segment, which are given up together. It takes a descriptor from its first lock until then."""

    def __init__(self) -> None:
        self._presence = native.Presence()

    def take(self, fd: int, byte: int) -> bool:
        """False if somebody else has that byte."""
        with explaining_shortages("lock a segment"):
            try:
                return self._presence.hold(fd, byte)
            except OSError as error:
                if error.errno not in _NO_SUCH_LOCKS:
                    raise
                raise NoLocks(
                    "this system does not give the locks by which processes see that others are alive "
                    f"({error.strerror}). They are open file description locks, and need Linux 3.15 or a recent "
                    "gVisor, with /proc mounted."
                ) from None

    def close(self) -> None:
        self._presence.close()


@contextlib.contextmanager
def descriptor_kept_for_a_hold() -> Iterator[None]:
    """The block cannot use up the last descriptor, so a hold can be taken right after it."""
    with explaining_shortages("lock a segment"):
        spare = os.open("/", os.O_PATH)
    try:
        yield
    finally:
        os.close(spare)


def is_held(fd: int, byte: int) -> bool:
    return native.is_present(fd, byte)


def succeed_the_last_owner(fd: int) -> None:
    """Wait until whoever called this for the segment before is quite dead, or has closed it."""
    fcntl.flock(fd, fcntl.LOCK_EX)


def is_stopped(pid: int) -> bool:
    """Whether the process is held by SIGSTOP or a debugger."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
    except (OSError, IndexError):
        return False
