"""Working out the buffer that a data file needs."""

import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shm_replay.datasets.column_names import component, meaning, pairs_in, role, usual
from shm_replay.datasets.columns import Columns, is_whole_vector, renamed
from shm_replay.datasets.formats import FilePath, open_table
from shm_replay.datasets.layouts.fitting import check_takes_layout, fitted, step_columns
from shm_replay.datasets.layouts.last_observations import has_more_observations
from shm_replay.datasets.layouts.recognition import Layout, LayoutName, named, recognised
from shm_replay.datasets.layouts.step_table import StepTable
from shm_replay.datasets.step_reader import StepReader
from shm_replay.datasets.table import Advance, Table, unseen
from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay import options
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.priorities import Prioritized
from shm_replay.replay.schema.fields import ENDINGS, Field, type_name
from shm_replay.replay.schema.spec import BufferSpec, budget_for

_log = logging.getLogger("shm_replay")


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a data file holds. All but `steps` are arguments of `Manager.create`.

    fields, priority, episodic: as `Manager.create` takes them.
    capacity: the least that holds every step.
    steps: how many the file has.
    variable_bytes: the least likewise, if any values have any length.
    """

    fields: dict[str, Any]
    capacity: int
    priority: Prioritized | dict[str, Prioritized] | None
    episodic: bool
    steps: int
    variable_bytes: int | None = None


def describe_file(
    path: FilePath,
    *,
    columns: Columns = None,
    layout: LayoutName | None = None,
    episodic: bool | None = None,
    progress: bool = False,
) -> Description:
    """Check a whole data file, and return the settings of a buffer that holds it without loss.

    In text and JSON, integers become int64, and other numbers float32 unless that would lose digits.

    path, columns, layout: as for `import_file`. Without `layout` or `episodic`, the rows are taken as they are.
    episodic: whether the rows are episodes in order. By default they are if both endings have a column, or with a
        layout.
    progress: show a bar.
    """
    episodic, chosen = None if episodic is None else options.flag(episodic, "episodic"), named(layout)
    is_asked = bool(episodic or (chosen and episodic is None))
    with open_table(path, columns, is_episodic=is_asked) as (table, _):
        check_takes_layout(table, chosen)
        names = renamed(table, columns)
        priorities = _priority_columns(table, names)
        fields = {column: name for column, name in names.items() if column not in priorities}
        if episodic is None:
            is_asked = is_asked or has_more_observations(table, names)  # such columns make no rows as they are
            endings = {usual(name) for name in fields.values()}
            episodic = is_asked or ("truncated" in endings and bool(endings & {"terminated", "done"}))
        trees = {tree: Prioritized() for tree in priorities.values() if tree}
        priority = trees or (Prioritized() if priorities else None)
        with progress_bar(f"Reading {table.path}", 2 * table.size, options.flag(progress, "progress")) as advance:
            if (is_asked or chosen) and not table.pairs_next:
                leaves = _leaves_by_layout(table, names, fields, chosen, episodic, advance)
            else:
                leaves = _leaves(table, fields, episodic, advance, {})
            try:
                spec = BufferSpec(_nested(leaves, table.dicts), capacity=2, priority=priority, episodic=episodic)
            except InvalidInput as error:
                raise InvalidInput(f"the columns of {table.path} make no buffer: {error}") from None
            steps, names = fitted(table, names, spec, "its buffer", chosen)
            needs = StepReader(steps, names, spec, "its buffer").check(advance, refuse_gaps=False)
    if episodic and (unpaired := [name for name in leaves if role(name) == "next_obs"]):
        _log.warning(
            "%s has %s, but no one column that it is the next value of, so a draw of several steps will not move it. "
            'Name the two alike, as in columns={"s": "obs"} (--map s=obs).',
            table.path,
            quoted(unpaired),
        )
    capacity = max(needs.rows, 1 + spec.schema.has_next)
    budget = max(needs.variable_bytes, budget_for(needs.longest_row) * (1 + spec.schema.has_next), 4 * budget_for(1))
    return Description(
        fields=spec.schema.fields,
        capacity=capacity,
        priority=priority,
        episodic=episodic,
        steps=needs.steps,
        variable_bytes=budget if spec.has_varying else None,
    )


def _leaves_by_layout(
    table: Table,
    names: Mapping[int, str],
    fields: Mapping[int, str],
    layout: Layout | None,
    episodic: bool,
    advance: Advance,
) -> dict[str, Field]:
    roles = {column: role(name) for column, name in fields.items()}
    lacks_next = "obs" in roles.values() and "next_obs" not in roles.values()
    layout = layout or recognised(table, names, lacks_next=lacks_next, is_episodic=episodic)
    steps = StepTable(table, names, layout, is_episodic=episodic)
    fields = step_columns(steps, fields)
    if layout.name != "transitions" and "next_obs" not in roles.values():
        # Where a row is an arrival, as in Dreamer, all that it has beside the action and reward was observed.
        is_all = bool(layout.late) or not lacks_next
        paired = {name for pair in pairs_in(fields.values()).items() for name in pair}
        for column, name in list(fields.items()):
            if name not in paired and (
                roles[column] == "obs" or (is_all and roles[column] not in ("action", "reward"))
            ):
                fields[steps.add_next(column)] = f"next_{name}"
    leaves = _leaves(steps, fields, episodic, advance, _vectors(fields))
    return leaves if episodic else leaves | dict.fromkeys(ENDINGS, Field("bool"))


def _leaves(
    table: Table, names: Mapping[int, str], episodic: bool, advance: Advance, vectors: Mapping[str, list[int]]
) -> dict[str, Field]:
    if len(set(names.values())) < len(names) or not names:
        raise InvalidInput(
            f"{table.path} needs columns with a name each, but has {quoted(table.names)}. Correct the header, "
            "or name the columns with columns=[...] (--columns)."
        )
    joined = {**names, **{column: name for name, columns in vectors.items() for column in columns}}
    spelled = _field_names(table, dict.fromkeys(joined.values()), episodic)
    guessed = table.guess({column: spelled[name] for column, name in joined.items()}, advance)
    leaves = {spelled[joined[column]]: field for column, field in guessed.items()}
    true = {
        name: columns
        for name, columns in vectors.items()
        if not any(guessed[each].shape or guessed[each].varies for each in columns)
    }
    if true != vectors:  # "obs_0" and "obs_1" are arrays, such as those of two agents
        return _leaves(table, names, episodic, unseen, true)
    for name, columns in vectors.items():
        leaves[spelled[name]] = Field(np.result_type(*(guessed[column].dtype for column in columns)), len(columns))
    return _paired(leaves, table, episodic)


def _vectors(names: Mapping[int, str]) -> dict[str, list[int]]:
    """The observations, actions and rewards that have a column for each component."""
    found: dict[str, dict[int, int]] = {}
    for column, name in names.items():
        if (parts := component(name)) and role(parts[0]) in ("obs", "next_obs", "action", "reward"):
            found.setdefault(parts[0], {})[column] = parts[1]
    taken = {name.partition("/")[0] for name in names.values()}
    return {
        name: list(places)
        for name, places in found.items()
        if name not in taken and len(places) > 1 and is_whole_vector(places.values())
    }


def _priority_columns(table: Table, names: Mapping[int, str]) -> dict[int, str]:
    """Each with its tree's name, which is empty if it has none."""
    tops = {column: name.partition("/")[0] for column, name in names.items()}
    # Beside a field "priority", an export calls the priorities "_priority".
    exact = max((top for top in tops.values() if re.fullmatch("_*priority", top)), key=len, default=None)
    if exact:
        return {column: names[column].partition("/")[2] for column, top in tops.items() if top == exact}
    for kind in ("priority", "weight") if table.is_text else ("priority",):
        if found := {column: "" for column, name in names.items() if usual(name) == kind}:
            return found
    return {}


