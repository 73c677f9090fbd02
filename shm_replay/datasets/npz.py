"""numpy's .npz with one array for each column. np.load reads an array whole, so the members are streamed here."""

import contextlib
import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from shm_replay.datasets.columns import skipping
from shm_replay.datasets.table import CHUNK_BYTES, Advance, Chunk, Table
from shm_replay.errors import Damaged, InvalidInput, ReplayError
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape

_FAILURES = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
)


@contextlib.contextmanager
def reporting_damage(path: str) -> Iterator[None]:
    try:
        yield
    except ReplayError:
        raise
    except _FAILURES as error:
        raise Damaged(f"{path} is damaged or cut short: {error}. Copy it or write it again.") from None


@dataclass(frozen=True)
class _Header:
    shape: Shape
    is_fortran: bool
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


class NpzTable(Table):
    is_text = False

    def __init__(self, archive: zipfile.ZipFile, path: str) -> None:
        self.path, self._archive = path, archive
        self._members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        self.names: Sequence[str] = [member.filename.removesuffix(".npy") for member in self._members]
        self.size = sum(member.file_size for member in self._members)
        if not self._members:
            raise InvalidInput(
                f"{path} is a zip file without arrays. Write it with np.savez, or unpack it; "
                "save a spreadsheet as tab-separated text."
            )

    def place(self, number: int, column: int | None = None) -> str:
        return f"{self.path}, row {number}" + ("" if column is None else f' of array "{self.names[column]}"')

    def _header(self, column: int, member: IO[bytes]) -> _Header:
        name = self.names[column]
        read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        header = _Header(*read(member))
        remedy = f"skip it with {skipping(name)}."
        if header.dtype.hasobject:
            raise InvalidInput(
                f'{self.path}: array "{name}" holds pickled Python objects, which are never loaded. Save numeric '
                f'arrays, those of a dict as "{name}/KEY", or {remedy}'
            )
        if header.dtype.kind not in "biufc" or header.dtype.char in "gG":
            raise InvalidInput(
                f'{self.path}: array "{name}" is {header.dtype}, but fields hold numbers of up to 64 bits. '
                f"Convert it, or {remedy}"
            )
        if not header.shape or 0 in header.shape[1:]:
            raise InvalidInput(
                f'{self.path}: array "{name}" has shape {header.shape}, but needs a value for each step. '
                f"Give it a leading axis of steps, or {remedy}"
            )
        if (
            min(header.shape) < 0
            or self._members[column].file_size != member.tell() + header.shape[0] * header.row_bytes
        ):
            raise ValueError(f'array "{name}" has not the size of its shape {header.shape}')
        return header

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        with contextlib.ExitStack() as stack, reporting_damage(self.path):
            members = {column: stack.enter_context(self._archive.open(self._members[column])) for column in columns}
            headers = {column: self._header(column, member) for column, member in members.items()}
            rows = self._common_length(headers)
            # Counted as if widened to 64 bits, which conversion may do.
            step = max(CHUNK_BYTES // sum(8 * math.prod(header.shape[1:]) for header in headers.values()), 1)
            readers = {column: _pieces(members[column], headers[column], step, stack) for column in columns}
            for start in range(0, rows, step):
                stop = min(start + step, rows)
                yield Chunk(range(start, stop), {column: next(reader) for column, reader in readers.items()})
                advance(self.size * stop // rows - self.size * start // rows)

    def _common_length(self, headers: Mapping[int, _Header]) -> int:
        lengths = {self.names[column]: header.shape[0] for column, header in headers.items()}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f'"{name}" has {length:,}' for name, length in lengths.items())
            raise InvalidInput(
                f"{self.path}: every array needs one row for each step, but {found}. "
                'Give a last observation as a row of "next_obs", and skip arrays that are not steps.'
            )
        return next(iter(lengths.values()))

    def decode(self, cells: Array, field: Field) -> Array:
        return cells

    def guess(self, columns: Mapping[int, str], advance: Advance) -> dict[int, Field]:
        fields = {}
        for column in columns:
            with reporting_damage(self.path), self._archive.open(self._members[column]) as member:
                header = self._header(column, member)
            fields[column] = Field(header.dtype, header.shape[1:])
        advance(self.size)
        return fields


def _pieces(member: IO[bytes], header: _Header, step: int, stack: contextlib.ExitStack) -> Iterator[Array]:
    rows = header.shape[0]
    if header.is_fortran:  # as pandas' arrays are. Each row is spread over the whole member, so it is unpacked first.
        spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(member, spool)
        spool.flush()
        whole = np.memmap(spool, header.dtype, "r", shape=header.shape, order="F")
        for start in range(0, rows, step):
            yield np.ascontiguousarray(whole[start : start + step])
        return
    for start in range(0, rows, step):
        count = min(step, rows - start)
        yield np.frombuffer(member.read(count * header.row_bytes), header.dtype).reshape(count, *header.shape[1:])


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
