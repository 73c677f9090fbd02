"""A Minari dataset as a table of steps. What has an entry for each observation is two columns: NAME and next_NAME."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from shm_replay.datasets.columns import is_skipped, skipping
from shm_replay.datasets.containers.typed_cells import TypedCells
from shm_replay.datasets.minari.dataset import (
    HAS_SEED,
    INFOS,
    NOTE,
    SEED,
    STEP_INFOS,
    Dataset,
    Episode,
    is_text,
    leaves_of,
)
from shm_replay.datasets.table import Advance, CellType, Chunk, Table, rows_at_once
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import ENDINGS, Field
from shm_replay.replay.schema.paths import Path, name_of
from shm_replay.replay.schema.values import Array

_REMARKS = {
    "unflagged": "end with neither flag, and are stored as truncated",
    "split": "go on after a step that terminates or truncates, and are stored as several",
    "empty": "have no steps, and are left out",
    "seed": f'have a seed, which is left out because the buffer has no field "{SEED}"',
    "options": "have reset options, which no buffer holds; an export with like= (--like) takes them from the dataset",
}


class MinariTable(Table):
    cell_type: CellType = TypedCells(has_dtypes=True)
    pairs_next = True

    def __init__(self, dataset: Dataset, columns: Mapping[str, str | None]) -> None:
        self._dataset, self._columns = dataset, columns
        self.path, self.size = dataset.name, dataset.count
        self._starts: list[int] = []
        with dataset.reporting_damage():
            note = dataset.metadata.get(NOTE, {})
            self._padded, self._with_next = (
                {name_of(path): tuple(path) for path in note.get(kind, [])} for kind in ("padded", "with_next")
            )
        paths = self._paths()
        self.names = [name_of(path) for path in paths]
        self.dicts = {name_of(path[:end]) for path in paths for end, key in enumerate(path) if isinstance(key, str)}
        if SEED not in self.names and HAS_SEED not in self.names:
            self.optional = (SEED, HAS_SEED)
            self.names += self.optional

    def _paths(self) -> list[Path]:
        spaces = self._dataset.spaces
        paths = [
            path
            for top, space in (("obs", spaces["obs"]), ("action", spaces["action"]), ("next_obs", spaces["obs"]))
            for path, _ in leaves_of(space, (top,))
        ]
        paths += [("reward",), *((name,) for name in ENDINGS)]
        # The first episode tells the infos. Later ones are searched only for one that the caller has named.
        wanted = {name for name in self._columns if str(name).partition("/")[0] in (INFOS, STEP_INFOS)}
        infos: dict[Path, None] = {}
        for episode in self._dataset.episodes():
            infos |= dict.fromkeys(self._infos(episode))
            if wanted <= {name_of(path[: end + 1]) for path in infos for end in range(len(path))}:
                break
        return [*paths, *infos]

    def _infos(self, episode: Episode) -> dict[Path, Array]:
        """By column. Those of a wrong length are refused later, unless they are skipped."""
        found = {}
        for key, values in (episode.infos or {}).items():
            name, length = name_of(key), len(values) if values.ndim else None
            if name in self._padded and length == episode.steps + 1:
                found[self._padded[name]] = values[:-1]
            elif length == episode.steps:
                found[STEP_INFOS, *key] = values
            else:
                top, *rest = self._with_next.get(name, (INFOS, *key))
                is_whole = length == episode.steps + 1
                found[top, *rest] = values[:-1] if is_whole else values
                found[f"next_{top}", *rest] = values[1:] if is_whole else values
        return found

    def _cells(self, episode: Episode, columns: Collection[int]) -> dict[int, Array]:
        arrays = dict(episode.arrays)
        for name, values in episode.arrays.items():
            if name.partition("/")[0] == "obs":
                arrays[name], arrays[f"next_{name}"] = values[:-1], values[1:]
        arrays |= {name_of(path): values for path, values in self._infos(episode).items()}
        arrays["truncated"] = arrays["truncated"].copy()
        arrays["truncated"][-1] |= not arrays["terminated"][-1]
        for name in sorted(arrays.keys() - set(self.names)):
            if not name.startswith("next_") and not is_skipped(self, name, self._columns):
                raise self._refusal(episode, name, "is not in every episode")
        if any(self.names[column] in self.optional for column in columns):
            arrays |= self._seeds(episode)
        cells = {}
        for column in columns:
            name = self.names[column]
            if name not in arrays:
                raise self._refusal(episode, name, "is not in every episode")
            values = cells[column] = arrays[name]
            if (values.dtype.kind not in "biufc" or values.dtype.char in "gG") and not is_text(values):
                raise self._refusal(episode, name, "holds something else than text, or numbers of a fixed shape")
            if values.shape[:1] != (episode.steps,) or not episode.steps:
                raise self._refusal(episode, name, f"has shape {values.shape} for {episode.steps:,} steps")
        return cells

    def _seeds(self, episode: Episode) -> dict[str, Array]:
        seed = episode.metadata.get("seed")
        if seed is not None and not (isinstance(seed, int) and 0 <= seed < 2**64):
            raise self._refusal(episode, SEED, f"is {seed!r}, which is no uint64", also=HAS_SEED)
        ends = episode.arrays["terminated"] | episode.arrays["truncated"]
        seeded = (np.cumsum(ends) == ends) & (seed is not None)  # it reproduces only the first part of a split episode
        return {SEED: seeded * np.uint64(seed or 0), HAS_SEED: seeded}

    def _refusal(self, episode: Episode | None, name: str, problem: str, also: str | None = None) -> InvalidInput:
        place = self.path if episode is None else f"{self.path}, episode {episode.number}"
        top, slash, _ = name.partition("/")
        remedy = f"Leave it out with {skipping(name)}" + (f', and "{also}" likewise' if also else "")
        if slash and top in (INFOS, STEP_INFOS):
            remedy += f", or all of them with {skipping(top)}"
        return InvalidInput(f'{place}: "{name}" {problem}, so no field can hold it. {remedy}.')

    def place(self, number: int, column: int | None = None) -> str:
        episode = int(np.searchsorted(self._starts, number, "right")) - 1
        return f"{self.path}, episode {episode}, step {number - self._starts[episode]}"

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        self._starts, counts, first = [], Counter[str](), 0
        has_no_seeds = self.optional and all(self.names[column] != SEED for column in columns)
        loses_seeds = has_no_seeds and not is_skipped(self, SEED, self._columns)
        for episode in self._dataset.episodes():
            self._starts.append(first)
            ends = episode.arrays["terminated"] | episode.arrays["truncated"]
            counts["empty"] += not episode.steps
            counts["unflagged"] += not ends[-1:].all()
            counts["split"] += bool(ends[:-1].any())
            counts["seed"] += bool(loses_seeds and episode.metadata.get("seed") is not None)
            counts["options"] += bool(episode.metadata.get("options"))
            if episode.steps:
                cells = self._cells(episode, columns)
                step = rows_at_once(sum(math.prod(values.shape[1:]) for values in cells.values()))
                for start in range(0, episode.steps, step):
                    rows = slice(start, start + step)
                    numbers = range(first, first + episode.steps)[rows]
                    yield Chunk(numbers, {column: values[rows] for column, values in cells.items()})
            first += episode.steps
            advance(1)
        with self._dataset.reporting_damage():
            if first != self._dataset.steps:
                raise ValueError(f"its episodes have {first:,} steps, but its metadata says {self._dataset.steps:,}")
        self.remarks = [
            f"{counts[kind]:,} of the {self.size:,} episodes of {self.path} {remark}."
            for kind, remark in _REMARKS.items()
            if counts[kind]
        ]

    def guess(self, columns: Mapping[int, str], advance: Advance) -> dict[int, Field]:
        """By the arrays and not the spaces: Minari keeps the type that came, which can differ between episodes."""
        fields: dict[int, Field] = {}
        beyond_floats, is_seeded = set(), False
        for episode in self._dataset.episodes():
            is_seeded |= episode.metadata.get("seed") is not None
            for column, values in self._cells(episode, columns).items() if episode.steps else ():
                known = fields.setdefault(column, Field("text" if is_text(values) else values.dtype, values.shape[1:]))
                if known.varies != is_text(values):
                    raise self._refusal(episode, self.names[column], "has both text and numbers")
                if values.shape[1:] != known.shape:
                    problem = f"has shape {values.shape[1:]} here and {known.shape} before"
                    raise self._refusal(episode, self.names[column], problem)
                if values.dtype != known.dtype:
                    fields[column] = Field(np.result_type(known.dtype, values.dtype), known.shape)
                if values.dtype.name in ("int64", "uint64") and max(int(values.max()), -int(values.min())) > 2**53:
                    beyond_floats.add(column)
                if column in beyond_floats and fields[column].dtype.kind in "fc":
                    raise self._refusal(episode, self.names[column], "has both floats and integers beyond 2**53")
            advance(1)
        fields = fields or self._from_spaces(columns)
        return {
            column: field for column, field in fields.items() if is_seeded or self.names[column] not in self.optional
        }

    def _from_spaces(self, columns: Collection[int]) -> dict[int, Field]:
        """For a dataset without steps."""
        spaces = {name_of(path): space for path, space in leaves_of(self._dataset.spaces, ())}
        fields = {}
        for column in columns:
            name = self.names[column]
            if (space := spaces.get(name.removeprefix("next_"))) is None:
                fields[column] = Field("bool" if name in ENDINGS else "float64")
            elif space.shape is None:
                fields[column] = Field("text")
            else:
                fields[column] = Field(space.dtype, space.shape)
        return fields
