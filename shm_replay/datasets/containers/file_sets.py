"""The files of a folder, or those that match a pattern, as one table."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from shm_replay.datasets.parts import Joined
from shm_replay.datasets.table import Advance, Table, unseen
from shm_replay.errors import InvalidInput, NotFound, quoted

_DATA = (".npz", ".h5", ".hdf5", ".hdf", ".parquet", ".pq", ".jsonl", ".ndjson", ".csv", ".tsv")
_OFTEN_NOTES = (".json", ".txt")  # data only where there is no other


def natural_order(name: str) -> list[str | int]:
    """So that "demo_2" comes before "demo_10"."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split("([0-9]+)", name))]


def is_pattern(path: str) -> bool:
    return glob.escape(path) != path and not os.path.lexists(path)


def stamp(file: str | int) -> object:
    """What changes when a file is written to."""
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


def _matches(pattern: str) -> list[str]:
    return sorted(filter(os.path.isfile, glob.iglob(pattern, recursive=True)), key=natural_order)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _is_lerobot(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "meta", "info.json"))


def video_remarks(file: str) -> list[str]:
    """For a file of a LeRobot data set, which lies in data/CHUNK/."""
    root = os.path.abspath(os.path.join(file, "../../.."))
    has_videos = _is_lerobot(root) and os.path.isdir(os.path.join(root, "videos"))
    return [f"{root} has videos, which are left out: only LeRobot's tables are read."] * has_videos


def files_of(path: str) -> tuple[list[str], list[str]]:
    """The data files of a folder or a pattern, and remarks on what is passed over."""
    if is_pattern(path):
        if not (files := _matches(path)):
            raise NotFound(f"there is no file {path}, and none matches it. The current folder is {os.getcwd()}.")
        return files, []
    folder = os.path.join(path, "data") if _is_lerobot(path) else path
    found = _matches(os.path.join(glob.escape(folder), "**"))
    suffixes = set(map(_suffix, found))
    kinds = sorted(suffixes.intersection(_DATA)) or [each for each in _OFTEN_NOTES if each in suffixes][:1]
    if not kinds:
        raise InvalidInput(
            f"{path} is a folder with no Minari dataset, and no file that ends in {quoted(_DATA + _OFTEN_NOTES)}. "
            f'Name a file, or a pattern such as "{os.path.join(path, "*.dat")}".'
        )
    if len(kinds) > 1:
        raise InvalidInput(
            f"{path} is a folder with files that end in each of {quoted(kinds)}. "
            f'Choose with a pattern, such as "{os.path.join(path, "*" + kinds[0])}".'
        )
    others = [each for each in found if _suffix(each) != kinds[0]]
    remarks = [
        f"{len(others):,} of the files in {path}, such as {each}, are no {kinds[0]} and are left out."
        for each in others[:1]
    ]
    return [each for each in found if _suffix(each) == kinds[0]], remarks


class FileSet(Joined):
    """One file is open at a time."""

    def __init__(self, path: str, open_file: Callable[[str], AbstractContextManager[Table]]) -> None:
        self.path, self._open = path, open_file
        self.files, self._remarks = files_of(path)
        self.size = len(self.files)
        self._stamps = {file: stamp(file) for file in self.files}
        self._current: list[str] = []
        with open_file(self.files[0]) as first:
            self.cell_type, self.is_text = first.cell_type, first.is_text
            self.parts_are_episodes = first.parts_are_episodes
        self._gather_names(self._alike())
        self.remarks = self._remarks + video_remarks(self.files[0])

    def changed(self) -> str | None:
        """During a pass only the open file is looked at, for this is asked at every chunk."""
        return next((file for file in self._current or self.files if stamp(file) != self._stamps[file]), None)

    def _alike(self) -> Iterator[Table]:
        for file in self.files:
            with self._open(file) as table:
                if (table.is_text, table.cell_type.has_dtypes) != (self.is_text, self.cell_type.has_dtypes):
                    raise InvalidInput(f"{file} is another kind of file than {self.files[0]}. Import each kind apart.")
                self._remarks += table.remarks[: len(self._remarks) < 3]
                yield table

    def sections(self, advance: Advance) -> Iterator[Table]:
        try:
            for file in self.files:
                self._current = [file]
                with self._open(file) as table:
                    yield from table.sections(unseen)
                advance(1)
        finally:
            self._current = []
