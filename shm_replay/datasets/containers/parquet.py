"""Parquet files. A row is a step, whose lists are arrays and whose structs are dicts; or it is a batch of steps."""

from collections.abc import Collection, Iterator
from typing import IO, Any

import numpy as np

from shm_replay.datasets.containers.damage import reporting_damage
from shm_replay.datasets.containers.records import Batches, Record, is_batch
from shm_replay.datasets.containers.typed_cells import TypedCells
from shm_replay.datasets.table import Advance, CellType, Chunk, Table, objects, rows_at_once, unseen
from shm_replay.extras import importing
from shm_replay.replay.schema.values import Array

with importing("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
_STRINGS = (pa.StringArray, pa.LargeStringArray, pa.BinaryArray, pa.LargeBinaryArray)


def parquet_table(file: IO[bytes], path: str, *, is_episodic: bool) -> Table:
    rows = _ParquetRows(file, path)
    first = next(rows.records(unseen, step=1), None)
    if first and is_batch(first[1], is_episodic=is_episodic):
        return Batches(rows.records, path, rows.size, rows.cell_type)
    return rows


def _leaves(name: str, array: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(array, pa.StructArray):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{name}/{field.name}", child)
    else:
        yield name, array


def _block(array: Any) -> Array | None:
    """All rows as one array, unless they are uneven, have nulls or are no numbers."""
    if array.null_count:
        return None
    if isinstance(array, pa.FixedShapeTensorArray):
        return np.asarray(array.to_numpy_ndarray())
    if isinstance(array, pa.ExtensionArray):
        return _block(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return _block(array.dictionary_decode())
    if isinstance(array, _LISTS) and not isinstance(array, pa.MapArray):
        lengths = np.unique(array.value_lengths().to_numpy())
        inner = _block(array.flatten()) if len(lengths) == 1 else None
        return None if inner is None else inner.reshape(len(array), lengths[0], *inner.shape[1:])
    is_numeric = pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type)
    return np.asarray(array.to_numpy(zero_copy_only=False)) if is_numeric else None


def _each_row(array: Any) -> list[Any]:
    """Each row by itself, in numpy's types where it can be, so that none is lost."""
    if (block := _block(array)) is not None:
        return list(block)
    if pa.types.is_temporal(array.type):  # Python's own types cannot hold them all
        return list(array.cast(pa.string()).to_pylist())
    if isinstance(array, _STRINGS) or (
        isinstance(array, pa.DictionaryArray) and isinstance(array.dictionary, _STRINGS)
    ):
        return list(array.to_pylist())
    is_lists = isinstance(array, _LISTS) and not isinstance(array, pa.MapArray) and not array.null_count
    if is_lists and len(array) and (items := _block(array.flatten())) is not None:
        return np.split(items, array.value_lengths().to_numpy().cumsum()[:-1])
    if len(array) > 1:  # halves, because odd rows are few
        return _each_row(array[: len(array) // 2]) + _each_row(array[len(array) // 2 :])
    if len(array) and not array.null_count and isinstance(array, _LISTS):
        return [_each_row(array.flatten())]
    if len(array) and not array.null_count and isinstance(array, pa.StructArray):
        return [{field.name: _each_row(child)[0] for field, child in zip(array.type, array.flatten(), strict=True)}]
    return list(array.to_pylist())


class _ParquetRows(Table):
    cell_type: CellType = TypedCells(has_dtypes=True)

    def __init__(self, file: IO[bytes], path: str) -> None:
        self.path = path
        with reporting_damage(path, pa.ArrowException):
            # Without a buffer size, a row group is read whole, and that is often the file.
            self._file = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
            metadata = self._file.metadata
            leaves = [
                (name, field.name, leaf.type)
                for field in self._file.schema_arrow
                for name, leaf in _leaves(field.name, pa.nulls(0, field.type))
            ]
            self._width = max(map(_values_in_a_row, map(metadata.row_group, range(metadata.num_row_groups))), default=1)
        self.names, self._tops, self.size = (
            [name for name, *_ in leaves],
            [top for _, top, _ in leaves],
            metadata.num_rows,
        )
        # pandas' index, and columns that can only be null.
        self.asides = [name for name, _, kind in leaves if name.startswith("__index_level_") or kind == pa.null()]

    def place(self, number: int, column: int | None = None) -> str:
        return f"{self.path}, row {number}" + ("" if column is None else f' of column "{self.names[column]}"')

    def _batches(self, tops: list[str], step: int, advance: Advance) -> Iterator[tuple[range, dict[str, Any]]]:
        start = 0
        for group in range(self._file.num_row_groups):  # one reader for all would keep some memory for each
            for batch in self._file.iter_batches(step, [group], tops, use_threads=False):
                named = zip(batch.schema.names, batch.columns, strict=True)
                yield range(start, start + len(batch)), dict(leaf for each in named for leaf in _leaves(*each))
                start += len(batch)
                advance(len(batch))

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        tops = list(dict.fromkeys(self._tops[column] for column in columns))
        with reporting_damage(self.path, pa.ArrowException):
            for numbers, arrays in self._batches(tops, rows_at_once(self._width), advance):
                cells = {}
                for column in columns:
                    array = arrays[self.names[column]]
                    cells[column] = objects(_each_row(array)) if (block := _block(array)) is None else block
                yield Chunk(np.arange(numbers.start, numbers.stop), cells)

    def records(self, advance: Advance, step: int | None = None) -> Iterator[tuple[str, Record]]:
        tops = list(dict.fromkeys(self._tops))
        with reporting_damage(self.path, pa.ArrowException):
            for numbers, arrays in self._batches(tops, step or rows_at_once(16 * self._width), advance):
                columns = {name: _each_row(array) for name, array in arrays.items()}
                for index, number in enumerate(numbers):
                    values = ((name, rows[index]) for name, rows in columns.items())
                    yield self.place(number), {name: list(v) if isinstance(v, np.ndarray) else v for name, v in values}


def _values_in_a_row(group: Any) -> int:
    columns = map(group.column, range(group.num_columns))
    values = sum(max(column.num_values, column.total_uncompressed_size // 8) for column in columns)
    return int(values // max(group.num_rows, 1))
