"""Telling what a file is from its contents, and opening it as a table."""

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, TypeAlias

from shm_replay.datasets.columns import Columns, listed
from shm_replay.datasets.minari import places
from shm_replay.datasets.npz import NpzTable, reporting_damage
from shm_replay.datasets.table import Table
from shm_replay.datasets.text import TextTable, encoding_of
from shm_replay.errors import InvalidInput, NotFound
from shm_replay.replay.checkpoint.format import MANIFEST

FilePath: TypeAlias = str | os.PathLike[str]

_CONVERT = "Load it yourself, and save its arrays with np.savez."
_MINARI = "If it is part of a Minari dataset, name that dataset's folder."
_OTHERS = {
    b"\x93NUMPY": "is one .npy array. Save an array for each field with np.savez.",
    b"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    b"\x89HDF": f"is an HDF5 file. {_CONVERT} {_MINARI}",
    b"PAR1": f"is a Parquet file. {_CONVERT} {_MINARI}",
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
    except IsADirectoryError:
        raise InvalidInput(
            f"{path} is a folder without data/{places.METADATA}. Name an .npz, a text file or a Minari dataset."
        ) from None
    if file.seekable():
        return file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115  # a pipe cannot be read twice
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


def _table(file: IO[bytes], path: str, columns: Columns, expected: Collection[str]) -> Table:
    names = listed(columns)
    start = file.read(1024)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with reporting_damage(path):
            archive = zipfile.ZipFile(file)
        if MANIFEST in archive.namelist():
            raise InvalidInput(
                f"{path} is a checkpoint, not a data file. Restore it with manager.load(name, path), or turn it "
                f"into a data file with export_file or `shm-replay export {path} steps.npz`."
            )
        _check_no_order(columns, path)
        return NpzTable(archive, path)
    for magic, problem in _OTHERS.items():
        if start.startswith(magic):
            raise InvalidInput(f"{path} {problem}")
    if (encoding := encoding_of(start)) is None:
        raise InvalidInput(f"{path} is neither an .npz nor text. Save it with np.savez, or as UTF-8 text.")
    return TextTable(file, path, encoding, names, expected)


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
    path: FilePath, columns: Columns, expected: Collection[str] = ()
) -> Iterator[tuple[Table, Callable[[], None]]]:
    """The table, and a function that raises if the file has been written to since."""
    name = path_text(path)
    with contextlib.ExitStack() as stack:
        if folder := places.find(path):
            table, version = _open_minari(folder, name, columns)
            before = version()
        elif places.means_id(path):
            raise places.not_found(os.fspath(path))
        else:

            def version() -> object:
                found = os.fstat(file.fileno())
                return found.st_size, found.st_mtime_ns

            try:
                file = _open(name, stack)
                before = version()
                table = _table(file, name, columns, expected)
            except OSError as error:
                raise InvalidInput(f"{name} cannot be read: {error.strerror or error}.") from None

        def check_unchanged() -> None:
            if version() != before:
                raise InvalidInput(f"{name} changed while it was being read. Import it once it is finished, or a copy.")

        yield table, check_unchanged
