"""The errors. Each derives from ReplayError and from the built-in exception that fits."""

import difflib
from collections.abc import Iterable


class ReplayError(Exception):
    """The base of all errors that shm_replay raises."""


class InvalidInput(ReplayError, ValueError):
    """A value, option or name was refused, and nothing was changed."""


class NotFound(ReplayError, LookupError):
    """There is no such run, buffer, set of weights or checkpoint."""


class NameInUse(ReplayError, FileExistsError):
    """A live run, or one of this run's buffers, has that name already; or a folder is in use, or holds a buffer."""


class NoSpace(ReplayError, MemoryError):
    """There is too little memory, disk or address space, or no free slot, handle or descriptor."""


class NoSpaceInProcess(OSError, NoSpace):
    """This process has run out of descriptors or of address space. It has the system's `errno`."""

    def __str__(self) -> str:
        return str(self.strerror)


class Damaged(ReplayError, ValueError):
    """Stored data is damaged, or of a newer format."""


class Timeout(ReplayError, TimeoutError):
    """A wait ran out of time."""


class Closed(ReplayError, RuntimeError):
    """The handle or its manager was closed, or the buffer was removed.

    Once the manager has died, it is raised by a call that has to wait, and by any call on what was attached with
    `needs_manager`.
    """


def quoted(names: Iterable[object]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "none"


def choices(given: object, known: Iterable[str], noun: str) -> str:
    """The end of a message about an unknown name: the nearest known one, and all of them."""
    known = list(known)
    close = difflib.get_close_matches(str(given), known, n=1)
    guess = f'Did you mean "{close[0]}"? ' if close else ""
    return f"{guess}The {noun} are: {quoted(known)}."
