"""A table in any layout, as one whose rows are whole steps. Cells are moved, and not decoded."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from shm_replay.datasets.column_names import role
from shm_replay.datasets.containers.named_arrays import NamedArrays
from shm_replay.datasets.layouts.last_observations import with_bare_rows
from shm_replay.datasets.layouts.marks import BOUNDARIES, Flag, Marks
from shm_replay.datasets.layouts.recognition import Layout
from shm_replay.datasets.table import Advance, Chunk, Table
from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array

_LOOKAHEAD = 2  # a step ends its episode if the one after it is left out, which the row after that decides


class StepTable(Table):
    """It has the file's columns under their numbers, and after them those that `add_next` and `add_ending` make."""

    def __init__(self, table: Table, names: Mapping[int, str], layout: Layout, *, is_episodic: bool) -> None:
        self._table, self._names, self.layout, self._is_episodic = table, dict(names), layout, is_episodic
        self.path, self.size, self.cell_type = table.path, table.size, table.cell_type
        self.is_text, self.has_parts, self.dicts = table.is_text, table.has_parts, table.dicts
        self.names: list[str] = list(table.names)
        self.marks = Marks(names, with_discount=layout.has_arrivals)
        self.left_out = 0  # steps, in the last reading of all rows
        self._late = {column for column, name in names.items() if role(name) in layout.late}
        self._next: dict[int, int] = {}  # the file's column, by the added one
        self._endings: dict[int, str] = {}
        if missing := set(layout.late) - set(map(role, [*names.values(), *table.names])):
            raise InvalidInput(
                f'the layout "{layout.name}" moves {quoted(sorted(missing))}, but {table.path} has no such column. '
                f"Its columns are {quoted(table.names)}. Map one, as in --map COLUMN={min(missing)}."
            )
        self._late |= {column for column in names if role(table.names[column]) in layout.late}

    def add_next(self, column: int) -> int:
        self._next[len(self.names)] = column
        self.names.append(self.names[column])
        return len(self.names) - 1

    def add_ending(self, kind: str) -> int:
        """The kind is "terminated", "truncated", or "done" for either."""
        self._endings[len(self.names)] = kind
        self.names.append(kind)
        return len(self.names) - 1

    def place(self, number: int, column: int | None = None) -> str:
        own = None if column is None or column in self._endings else self._next.get(column, column)
        return self._table.place(number, own)

    def guess(self, columns: Mapping[int, str], advance: Advance) -> dict[int, Field]:
        if not isinstance(self._table, NamedArrays):
            return super().guess(columns, advance)
        own = {column: self._next.get(column, column) for column in columns}
        fields = self._table.guess({own[column]: name for column, name in columns.items()}, advance)
        return {column: fields[own[column]] for column in columns}

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        self.left_out = 0
        held = None
        for chunk in self._flagged(columns, advance):
            held = chunk if held is None else held.followed_by(chunk)
            if len(held) > _LOOKAHEAD:
                yield from self._steps(held, len(held) - _LOOKAHEAD, columns)
                held = held.take(slice(-_LOOKAHEAD, None))
        if held is not None:
            yield from self._steps(held, len(held), columns)

    def _flagged(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        table = self._table
        own = {self._next.get(column, column) for column in columns if column not in self._endings}
        if self.layout.name == "imitation":
            stepwise = (column for column, name in self._names.items() if role(name) in ("obs", "action", "reward"))
            chunks = with_bare_rows(table, self._names, self.marks, {*own, *self.marks.kinds, *stepwise}, advance)
        else:
            chunks = table.chunks({*own, *self.marks.kinds}, advance)
        # With next observations, a gap shows whether an episode goes on in the following part.
        has_next = any(role(name) == "next_obs" for name in self._names.values())
        is_chained = bool(self._next) or self.layout.has_arrivals
        return self.marks.flagged(table, chunks, joins_parts=has_next and not is_chained, is_chained=is_chained)

    def _steps(self, rows: Chunk, count: int, columns: Collection[int]) -> Iterator[Chunk]:
        """Those of the first `count` rows. The last row is taken to be the file's last."""
        closes = _following(rows.cells[Flag.BEGINS], True)
        terminated, truncated = rows.cells[Flag.TERMINATED], rows.cells[Flag.TRUNCATED]
        if self.layout.has_arrivals:
            # A discount goes with the reward, and tells of the ending only where no flag does.
            stops = rows.cells[Flag.NO_DISCOUNT] & (not self.marks.of("terminated", "is_terminal"))
            if self.layout.late:
                terminated, stops = terminated | stops, np.zeros_like(stops)
            is_bare = closes | terminated | truncated
            terminated, truncated = _following(terminated, False) | stops, _following(truncated, False)
            truncated &= ~terminated
            has_next = ~is_bare
        else:
            is_bare = rows.cells[Flag.BARE]
            has_next = ~closes & (~(terminated | truncated) | _following(is_bare, False))
        # A terminal step's next observation is never used, so its own stands in.
        is_step = ~is_bare & (has_next | terminated | (not self._next))
        if self._is_episodic or self.layout.name != "transitions":
            truncated = truncated | (~terminated & ~(has_next & _following(is_step, False)))
        self.left_out += int((~is_step & ~is_bare)[:count].sum())
        if not len(at := np.flatnonzero(is_step[:count])):
            return
        endings = {"terminated": terminated, "truncated": truncated, "done": terminated | truncated}
        cells, moved = {}, {}
        for column in columns:
            if column in self._endings:
                cells[column] = endings[self._endings[column]][at]
                continue
            own = self._next.get(column, column)
            source = at + has_next[at] if column in self._next or column in self._late else at
            cells[column], moved[column] = rows.cells[own][source], rows.numbers_of(own)[source]
        yield Chunk(np.asarray(rows.numbers)[at], cells, moved)

    @property
    def boundaries(self) -> list[str]:
        return [self.names[column] for column in self.marks.of(*BOUNDARIES)]


def _following(flags: Array, last: bool) -> Array:
    return np.append(flags[1:], last)
