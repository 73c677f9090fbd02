"""CSV and other text with a row of the table on each line."""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import IO

from shm_replay.datasets.column_names import SKIP, STANDARD, usual
from shm_replay.datasets.containers import cells as values
from shm_replay.datasets.containers.lines import TextFile
from shm_replay.datasets.containers.sniffing import (
    SEPARATORS,
    filled,
    find_dialect,
    is_blank,
    is_comment,
    split,
    trimmed,
)
from shm_replay.datasets.table import Advance, BadValue, CellType, Chunk, Table, characters_at_once, objects
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape

_ONE_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_OPEN_QUOTE = re.compile(r'(?:^|[\t;,| ])"(?:[^"]|"")*+$')
_MOST_WRAPPED = 1 << 22  # characters in a row whose quoted cells have line breaks


def _records(lines: Iterator[tuple[int, str]], are_rows: Callable[[str, str], bool]) -> Iterator[tuple[int, str]]:
    """Lines, joined where they break inside quotes.

    The csv module would let one stray quote, in a title or a note, swallow the rows after it without a word.
    """
    again: Iterator[tuple[int, str]] = iter(())
    while first := next(again, None) or next(lines, None):
        number, line = first
        if line.count('"') % 2 and _OPEN_QUOTE.search(line) and not is_comment(line):
            rest, length, is_closed = [], 0, False
            for following in itertools.chain(again, lines):
                rest.append(following)
                length += len(following[1]) + 1
                if len(rest) == 1 and are_rows(line, following[1]):
                    break
                if (is_closed := following[1].count('"') % 2 == 1) or length > _MOST_WRAPPED:
                    break
            if is_closed:
                line = "\n".join([line, *(text for _, text in rest)])
            else:
                again = iter([*rest, *again])
        yield number, line


class TextTable(Table):
    is_text = True

    def __init__(self, file: TextFile, listed: list[str] | None, expected: Collection[str]) -> None:
        self._file, self.path, self.size = file, file.path, file.size
        # The width is not known yet.
        records = _records(file.lines(), lambda _, following: "\t" in following.partition('"')[0])
        self._dialect = found = find_dialect(records, self.path, [*expected, *(listed or ())])
        self.cell_type = _TextCells(found.separator)
        self.names = listed or found.header or STANDARD
        self._origin = "were named" if listed else "are in the header" if found.header else "are standard"
        # Columns lined up with several tabs, or set off by empty ones. Only then does an empty cell not count.
        named = [name for name in self.names if name != SKIP]
        self._is_padded = not listed and len(named) == len(filled(found.cells)) < len(trimmed(found.cells))
        if self._is_padded:
            self.names = named
        self._cells(found.first, found.line)

    def place(self, number: int, column: int | None = None) -> str:
        return f"{self.path}, line {number}" + ("" if column is None else f", column {column + 1}")

    def _split(self, line: str) -> list[str]:
        """By the csv module, unless it finds the wrong number of cells, as in a vector that has only brackets."""
        separator, width = self._dialect.separator, len(self.names)
        if separator != " " and not self._is_padded:
            with contextlib.suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, strict=True), [])
                if len(cells) == width and cells[-1]:
                    return cells
        cells = split(line, separator)
        return filled(cells) if self._is_padded else trimmed(cells, width)

    def _are_rows(self, *lines: str) -> bool:
        return all(len(self._split(line)) == len(self.names) for line in lines)

    def _cells(self, number: int, line: str) -> list[str]:
        cells, width = self._split(line), len(self.names)
        if len(cells) == width:
            return cells
        remedy = "Correct the line."
        if number == self._dialect.first:
            remedy = (
                "Put tabs between columns and commas within vectors, and name other columns in a header "
                "or with columns=[...] (--columns)."
            )
        raise InvalidInput(
            f"{self.place(number, min(len(cells), width))}: the line has {len(cells)} "
            f"column{'s' * (len(cells) != 1)} between {SEPARATORS[self._dialect.separator]}, "
            f"but {width} {self._origin}: {', '.join(self.names)}. {remedy}"
        )

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        found = self._dialect
        numbers: list[int] = []
        rows: list[list[str]] = []
        length = 0

        def chunk() -> Chunk:
            return Chunk(numbers, {column: objects(row[column] for row in rows) for column in columns})

        for number, line in _records(self._file.lines(), self._are_rows):
            length += len(line) + 1
            # A header comes again where files were joined.
            if number < found.first or line == found.header_line or is_blank(line) or is_comment(line):
                continue
            try:
                rows.append(self._cells(number, line))
            except InvalidInput:
                if rows:
                    yield chunk()  # an earlier line may be bad as well, and is reported first
                raise
            numbers.append(number)
            if length >= characters_at_once():
                yield chunk()
                advance(length)
                numbers, rows, length = [], [], 0
        if rows:
            yield chunk()
        advance(length)


class _TextCells(CellType):
    has_dtypes = False

    def __init__(self, separator: str) -> None:
        self._separator = separator

    def decode(self, cells: Array, field: Field) -> Array:
        if cells.dtype != object:  # flags that a layout has worked out
            return cells
        items = values.split_cells(cells.tolist(), field.shape)
        return values.to_numbers(items, field.dtype.kind.replace("V", "f")).reshape(len(cells), *field.shape)

    def needs(self, cells: Array, shape: Shape) -> set[str]:
        texts = cells.tolist()
        try:
            items = values.split_cells(texts, shape)
        except BadValue:  # the check must not stumble earlier, over too narrow a type
            items = [item for cell in texts if values.is_value(cell) for item in values.split_cell(cell)[0]]
        return values.narrowest(items)

    def dtype_for(self, needs: set[str], name: str) -> str:
        return values.dtype_for(needs, name)

    def shape_of_first(self, cells: Array, name: str) -> Shape:
        cell = cells[0]
        items, shape = values.split_cell(cell)
        text = values.unquoted(cell)
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        is_doubtful = usual(name) == "reward" or self._separator == ";"
        if is_doubtful and (_ONE_COMMA.fullmatch(text) or re.fullmatch(r"[+-]?\d{1,3}([\s,]\d{3})+(\.\d+)?", text)):
            raise BadValue(
                f"is {text!r}, which could be one number or several. Write decimals with a point "
                "and no separator of thousands, or put brackets round a vector."
            )
        return () if len(items) == 1 and len(shape) == 1 else shape


def write_text(
    file: IO[bytes], names: Sequence[str], chunks: Iterable[Sequence[Array]], advance: Advance, *, header: bool
) -> None:
    if header:
        file.write(("\t".join(names) + "\n").encode())
    for arrays in chunks:
        # Without brackets, a lone vector would read as columns between commas, and a reward of 1,5 as 1.5.
        columns = [
            values.to_cells(array, bracketed=len(arrays) == 1 or usual(name) == "reward")
            for name, array in zip(names, arrays, strict=True)
        ]
        file.write("".join("\t".join(row) + "\n" for row in zip(*columns, strict=True)).encode())
        advance(len(arrays[0]))


def check_header(names: Iterable[str]) -> None:
    for name in names:
        if name != values.unquoted(name) or not name.isprintable() or name[0] == "#" or values.is_value(name):
            raise InvalidInput(
                f"{name!r} would not read back as a name in a text file's header. Export to .npz, "
                "or leave the header out with header=False (--no-header)."
            )
