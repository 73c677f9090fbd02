"""Which column of a file goes to which field, or priority tree, of a buffer."""

import math
import reprlib
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from shm_replay.datasets.column_names import SKIP, component, meaning, plain, present, priority_name, usual
from shm_replay.datasets.table import Table
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay.schema.fields import Leaf
from shm_replay.replay.schema.spec import BufferSpec

Columns: TypeAlias = Sequence[str | None] | Mapping[str, str | None] | None

_STAND_INS = {"done": "terminated", "terminated": "done", "obs/state": "obs", "next_obs/state": "next_obs"}


@dataclass
class Routes:
    """By column of the file."""

    leaves: dict[int, Leaf] = field(default_factory=dict)
    places: dict[int, int] = field(default_factory=dict)  # in its leaf, for a column that is one component
    priorities: dict[int, list[str]] = field(default_factory=dict)  # the trees; none if the buffer is uniform
    # A leaf for terminations that is filled with ends of any kind, and the leaves that have the time limits.
    done: Leaf | None = None
    time_limits: list[Leaf] = field(default_factory=list)

    @property
    def columns(self) -> list[int]:
        return sorted([*self.leaves, *self.priorities])


def listed(columns: Columns) -> list[str] | None:
    """Check the option, and return the names if it gives them in order."""
    if columns is None:
        return None
    names = list(columns.values()) if isinstance(columns, Mapping) else columns
    if isinstance(names, str) or not isinstance(names, Sequence) or not names:
        is_valid = columns == {}
    else:
        is_valid = all(name is None or (isinstance(name, str) and name) for name in names)
    if not is_valid:
        raise InvalidInput(
            'columns must be a list of names in the file\'s order, or a mapping such as {"s": "obs", "time": None}, '
            f"but got {reprlib.repr(columns)}."
        )
    return None if isinstance(columns, Mapping) else [name or SKIP for name in columns]


def renamed(table: Table, columns: Columns, wanted: Container[str] = ()) -> dict[int, str]:
    """The names of the columns that are not skipped. Those in `wanted` count even if they hold nothing."""
    rules: dict[str, str | None] = {}
    for old, new in columns.items() if isinstance(columns, Mapping) else ():
        groups = [group for name in table.names for group in _groups(name)]
        found = [old] if old in groups else [group for group in groups if plain(group) == plain(str(old))]
        if not found:  # "s" also stands for "s_0", "s_1", ...
            for name in table.names:
                if (parts := component(name)) and plain(parts[0]) == plain(str(old)):
                    rules.setdefault(name, SKIP if new in (None, SKIP) else f"{new}_{parts[1]}")
                    found.append(name)
            if found:
                continue
            raise InvalidInput(f'{table.path} has no column "{old}". {choices(old, table.names, "columns")}')
        rules.update(dict.fromkeys(found, new))
    names = {column: _new_name(table, name, rules) for column, name in enumerate(table.names)}
    asides = {name for name in table.asides if rules.keys().isdisjoint(_groups(name)) and name not in wanted}
    return {column: name for column, name in names.items() if name != SKIP and table.names[column] not in asides}


def is_skipped(table: Table, name: str, rules: Mapping[str, str | None]) -> bool:
    return _new_name(table, name, rules) == SKIP


def _groups(name: str) -> list[str]:
    """The name, and then the dicts and tuples around it, from the inside out."""
    return [name.rsplit("/", depth)[0] for depth in range(name.count("/") + 1)]


def _new_name(table: Table, name: str, rules: Mapping[str, str | None]) -> str:
    for prefix in ("", "next_") if table.pairs_next and name.startswith("next_") else ("",):
        bare = name.removeprefix(prefix)
        for group in _groups(bare):
            if group in rules:
                new = rules[group] or SKIP
                return SKIP if new == SKIP else prefix + new + bare.removeprefix(group)
    return name


def skipping(name: str) -> str:
    return f'columns={{"{name}": None}} (--map {name}=-)'


def _trees(spec: BufferSpec) -> dict[str, list[str]]:
    """By the names of the columns of priorities."""
    priority = priority_name(spec.schema.fields)
    return {priority: list(spec.trees)} | {f"{priority}/{tree}": [tree] for tree in spec.trees}


def targets_of(names: Mapping[int, str], spec: BufferSpec) -> dict[int, tuple[str, int | None]]:
    """For each column that has one, its leaf or priorities, and the number in its name if it is a component."""
    leaves, priority = {leaf.name for leaf in spec.schema.leaves}, priority_name(spec.schema.fields)
    finder = _Finder([*leaves, *_trees(spec)], priority)
    whole = {column: finder.target(name) for column, name in names.items()}
    targets: dict[int, tuple[str, int | None]] = {column: (name, None) for column, name in whole.items() if name}
    vectors: dict[str, dict[int, int]] = {}
    for column, name in names.items():
        if name not in leaves and (parts := component(name)):
            vector = finder.target(parts[0])
            if vector in leaves and whole[column] in (None, vector):
                vectors.setdefault(vector, {})[column] = parts[1]
    for vector, places in vectors.items():
        if len(places) > 1 or not all(map(whole.get, places)):  # "obs[4]" alone has all four
            targets |= {column: (vector, place) for column, place in places.items()}
    return targets


