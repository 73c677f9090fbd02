"""What the libraries raise on a broken file, as one error that names it."""

import contextlib
import tokenize
import zipfile
import zlib
from collections.abc import Iterator

from shm_replay.errors import Damaged, ReplayError

_FAILURES = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
)


@contextlib.contextmanager
def reporting_damage(path: str, *others: type[Exception]) -> Iterator[None]:
    try:
        yield
    except ReplayError:
        raise
    except _FAILURES + others as error:
        raise Damaged(f"{path} is damaged or cut short: {error}. Copy it or write it again.") from None
