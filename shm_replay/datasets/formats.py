"""Telling what a file is from its contents, and opening it as a table."""

import contextlib
import functools
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

from shm_replay.datasets.columns import Columns, listed
from shm_replay.datasets.containers.damage import reporting_damage
from shm_replay.datasets.containers.file_sets import FileSet, is_pattern, stamp, video_remarks
from shm_replay.datasets.containers.json_lines import is_json, json_table
from shm_replay.datasets.containers.lines import TextFile, encoding_of
from shm_replay.datasets.containers.npz import NpzTable
from shm_replay.datasets.containers.text import TextTable
from shm_replay.datasets.minari import places
from shm_replay.datasets.table import Table
from shm_replay.errors import InvalidInput, NotFound
from shm_replay.replay.checkpoint.format import MANIFEST

FilePath: TypeAlias = str | os.PathLike[str]

_CONVERT = "Load it yourself, and save its arrays with np.savez."
_HDF5 = b"\x89HDF\r\n\x1a\n"
_OTHERS = {
    b"\x93NUMPY": "is one .npy array. Save an array for each field with np.savez.",
    b"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    b"ARROW1": "is an Arrow file. Save it as Parquet.",
    b"\xff\xff\xff\xff": "looks like an Arrow stream, as Hugging Face's datasets save. Save it as Parquet.",
    **{bytes([0x80, version]): f"is a pickle, and those are never loaded. {_CONVERT}" for version in range(2, 6)},
}


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in (text := os.fsdecode(path)) or not text:
        raise InvalidInput(f"path must name a file, but got {path!r}. The buffer comes first, and then the path.")
    return os.path.expanduser(text)


def is_checkpoint(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return MANIFEST in archive.namelist()
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):
        return False


def _open(path: str, stack: contextlib.ExitStack) -> IO[bytes]:
    try:
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    except FileNotFoundError:
        raise NotFound(f"there is no file {path}. The current folder is {os.getcwd()}.") from None
    if file.seekable():
        return file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115  # a pipe cannot be read twice
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


@dataclass(frozen=True)
class _Opener:
    columns: Columns
    expected: Collection[str]  # names that a header may well have
    is_episodic: bool  # then a list of flags is a batch of steps

    def table(self, file: IO[bytes], path: str, stack: contextlib.ExitStack) -> Table:
        names = listed(self.columns)
        start = file.read(1024)
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            table = _npz(file, path)
        elif _HDF5 in (start[:8], start[512:520]):  # MATLAB puts a block of its own first
            from shm_replay.datasets.containers.hdf5 import hdf5_table, open_hdf5

            table = hdf5_table(stack.enter_context(open_hdf5(file, path)), path)
        elif start.startswith(b"PAR1"):
            from shm_replay.datasets.containers.parquet import parquet_table

            table = parquet_table(file, path, is_episodic=self.is_episodic)
        elif is_json((text := _text(file, path, start)).start()):
            table = json_table(text, is_episodic=self.is_episodic)
        else:
            return TextTable(text, names, self.expected)
        _check_no_order(self.columns, path)
        return table

    @contextlib.contextmanager
    def opened(self, path: str) -> Iterator[Table]:
        with contextlib.ExitStack() as stack:
            with _reporting_unreadable(path):
                table = self.table(_open(path, stack), path, stack)
            yield table


def _npz(file: IO[bytes], path: str) -> Table:
    with reporting_damage(path):
        archive = zipfile.ZipFile(file)
    if MANIFEST in archive.namelist():
        raise InvalidInput(
            f"{path} is a checkpoint, not a data file. Restore it with manager.load(name, path), or turn it "
            f"into a data file with export_file or `shm-replay export {path} steps.npz`."
        )
    return NpzTable(archive, path)


def _text(file: IO[bytes], path: str, start: bytes) -> TextFile:
    for magic, problem in _OTHERS.items():
        if start.startswith(magic):
            raise InvalidInput(f"{path} {problem}")
    if (encoding := encoding_of(start)) is not None:
        return TextFile(file, path, encoding)
    if start[4:8] == b"ftyp":
        raise InvalidInput(f"{path} is a video, and those are not read. Of a LeRobot data set, import the tables.")
    raise InvalidInput(f"{path} is neither an .npz, HDF5, Parquet nor text. Save it with np.savez, or as UTF-8 text.")


@contextlib.contextmanager
def _reporting_unreadable(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror or error}.") from None


def _check_no_order(columns: Columns, path: str) -> None:
    if listed(columns) is not None:
        raise InvalidInput(
            f'the arrays of {path} have names and no order. Map them, as in columns={{"s": "obs"}} (--map s=obs).'
        )


def _open_minari(folder: Path, name: str, columns: Columns) -> tuple[Table, Callable[[], object]]:
    from shm_replay.datasets.minari.as_table import MinariTable
    from shm_replay.datasets.minari.dataset import Dataset

    _check_no_order(columns, name)
    dataset = Dataset(folder, name)
    return MinariTable(dataset, columns if isinstance(columns, Mapping) else {}), dataset.version


@contextlib.contextmanager
def open_table(
    path: FilePath, columns: Columns, expected: Collection[str] = (), *, is_episodic: bool
) -> Iterator[tuple[Table, Callable[[], None]]]:
    """The table, and a function that raises if a file has been written to since."""
    name, opener = path_text(path), _Opener(columns, expected, is_episodic)
    with contextlib.ExitStack() as stack:
        if folder := places.find(path):
            table, version = _open_minari(folder, name, columns)
            before = version()
        elif places.means_id(path):
            raise places.not_found(os.fspath(path))
        elif os.path.isdir(name) or is_pattern(name):
            table = files = FileSet(name, opener.opened)
            before, version = None, files.changed
        else:
            with _reporting_unreadable(name):
                file = _open(name, stack)
                version = functools.partial(stamp, file.fileno())
                before = version()
                table = opener.table(file, name, stack)
            table.remarks = [*table.remarks, *video_remarks(name)]

        def check_unchanged() -> None:
            if version() != before:
                raise InvalidInput(f"{name} changed while it was being read. Import it once it is finished, or a copy.")

        yield table, check_unchanged
