"""Which column of a file goes to which field, or priority tree, of a buffer."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from shm_replay.datasets.names import SKIP, plain, priority_name, usual
from shm_replay.datasets.table import Table
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay.schema import Leaf
from shm_replay.replay.spec import BufferSpec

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
    names = dict(enumerate(table.names))
    for old, new in columns.items() if isinstance(columns, Mapping) else ():
        found = [column for column, name in enumerate(table.names) if name == old] or [
            column for column, name in enumerate(table.names) if plain(name) == plain(str(old))
        ]
        if not found:
            raise InvalidInput(f'{table.path} has no column "{old}". {choices(old, table.names, "columns")}')
        names.update(dict.fromkeys(found, new or SKIP))
    return {column: name for column, name in names.items() if name != SKIP}


def skipping(name: str) -> str:
    return f'columns={{"{name}": None}} (--map {name}=-)'


def route(table: Table, names: Mapping[int, str], spec: BufferSpec, subject: str) -> Routes:
    leaves = {leaf.name: leaf for leaf in spec.schema.leaves}
    priority = priority_name(spec.schema.fields)
    trees = {priority: list(spec.trees)} | {f"{priority}/{tree}": [tree] for tree in spec.trees}
    routes, sources = Routes(), dict[str, int]()
    for column, name in names.items():
        target = _target(name, [*leaves, *trees], priority)
        if target is None:
            given = table.names[column]
            raise InvalidInput(
                f'{table.path} has a column "{name}", but {subject} has no such field. '
                f'{choices(name, leaves, "fields")} Map it with columns={{"{given}": "FIELD"}} (--map {given}=FIELD), '
                f"or skip it with {skipping(given)}."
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
