"""Containers with an array for each column, whose first axis is the rows."""

import contextlib
import math
from collections.abc import Collection, Generator, Iterator, Mapping
from typing import Any

import numpy as np

from shm_replay.datasets.columns import skipping
from shm_replay.datasets.containers.damage import reporting_damage
from shm_replay.datasets.containers.typed_cells import TypedCells
from shm_replay.datasets.table import Advance, CellType, Chunk, Table, rows_at_once
from shm_replay.datasets.uneven import string_type
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape


def common_length(path: str, lengths: Mapping[str, int]) -> int:
    if len(set(lengths.values())) > 1:
        found = ", ".join(f'"{name}" has {length:,}' for name, length in lengths.items())
        raise InvalidInput(
            f"{path}: every array needs one row for each step, but {found}. Skip arrays that are not steps. "
            "If some have an entry for each episode, or one more than its steps, give layout= (--layout)."
        )
    return next(iter(lengths.values()), 0)


class NamedArrays(Table):
    cell_type: CellType = TypedCells(has_dtypes=True)

    def _form(self, column: int) -> tuple[np.dtype[Any], Shape]:
        raise NotImplementedError

    def _pieces(self, column: int, step: int) -> Generator[Array, None, None]:
        """`step` rows at a time. A single value is one row."""
        raise NotImplementedError

    def _varying(self, column: int) -> tuple[Field, int] | None:
        """If its rows are values of any length: their field, and about how many bytes one has."""
        dtype, shape = self._form(column)
        if dtype.kind not in "US" or len(shape) != 1 or not string_type("", self.names[column]):
            return None
        return Field("text" if dtype.kind == "U" else "bytes"), dtype.itemsize

    def place(self, number: int, column: int | None = None) -> str:
        return f"{self.path}, row {number}" + ("" if column is None else f' of array "{self.names[column]}"')

    def _refusal(self, column: int, problem: str) -> InvalidInput:
        name = self.names[column]
        return InvalidInput(f'{self.path}: array "{name}" {problem}, or skip it with {skipping(name)}.')

    def _numeric_form(self, column: int) -> tuple[np.dtype[Any], Shape]:
        with reporting_damage(self.path):
            dtype, shape = self._form(column)
            if self._varying(column):
                return dtype, shape
        if dtype.kind not in "biufc" or dtype.char in "gG":
            raise self._refusal(column, f"is {dtype}, but fields hold numbers of up to 64 bits. Convert it")
        return dtype, shape

    def _field(self, column: int) -> Field:
        dtype, shape = self._numeric_form(column)
        if varying := self._varying(column):
            return varying[0]
        if not shape:
            raise self._refusal(
                column, f"has shape {shape}, but needs a value for each step. Give it a leading axis of steps"
            )
        return Field(dtype, shape[1:])

    def _values_in_a_row(self, column: int) -> int:
        field = self._field(column)
        return varying[1] // 4 + 16 if (varying := self._varying(column)) else math.prod(field.shape)

    def length(self, column: int) -> int:
        return (*self._numeric_form(column)[1], 1)[0]

    def whole(self, column: int) -> Array:
        with reporting_damage(self.path):
            pieces = list(self._pieces(column, max(self.length(column), 1)))
        return pieces[0] if pieces else np.zeros(0, np.int64)

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        step = rows_at_once(sum(map(self._values_in_a_row, columns)))
        rows = common_length(self.path, {self.names[column]: self.length(column) for column in columns})
        with contextlib.ExitStack() as stack, reporting_damage(self.path):
            readers = {each: stack.enter_context(contextlib.closing(self._pieces(each, step))) for each in columns}
            for start in range(0, rows, step):
                stop = min(start + step, rows)
                yield Chunk(np.arange(start, stop), {column: next(reader) for column, reader in readers.items()})
                advance(self.size * stop // rows - self.size * start // rows)

    def guess(self, columns: Mapping[int, str], advance: Advance) -> dict[int, Field]:
        advance(self.size)
        return {column: self._field(column) for column in columns}
