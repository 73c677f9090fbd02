"""Running out of descriptors or of address space, told as NoSpace with its cause and its remedy."""

import contextlib
import errno
import mmap
import resource
import sys
import traceback
from collections.abc import Iterator

from shm_replay.errors import NoSpace, NoSpaceInProcess

SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_THREAD_BYTES = 2 << 20
_FEWER_HANDLES = "let go of the buffers, weights and inspectors that are done with"


def shortage_number(error: BaseException) -> int | None:
    """The errno of what has run out, if that is what the error says."""
    if isinstance(error, OSError):
        return error.errno if error.errno in SHORTAGES else None
    if isinstance(error, MemoryError):
        return None if isinstance(error, NoSpace) else errno.ENOMEM
    # A thread's stack and a library's code need address space too.
    in_glibc_and_musl = ("failed to map segment", "Out of memory")
    signs = {RuntimeError: ("can't start new thread",), ImportError: in_glibc_and_musl}.get(type(error), ())
    return errno.ENOMEM if any(sign in str(error) for sign in signs) else None


def shortage(action: str, number: int = errno.ENOMEM) -> NoSpace:
    """`action` completes "could not ...", and `number` is one of SHORTAGES."""
    if number == errno.EMFILE:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        why = f"this process has used all of its {limit:,} file descriptors. Raise `ulimit -n`, or {_FEWER_HANDLES}"
    elif number == errno.ENFILE:
        why = "this machine has used all of its file descriptors. Raise `sysctl fs.file-max`, or end some processes"
    elif (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        why = (
            f"too little is left of this process's {limit:,} bytes of address space, in which every buffer that it "
            f"maps counts in full. Raise `ulimit -v`, ask for less, or {_FEWER_HANDLES}"
        )
    else:
        why = f"the system gives this process no more memory or address space. Ask for less, or {_FEWER_HANDLES}"
    return NoSpaceInProcess(number, f"could not {action}: {why}.")


@contextlib.contextmanager
def explaining_shortages(action: str) -> Iterator[None]:
    """A block or decorator that raises `shortage`, even where code inside took one for another kind of failure."""
    earlier = sys.exception()
    try:
        yield
    except Exception as error:
        chain: list[BaseException] = [error]
        while (context := chain[-1].__context__) not in (None, earlier):
            chain.append(context)
        found = next((each for each in chain if shortage_number(each)), None)
        if found is None:
            raise
        for each in chain:  # or what the failed call had opened and mapped would last as long as its error
            traceback.clear_frames(each.__traceback__)
        for each in chain[1:]:
            each.__traceback__ = None
        if found is error and isinstance(error, NoSpace):
            raise
        error.__traceback__ = None
        raise shortage(action, shortage_number(found) or 0) from found


def check_room_for_threads(count: int) -> None:
    """Python waits for ever for a new thread that has room for its stack, but none for its first call."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        stack = max(resource.getrlimit(resource.RLIMIT_STACK)[0], _THREAD_BYTES)
        with explaining_shortages("start a thread"):
            mmap.mmap(-1, count * (stack + _THREAD_BYTES), mmap.MAP_PRIVATE, prot=0).close()
