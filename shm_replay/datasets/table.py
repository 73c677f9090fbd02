"""What every container looks like to the code that imports it: named columns, read a chunk at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from shm_replay.datasets.uneven import lengths_in, may_be_uneven, string_type
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field, type_name
from shm_replay.replay.schema.values import Array, Shape, Target, conform
from shm_replay.replay.schema.varying import conform_varying, from_bytes

CHUNK_BYTES = 1 << 22
PART = 1 << 32  # a row's number is this times the index of its part, plus its number there
Advance = Callable[[int], object]


class BadValue(Exception):
    """What is wrong with a value, and the remedy. Whoever knows where the value is makes an InvalidInput of it."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, as the file has them."""

    numbers: Sequence[int] | Array  # of the rows, as messages name them
    cells: Mapping[int, Array]  # by column, an entry for each row: numbers, or objects that are yet to be decoded
    moved: Mapping[int, Array] = field(default_factory=dict)  # the numbers for columns that come from other rows

    def __len__(self) -> int:
        return len(self.numbers)

    def numbers_of(self, column: int) -> Array:
        return np.asarray(self.moved.get(column, self.numbers))

    def take(self, rows: slice | Array) -> "Chunk":
        cells, moved = ({column: values[rows] for column, values in each.items()} for each in (self.cells, self.moved))
        return Chunk(np.asarray(self.numbers)[rows], cells, moved)

    def followed_by(self, other: "Chunk") -> "Chunk":
        cells = {column: _chained(values, other.cells[column]) for column, values in self.cells.items()}
        moved = {
            column: np.append(self.numbers_of(column), other.numbers_of(column))
            for column in {*self.moved, *other.moved}
        }
        return Chunk(np.append(self.numbers, other.numbers), cells, moved)


def _chained(first: Array, second: Array) -> Array:
    if (first.dtype, first.shape[1:]) == (second.dtype, second.shape[1:]):
        return np.concatenate([first, second])
    return objects([*first, *second])  # two files differ, and decoding will say whether that matters


def objects(values: Iterable[Any]) -> Array:
    return np.fromiter(values, object)


