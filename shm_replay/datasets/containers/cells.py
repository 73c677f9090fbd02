"""One column of a text file as numbers, and numbers as text that reads back to the same bits."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from shm_replay.datasets.column_names import usual
from shm_replay.datasets.table import BadValue
from shm_replay.replay.schema.values import Array, Shape

_UNSIGNED = r"(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf(?:inity)?|nan)"
_REAL = re.compile(rf"[+-]?{_UNSIGNED}", re.IGNORECASE | re.ASCII)
_COMPLEX = re.compile(rf"([+-]?{_UNSIGNED}(?=[+-]))?([+-]?{_UNSIGNED})j", re.IGNORECASE | re.ASCII)
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_BARE = re.compile(r"[0-9a-zA-Z.+,-]*")
_DIGITS = re.compile(r"[0-9eE.+,-]*")
_WHOLE = re.compile(r"[0-9+,-]*")
_LEADING_ZERO = re.compile(r",0[0-9]")
_PRINTED = re.compile(r"\b(?:np\.|numpy\.|torch\.)?(?:array|tensor|u?int\d+|float\d+)(?=\()|,\s*dtype=[\w.]+")
_ACCOUNTING = re.compile(r"(?<!\w)\(\s*[0-9.]+\s*\)")
_TOKENS = re.compile(r"[\[\](),]|[^\[\](),\s]+")
_CLOSING = {"[": "]", "(": ")"}
_MAX_DEPTH = 16
_POINT = "Write decimals with a point, and no separator of thousands."


def _shown(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:40]}...{text[-15:]}")


def unquoted(cell: str) -> str:
    cell = cell.strip(" \t\xa0\u202f\u200b\ufeff").strip()
    for left, right in ('""', "''", "\u201c\u201d"):
        if len(cell) > 1 and cell[0] == left and cell[-1] == right:
            return cell[1:-1].replace('""', '"').strip()
    return cell


def is_value(cell: str) -> bool:
    try:
        to_numbers(split_cell(cell)[0], "c")
    except BadValue:
        return False
    return True


def split_cell(cell: str) -> tuple[list[str], Shape]:
    """The items of a number, a vector or nested vectors. One item alone has the shape (1,)."""
    text = _PRINTED.sub("", unquoted(cell).replace("\u2212", "-"))
    if not text:
        raise BadValue("is empty. Give it a value, or delete the line.")
    if _ACCOUNTING.search(cell):
        raise BadValue(f"is {_shown(cell)}, which in a spreadsheet means a negative number. Write its sign instead.")
    tokens = _TOKENS.findall(text)
    items: list[str] = []
    groups: list[tuple[str, list[Shape], set[str]]] = [("", [], set())]  # closing bracket, members, separators
    previous = "["
    for token in tokens:
        closing, members, separators = groups[-1]
        if token == ",":
            if previous in "[(,":
                raise BadValue(f"is {_shown(cell)}, which lacks a number before a comma. Add it, or drop the comma.")
        elif token in "])":
            if token != closing:
                raise BadValue(f"is {_shown(cell)}, whose brackets do not match. Keep each vector in one column.")
            groups.pop()
            shape = _shape_of(members, separators, cell)
            is_only_wrapped = token == ")" and len(members) == 1 and previous != ","  # as in array([1, 2])
            groups[-1][1].append(members[0] if is_only_wrapped else shape)
        else:
            if members:
                separators.add("," if previous == "," else " ")
            if token in _CLOSING and len(groups) < _MAX_DEPTH:
                groups.append((_CLOSING[token], [], set()))
            else:
                members.append(())
                items.append(token)
        previous = token
    if len(groups) > 1 or previous == ",":
        raise BadValue(f"is {_shown(cell)}, which is cut short. Keep each vector whole, in one column of one line.")
    _, members, separators = groups[0]
    if _LEADING_ZERO.search(",".join(items)):
        raise BadValue(f"is {_shown(cell)}, which could be one number or several. {_POINT}")
    return items, members[0] if len(members) == 1 and members[0] else _shape_of(members, separators, cell)


def _shape_of(members: list[Shape], separators: set[str], cell: str) -> Shape:
    if len(separators) > 1:
        raise BadValue(f"is {_shown(cell)}, which mixes commas and spaces. Put commas between all numbers. {_POINT}")
    if len(set(members)) != 1:
        raise BadValue(f"is {_shown(cell)}, which is empty or uneven. Give every row of it as many numbers.")
    return (len(members), *members[0])


def split_cells(cells: Sequence[str], shape: Shape) -> list[str]:
    """All items, of cells that each have this shape or are a flat vector of its size."""
    size = math.prod(shape)
    bare = [cell[1:-1].replace(", ", ",") if cell[:1] + cell[-1:] == "[]" else cell for cell in cells]
    text = ",".join(bare)
    if _BARE.fullmatch(text) and not _LEADING_ZERO.search(text):  # the clean file, at several times the speed
        items = text.split(",")
        if all(items) and all(cell.count(",") == size - 1 for cell in bare):
            return items
    items = []
    for cell in cells:
        own, found = split_cell(cell)
        if found not in (shape, (size,)) and not len(own) == size == 1:
            to_numbers(own, "c")  # words are better reported as such than counted
            got = f"shape {found}" if len(found) > 1 else f"{len(own)} number{'s' * (len(own) > 1)}"
            wanted = f"shape {shape}" if len(shape) > 1 else f"{size} number{'s' * (size > 1)}"
            raise BadValue(
                f"needs {wanted}, but the file has {got}: {_shown(cell)}. "
                + (_POINT if len(own) > size else "Check the order of the columns.")
            )
        items += own
    return items


def to_numbers(items: list[str], kind: str) -> Array:
    """For a field of this numpy kind. An integer field gets exact values, so that none is rounded on its way in."""
    text = ",".join(items)
    try:
        if kind in "biu" and _WHOLE.fullmatch(text):
            return np.array(list(map(int, items)), np.int64)
        if kind == "f" and _DIGITS.fullmatch(text):
            values = np.array(list(map(float, items)))
            if np.isfinite(values).all():
                return values
    except (ValueError, OverflowError):
        pass  # the careful way says which, and why
    known = {item: _number(item, kind) for item in dict.fromkeys(items)}
    return np.array([known[item] for item in items], {"f": np.float64, "c": np.complex128}.get(kind, object))


def _number(item: str, kind: str) -> Any:
    text = _WORDS.get(item.lower(), item)
    if kind == "c" and (parts := _COMPLEX.fullmatch(text)):
        return complex(_number(parts[1] or "0", "f"), _number(parts[2], "f"))
    if item == "...":
        raise BadValue("was shortened with '...' when it was printed. Write it again with array.tolist().")
    if not _REAL.fullmatch(text):
        wanted = "True, False, 1 or 0" if kind == "b" else "a number, as in 3, -0.5 or 1e-3"
        raise BadValue(
            f"takes {wanted}, but the file has {_shown(item)}. Correct it, or skip a column of words with "
            'columns={"NAME": None} (--map NAME=-).'
        )
    value = float(text)
    if math.isinf(value) and not text[-1].isalpha():
        raise BadValue(f"cannot hold {_shown(item)}, which would become infinite. Scale it.")
    if kind in "fc" or not math.isfinite(value):
        return value
    try:
        exact = Decimal(text)
    except InvalidOperation:
        exact = None
    if exact is None or exact != int(exact) or (kind == "b" and exact not in (0, 1)):
        if kind == "b":
            raise BadValue(f"takes True, False, 1 or 0, but the file has {_shown(item)}. Check the columns' order.")
        raise BadValue(
            f"takes whole numbers, but the file has {_shown(item)}. Round it, or declare the field as a float."
        )
    return int(exact)


def narrowest(items: list[str]) -> set[str]:
    """What these items need: some of "bool", "negative", "int64", "uint64" and the float and complex types."""
    needs: set[str] = set()
    reals = []
    for item in set(items):
        if item.lower() in _WORDS:
            needs.add("bool")
        elif _REAL.fullmatch(item):
            reals.append(item)
            if not item.lstrip("+-").isdigit() or len(item) > 21 or not -(2**63) <= int(item) < 2**64:
                needs.add("float32")
            else:
                needs.add("negative" if item[0] == "-" else "int64" if int(item) < 2**63 else "uint64")
        elif parts := _COMPLEX.fullmatch(item):
            needs.add("complex64")
            reals += [parts[1] or "0", parts[2]]
    wide = np.array(list(map(float, reals)))
    with np.errstate(over="ignore"):
        narrow = wide.astype(np.float32)
    inexact = (narrow != wide) & ~np.isnan(wide)
    # 0.1 is no float32, but it is how one is written, so it loses nothing there.
    for start in range(0, len(chosen := np.flatnonzero(inexact)), 4096):
        some = chosen[start : start + 4096]
        if (narrow[some].astype(str).astype(np.float64) != wide[some]).any():
            return needs | {"float64"}
    return needs


def dtype_for(needs: set[str], name: str) -> str:
    if usual(name) in ("done", "terminated", "truncated"):
        return "bool"
    if "complex64" in needs:
        return "complex128" if "float64" in needs else "complex64"
    if "float32" in needs or usual(name) == "reward" or {"negative", "uint64"} <= needs:
        return "float64" if "float64" in needs else "float32"
    return "bool" if needs == {"bool"} else "uint64" if "uint64" in needs else "int64"


def _spelled(values: Array) -> list[str]:
    if values.dtype.kind == "c":
        parts = zip(_spelled(values.real), _spelled(values.imag), strict=True)
        return [f"{real}{'' if imaginary[0] == '-' else '+'}{imaginary}j" for real, imaginary in parts]
    if values.dtype.kind != "f":
        return list(map(str, values.tolist()))
    with np.printoptions(legacy=False), np.errstate(invalid="ignore"):
        texts: list[str] = values.astype(str).tolist()
        back = np.array(list(map(float, texts))).astype(values.dtype)
    # The shortest text is read through float64, and rounding twice misses for a few values, such as 7.038531e-26.
    for index in np.flatnonzero(back != values):
        value = values[index]
        texts[index] = "-nan" if np.isnan(value) and np.signbit(value) else repr(float(value))
    return texts


def to_cells(values: Array, *, bracketed: bool) -> list[str]:
    """A cell for each row. With more than one dimension it nests brackets, which keeps the shape."""
    texts = _spelled(values.reshape(-1))
    form = "[{}]" if bracketed or values.ndim > 2 else "{}"
    for size in reversed(values.shape[1:]):
        texts = [form.format(",".join(texts[start : start + size])) for start in range(0, len(texts), size)]
    return texts
