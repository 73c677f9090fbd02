"""Reading a Minari dataset an episode at a time, without making its environment or importing what it names."""

import contextlib
import importlib
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path as Folder
from typing import Any

import numpy as np
from gymnasium import spaces

from shm_replay.datasets.minari.places import METADATA
from shm_replay.datasets.table import objects
from shm_replay.errors import Damaged, InvalidInput, ReplayError
from shm_replay.extras import MissingExtra, importing
from shm_replay.replay.schema.paths import Path, name_of
from shm_replay.replay.schema.values import Array, Shape

with importing("minari"):
    import minari
    from minari.dataset.minari_storage import MinariStorage

    # Minari asks for these only when it opens a dataset, and then with errors of its own.
    importlib.import_module("h5py")
    importlib.import_module("PIL")

# Where a buffer has what Minari keeps beside observations, actions and rewards.
INFOS = "infos"  # with an entry for each observation
STEP_INFOS = "step_infos"  # with one for each step, as some datasets have them
SEED, HAS_SEED = "episode_seed", "has_episode_seed"
# In the metadata of an export: the paths of the fields that went into its infos, as "padded" or "with_next".
NOTE = "shm_replay"
SPACES = {"obs": "observation_space", "action": "action_space"}


def leaves_of(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Of spaces or values. Unlike a buffer's fields, these may be empty or have any keys."""
    node = node.spaces if isinstance(node, spaces.Dict | spaces.Tuple) else node
    if not isinstance(node, Mapping | tuple):
        yield path, node
        return
    for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
        yield from leaves_of(child, (*path, key))


def is_text(values: Array) -> bool:
    return values.dtype == object and values.ndim == 1 and all(isinstance(each, str | bytes) for each in values)


def _as_column(values: Any) -> Array:
    """numpy would pad each string to the longest."""
    is_strings = isinstance(values, list) and values and all(isinstance(each, str) for each in values)
    array = objects(values) if is_strings else np.asarray(values)
    return array.astype(object) if array.dtype.kind in "US" else array


def fits(shape: Shape, space: spaces.Space[Any]) -> bool:
    """Minari stores what it is given, such as [2] for a Discrete action."""
    return space.shape is not None and [n for n in shape if n != 1] == [n for n in space.shape if n != 1]


@dataclass(frozen=True)
class Episode:
    number: int
    steps: int
    metadata: dict[str, Any]
    arrays: dict[str, Array]  # named as a buffer's leaves: "obs/pixels", "action", "reward" and the two endings
    infos: dict[Path, Array] | None


class Dataset:
    def __init__(self, folder: Folder, name: str) -> None:
        self.name, self._folder = name, folder
        with self.reporting_damage():
            self.metadata = MinariStorage.read_raw_metadata(folder)
            self._check_metadata()
            self._storage = MinariStorage.read(folder)
            self.count, self.steps = len(range(self.metadata["total_episodes"])), int(self.metadata["total_steps"])
        self.spaces = {"obs": self._storage.observation_space, "action": self._storage.action_space}
        self._leaf_spaces = {
            name_of(path): space for top, node in self.spaces.items() for path, space in leaves_of(node, (top,))
        }

    def _check_metadata(self) -> None:
        if "data_format" not in self.metadata:
            raise InvalidInput(f'{self.name} is no Minari dataset: its {METADATA} has no "data_format".')
        if (
            version := self.metadata.get("minari_version", minari.__version__)
        ) not in minari.supported_dataset_versions:
            raise InvalidInput(
                f"{self.name} was made by Minari {version}, which Minari {minari.__version__} does not read. "
                "Upgrade Minari, or get a newer version of the dataset."
            )
        if not self.metadata.keys() >= set(SPACES.values()):
            raise InvalidInput(
                f"{self.name} does not list its spaces, and making its environment for them would run code that it "
                "names. If you trust it, load it with Minari, and save both spaces with "
                'dataset.storage.update_metadata({"action_space": minari.serialization.serialize_space(...), ...}).'
            )
        if self.metadata["data_format"] in ("arrow", "parquet") and not importlib.util.find_spec("pyarrow"):
            raise MissingExtra(
                f'{self.name} is stored as {self.metadata["data_format"]}, and "pyarrow" is not installed. '
                "Run `pip install pyarrow`.",
                name="pyarrow",
            )

    @contextlib.contextmanager
    def reporting_damage(self, number: int | None = None) -> Iterator[None]:
        try:
            yield
        except (ReplayError, MemoryError, ImportError):
            raise
        except (PermissionError, BlockingIOError) as error:
            raise InvalidInput(f"{self.name} cannot be read, or is being written: {error}.") from None
        except Exception as error:  # Minari, h5py, pyarrow and Pillow raise every kind, bare assertions too
            place = self.name if number is None else f"{self.name}, episode {number},"
            problem = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise Damaged(f"{place} is damaged or cut short: {problem}. Copy it or download it again.") from None

    def version(self) -> list[tuple[int, int]]:
        """Changes when the dataset is written to."""
        files = [self._folder / METADATA, *self._folder.glob("*.hdf5")]
        with self.reporting_damage():
            return [(found.st_size, found.st_mtime_ns) for found in map(Folder.stat, files)]

    def lengths(self) -> list[int]:
        with self.reporting_damage():
            found = self._storage.get_episode_metadata(range(self.count)) if self.count else ()
            return [int(metadata["total_steps"]) for metadata in found]

    def episodes(self, numbers: Sequence[int] | None = None) -> Iterator[Episode]:
        numbers = range(self.count) if numbers is None else numbers
        is_hdf5 = self._storage.FORMAT == "hdf5"
        contents = iter(self._storage.get_episodes(numbers) if is_hdf5 else map(self._from_arrow, numbers))
        metadatas = iter(self._storage.get_episode_metadata(numbers))
        for number in numbers:
            with self.reporting_damage(number):
                episode = self._checked(number, next(contents), next(metadatas))
            yield episode

    def _checked(self, number: int, content: Mapping[str, Any], metadata: dict[str, Any]) -> Episode:
        tops = {
            "obs": content["observations"],
            "action": content["actions"],
            "reward": content["rewards"],
            "terminated": content["terminations"],
            "truncated": content["truncations"],
        }
        arrays = {name_of(path): _as_column(values) for path, values in leaves_of(tops, ())}
        steps = int(metadata.get("total_steps", len(arrays["reward"])))
        if missing := self._leaf_spaces.keys() - arrays.keys():
            raise ValueError(f'"{min(missing)}" is missing')
        for name, array in arrays.items():
            if len(array) != steps + (name.partition("/")[0] == "obs"):
                raise ValueError(f'"{name}" has {len(array):,} entries for {steps:,} steps')
            space = self._leaf_spaces.get(name)
            if space is not None and space.shape is not None and not fits(array.shape[1:], space):
                raise ValueError(f'"{name}" has shape {array.shape[1:]}, but its space has {space.shape}')
        for name in ("terminated", "truncated"):
            if not np.isin(arrays[name], (0, 1)).all():
                raise ValueError(f'"{name}" is neither true nor false')
            arrays[name] = arrays[name].astype(bool).reshape(steps)
        infos = content["infos"]
        infos = None if infos is None else {path: _as_column(values) for path, values in leaves_of(infos, ())}
        return Episode(number, steps, metadata, arrays, infos)

    def _from_arrow(self, number: int) -> dict[str, Any]:
        """Minari's own reader stops early in a long episode, and loses the types and shapes of nested infos."""
        from minari.dataset._storages.arrow_storage import _decode_space

        files = importlib.import_module("pyarrow.dataset").dataset(
            self._folder / str(number), format=self._storage.FORMAT, ignore_prefixes=["_", ".", METADATA]
        )
        table = files.to_table()
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        jpeg = self._storage.jpeg_encoding
        return {
            "observations": _decode_space(self.spaces["obs"], columns["observations"], jpeg),
            "actions": _decode_space(self.spaces["action"], columns["actions"][:-1], jpeg),
            **{name: np.asarray(columns[name])[:-1] for name in ("rewards", "terminations", "truncations")},
            "infos": _arrow_infos(columns["infos"], None) if "infos" in columns else {},
        }


def _arrow_infos(values: Any, metadata: Mapping[bytes, bytes] | None) -> Any:
    types = importlib.import_module("pyarrow").types
    if values.null_count:  # as numbers they would turn into NaN
        return np.array(values.to_pylist(), object)
    if types.is_struct(values.type):
        return {field.name: _arrow_infos(values.field(field.name), field.metadata) for field in values.type}
    if types.is_fixed_size_list(values.type):
        shape = [int(size) for size in (metadata or {}).get(b"shape", b"-1").split(b",") if size]
        return _arrow_infos(values.flatten(), None).reshape(len(values), *shape)
    if types.is_list(values.type) and len(set(values.value_lengths().to_pylist())) == 1:
        flat = _arrow_infos(values.flatten(), None)
        if isinstance(flat, np.ndarray):
            return flat.reshape(len(values), len(flat) // len(values), *flat.shape[1:])
    return values.to_numpy(zero_copy_only=False)
