"""numpy's .npz with one array for each column. np.load reads an array whole, so the members are streamed here."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from shm_replay.datasets.containers.named_arrays import NamedArrays
from shm_replay.datasets.table import Advance
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape


class NpzTable(NamedArrays):
    def __init__(self, archive: zipfile.ZipFile, path: str) -> None:
        self.path, self._archive = path, archive
        self._members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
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

    def _form(self, column: int) -> tuple[np.dtype[Any], Shape]:
        if column not in self._forms:
            with self._archive.open(self._members[column]) as member:
                shape, _, dtype = self._header(column, member)
            self._forms[column] = dtype, shape
        return self._forms[column]

    def _pieces(self, column: int, step: int) -> Generator[Array, None, None]:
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


def write_npz(
    file: IO[bytes], rows: int, columns: Iterable[tuple[str, Field, Iterable[Array]]], advance: Advance
) -> None:
    """`advance` counts bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, field, pieces in columns:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": field.dtype.str, "fortran_order": False, "shape": (rows, *field.shape)}
                npy.write_array_header_1_0(member, header)
                for piece in pieces:
                    member.write(piece.tobytes())
                    advance(piece.nbytes)
