"""Plain text for people to read: sizes, and tables that fit a width. Nothing in it is read as markup."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_GAP = 2
_LEAST_TEXT = 8


class Column(NamedTuple):
    heading: str
    rank: int = 0  # the highest rank is the first to go when the table is too wide; rank 0 stays
    is_text: bool = False  # left-aligned, and cut short if need be
    width: int = 0  # at least


def text_columns(*headings: str) -> list[Column]:
    return [Column(heading, is_text=True) for heading in headings]


def pretty_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.95 or unit == "TB":
            break
        count /= 1000
    return f"{count:.0f} B" if unit == "B" else f"{count:,.1f} {unit}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def printable(text: str, *, lines: bool = False) -> str:
    """Spell out control characters, so that a user's name or message cannot drive the terminal."""
    if text.isprintable():
        return text
    kept = "\n\t" if lines else ""
    return "".join(each if each.isprintable() or each in kept else ascii(each)[1:-1] for each in text)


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


def widened(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> list[Column]:
    """The columns, each wide enough for its heading and these rows."""
    return [
        column._replace(width=max(column.width, *(width_of(printable(each)) for each in (column.heading, *cells))))
        for column, *cells in zip(columns, *rows, strict=True)
    ]


def total_width(widths: Iterable[int]) -> int:
    return sum(each + _GAP for each in widths) - _GAP


def table(columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int | None = None) -> list[str]:
    """The line of headings, then one for each row."""
    sizes = {at: column.width for at, column in enumerate(widened(columns, rows))}
    if width is not None:
        _fit(columns, sizes, width)

    def cell(text: str, at: int) -> str:
        text = cut(printable(text), sizes[at])
        space = " " * (sizes[at] - width_of(text))
        return text + space if columns[at].is_text else space + text

    rows = [[column.heading for column in columns], *rows]
    return [cut((" " * _GAP).join(cell(row[at], at) for at in sizes).rstrip(), width) for row in rows]


def _fit(columns: Sequence[Column], sizes: dict[int, int], width: int) -> None:
    """Narrow the columns, whose widths are given by their place, and drop those that must go."""

    def excess() -> int:
        return total_width(sizes.values()) - width

    def shorten(least: int) -> None:
        for at in sorted(sizes, key=lambda at: -sizes[at]):
            if columns[at].is_text and excess() > 0:
                sizes[at] = min(sizes[at], max(sizes[at] - excess(), least))

    shorten(max(width // 3, _LEAST_TEXT))  # one long name must not push the figures out
    for at in sorted(sizes, key=lambda at: -columns[at].rank):
        if columns[at].rank and excess() > 0:
            del sizes[at]
    shorten(_LEAST_TEXT)
