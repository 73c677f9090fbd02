"""Finding, in the first lines of a text file, what separates its columns and which line names them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from shm_replay.datasets.column_names import SKIP, STANDARD, plain, role, usual
from shm_replay.datasets.containers.cells import is_value, unquoted
from shm_replay.errors import InvalidInput

_MOST_TITLE_LINES = 50
_BLANK = re.compile(r'(?:[\s,;\x1a\ufeff\u200b]|"")*')
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!|##+[\t;,]\S)")
_MARKS = {
    separator: re.compile(r'["\[\]()]|' + pattern)
    for separator, pattern in {";": ";", "|": r"\|", ",": ",", " ": r"\s+"}.items()
}
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def is_blank(line: str) -> bool:
    return bool(_BLANK.fullmatch(line)) or line.startswith("```")  # a fence, pasted along with the lines


def is_comment(line: str) -> bool:
    line = line.lstrip()
    return line.startswith("#") and not _SPREADSHEET_ERROR.match(line)


def split(line: str, separator: str) -> list[str]:
    """The cells of a line. Quotes and brackets keep a vector together, which the csv module does only for quotes."""
    if separator == "\t":
        return line.split("\t")
    if separator == " ":
        line = re.sub(r",\s+", ",", re.sub(r"(?<!\s)\s+,", ",", line.strip()))
    cells, start, depth, in_quotes = [], 0, 0, False
    for mark in _MARKS[separator].finditer(line):
        if mark[0] == '"':
            in_quotes = not in_quotes
        elif in_quotes:
            continue
        elif mark[0] in "[]()":
            depth += 1 if mark[0] in "[(" else -1
        elif depth <= 0:
            cells.append(line[start : mark.start()])
            start = mark.end()
    return [*cells, line[start:]]


def trimmed(cells: list[str], least: int = 0) -> list[str]:
    """Without the empty cells with which spreadsheets fill up a line."""
    end = len(cells)
    while end > least and not unquoted(cells[end - 1]):
        end -= 1
    return cells[:end]


def filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if unquoted(cell)]


def _separator(line: str) -> str:
    # Commas come last, because they also separate the numbers of a vector.
    return next((each for each in "\t;| " if len(filled(split(line, each))) > 1), ",")


def _is_data(line: str) -> bool:
    """In doubt it is, for a bad first line must be refused and not passed over as a title."""
    separator = _separator(line)
    values = [is_value(cell) for cell in filled(split(line, separator))]
    if separator == " ":
        return 2 * sum(values) > len(values) or (any(values[:1]) and sum(values) > 1)
    return any(values[:1]) or sum(values) > 1


def _as_in_header(header: str, line: str, expected: set[str]) -> str | None:
    """The separator of a sure header, if it alone splits this line alike. A date or a note has spaces of its own."""
    for separator in () if is_comment(header) else "\t;|,":
        names, cells = [unquoted(name) for name in split(header, separator)], split(line, separator)
        known = sum(role(name) in STANDARD or plain(name) in expected for name in names)
        if known > 1 and len(cells) == len(names) and any(map(is_value, cells)):
            fits = len(filled(split(line, _separator(line)))) == len(names)
            return None if _is_data(line) and (fits or "\t" in line) else separator
    return None


@dataclass(frozen=True)
class Dialect:
    first: int  # the number of the first line of data
    separator: str
    line: str  # that line
    header: list[str] | None
    header_line: str | None

    @property
    def cells(self) -> list[str]:
        return split(self.line, self.separator)


def find_dialect(lines: Iterable[tuple[int, str]], path: str, expected: Collection[str]) -> Dialect:
    """`expected` are names that a header may well have, beside the usual ones."""
    above: list[tuple[int, str]] = []
    titles, known = 0, {plain(name) for name in expected}
    for number, line in lines:
        if is_blank(line):
            continue
        if not is_comment(line):
            separator = _as_in_header(above[-1][1], line, known) if above else None
            if separator or _is_data(line):
                return _dialect(above, number, line, separator or _separator(line), known)
            titles += 1
            if titles > _MOST_TITLE_LINES:
                break
        above = [*above[-2 * _MOST_TITLE_LINES :], (number, line)]
    found = f"line {above[-1][0]} is {above[-1][1][:60]!r}" if above else "it is empty"
    raise InvalidInput(
        f"{path} holds no transitions: {found}. A line has obs, action, reward, next obs, done and weight, "
        "with tabs between them and commas within vectors."
    )


def _dialect(above: list[tuple[int, str]], first: int, line: str, separator: str, expected: set[str]) -> Dialect:
    cells = split(line, separator)
    widths = range(len(filled(cells)), len(cells) + 1)
    best, header, header_line = -1, None, None
    for number, text in above:
        bare = text.lstrip("# ") if is_comment(text) else text
        for each in dict.fromkeys([separator, _separator(bare), ","]):
            joined = re.sub(r"(?i)\b(next) +", r"\1_", bare) if each == " " else bare
            names = [unquoted(name) for name in trimmed(split(joined, each))]
            known = sum(bool(usual(name)) or plain(name) in expected for name in names)
            fits = each == separator and not is_comment(text) and (len(names) in widths or len(filled(names)) in widths)
            if fits and each != " " and not known and any(map(is_value, names)):
                return Dialect(number, separator, text, header, header_line)  # data, but bad
            # Any sentence has spaces, so there only familiar names make a header.
            is_header = (fits and (each != " " or known > 0)) or (known > 1 and 2 * known > len(filled(names)))
            if is_header and known >= best:
                best, header, header_line = known, names, text
    if header is not None:  # pandas leaves its index without a name
        header = [SKIP if re.fullmatch(r"(Unnamed: \d+)?", name) else name for name in header]
    return Dialect(first, separator, line, header, header_line)
