"""Text files with one transition on each line."""

import codecs
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import IO

from shm_replay.datasets import cells as values
from shm_replay.datasets.column_names import SKIP, STANDARD, usual
from shm_replay.datasets.sniffing import SEPARATORS, filled, find_layout, is_blank, is_comment, split, trimmed
from shm_replay.datasets.table import CHUNK_BYTES, Advance, BadValue, Chunk, Table
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape

_CHUNK_CHARACTERS = CHUNK_BYTES // 16  # as Python objects, numbers take that much more room
_LONGEST_LINE = 1 << 26
_ENCODINGS = {  # UTF-32's marks first, because one begins as UTF-16's does
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ONE_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")


def encoding_of(start: bytes) -> str | None:
    """None if these first bytes of a file are not text."""
    for mark, encoding in _ENCODINGS.items():
        if start.startswith(mark):
            return encoding
    return None if b"\0" in start else "utf-8-sig"


class TextTable(Table):
    is_text = True

    def __init__(
        self, file: IO[bytes], path: str, encoding: str, listed: list[str] | None, expected: Collection[str]
    ) -> None:
        self.path, self._file, self._encoding = path, file, encoding
        self.size = file.seek(0, io.SEEK_END)
        self._layout = found = find_layout(self._lines(), path, [*expected, *(listed or ())])
        self.names: Sequence[str] = listed or found.header or STANDARD
        self._origin = "were named" if listed else "are in the header" if found.header else "are standard"
        # Columns lined up with several tabs, or set off by empty ones. Only then does an empty cell not count.
        named = [name for name in self.names if name != SKIP]
        self._is_padded = not listed and len(named) == len(filled(found.cells)) < len(trimmed(found.cells))
        if self._is_padded:
            self.names = named
        self._cells(found.first, found.cells)

    def place(self, number: int, column: int | None = None) -> str:
        return f"{self.path}, line {number}" + ("" if column is None else f", column {column + 1}")

    def _lines(self) -> Iterator[tuple[int, str]]:
        # Its own file object, so that an abandoned pass cannot close ours. Other encodings differ only in words.
        with open(self._file.fileno(), encoding=self._encoding, errors="replace", closefd=False) as text:
            text.seek(0)
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise InvalidInput(f"{self.place(number)} is over 64 MB long. Keep rows this large in an .npz.")
                yield number, line.rstrip("\n").strip("\ufeff\x1a")

    def _cells(self, number: int, cells: list[str]) -> list[str]:
        width = len(self.names)
        if self._is_padded:
            cells = filled(cells)
        elif len(cells) > width:
            cells = trimmed(cells, width)
        if len(cells) == width:
            return cells
        remedy = "Correct the line."
        if number == self._layout.first:
            remedy = (
                "Put tabs between columns and commas within vectors, and name other columns in a header "
                "or with columns=[...] (--columns)."
            )
        raise InvalidInput(
            f"{self.place(number, min(len(cells), width))}: the line has {len(cells)} "
            f"column{'s' * (len(cells) != 1)} between {SEPARATORS[self._layout.separator]}, "
            f"but {width} {self._origin}: {', '.join(self.names)}. {remedy}"
        )

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        found = self._layout
        numbers: list[int] = []
        rows: list[list[str]] = []
        length = 0

        def chunk() -> Chunk:
            return Chunk(numbers, {column: [row[column] for row in rows] for column in columns})

        for number, line in self._lines():
            length += len(line) + 1
            # A header comes again where files were joined.
            if number < found.first or line == found.header_line or is_blank(line) or is_comment(line):
                continue
            try:
                rows.append(self._cells(number, split(line, found.separator)))
            except InvalidInput:
                if rows:
                    yield chunk()  # an earlier line may be bad as well, and is reported first
                raise
            numbers.append(number)
            if length >= _CHUNK_CHARACTERS:
                yield chunk()
                advance(length)
                numbers, rows, length = [], [], 0
        if rows:
            yield chunk()
        advance(length)

    def decode(self, cells: list[str], field: Field) -> Array:
        items = values.split_cells(cells, field.shape)
        return values.to_numbers(items, field.dtype.kind).reshape(len(cells), *field.shape)

    def guess(self, columns: Mapping[int, str], advance: Advance) -> dict[int, Field]:
        shapes: dict[int, Shape] = {}
        needs: dict[int, set[str]] = {column: set() for column in columns}
        for chunk in self.chunks(columns, advance):
            for column, name in columns.items():
                cells = chunk.cells[column]
                if column not in shapes:
                    shapes[column] = self._shape(cells[0], name, self.place(chunk.numbers[0], column))
                try:
                    items = values.split_cells(cells, shapes[column])
                except BadValue:
                    # The check that follows says where. It must not stumble earlier, over too narrow a type.
                    items = [item for cell in cells if values.is_value(cell) for item in values.split_cell(cell)[0]]
                needs[column] |= values.narrowest(items)
        return {column: Field(_dtype(needs[column], name), shapes[column]) for column, name in columns.items()}

    def _shape(self, cell: str, name: str, place: str) -> Shape:
        try:
            items, shape = values.split_cell(cell)
        except BadValue as error:
            raise InvalidInput(f'{place}: "{name}" {error}') from None
        text = values.unquoted(cell)
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        is_doubtful = usual(name) == "reward" or self._layout.separator == ";"
        if is_doubtful and (_ONE_COMMA.fullmatch(text) or re.fullmatch(r"[+-]?\d{1,3}([\s,]\d{3})+(\.\d+)?", text)):
            raise InvalidInput(
                f'{place}: "{name}" is {text!r}, which could be one number or several. Write decimals with a point '
                "and no separator of thousands, or put brackets round a vector."
            )
        return () if len(items) == 1 and len(shape) == 1 else shape


def _dtype(needs: set[str], name: str) -> str:
    if usual(name) in ("done", "terminated", "truncated"):
        return "bool"
    if "complex64" in needs:
        return "complex128" if "float64" in needs else "complex64"
    if "float32" in needs or usual(name) == "reward" or {"negative", "uint64"} <= needs:
        return "float64" if "float64" in needs else "float32"
    return "bool" if needs == {"bool"} else "uint64" if "uint64" in needs else "int64"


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
