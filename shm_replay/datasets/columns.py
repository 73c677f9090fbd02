"""Which column of a file goes to which field, or priority tree, of a buffer."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from shm_replay.datasets.column_names import SKIP, plain, priority_name, usual
from shm_replay.datasets.table import Table
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay.schema.fields import Leaf
from shm_replay.replay.schema.spec import BufferSpec

Columns: TypeAlias = Sequence[str | None] | Mapping[str, str | None] | None


@dataclass
class Routes:
    """By column of the file."""

    leaves: dict[int, Leaf] = field(default_factory=dict)
    priorities: dict[int, list[str]] = field(default_factory=dict)  # the trees; none if the buffer is uniform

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


def renamed(table: Table, columns: Columns) -> dict[int, str]:
    """The names of the columns that are not skipped."""
    rules: dict[str, str | None] = {}
    for old, new in columns.items() if isinstance(columns, Mapping) else ():
        groups = [group for name in table.names for group in _groups(name)]
        found = [old] if old in groups else [group for group in groups if plain(group) == plain(str(old))]
        if not found:
            raise InvalidInput(f'{table.path} has no column "{old}". {choices(old, table.names, "columns")}')
        rules.update(dict.fromkeys(found, new))
    names = {column: _new_name(table, name, rules) for column, name in enumerate(table.names)}
    return {column: name for column, name in names.items() if name != SKIP}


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


def route(table: Table, names: Mapping[int, str], spec: BufferSpec, subject: str) -> Routes:
    leaves = {leaf.name: leaf for leaf in spec.schema.leaves}
    priority = priority_name(spec.schema.fields)
    trees = {priority: list(spec.trees)} | {f"{priority}/{tree}": [tree] for tree in spec.trees}
    routes, sources = Routes(), dict[str, int]()
    for column, name in names.items():
        target = _target(name, [*leaves, *trees], priority)
        if target is None and name in table.optional:
            continue
        if target is None:
            given = table.names[column]
            top = given.partition("/")[0]
            is_all_unknown = name == given and _target(top, list(spec.schema.fields), "") is None
            group = top if is_all_unknown and not top.startswith("next_") else given
            raise InvalidInput(
                f'{table.path} has a column "{name}", but {subject} has no such field. '
                f'{choices(name, leaves, "fields")} Map it with columns={{"{given}": "FIELD"}} (--map {given}=FIELD), '
                f"or skip it with {skipping(group)}."
            )
        if target in leaves:
            routes.leaves[column] = leaves[target]
        else:
            routes.priorities[column] = trees[target]
        for claim in [f"{priority}/{tree}" for tree in trees.get(target, [])] or [target]:
            if (other := sources.setdefault(claim, column)) != column:
                raise InvalidInput(
                    f'{table.path}: columns {other + 1} ("{table.names[other]}") and {column + 1} '
                    f'("{table.names[column]}") would both be "{target}". Skip or rename one.'
                )
    # Many datasets know only "done".
    if missing := [name for name in leaves if name not in sources and not (spec.episodic and name == "truncated")]:
        raise InvalidInput(
            f"{table.path} has no column for {quoted(missing)} of {subject}. Its columns are {quoted(table.names)}. "
            f'Every field is needed: map one with columns={{"COLUMN": "{missing[0]}"}} (--map COLUMN={missing[0]}), '
            "or import into a buffer without that field."
        )
    return routes


def _target(name: str, targets: Sequence[str], priority: str) -> str | None:
    """The exact name wins, then one typed differently, then a synonym."""
    if name in targets:
        return name
    for form in (plain, _meaning):
        found = [target for target in targets if form(target) == form(name)]
        if found:
            return found[0] if len(found) == 1 else None
    synonyms = {"done": "terminated", "terminated": "done", "weight": "priority"}
    meaning = synonyms.get(_meaning(name))
    if meaning == "priority":
        return priority
    found = [target for target in targets if _meaning(target) == meaning]
    return found[0] if len(found) == 1 else None


def _meaning(name: str) -> str:
    top, slash, rest = name.partition("/")
    return (usual(top) or top) + slash + rest