def _field_names(table: Table, names: Collection[str], episodic: bool) -> dict[str, str]:
    """Arrays keep their names. Typed ones, and the endings and next values of episodes, get the usual spelling."""
    chosen = {name: name for name in names}
    has_terminated = "terminated" in map(usual, names)
    for name in names:
        spelling = usual(name)
        if episodic and spelling == "done":
            spelling = None if has_terminated else "terminated"
        is_wanted = spelling not in ("weight", "priority") if table.is_text else episodic and spelling in ENDINGS
        if spelling and is_wanted and spelling not in chosen.values():
            chosen[name] = spelling
    for name, now in pairs_in(names).items() if episodic else ():
        if meaning(now) not in (*ENDINGS, "done") and f"next_{chosen[now]}" not in chosen.values():
            chosen[name] = f"next_{chosen[now]}"
    return chosen


def _paired(leaves: dict[str, Field], table: Table, episodic: bool) -> dict[str, Field]:
    for name in [name for name in leaves if f"next_{name}" in leaves]:
        now, following = leaves.get(name), leaves[f"next_{name}"]
        if now is None or (table.cell_type.has_dtypes and not episodic):
            continue
        dtype: Any = (
            type_name(now) if object in (now.dtype, following.dtype) else np.result_type(now.dtype, following.dtype)
        )
        if not table.cell_type.has_dtypes and {now.dtype.name, following.dtype.name} == {"int64", "float32"}:
            dtype = np.dtype("float32")  # whole numbers in one of the two are chance
        # The same shape too, so that the check names the line where they differ.
        shape = following.shape if following.shape[:1] == (None,) and now.shape else now.shape
        leaves[name] = leaves[f"next_{name}"] = Field(dtype, shape, next=episodic)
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
