"""Where a Minari dataset is, given its folder or its id, and making a new one's folder atomically."""

import contextlib
import errno
import fcntl
import glob
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from shm_replay.errors import InvalidInput, NoSpace, NotFound

METADATA = "metadata.json"
_ID = re.compile(r"(?:[-\w][-\w/]*[-\w]/)?[-\w]+-v\d+")


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def ends_as_an_id(path: str) -> bool:
    """Such as "out/walker-v0/", which names a dataset's folder."""
    return bool(re.search(r"-v\d+/*$", path))


def root() -> Path:
    """Minari's own function for this creates the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets"))


def means_id(path: str | os.PathLike[str]) -> bool:
    """Only a string can be an id, and something that exists under that name wins over it."""
    return isinstance(path, str) and is_id(path) and not os.path.lexists(path)


def folder_of(path: str | os.PathLike[str]) -> Path:
    return root() / path if means_id(path) else Path(os.path.expanduser(path))


def find(path: str | os.PathLike[str]) -> Path | None:
    """The folder with the dataset's files, if there is one."""
    folder = folder_of(path)
    return next((each for each in (folder / "data", folder) if _is_minari_s(each / METADATA)), None)


def _is_minari_s(path: Path) -> bool:
    """Other folders of data have a file of that name too. One that cannot be read is taken for a damaged one."""
    try:
        return os.path.isfile(path) and (
            path.with_name("main_data.hdf5").exists()
            or not {"data_format", "minari_version"}.isdisjoint(json.loads(path.read_bytes()))
        )
    except (OSError, ValueError, TypeError, RecursionError):
        return True


def not_found(dataset_id: str) -> NotFound:
    return NotFound(
        f"there is no file {dataset_id}, and no Minari dataset of that id in {root()}. Nothing is downloaded: "
        f"get it with `minari download {dataset_id}`, or set MINARI_DATASETS_PATH."
    )


def id_for(folder: Path) -> str:
    """Minari lists a dataset only if its id is its place, and cannot describe one whose id has no version."""
    for spelled in (os.path.abspath, os.path.realpath):
        if is_id(inside := os.path.relpath(spelled(folder), spelled(root()))):
            return inside
    name = re.sub(r"[^-\w]", "_", folder.resolve().name)
    return name if is_id(name) else f"{name}-v0"


@contextlib.contextmanager
def creating(folder: Path) -> Iterator[Path]:
    """A hidden folder that becomes `folder` if the block ends well. Only an empty one is ever replaced."""
    target = folder.resolve()
    try:
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise OSError(errno.ENOTEMPTY, "")
        with _partial(target) as partial:
            yield partial
            for path in (*partial.rglob("*"), partial):
                _sync(path)
            partial.rename(target)  # which fails if somebody has filled it meanwhile
            _sync(target.parent)
    except OSError as error:
        if error.errno is None:
            raise
        if error.errno == errno.ENOTEMPTY:
            raise InvalidInput(
                f"{folder} exists already, and a Minari export replaces nothing. Choose another name, or delete it."
            ) from None
        problem = f"{folder} was not written: {os.strerror(error.errno)}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise NoSpace(f"{problem} The disk needs room for about four times the dataset.") from None
        raise InvalidInput(f"{problem} Choose a place that you can write to.") from None


@contextlib.contextmanager
def _partial(target: Path) -> Iterator[Path]:
    """An export that is under way holds a lock on its folder, so those without one are of killed exports."""
    prefix = f".{target.name[:100]}."
    for leftover in target.parent.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(OSError), _opened(leftover) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(leftover)
    partial = target.parent / f"{prefix}{os.urandom(4).hex()}.partial"
    partial.mkdir(parents=True)
    try:
        with _opened(partial) as fd:
            with contextlib.suppress(OSError):  # without locks, nobody removes leftovers either
                fcntl.flock(fd, fcntl.LOCK_EX)
            yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)


def _sync(path: Path) -> None:
    # Not every file system can sync a folder.
    with contextlib.suppress(*[OSError] * path.is_dir()), _opened(path) as fd:
        os.fsync(fd)
