"""Episodes with one more observation than actions, as rows of which each episode's last is bare."""

import contextlib
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from shm_replay.datasets.column_names import meaning, role
from shm_replay.datasets.layouts.marks import FLAGS, Flag, Marks, is_empty
from shm_replay.datasets.parts import Part, parts_of
from shm_replay.datasets.table import Advance, Chunk, Table, column_of, unseen
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array


def _first(names: Mapping[int, str], *roles: str) -> int | None:
    return next((column for wanted in roles for column, name in names.items() if role(name) == wanted), None)


def has_more_observations(table: Table, names: Mapping[int, str]) -> bool:
    obs, step = _first(names, "obs"), _first(names, "action", "reward")
    if obs is None or step is None or _first(names, "next_obs") is not None:
        return False
    with contextlib.closing(parts_of(table, unseen)) as parts:
        return any((part.length(obs) or 0) > (part.length(step) or 0) for part in [next(parts)])


def with_bare_rows(
    table: Table, names: Mapping[int, str], marks: Marks, columns: Collection[int], advance: Advance
) -> Iterator[Chunk]:
    obs, step = _first(names, "obs"), _first(names, "action", "reward")
    if obs is None or step is None:
        raise InvalidInput(
            f'{table.path} needs columns for "obs" and "action" in the layout "imitation". '
            'Map them, as in columns={"s": "obs"} (--map s=obs).'
        )
    for part in parts_of(table, advance):
        if (rows := part.length(obs)) is None:
            yield from (_by_empty_cells(table, marks, chunk, step) for chunk in part.chunks(columns, part.advance))
        else:
            yield from _by_lengths(table, part, names, marks, columns, rows, part.length(step) or 0)


def _by_empty_cells(table: Table, marks: Marks, chunk: Chunk, step: int) -> Chunk:
    """Where all columns have one length, the last observation has a row without an action."""
    is_bare = is_empty(chunk.cells[step])
    flags: dict[int, Array] = {flag: np.zeros_like(is_bare) for flag in (Flag.TERMINATED, Flag.TRUNCATED)}
    if not is_bare.all():
        for flag, values in marks.endings(table, chunk.take(~is_bare)).items():
            flags[flag][~is_bare] = values
    return Chunk(chunk.numbers, {**chunk.cells, **flags, Flag.BARE: is_bare})


def _by_lengths(
    table: Table, part: Part, names: Mapping[int, str], marks: Marks, columns: Collection[int], rows: int, steps: int
) -> Iterator[Chunk]:
    flags, episodes = marks.of(*FLAGS), rows - steps
    indices = [column for column, name in names.items() if meaning(name) == "indices"]
    is_by_episode = bool(flags) and all(part.length(each) == episodes for each in flags)
    is_by_episode &= bool(indices) or episodes != steps
    if indices:
        splits = _whole(part, indices[:1])
        starts = column_of(table, splits, indices[0], Field("int64")) if len(splits) else np.zeros(0, np.int64)
    elif flags and not is_by_episode:
        starts = np.concatenate([np.zeros(0, np.int64), *_after_flags(table, part, marks)])
        starts = starts[starts < steps]
    else:
        starts = np.zeros(0, np.int64)
    stops = np.append(starts, steps)
    if len(stops) != episodes or (np.diff(stops, prepend=0) < 0).any():
        raise InvalidInput(
            f"{part.path} has {rows:,} observations and {steps:,} steps, so with one more observation in each it has "
            f"{episodes:,} episodes, but its flags or indices mark {len(stops):,}, or are out of order. "
            'Give "indices" the step at which each episode after the first begins.'
        )
    if not steps:
        return
    last_rows = stops + np.arange(episodes)
    by_episode = marks.endings(table, _whole(part, flags)) if is_by_episode else {}
    of_obs = [each for each in columns if part.length(each) == rows and role(names[each]) not in ("action", "reward")]
    of_obs = [each for each in of_obs if each not in marks.kinds]
    of_steps = [each for each in columns if each not in of_obs and not (is_by_episode and each in flags)]
    for column in of_steps:
        if part.length(column) != steps:
            raise InvalidInput(
                f'{part.path}: "{table.names[column]}" has {part.length(column):,} rows for {steps:,} steps. '
                "Give it one for each step, or skip it."
            )
    # The observations set the pace, for they are the large ones.
    source = part.chunks(of_steps, unseen)
    held, first = next(source), 0
    for chunk in part.chunks(of_obs, part.advance):
        at = np.arange(first, first + len(chunk))
        episode = np.searchsorted(last_rows, at)
        is_bare = last_rows[episode] == at
        wanted = np.maximum(at - episode - is_bare, 0)  # a bare row repeats the step before, which is not used
        held_from = int(held.numbers[0]) - part.first
        while held_from + len(held) <= wanted[-1]:
            held = held.take(slice(min(int(wanted[0]) - held_from, len(held) - 1), None)).followed_by(next(source))
            held_from = int(held.numbers[0]) - part.first
        own = held.take(wanted - held_from)
        is_final = last_rows[episode] == at + 1
        endings = {flag: values[episode] & is_final for flag, values in by_episode.items()} or marks.endings(table, own)
        cells = {**chunk.cells, **own.cells, **endings, Flag.BARE: is_bare}
        yield Chunk(chunk.numbers, cells, dict.fromkeys(own.cells, np.asarray(own.numbers)))
        first += len(chunk)


def _after_flags(table: Table, part: Part, marks: Marks) -> Iterator[Array]:
    for chunk in part.chunks(marks.of(*FLAGS), unseen):
        yield np.asarray(chunk.numbers)[np.logical_or(*marks.endings(table, chunk).values())] - part.first + 1


def _whole(part: Part, columns: Collection[int]) -> Chunk:
    cells: dict[int, Array] = {column: part.whole(column) for column in columns}
    return Chunk(np.arange(len(next(iter(cells.values())))) + part.first, cells)
