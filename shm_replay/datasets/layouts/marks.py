"""The columns that tell where episodes begin and end, and the flags that they give each row."""

from collections.abc import Iterator, Mapping
from decimal import Decimal, InvalidOperation
from enum import IntEnum
from typing import Any

import numpy as np

from shm_replay.datasets.column_names import meaning
from shm_replay.datasets.containers.cells import unquoted
from shm_replay.datasets.table import PART, Chunk, Table, column_of, objects
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array

FLAGS = ("terminated", "is_terminal", "truncated", "done", "is_last")
BOUNDARIES = ("episode_start", "is_first", "episode_index", "frame_index", "step_type")
SORT = "Sort the rows by episode and then by time, or, if it is another episode, give it a number of its own."
_EPISODES_REMEMBERED = 10_000  # more than run side by side


class Flag(IntEnum):
    """As columns of a chunk, beside the file's."""

    BEGINS = -1  # the row is of another episode than the one before
    TERMINATED = -2
    TRUNCATED = -3  # or ended in any way that is not terminal
    NO_DISCOUNT = -4
    BARE = -5  # the row has an episode's last observation, and no step


class Marks:
    def __init__(self, names: Mapping[int, str], *, with_discount: bool) -> None:
        known = (*FLAGS, *BOUNDARIES, *["discount"] * with_discount)
        self.kinds = {column: meaning(name) for column, name in names.items() if meaning(name) in known}
        self.interleaving: str | None = None  # where an episode first came again after another

    def of(self, *kinds: str) -> list[int]:
        return [column for column, kind in self.kinds.items() if kind in kinds]

    def endings(self, table: Table, chunk: Chunk) -> dict[int, Array]:
        terminated = self.any_set(table, chunk, "terminated", "is_terminal")
        done, truncated = (self.any_set(table, chunk, kind) for kind in ("done", "truncated"))
        if not self.of("terminated", "is_terminal"):
            terminated = done & ~truncated
        ended = done | self.any_set(table, chunk, "is_last") | self._equals(table, chunk, "step_type", 2)
        return {Flag.TERMINATED: terminated, Flag.TRUNCATED: truncated | (ended & ~terminated)}

    def any_set(self, table: Table, chunk: Chunk, *kinds: str) -> Array:
        found = np.zeros(len(chunk), bool)
        for column in self.of(*kinds):
            cells = chunk.cells[column]
            if cells.dtype == object and "timelimit" in table.names[column].lower():  # an info, given only when due
                cells = np.where(is_empty(cells), "0" if table.is_text else False, cells)
            found |= column_of(table, Chunk(chunk.numbers_of(column), {column: cells}), column, Field("bool"))
        return found

    def _equals(self, table: Table, chunk: Chunk, kind: str, value: int) -> Array:
        found = np.zeros(len(chunk), bool)
        for column in self.of(kind):
            given = np.flatnonzero(~is_empty(chunk.cells[column]))  # a reset has no discount
            if len(given):
                found[given] |= column_of(table, chunk.take(given), column, Field("float64")) == value
        return found

    def flagged(self, table: Table, chunks: Iterator[Chunk], *, joins_parts: bool, is_chained: bool) -> Iterator[Chunk]:
        """The chunks with their flags, unless they have some already.

        joins_parts: whether an episode may go on in the next file or batch without a mark that says so.
        is_chained: whether steps take values from the following row, so that episodes must not be interleaved.
        """
        last: Chunk | None = None
        last_ended = False
        seen: dict[int, dict[Any, None]] = {column: {} for column in self.of("episode_index")}
        for chunk in chunks:
            # With the row before, or else its own first row twice.
            marks = Chunk(chunk.numbers, {each: chunk.cells[each] for each in self.of(*BOUNDARIES)})
            pair = (marks.take(slice(1)) if last is None else last).followed_by(marks)
            is_seam = np.diff(np.asarray(pair.numbers) // PART) != 0
            begins = self.any_set(table, marks, "episode_start", "is_first") | self._equals(
                table, marks, "step_type", 0
            )
            if Flag.BARE not in chunk.cells:
                endings: dict[int, Array] = {Flag.BARE: np.zeros(len(chunk), bool), **self.endings(table, chunk)}
                chunk = Chunk(chunk.numbers, {**chunk.cells, **endings})
            ended = chunk.cells[Flag.TERMINATED] | chunk.cells[Flag.TRUNCATED] | chunk.cells[Flag.BARE]
            # Such an episode is over, so its number may be used again, as it is where logs were joined.
            is_over, last_ended = np.append(last_ended, ended[:-1]), ended[-1]
            for column in self.of("frame_index"):
                begins |= np.diff(column_of(table, pair, column, Field("int64"))) != 1
            for column, known in seen.items():
                labels = _labels(table, pair, column)
                changes = labels[1:] != labels[:-1]
                begins |= changes
                again = _first_again(labels, changes, is_seam, is_over, known)
                if again is not None and self.interleaving is None:
                    place = table.place(chunk.numbers[again], column)
                    self.interleaving = f"{place}: episode {labels[again + 1]} comes again after another"
                if is_chained and self.interleaving:
                    raise InvalidInput(f"{self.interleaving}, so the following row is not the next step. {SORT}")
            # A file's episodes are often numbered from 0, so an equal index does not show that one goes on.
            if table.parts_are_episodes or not (joins_parts or self.of("episode_start", "frame_index")):
                begins |= is_seam
            begins[0] |= last is None
            flags: dict[int, Array] = {
                Flag.BEGINS: begins,
                Flag.NO_DISCOUNT: self._equals(table, chunk, "discount", 0) & ~begins,
            }
            yield Chunk(chunk.numbers, {**chunk.cells, **flags}, chunk.moved)
            last = marks.take(slice(-1, None))


def is_empty(cells: Array) -> Array:
    if cells.dtype != object:
        return np.zeros(len(cells), bool)
    return np.array([cell is None or (isinstance(cell, str) and not unquoted(cell)) for cell in cells], bool)


def _labels(table: Table, chunk: Chunk, column: int) -> Array:
    """What names each row's episode: a number or a word."""
    cells = chunk.cells[column]
    labels = objects(map(_label, cells)) if cells.dtype == object else cells.reshape(len(cells), -1)[:, 0]
    is_bad = is_empty(cells) | (labels != labels) | (cells[:1].size != 1)
    if is_bad.any():
        raise InvalidInput(
            f'{table.place(chunk.numbers[is_bad.argmax()], column)}: "{table.names[column]}" needs one number or word '
            "that names the episode. Give every row one."
        )
    return labels


def _label(cell: Any) -> Any:
    if not isinstance(cell, str):
        return tuple(np.ravel(cell).tolist()) if isinstance(cell, list | np.ndarray) else cell
    try:
        number = Decimal(unquoted(cell))  # 3 and 3.0 are one episode
    except InvalidOperation:
        return unquoted(cell)
    return number if number.is_finite() else float("nan")


def _first_again(labels: Array, changes: Array, is_seam: Array, is_over: Array, left: dict[Any, None]) -> int | None:
    """The first row of an episode that its part had `left` unfinished. `labels` begin with the row before."""
    for index in np.flatnonzero(changes | is_seam).tolist():
        if is_seam[index]:
            left.clear()
        elif labels[index + 1] in left:
            return int(index)
        elif not is_over[index]:
            left[labels[index]] = None
        if len(left) > _EPISODES_REMEMBERED:
            del left[next(iter(left))]
    return None
