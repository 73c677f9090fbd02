"""Working out the buffer that a data file needs."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shm_replay.datasets.column_names import usual
from shm_replay.datasets.columns import Columns, renamed
from shm_replay.datasets.formats import FilePath, open_table
from shm_replay.datasets.step_reader import StepReader
from shm_replay.datasets.table import Table
from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay import options
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.priorities import Prioritized
from shm_replay.replay.schema.fields import ENDINGS, Field
from shm_replay.replay.schema.spec import BufferSpec


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a data file holds. All but `steps` are arguments of `Manager.create`."""

    fields: dict[str, Any]
    capacity: int  # the least that holds every step
    priority: Prioritized | dict[str, Prioritized] | None
    episodic: bool
    steps: int


def describe_file(
    path: FilePath, *, columns: Columns = None, episodic: bool | None = None, progress: bool = False
) -> Description:
    """Check a whole data file, and return the settings of a buffer that holds it without loss.

    path, columns: as for `import_file`.
    episodic: whether the rows are episodes in order. By default they are if both endings have a column.
    """
    episodic = None if episodic is None else options.flag(episodic, "episodic")
    with open_table(path, columns) as (table, _):
        names = renamed(table, columns)
        priorities = _priority_columns(table, names)
        fields = {column: name for column, name in names.items() if column not in priorities}
        if episodic is None:
            endings = {usual(name) for name in fields.values()}
            episodic = "truncated" in endings and bool(endings & {"terminated", "done"})
        fields = _field_names(table, fields, episodic)
        trees = {tree: Prioritized() for tree in priorities.values() if tree}
        priority = trees or (Prioritized() if priorities else None)
        with progress_bar(f"Reading {table.path}", 2 * table.size, options.flag(progress, "progress")) as advance:
            guessed = table.guess(fields, advance)
            leaves = _paired({fields[column]: field for column, field in guessed.items()}, table, episodic)
            try:
                spec = BufferSpec(_nested(leaves, table.dicts), capacity=2, priority=priority, episodic=episodic)
            except InvalidInput as error:
                raise InvalidInput(f"the columns of {table.path} make no buffer: {error}") from None
            needs = StepReader(table, names, spec, "its buffer").check(advance, refuse_gaps=False)
    capacity = max(needs.rows, 1 + spec.schema.has_next)
    return Description(
        fields=spec.schema.fields, capacity=capacity, priority=priority, episodic=episodic, steps=needs.steps
    )


def _priority_columns(table: Table, names: Mapping[int, str]) -> dict[int, str]:
    """Each with its tree's name, which is empty if it has none."""
    tops = {column: name.partition("/")[0] for column, name in names.items()}
    # Beside a field "priority", an export calls the priorities "_priority".
    exact = max((top for top in tops.values() if re.fullmatch("_*priority", top)), key=len, default=None)
    if exact:
        return {column: names[column].partition("/")[2] for column, top in tops.items() if top == exact}
    for meaning in ("priority", "weight") if table.is_text else ("priority",):
        if found := {column: "" for column, name in names.items() if usual(name) == meaning}:
            return found
    return {}


def _field_names(table: Table, names: Mapping[int, str], episodic: bool) -> dict[int, str]:
    """Arrays keep their names. Typed ones, and the endings of episodes, get the usual spelling."""
    chosen = dict(names)
    for column, name in names.items():
        meaning = usual(name)
        meaning = "terminated" if episodic and meaning == "done" else meaning
        is_wanted = meaning not in ("weight", "priority") if table.is_text else episodic and meaning in ENDINGS
        if meaning and is_wanted and meaning not in chosen.values():
            chosen[column] = meaning
    if len(set(chosen.values())) < len(chosen) or not chosen:
        raise InvalidInput(
            f"{table.path} needs columns with a name each, but has {quoted(table.names)}. Correct the header, "
            "or name the columns with columns=[...] (--columns)."
        )
    return chosen


def _paired(leaves: dict[str, Field], table: Table, episodic: bool) -> dict[str, Field]:
    for name in [name for name in leaves if f"next_{name}" in leaves]:
        now, following = leaves.get(name), leaves[f"next_{name}"]
        if now is None or not (episodic or table.is_text):
            continue
        dtype = np.result_type(now.dtype, following.dtype)
        if table.is_text and {now.dtype.name, following.dtype.name} == {"int64", "float32"}:
            dtype = np.dtype("float32")  # whole numbers in one of the two are chance
        # The same shape too, so that the check names the line where they differ.
        leaves[name] = leaves[f"next_{name}"] = Field(dtype, now.shape, next=episodic)
        if episodic:
            del leaves[f"next_{name}"]
    return {name: field for name, field in leaves.items() if not (episodic and name in ENDINGS)}


def _nested(leaves: Mapping[str, Field], dicts: Collection[str], prefix: str = "") -> dict[str, Any]:
    """ "obs/pixels" is in a dict, and "action/0" with "action/1" are a tuple, unless `dicts` has "action"."""
    groups: dict[str, dict[str | None, Field]] = {}
    for name, field in leaves.items():
        top, slash, rest = name.partition("/")
        groups.setdefault(top, {})[rest if slash else None] = field
    nested: dict[str, Any] = {}
    for top, group in groups.items():
        if None in group:
            if len(group) > 1:
                raise InvalidInput(f'"{top}" is both a column and a group of them. Rename one.')
            nested[top] = group[None]
            continue
        inner = _nested({rest or "": field for rest, field in group.items()}, dicts, f"{prefix}{top}/")
        places = [str(place) for place in range(len(inner))]
        is_tuple = set(places) == set(inner) and prefix + top not in dicts
        nested[top] = tuple(inner[place] for place in places) if is_tuple else inner
    return nested
