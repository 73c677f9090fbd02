"""From `where=` to the core's filters."""

import contextlib
import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices
from shm_replay.replay.schema.fields import Field, Leaf
from shm_replay.replay.schema.paths import flat_names, is_within
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import as_array
from shm_replay.replay.store import Store

Filter: TypeAlias = native.Filter
Where: TypeAlias = Mapping[str, Any]
Term: TypeAlias = tuple[int, int, str, bytes, bytes]  # Term in read/filter.h is its twin

_KEPT = 8  # filters a reader, each of which may come to hold a sieve
_FLAG = Field("bool")
_UNCHANGING = (bool, int, float, np.generic, type(None))


def _testable(spec: BufferSpec) -> Iterator[tuple[str, int, Leaf]]:
    for leaf in spec.schema.columns:
        yield leaf.name, native.TRUNCATED if spec.episodic and leaf.name == "truncated" else native.FIELD, leaf
    for leaf in spec.annotation_leaves:
        yield leaf.name, native.ANNOTATION, leaf
        yield f"has_{leaf.name}", native.HAS_ANNOTATION, Leaf(leaf.path, _FLAG, leaf.column)


def _is_scalar(field: Field) -> bool:
    return not field.varies and math.prod(field.shape) == 1 and field.dtype.kind in "biuf" and not field.compress


def _find(spec: BufferSpec, name: str, subject: str) -> tuple[int, Leaf]:
    known = {each: (what, leaf) for each, what, leaf in _testable(spec)}
    if name in known and _is_scalar(known[name][1].field):
        return known[name]
    scalars = choices(name, [each for each, (_, leaf) in known.items() if _is_scalar(leaf.field)], "scalars")
    if name in known:
        problem = (
            f'needs a scalar that is real, and neither bfloat16 nor compressed, but "{name}" is {known[name][1].field}'
        )
    elif any(is_within(leaf.path, name) for leaf in spec.schema.leaves):
        problem = f'needs one scalar of the step itself, but "{name}" holds several fields or is the next step\'s'
    else:
        problem = f'names no field or annotation "{name}"'
    raise InvalidInput(f"where= on {subject} {problem}. {scalars}")


def _number(value: object, subject: str) -> float:
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if isinstance(value, int):
            return value
        array = as_array(value)
        if array.dtype.kind in "biuf" and array.size == 1 and not math.isnan(number := array.item()):
            return number  # type: ignore[no-any-return]
    raise InvalidInput(
        f"{subject} takes a number, or a pair (low, high) with None for an open end, but got {reprlib.repr(value)}."
    )


def _bounds(low: float, high: float, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """As values of this type. A float is rounded as it was when it was stored."""
    if dtype.kind == "f":
        most = float(np.finfo(dtype).max)
        low = math.inf if low > most else low if low == -math.inf else max(low, -most)
        high = -math.inf if high < -most else high if high == math.inf else min(high, most)
        return dtype.type(low), dtype.type(high)
    least, most = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return math.ceil(min(max(low, least), most + 1)), math.floor(max(min(high, most), least - 1))


def _term(spec: BufferSpec, name: str, wanted: Any, subject: str) -> Term:
    what, leaf = _find(spec, name, subject)
    subject, dtype = f'"{name}" in where= on {subject}', leaf.field.dtype
    if isinstance(wanted, list | set):
        raise InvalidInput(
            f"{subject} got {reprlib.repr(wanted)}, which could mean a range or a choice. A range is a tuple "
            "(low, high). For one of several values, make a call or a reader for each."
        )
    if isinstance(wanted, tuple) and len(wanted) == 2:
        low = -math.inf if wanted[0] is None else _number(wanted[0], subject)
        high = math.inf if wanted[1] is None else _number(wanted[1], subject)
    else:
        low = high = _number(wanted, subject)
    first, last = _bounds(low, high, dtype)
    if low > high or first > last:
        raise InvalidInput(
            f"{subject} can never be met: {wanted!r} is an empty range for {dtype}. "
            "A pair is (low, high), and includes both."
        )
    return what, leaf.column, dtype.kind, np.array(first, dtype).tobytes(), np.array(last, dtype).tobytes()


def terms_of(spec: BufferSpec, where: Where | None, subject: str) -> tuple[Term, ...]:
    if where is None:
        return ()
    if not isinstance(where, Mapping) or not all(isinstance(name, str) for name in where):
        raise InvalidInput(
            f'where= maps names to values or ranges, as in {{"reward": (0, None)}}, but got {reprlib.repr(where)}.'
        )
    return tuple(_term(spec, name, wanted, subject) for name, wanted in flat_names(where))


def plain_where(where: Where | None) -> dict[str, Any] | None:
    """One that was checked, in Python's own numbers, which any process can unpickle."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple) and len(value) == 2:
            return tuple(map(plain, value))
        return None if value is None else _number(value, "")

    return {name: plain(wanted) for name, wanted in flat_names(where)} if where else None


def _text_of(where: Where | None) -> str:
    return repr(plain_where(where)) if where else ""


def filter_for(store: Store, where: Where | None) -> native.Filter | None:
    terms = terms_of(store.spec, where, store.address)
    return native.Filter(store.ring, terms, _text_of(where)) if terms else None


def _is_unchanging(value: object) -> bool:
    return all(map(_is_unchanging, value)) if type(value) is tuple else isinstance(value, _UNCHANGING)


class Filters:
    """One reader's. It keeps the latest, as each holds what the reader has learnt through it.

    where: what all its calls ask for. needed: the annotations without which its windows are incomplete.
    """

    def __init__(self, store: Store, where: Where | None, needed: tuple[int, ...]) -> None:
        self._store, self._own = store, terms_of(store.spec, where, store.address)
        self._text = _text_of(where)
        # So that rows which lack them are not tried again and again. But writers must not wait for one that is useless.
        self._implied: tuple[Term, ...] = tuple(
            (native.HAS_ANNOTATION, column, "b", b"\1", b"\1") for column in needed if not store.spec.back_pressure
        )
        self._by_terms: dict[tuple[Term, ...], native.Filter] = {}
        self._by_items: dict[tuple[Any, ...], native.Filter | None] = {}
        terms = self._own + self._implied
        self.usual = native.Filter(store.ring, terms, self._text) if terms else None

    def with_also(self, where: Where) -> native.Filter | None:
        try:
            return self._by_items[tuple(where.items())]
        except (KeyError, TypeError, AttributeError):
            pass
        if not (terms := terms_of(self._store.spec, where, self._store.address)):
            return self.usual
        if (found := self._by_terms.pop(terms, None)) is None:
            text = f"{self._text} and " * bool(self._text) + _text_of(where)
            found = native.Filter(self._store.ring, self._own + terms + self._implied, text)
        if len(self._by_terms) >= _KEPT or len(self._by_items) >= 4 * _KEPT:
            self._by_terms, self._by_items = dict(list(self._by_terms.items())[1 - _KEPT :]), {}
        self._by_terms[terms] = found
        if all(map(_is_unchanging, where.values())):
            self._by_items[tuple(where.items())] = found
        return found

    def for_listing(self, where: Where | None) -> native.Filter | None:
        terms = self._own + terms_of(self._store.spec, where, self._store.address)
        return native.Filter(self._store.ring, terms, "") if terms else None
