"""What every format of data file looks like to the code that imports it: named columns, read a chunk at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array

CHUNK_BYTES = 1 << 22
Advance = Callable[[int], object]


class BadValue(Exception):
    """What is wrong with a value, and the remedy. Whoever knows where the value is makes an InvalidInput of it."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, as the file has them."""

    numbers: Sequence[int]  # of the rows, as messages name them
    cells: Mapping[int, Any]  # by column, a sequence with an entry for each row

    def __len__(self) -> int:
        return len(self.numbers)

    def row(self, index: int) -> "Chunk":
        one = slice(index, index + 1)
        return Chunk(self.numbers[one], {column: cells[one] for column, cells in self.cells.items()})


class Table(Protocol):
    path: str
    names: Sequence[str]
    is_text: bool  # whose names people type, and whose columns have an order
    size: int  # what the calls of `advance` add up to
    pairs_next: bool = False  # whether what is said of the column NAME holds for next_NAME too
    optional: Collection[str] = ()  # columns that need no field
    dicts: Collection[str] = ()  # groups of columns that are no tuples, even if their keys are 0, 1, ...
    remarks: Sequence[str] = ()  # on what the last reading of all rows could not keep as it was

    def place(self, number: int, column: int | None = None) -> str:
        """Where a row or a value is, for a message."""

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        """All rows. It can be called again."""

    def decode(self, cells: Any, field: Field) -> Array:
        """A chunk's column as numbers, none changed, of any type and shape. Raises BadValue."""

    def guess(self, columns: Mapping[int, str], advance: Advance) -> dict[int, Field]:
        """The field that holds each column without loss, given the name that it will have."""
