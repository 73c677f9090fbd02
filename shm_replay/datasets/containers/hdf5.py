"""HDF5 files, with an array for each column, or with a group of such arrays for each episode."""

import math
import re
from collections.abc import Generator, Iterator
from typing import IO, Any

import numpy as np

from shm_replay.datasets.column_names import role
from shm_replay.datasets.containers.damage import reporting_damage
from shm_replay.datasets.containers.file_sets import natural_order
from shm_replay.datasets.containers.named_arrays import NamedArrays
from shm_replay.datasets.parts import Joined
from shm_replay.datasets.table import CHUNK_BYTES, Advance, Table, unseen
from shm_replay.datasets.uneven import string_type
from shm_replay.errors import InvalidInput, quoted
from shm_replay.extras import importing
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Shape

with importing("hdf5"):
    import h5py

_EPISODE = re.compile(r"(?:demo|demonstration|ep|episode|rollout|traj|trajectory|trial)?[_ -]?\d+", re.IGNORECASE)
_MOST_READ_AHEAD = 8 * CHUNK_BYTES


def open_hdf5(file: IO[bytes], path: str) -> Any:
    with reporting_damage(path):
        root = h5py.File(file, "r")
    # Left to itself, HDF5 keeps some 25 kB for each group that it has read.
    cache = root.id.get_mdc_config()
    cache.set_initial_size = True
    cache.min_size = cache.initial_size = cache.max_size = 1 << 20
    root.id.set_mdc_config(cache)
    return root


def hdf5_table(root: Any, path: str) -> Table:
    with reporting_damage(path):
        if "_meta" in root and "maxsize" in root.attrs:
            raise InvalidInput(
                f"{path} is a whole Tianshou buffer, with its unfilled rows and out of order. Load it with Tianshou, "
                "and save the arrays of buffer[buffer.sample_indices(0)] with np.savez."
            )
        holders = []
        # Beside observations or actions, numbered groups are the places of a tuple.
        if not any(role(name) in ("obs", "action") for name in root):
            inner = (root[name] for name in root if _is_group(root, name))
            holders = [root] if _episodes(root) else [group for group in inner if _episodes(group)]
        if len(holders) > 1:
            raise InvalidInput(
                f"{path} has episodes in each of {quoted(group.name for group in holders)}. Save one set in a file."
            )
        table = _EpisodeGroups(holders[0], path) if holders else _Group(root, path)
    if not table.names:
        raise InvalidInput(f"{path} is an HDF5 file without arrays. Save an array for each field.")
    return table


def _is_group(group: Any, name: str) -> bool:
    return isinstance(group.get(name), h5py.Group)


def _episodes(group: Any) -> list[str]:
    return sorted((name for name in group if _EPISODE.fullmatch(name) and _is_group(group, name)), key=natural_order)


def _arrays(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Not by visititems, which passes over an array's second name."""
    for name, child in group.items():
        if isinstance(child, h5py.Group):
            yield from _arrays(child, f"{prefix}{name}/")
        elif isinstance(child, h5py.Dataset):
            yield prefix + name, child


class _Group(NamedArrays):
    def __init__(self, group: Any, path: str) -> None:
        with reporting_damage(path):
            arrays = dict(_arrays(group))
        self.path, self.size, self.names, self._arrays = path, 1000, list(arrays), list(arrays.values())
        self.asides = [name for name in arrays if name.startswith("metadata/")]  # D4RL's, on the policy

    def _form(self, column: int) -> tuple[np.dtype[Any], Shape]:
        array = self._arrays[column]
        # Tianshou saves other objects as the bytes of their pickles.
        if array.dtype == np.int8 and array.attrs.get("__data_type__", "ndarray") not in ("ndarray", "Tensor"):
            raise self._refusal(column, "holds pickled Python objects, which are never loaded. Save numbers")
        return array.dtype, array.shape or ()

    def _varying(self, column: int) -> tuple[Field, int] | None:
        array = self._arrays[column]
        is_text, items = h5py.check_string_dtype(array.dtype), h5py.check_vlen_dtype(array.dtype)
        is_numbers = isinstance(items, np.dtype) and items.kind in "biufc" and items.char not in "gG"
        if array.ndim != 1 or not (is_text or is_numbers) or not string_type("", self.names[column]):
            return None
        return Field("text") if is_text else Field(items, (None,)), array.file.id.get_filesize() // max(len(array), 1)

    def _pieces(self, column: int, step: int) -> Generator[Array, None, None]:
        array = self._arrays[column]
        if not array.shape:
            yield np.reshape(array[()], 1)
            return
        # HDF5 unpacks a whole chunk of its own for any row of it, so as many rows are read at once.
        affordable = _MOST_READ_AHEAD // max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)
        block = step * max(min(array.chunks[0] if array.chunks else 1, affordable) // step, 1)
        for first in range(0, len(array), block):
            values = array[first : first + block]
            for start in range(0, len(values), step):
                yield values[start : start + step]


class _EpisodeGroups(Joined):
    cell_type = NamedArrays.cell_type
    parts_are_episodes = True

    def __init__(self, holder: Any, path: str) -> None:
        self.path, self._holder, self._episodes = path, holder, _episodes(holder)
        self.size = len(self._episodes)
        self._gather_names(self.sections(unseen))
        others = set(holder) - set(self._episodes) | set(holder.file) - {*self._episodes, holder.name[1:]}
        if others := others - {"mask", "metadata"}:
            self.remarks = [f"{path} has {quoted(sorted(others))} outside its episodes, which is left out."]

    def sections(self, advance: Advance) -> Iterator[Table]:
        for name in self._episodes:
            with reporting_damage(self.path):
                group = self._holder[name]
            yield _Group(group, f"{self.path}, group {group.name}")
            advance(1)
