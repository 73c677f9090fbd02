"""numpy's .npz with one array for each column. np.load reads an array whole, so the members are streamed here.

Values of any length are two arrays: NAME.lengths, and all of them end to end as NAME.values, NAME.utf8 or NAME.bytes.
"""

import contextlib
import math
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from shm_replay.datasets.containers.damage import reporting_damage
from shm_replay.datasets.containers.named_arrays import NamedArrays
from shm_replay.datasets.table import objects
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field, type_name
from shm_replay.replay.schema.values import Array, Shape

LENGTHS = ".lengths"
_ENDS = {".values": None, ".utf8": "text", ".bytes": "bytes"}
_ROWS_AT_ONCE = 1 << 18  # of lengths


def items_name(name: str, field: Field) -> str:
    return name + next((end for end, kind in _ENDS.items() if kind == type_name(field)), ".values")


class NpzTable(NamedArrays):
    def __init__(self, archive: zipfile.ZipFile, path: str, only: zipfile.ZipInfo | None = None) -> None:
        self.path, self._archive = path, archive
        self._members = [only] if only else [each for each in archive.infolist() if each.filename.endswith(".npy")]
        self.names = [member.filename.removesuffix(".npy") for member in self._members]
        self.size = sum(member.file_size for member in self._members)
        self._forms: dict[int, tuple[np.dtype[Any], Shape]] = {}
        if not self._members:
            if any(name.endswith(".pkl") for name in archive.namelist()):
                raise InvalidInput(
                    f"{path} holds a pickle, as torch.save writes, and those are never loaded. "
                    "Load it yourself, and save its arrays with np.savez."
                )
            raise InvalidInput(
                f"{path} is a zip file without arrays. Write it with np.savez, or unpack it; "
                "save a spreadsheet as tab-separated text."
            )
        self._lengths: dict[str, NpzTable] = {}  # by the name of a column that varies: a table of just its lengths
        with reporting_damage(path):
            self._pair_with_lengths()

    def _pair_with_lengths(self) -> None:
        for name in [name.removesuffix(LENGTHS) for name in self.names if name.endswith(LENGTHS)]:
            found = [self.names.index(name + end) for end in _ENDS if name + end in self.names]
            if (
                name in self.names
                or len(found) != 1
                or not self._are_lengths_of(self.names.index(name + LENGTHS), *found)
            ):
                continue
            names, at = list(self.names), self.names.index(name + LENGTHS)
            self._lengths[name] = NpzTable(self._archive, self.path, self._members[at])
            names[found[0]] = name
            del names[at], self._members[at]
            self.names, self._forms = names, {}

    def _are_lengths_of(self, column: int, items: int) -> bool:
        (dtype, shape), (item_dtype, item_shape) = self._array_form(column), self._array_form(items)
        is_string = not self.names[items].endswith(".values")
        if dtype.kind not in "iu" or len(shape) != 1 or not item_shape or 0 in item_shape[1:]:
            return False
        if item_dtype != np.uint8 or len(item_shape) > 1 if is_string else item_dtype.kind not in "biufc":
            return False
        pieces = self._array_pieces(column, _ROWS_AT_ONCE)
        return sum(sum(piece.tolist()) if piece.min() >= 0 else math.nan for piece in pieces) == item_shape[0]

    def _varying(self, column: int) -> tuple[Field, int] | None:
        if (lengths := self._lengths.get(self.names[column])) is None:
            return super()._varying(column)
        member, (dtype, shape) = self._members[column], self._array_form(column)
        string = _ENDS[member.filename.removesuffix(".npy").removeprefix(self.names[column])]
        field = Field(string) if string else Field(dtype, (None, *shape[1:]))
        return field, member.file_size // max(lengths.length(0), 1)

    def _form(self, column: int) -> tuple[np.dtype[Any], Shape]:
        lengths = self._lengths.get(self.names[column])
        return (np.dtype(object), (lengths.length(0),)) if lengths else self._array_form(column)

    def _pieces(self, column: int, step: int) -> Generator[Array, None, None]:
        if (lengths := self._lengths.get(self.names[column])) is None:
            yield from self._array_pieces(column, step)
            return
        is_array = self._members[column].filename.endswith(".values.npy")
        with self._archive.open(self._members[column]) as member:
            (_, *inner), is_fortran, dtype = self._header(column, member)
            if is_fortran and inner:
                raise self._refusal(column, "is in Fortran's order. Save np.ascontiguousarray of it")
            with contextlib.closing(lengths._pieces(0, step)) as pieces:
                for counts in pieces:
                    content = member.read(int(counts.sum()) * math.prod(inner) * dtype.itemsize)
                    rows = np.split(
                        np.frombuffer(content, dtype).reshape(-1, *inner), counts.cumsum(dtype=np.int64)[:-1]
                    )
                    yield objects(rows if is_array else (row.tobytes() for row in rows))

    def _header(self, column: int, member: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
        name = self.names[column]
        read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(member)
        if dtype.hasobject:
            raise self._refusal(
                column,
                "holds pickled Python objects, which are never loaded. "
                f'Save numeric arrays, those of a dict as "{name}/KEY"',
            )
        size = member.tell() + math.prod(shape) * dtype.itemsize
        if min(shape, default=0) < 0 or self._members[column].file_size != size:
            raise ValueError(f'array "{name}" has not the size of its shape {shape}')
        return shape, is_fortran, dtype

    def _array_form(self, column: int) -> tuple[np.dtype[Any], Shape]:
        if column not in self._forms:
            with self._archive.open(self._members[column]) as member:
                shape, _, dtype = self._header(column, member)
            self._forms[column] = dtype, shape
        return self._forms[column]

    def _array_pieces(self, column: int, step: int) -> Generator[Array, None, None]:
        with self._archive.open(self._members[column]) as member:
            shape, is_fortran, dtype = self._header(column, member)
            rows, *inner = shape or (1,)
            if is_fortran and rows:  # as pandas' arrays are. Each row is spread over the whole member.
                with tempfile.TemporaryFile() as spool:
                    shutil.copyfileobj(member, spool)
                    spool.flush()
                    whole = np.memmap(spool, dtype, "r", shape=(rows, *inner), order="F")
                    for start in range(0, rows, step):
                        yield np.ascontiguousarray(whole[start : start + step])
                return
            for start in range(0, rows, step):
                count = min(step, rows - start)
                content = member.read(count * math.prod(inner) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(count, *inner)


def write_npz(file: IO[bytes], arrays: Iterable[tuple[str, np.dtype[Any], Shape, Iterable[Array]]]) -> None:
    """Each array comes in pieces along its first axis."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, dtype, shape, pieces in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
                for piece in pieces:
                    member.write(piece.astype(dtype, copy=False).tobytes())
