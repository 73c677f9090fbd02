"""A table that is made of several: the files of a folder, the groups of an HDF5 file, or batches of rows."""

import contextlib
import itertools
from collections.abc import Collection, Generator, Iterable, Iterator

import numpy as np

from shm_replay.datasets.columns import skipping
from shm_replay.datasets.table import PART, Advance, Chunk, Table, unseen
from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay.schema.values import Array


class Part:
    """One section of a table, with the columns and the numbers of rows that the whole has."""

    def __init__(self, table: Table, section: Table, index: int, advance: Advance) -> None:
        self.path, self.advance = section.path, advance
        self._names, self._section, self.first = table.names, section, index * PART
        self._is_alike = section.names == table.names

    def own(self, column: int) -> int:
        if self._is_alike:
            return column
        name, names = self._names[column], self._section.names
        if names.count(name) != 1:
            raise InvalidInput(
                f'{self.path} has {names.count(name) or "no"} columns "{name}", but each part of a data set needs one. '
                f"Its columns are {quoted(names)}. Import it by itself, or skip that column with {skipping(name)}."
            )
        return names.index(name)

    def length(self, column: int) -> int | None:
        return self._section.length(self.own(column))

    def whole(self, column: int) -> Array:
        return self._section.whole(self.own(column))

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        own = {column: self.own(column) for column in columns}
        for chunk in self._section.chunks(list(own.values()), advance):
            yield Chunk(np.add(chunk.numbers, self.first), {column: chunk.cells[own[column]] for column in own})


def parts_of(table: Table, advance: Advance) -> Generator[Part, None, None]:
    for index, section in enumerate(table.sections(advance)):
        yield Part(table, section, index, unseen if table.has_parts else advance)


class Joined(Table):
    """A subclass gives the `sections`."""

    has_parts = True

    def _gather_names(self, sections: Iterable[Table]) -> None:
        names: list[str] = []
        asides: set[str] = set()
        for section in sections:
            known = set(names)
            names += [name for name in section.names if name not in known]
            asides.update(section.asides)
        self.names, self.asides = names, asides

    def place(self, number: int, column: int | None = None) -> str:
        index, row = divmod(int(number), PART)
        sections = self.sections(unseen)
        section = next(itertools.islice(sections, index, None))
        with contextlib.suppress(InvalidInput):
            return section.place(row, None if column is None else Part(self, section, index, unseen).own(column))
        return section.place(row)

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        for part in parts_of(self, advance):
            yield from part.chunks(columns, unseen)