def rows_at_once(values_in_a_row: int) -> int:
    """Values are counted as if widened to 64 bits, which conversion may do."""
    return max(CHUNK_BYTES // (8 * max(values_in_a_row, 1)), 1)


def characters_at_once() -> int:
    return CHUNK_BYTES // 16  # as Python objects, numbers take that much more room


def unseen(_: int) -> None:
    """An `Advance` for reading that no progress bar shows."""


class CellType(Protocol):
    """How a container holds its values."""

    has_dtypes: bool  # if not, a whole number may be a float

    def decode(self, cells: Array, field: Field) -> Array:
        """A chunk's column as numbers, none changed, of any type and shape. Raises BadValue."""

    def shape_of_first(self, cells: Array, name: str) -> Shape:
        """Raises BadValue."""

    def needs(self, cells: Array, shape: Shape) -> set[str]:
        """What their values ask of a type. A bad one is passed over, for the check that follows says where it is."""

    def dtype_for(self, needs: set[str], name: str) -> DTypeLike:
        """The type that meets them."""


class Table(Protocol):
    path: str
    names: Sequence[str]
    cell_type: CellType
    size: int  # what the calls of `advance` add up to
    is_text: bool = False  # whose names people type, and whose columns have an order
    has_parts: bool = False  # whether it is several files, groups or batches, which `sections` gives
    parts_are_episodes: bool = False
    pairs_next: bool = False  # whether what is said of the column NAME holds for next_NAME too
    optional: Collection[str] = ()  # columns that need no field
    asides: Collection[str] = ()  # columns that hold no steps, and are skipped unless they are mapped
    dicts: Collection[str] = ()  # groups of columns that are no tuples, even if their keys are 0, 1, ...
    remarks: Sequence[str] = ()  # on what the last reading of all rows could not keep as it was

    def place(self, number: int, column: int | None = None) -> str:
        """Where a row or a value is, for a message."""

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        """All rows. It can be called again."""

    def sections(self, advance: Advance) -> Iterator["Table"]:
        """The parts, each of which is open until the next is asked for."""
        yield self

    def length(self, column: int) -> int | None:
        """Only where each column is an array, with a length of its own."""
        return None

    def whole(self, column: int) -> Array:
        """A short column, such as one with an entry for each episode, which may be a single value."""
        return np.concatenate([chunk.cells[column] for chunk in self.chunks([column], unseen)])

    def guess(self, columns: Mapping[int, str], advance: Advance) -> dict[int, Field]:
        """The field that holds each column without loss, given the name that it will have, which some may share."""
        surveys = {column: _Survey(self, column, name) for column, name in columns.items()}
        needs: dict[str, set[str]] = {name: set() for name in columns.values()}
        for chunk in self.chunks(columns, advance):
            for column, name in columns.items():
                needs[name] |= surveys[column].needs_of(chunk)
        if not any(survey.has_begun for survey in surveys.values()):
            raise InvalidInput(f"{self.path} holds no steps, so its fields are not known.")
        dtypes = {name: self.cell_type.dtype_for(found, name) for name, found in needs.items()}
        return {column: surveys[column].field(dtypes[name]) for column, name in columns.items()}


class _Survey:
    """What one column's cells tell of its field."""

    def __init__(self, table: Table, column: int, name: str) -> None:
        self._table, self._column, self._name = table, column, name
        self._may_be_uneven = not table.is_text and may_be_uneven(name)
        self._string: str | None = None
        self._shape: Shape | None = None
        self._lengths: set[int | None] = set()
        self._first: Chunk | None = None

    @property
    def has_begun(self) -> bool:
        return self._first is not None

    def needs_of(self, chunk: Chunk) -> set[str]:
        cells, at = chunk.cells[self._column], 0
        if self._first is None:
            self._first = chunk.take(slice(1))
            self._string = None if self._table.is_text else string_type(cells[0], self._name)
        if self._string:
            return set()
        if self._may_be_uneven:
            self._lengths.update(lengths := lengths_in(cells))
            at = next((at for at, length in enumerate(lengths) if length != 0), -1)
        if self._shape is None and at >= 0:
            self._shape = self._shape_of_first(chunk.take(slice(at, at + 1)))
        return self._table.cell_type.needs(cells, self._shape or ())

    def _shape_of_first(self, chunk: Chunk) -> Shape:
        try:
            return self._table.cell_type.shape_of_first(chunk.cells[self._column], self._name)
        except BadValue as error:
            place = self._table.place(chunk.numbers_of(self._column)[0], self._column)
            raise InvalidInput(f'{place}: "{self._name}" {error}') from None

    def field(self, dtype: DTypeLike) -> Field:
        if self._string:
            return Field(self._string)
        assert self._first is not None
        shape = self._shape_of_first(self._first) if self._shape is None else self._shape
        return Field(dtype, (None, *shape[1:]) if shape and len(self._lengths - {None}) > 1 else shape)


class _Cell(Target):
    def refusal(self, expectation: str, got: object, remedy: str) -> InvalidInput:
        raise BadValue(f"{expectation}, but the file has {got}. {remedy}")


def _decoded_varying(table: Table, cells: Array, field: Field) -> Any:
    if table.is_text:
        raise BadValue(
            "has values of any length, which lines of delimited text do not hold. Use JSON Lines or Parquet."
        )
    rows: Any = cells
    if type_name(field) == "text":  # HDF5 and numpy often have it as bytes
        try:
            rows = [cell.decode() if isinstance(cell, bytes) else cell for cell in cells]
        except UnicodeDecodeError:
            raise BadValue('is text, but the file has bytes that are no UTF-8. Declare sr.Field("bytes").') from None
    target = _Cell("", "", field.dtype, field.shape, (len(cells),), field.finite)
    return from_bytes(field, *conform_varying(rows, field, target, None))


def decoded(table: Table, cells: Array, field: Field, *, is_single: bool = False) -> Any:
    """In the field's type and shape. A single cell loses its axis, so that a refusal tells of it alone."""
    if field.varies:
        return _decoded_varying(table, cells, field)
    raw = table.cell_type.decode(cells, field)
    if raw.shape[1:] == (1, *field.shape):  # Stable-Baselines3's axis of environments
        raw = raw[:, 0]
    target = _Cell("", "", field.dtype, field.shape, () if is_single else (len(cells),), field.finite)
    return conform(raw[0] if is_single else raw, target)


def column_of(table: Table, chunk: Chunk, column: int, field: Field) -> Array:
    """As `decoded`, but a refusal names the first bad row."""
    cells = chunk.cells[column]
    try:
        return np.asarray(decoded(table, cells, field))
    except BadValue:
        rows = []
    for index, number in enumerate(chunk.numbers_of(column)):
        try:
            rows.append(decoded(table, cells[index : index + 1], field, is_single=True))
        except BadValue as error:
            raise InvalidInput(f'{table.place(number, column)}: "{table.names[column]}" {error}') from None
    return np.array(rows)
