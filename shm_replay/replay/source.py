"""What a learner draws from, and what schemes can find out about our own sources without drawing."""

import functools
import reprlib
from typing import Any, Protocol, TypeVar, runtime_checkable

from shm_replay.errors import InvalidInput
from shm_replay.replay.batch import Batch
from shm_replay.replay.out import Blank, blanks_like
from shm_replay.replay.read.reader import Reader

Drawn_co = TypeVar("Drawn_co", covariant=True)


class Drawable(Protocol[Drawn_co]):
    """All that is needed of a source where nothing is written back."""

    def sample(self, batch_size: int, *, beta: float, timeout: float | None) -> Drawn_co: ...


@runtime_checkable
class Source(Protocol):
    """A reader, a scheme made of readers, or any object with these members.

    Where they mean something, a source also has a reader's `take`, `acknowledge` and `annotate`.
    """

    def sample(self, batch_size: int, *, beta: float = 0.4, timeout: float | None = None) -> Batch:
        """Draw a batch of up to `batch_size` rows.

        beta, timeout: as for `Reader.sample`.
        """

    def update_priorities(self, batch: Any, priorities: Any, /, *, timeout: float | None = None) -> int:
        """Set a priority for each id of a batch that it drew, and return how many still named their row.

        batch: one that `sample` returned.
        priorities, timeout: as for `Reader.update_priorities`.
        """

    @property
    def closed(self) -> bool:
        """Whether it can no longer be drawn from."""


def check_source(source: object, user: str) -> None:
    # From Python 3.12, isinstance() no longer sees what a wrapper passes on through __getattr__.
    if missing := [name for name in ("sample", "update_priorities", "closed") if not hasattr(source, name)]:
        raise InvalidInput(
            f"{user} draws from an sr.Source, but got {reprlib.repr(source)}, which has no {missing[0]}. "
            "Pass buffer.reader(...)."
        )


# Our sources register with these four. A user's own is known only by the batches that it returns.


@functools.singledispatch
def reader_behind(source: object) -> Reader | None:
    """The reader whose rows this source hands on, one for one."""
    return source if isinstance(source, Reader) else None


@functools.singledispatch
def example_of(source: object) -> Batch | None:
    """A batch of no rows that is laid out as this source's are, and names the same buffers."""
    reader = reader_behind(source)
    return reader.read([]) if reader else None


@functools.singledispatch
def blanks_of(source: object, rows: int) -> list[Blank] | None:
    """The arrays of a batch of so many rows, if they are known beforehand."""
    example = example_of(source) if reader_behind(source) else None
    return None if example is None else blanks_like(example, rows)


@functools.singledispatch
def reseeded(source: object, seed: int) -> Source:
    """A source like this one, with readers of its own, whose draws follow from `seed`."""
    if (reader := reader_behind(source)) is None:
        raise InvalidInput(
            f"seed= cannot reach into {reprlib.repr(source)}. Leave it out, or pass a function that makes the source "
            "from a seed."
        )
    return reader._reopened(seed)


def why_not_take(source: object) -> str | None:
    if not hasattr(source, "take"):
        return f"{reprlib.repr(source)} has no take(). Mix in first, and make a Mixture of the mix-ins."
    reader = reader_behind(source)
    return reader._cannot_take if reader else None


def batch_size_limit(source: object) -> tuple[str, int | None]:
    """What a refusal calls the size, and the largest, if that is known."""
    reader = reader_behind(source)
    return (reader._batch_size_name(), reader._most_rows) if reader else ("batch_size", None)


def await_untaken(reader: Reader, timeout: float | None) -> None:
    """Wait until there is a row to take, and leave it."""
    reader._await_untaken(timeout)
