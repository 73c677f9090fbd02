"""Tables of plain text that fit a width. Every cell is made printable, and nothing in one is read as markup."""

import os
import shutil
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from shm_replay.cli.text import printable

_GAP = 2
_LEAST_TEXT = 8

Sizes = dict[int, int]  # the widths of the columns that are shown, by their place


class Column(NamedTuple):
    heading: str
    rank: int = 0  # the highest rank is the first to go when the table is too wide; rank 0 stays
    is_text: bool = False  # left-aligned, and cut short if need be


def output_width() -> int | None:
    """None for a pipe or a file, which get everything."""
    return shutil.get_terminal_size().columns if os.isatty(1) else None


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def cut(text: str, width: int | None) -> str:
    if width is None or width_of(text) <= width:
        return text
    text = text[: max(width - 1, 0)]
    while text and width_of(text) >= width:
        text = text[:-1]
    return text + "~"


def flow(parts: Sequence[str], width: int | None, gap: str = "   ") -> list[str]:
    """As many parts on each line as fit."""
    lines: list[str] = []
    for part in map(printable, parts):
        if lines and (width is None or width_of(lines[-1] + gap + part) <= width):
            lines[-1] += gap + part
        else:
            lines.append(cut(part, width))
    return lines


def table(columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int | None) -> list[str]:
    cells = [[column.heading for column in columns], *([printable(cell) for cell in row] for row in rows)]
    sizes = measure(cells)
    if width is not None:
        _fit(columns, sizes, width)
    return [cut(line(columns, sizes, row), width) for row in cells]


def measure(rows: Sequence[Sequence[str]]) -> Sizes:
    return {at: max(map(width_of, cells)) for at, cells in enumerate(zip(*rows, strict=True))}


def total(sizes: Sizes) -> int:
    return sum(sizes.values()) + _GAP * (len(sizes) - 1)


def line(columns: Sequence[Column], sizes: Sizes, row: Sequence[str]) -> str:
    """One row of cells that are already printable."""
    padded = []
    for at, size in sizes.items():
        text = cut(row[at], size)
        space = " " * (size - width_of(text))
        padded.append(text + space if columns[at].is_text else space + text)
    return (" " * _GAP).join(padded).rstrip()


def _fit(columns: Sequence[Column], sizes: Sizes, width: int) -> None:
    def excess() -> int:
        return total(sizes) - width

    def shorten(least: int) -> None:
        for at in sorted(sizes, key=lambda at: -sizes[at]):
            if columns[at].is_text and excess() > 0:
                sizes[at] = min(sizes[at], max(sizes[at] - excess(), least))

    shorten(max(width // 3, _LEAST_TEXT))  # one long name must not push the figures out
    for at in sorted(sizes, key=lambda at: -columns[at].rank):
        if columns[at].rank and excess() > 0:
            del sizes[at]
    shorten(_LEAST_TEXT)
