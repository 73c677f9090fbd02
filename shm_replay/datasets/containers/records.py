"""Records of named values, as JSON has them. One is a step, or a batch of steps with a list for each column."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from shm_replay.datasets.column_names import plain, role
from shm_replay.datasets.columns import skipping
from shm_replay.datasets.containers.named_arrays import common_length
from shm_replay.datasets.containers.typed_cells import no_number
from shm_replay.datasets.parts import Joined
from shm_replay.datasets.table import Advance, CellType, Chunk, Table, objects, unseen
from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay.schema.values import Array

Record: TypeAlias = dict[str, Any]

_MOST_COLUMNS = 20_000


def flattened(record: Mapping[str, Any], prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in record.items():
        if isinstance(value, dict) and value:
            flat |= flattened(value, f"{prefix}{key}/")
        else:
            flat[prefix + key] = value
    return flat


def names_in(records: Iterable[Record], path: str) -> tuple[list[str], set[str]]:
    """All names, and those that never have a value, such as an empty dict of infos."""
    is_filled: dict[str, bool] = {}
    for record in records:
        for name, value in record.items():
            if not is_filled.get(name):
                is_filled[name] = not all(map(_is_empty_dict, value if isinstance(value, list) else [value]))
        if len(is_filled) > _MOST_COLUMNS:
            raise InvalidInput(f"{path} has over {_MOST_COLUMNS:,} keys. Give each line one step, with the same keys.")
    return list(is_filled), {name for name, filled in is_filled.items() if not filled}


def _is_empty_dict(value: Any) -> bool:
    return isinstance(value, dict) and not value


def is_batch(record: Record, *, is_episodic: bool) -> bool:
    """Lists alone leave doubt, for a step of several agents has them too."""
    if record.get("type") in ("SampleBatch", "MultiAgentBatch") or _is_records(record.get("steps")):
        return True
    lengths = {role(name): len(value) for name, value in record.items() if isinstance(value, list)}
    if is_episodic and any(lengths.get(flag, 0) > 1 for flag in ("done", "terminated", "truncated", "is_last")):
        return True
    # An episode of the imitation library, and not a step whose observation is one longer than its action.
    steps, roles = lengths.get("action", -2), set(map(role, record))
    is_plural = any(plain(name) in ("acts", "rews", "rewards") for name in record)
    has_rewards = lengths.get("reward") == steps and (steps > 1 or "terminal" in record)
    is_episode = has_rewards if "reward" in roles else "terminal" in record
    return is_plural and is_episode and lengths.get("obs") == steps + 1 and "next_obs" not in roles


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _columns(record: Record, place: str) -> Record:
    if record.get("type") == "MultiAgentBatch":
        nested = [name.split("/", 2) for name in record if name.startswith("policy_batches/") and name.count("/") > 1]
        if len(policies := {policy for _, policy, _ in nested}) != 1:
            raise InvalidInput(f"{place} has the policies {quoted(sorted(policies))}. Write a file for each.")
        record = {path[2]: record["/".join(path)] for path in nested}
    columns: Record = {}
    for name, value in record.items():
        if _is_records(value):
            rows = [flattened(row, "" if name == "steps" else f"{name}/") for row in value]
            keys = dict.fromkeys(key for row in rows for key in row)
            columns |= {key: [row.get(key) for row in rows] for key in keys} if keys else {name: value}
        elif not isinstance(value, list) and (name == "type" or role(name) == "episode_index"):
            columns[name] = {}  # it tells of the batch, and is no column
        else:
            columns[name] = value
    return columns


class Batches(Joined):
    """`records` gives each with its place, and calls `advance`."""

    def __init__(
        self, records: Callable[[Advance], Iterator[tuple[str, Record]]], path: str, size: int, cell_type: CellType
    ) -> None:
        self._records, self.path, self.size, self.cell_type = records, path, size, cell_type
        self.names, self.asides = names_in((_columns(record, place) for place, record in records(unseen)), path)

    def sections(self, advance: Advance) -> Iterator[Table]:
        for place, record in self._records(advance):
            yield _Lists(_columns(record, place), place, self.names, self.cell_type)


class _Lists(Table):
    def __init__(self, columns: Record, path: str, names: Sequence[str], cell_type: CellType) -> None:
        self._columns, self.path, self.names, self.cell_type, self.size = columns, path, names, cell_type, 1

    def place(self, number: int, column: int | None = None) -> str:
        return f"{self.path}, entry {number}"

    def length(self, column: int) -> int:
        return len(self.whole(column))

    def whole(self, column: int) -> Array:
        name = self.names[column]
        value = self._columns.get(name)
        if value is None:  # as an info is that only some steps have
            steps = (each for key, each in self._columns.items() if isinstance(each, list) and role(key) == "action")
            value = [None] * len(next(steps, [None]))
        if isinstance(value, str | bytes):
            raise InvalidInput(f'{self.path}: "{name}" {no_number(value)}')
        return objects(value if isinstance(value, list) else [value])

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        cells = {column: self.whole(column) for column in columns}
        for name in (self.names[column] for column in columns):
            if not isinstance(self._columns.get(name), list | None):
                raise InvalidInput(
                    f'{self.path}: "{name}" is one value, but needs a list with one for each step. '
                    f"Give it one, or skip it with {skipping(name)}."
                )
        if rows := common_length(self.path, {self.names[column]: len(values) for column, values in cells.items()}):
            yield Chunk(range(rows), cells)
