"""JSON Lines: an object on each line, which is a step or a batch of steps."""

import json
import math
import re
from collections.abc import Collection, Iterator
from typing import Any

from shm_replay.datasets.containers.lines import TextFile
from shm_replay.datasets.containers.records import Batches, Record, flattened, is_batch, names_in
from shm_replay.datasets.containers.typed_cells import TypedCells
from shm_replay.datasets.table import Advance, CellType, Chunk, Table, characters_at_once, objects
from shm_replay.errors import InvalidInput

_NOTE = re.compile(r"^[ \t]*(?:#|//|```).*", re.MULTILINE)
_START = re.compile(r"\s*(?:\[\s*)?\{")
_TITLE = re.compile(r"\s*\{.*\}[ \t]*\n\s*[^\s{]")  # settings, above a table
_FORM = "JSON Lines has one whole object on each line, as json.dumps writes it."


def is_json(start: str) -> bool:
    start = _NOTE.sub("", start)
    return bool(_START.match(start)) and not _TITLE.match(start)


def json_table(file: TextFile, *, is_episodic: bool) -> Table:
    def placed(advance: Advance) -> Iterator[tuple[str, Record]]:
        for number, length, record in _records(file):
            yield f"{file.path}, line {number}", record
            advance(length)

    if is_batch(next(_records(file))[2], is_episodic=is_episodic):
        return Batches(placed, file.path, file.size, _StepLines.cell_type)
    return _StepLines(file)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f'has the key "{max(record, key=keys.count)}" twice')
    return record


def _finite(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(f"has the number {text[:40]}, which would become infinite")
    return value


def _records(file: TextFile) -> Iterator[tuple[int, int, Record]]:
    """With the number and the length of each one's line."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite)
    for number, line in file.lines():
        if not line.strip() or _NOTE.match(line):
            continue
        try:
            if line.lstrip()[0] == "[" or not isinstance(record := decoder.decode(line), dict):
                raise ValueError("is a JSON array or a single value")
            record = flattened(record)
        except json.JSONDecodeError as error:
            raise InvalidInput(f"{file.path}, line {number}, column {error.colno}: {error.msg}. {_FORM}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{file.path}, line {number} {error}. {_FORM}") from None
        yield number, len(line) + 1, record


class _StepLines(Table):
    cell_type: CellType = TypedCells(has_dtypes=False)

    def __init__(self, file: TextFile) -> None:
        self._file, self.path, self.size = file, file.path, file.size
        self.names, self.asides = names_in((record for *_, record in _records(file)), file.path)

    def place(self, number: int, column: int | None = None) -> str:
        return f"{self.path}, line {number}"

    def chunks(self, columns: Collection[int], advance: Advance) -> Iterator[Chunk]:
        rows: dict[int, Record] = {}
        characters = 0

        def chunk() -> Chunk:
            cells = {each: objects(row.get(self.names[each]) for row in rows.values()) for each in columns}
            return Chunk(list(rows), cells)

        for number, length, record in _records(self._file):
            rows[number] = record
            characters += length
            if characters >= characters_at_once():
                yield chunk()
                advance(characters)
                rows, characters = {}, 0
        if rows:
            yield chunk()
        advance(characters)