def route(table: Table, names: Mapping[int, str], spec: BufferSpec, subject: str) -> Routes:
    leaves = {leaf.name: leaf for leaf in spec.schema.leaves}
    priority, trees, targets = priority_name(spec.schema.fields), _trees(spec), targets_of(names, spec)
    if unknown := [column for column, name in names.items() if column not in targets and name not in table.optional]:
        raise _no_such_field(table, names, unknown, spec, subject)
    routes, sources = Routes(), dict[str, dict[int | None, int]]()
    for column, (target, place) in targets.items():
        if target in leaves:
            routes.leaves[column] = leaves[target]
        else:
            routes.priorities[column] = trees[target]
        for claim in [f"{priority}/{tree}" for tree in trees.get(target, [])] or [target]:
            taken = sources.setdefault(claim, {})
            if taken and (place is None or place in taken or None in taken):
                other = taken.get(place, next(iter(taken.values())))
                raise InvalidInput(
                    f'{table.path}: columns {other + 1} ("{table.names[other]}") and {column + 1} '
                    f'("{table.names[column]}") would both be "{target}". Skip or rename one.'
                )
            taken[place] = column
    # Many datasets know only "done".
    if missing := [name for name in leaves if name not in sources and not (spec.episodic and name == "truncated")]:
        raise InvalidInput(
            f"{table.path} has no column for {quoted(missing)} of {subject}. Its columns are "
            f'{quoted(dict.fromkeys(table.names))}. Every field is needed: map one with columns={{"COLUMN": '
            f'"{missing[0]}"}} (--map COLUMN={missing[0]}), or import into a buffer without that field.'
        )
    for name, taken in sources.items():
        if places := {place: column for place, column in taken.items() if place is not None}:
            if leaves[name].field.varies:
                raise InvalidInput(
                    f'{table.path} has several columns for "{name}", whose values have any length. Give it one.'
                )
            size, first = math.prod(leaves[name].field.shape), min(places)
            if not is_whole_vector(places) or len(places) != size:
                raise InvalidInput(
                    f'{table.path} has {len(places):,} columns for "{name}", numbered from {first} to {max(places)}, '
                    f"but that field of {subject} has {size:,} numbers. Give each a column, numbered from 0 or 1."
                )
            routes.places |= {column: place - first for place, column in places.items()}
    _find_time_limits(routes, names)
    return routes


def is_whole_vector(places: Collection[int]) -> bool:
    return min(places) in (0, 1) and sorted(places) == list(range(min(places), min(places) + len(places)))


def _find_time_limits(routes: Routes, names: Mapping[int, str]) -> None:
    for column, leaf in routes.leaves.items():
        if meaning(names[column]) == "truncated":
            routes.time_limits.append(leaf)
        elif (meaning(names[column]), meaning(leaf.name)) == ("done", "terminated"):
            routes.done = leaf


def _no_such_field(
    table: Table, names: Mapping[int, str], unknown: Sequence[int], spec: BufferSpec, subject: str
) -> InvalidInput:
    name, given = names[unknown[0]], table.names[unknown[0]]
    top = given.partition("/")[0]
    is_all_unknown = name == given and _Finder(list(spec.schema.fields), "").target(top) is None
    group = top if is_all_unknown and not top.startswith("next_") else given
    others = [names[column] for column in unknown[1:] if not table.names[column].startswith(f"{group}/")]
    return InvalidInput(
        f'{table.path} has a column "{name}", but {subject} has no such field. '
        f"{choices(name, (leaf.name for leaf in spec.schema.leaves), 'fields')} Map it with "
        f'columns={{"{given}": "FIELD"}} (--map {given}=FIELD), or skip it with {skipping(group)}.'
        + (f" The same goes for {quoted(others[:20])}." if others else "")
    )


def _usual_spelling(name: str) -> str:
    top, slash, rest = name.partition("/")
    return (usual(top) or top) + slash + rest


def _next_in_front(name: str) -> str:
    return plain(f"next_{now}" if (now := present(name)) else name)


class _Finder:
    """The exact name wins, then one typed differently, then a synonym."""

    _FORMS: tuple[Callable[[str], str], ...] = (str, plain, _usual_spelling, _next_in_front, meaning)

    def __init__(self, targets: Sequence[str], priority: str) -> None:
        self._priority = priority
        self._by_form: list[dict[str, list[str]]] = [{} for _ in self._FORMS]
        for form, found in zip(self._FORMS, self._by_form, strict=True):
            for target in targets:
                found.setdefault(form(target), []).append(target)

    def _candidates(self, name: str) -> list[list[str]]:
        return [found.get(form(name), []) for form, found in zip(self._FORMS, self._by_form, strict=True)]

    def target(self, name: str) -> str | None:
        candidates = self._candidates(name)
        if not any(candidates):
            if meaning(name) == "weight":
                return self._priority
            candidates = self._candidates(other) if (other := _STAND_INS.get(meaning(name))) else []
        return next((found[0] for found in candidates if len(found) == 1), None)
