"""A copy of a buffer's steps in a temporary file, episode by episode.

A live buffer overwrites its rows, so they are taken in one quick pass. Only then is their number known, which an
.npz needs first, and only then is there time for spelling numbers.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from shm_replay.datasets.column_names import priority_name
from shm_replay.datasets.table import CHUNK_BYTES, Advance
from shm_replay.replay.batch import Batch, leaves_by_name, priorities_in
from shm_replay.replay.read.interrupting import interruptibly
from shm_replay.replay.read.listing import NO_IDS, all_ids, read_in_pieces
from shm_replay.replay.read.pipeline import make_pipeline
from shm_replay.replay.schema.fields import Field, item_bytes, item_form, type_name
from shm_replay.replay.schema.spec import DEFAULT_TREE, BufferSpec
from shm_replay.replay.schema.values import Array, Target, is_bfloat16
from shm_replay.replay.schema.varying import conform_varying, from_bytes
from shm_replay.replay.store import Store

_log = logging.getLogger("shm_replay")
STEP = ""  # as a column, the number of each step in its episode. No field can have this name.


def priority_columns(spec: BufferSpec) -> list[str]:
    name = priority_name(spec.schema.fields)
    return [name] if list(spec.trees) == [DEFAULT_TREE] else [f"{name}/{tree}" for tree in spec.trees]


def ordered_ids(store: Store) -> NDArray[np.int64]:
    """Of the steps whose next values are stored: oldest first, but with each episode's steps together."""
    ids = all_ids(store)
    if not store.spec.episodic:
        return ids
    kept, episodes = [NO_IDS], [NO_IDS]
    for batch in read_in_pieces(make_pipeline(store, None, ()), ids):
        kept.append(batch.ids)
        episodes.append(batch.info["episode"])
    return interruptibly(lambda: np.concatenate(kept)[np.argsort(np.concatenate(episodes), kind="stable")], len(ids))


def _widened(field: Field) -> Field:
    """No data file has bfloat16, and float32 holds it exactly."""
    return Field("float32", field.shape) if is_bfloat16(field.dtype) else field


class Spool:
    """`fields` are the columns to keep, named as leaves or priorities. The file has a region for each.

    For values of any length that has where each begins, and its length. They themselves follow the last region.
    """

    def __init__(self, file: IO[bytes], fields: Mapping[str, Field], most_rows: int) -> None:
        self._file = file
        self.fields = fields = {name: _widened(field) for name, field in fields.items()}
        starts = np.cumsum([0, *(field.nbytes * most_rows for field in fields.values())]).tolist()
        self._starts: dict[str, int] = dict(zip(fields, starts, strict=False))
        self._end: int = starts[-1]
        self.items = dict.fromkeys(fields, 0)  # of all values of any length; a string's are bytes
        self.longest = dict.fromkeys(fields, 0)  # text, in characters
        self.has_nul = dict.fromkeys(fields, False)
        self.rows = 0
        self.unfinished = 0  # episodes that are truncated here, and not in the buffer

    def take(self, store: Store, ids: NDArray[np.int64], advance: Advance) -> None:
        pipeline = make_pipeline(store)
        held: Batch | None = None  # until the next row is known, which tells whether its episode goes on
        for batch in read_in_pieces(pipeline, ids, max(CHUNK_BYTES // pipeline.usual_row_bytes, 1)):
            if held is not None:
                self._append(store.spec, held, batch)
            held = batch
            advance(batch.size)
        if held is not None:
            self._append(store.spec, held, None)
        if self.rows < len(ids):
            _log.warning(
                "%s overwrote %s of its oldest steps before they could be exported. Pause its samplers to get all.",
                store.address,
                f"{len(ids) - self.rows:,}",
            )

    def _append(self, spec: BufferSpec, batch: Batch, following: Batch | None) -> None:
        arrays = leaves_by_name(batch)
        if spec.episodic:
            # An episode that is still going on, or lost a step just now, must not run into the next row's.
            goes_on = np.ones(batch.size, bool)
            for key, change in (("episode", 0), ("step", 1)):
                after = np.append(batch.info[key][1:], -1 if following is None else following.info[key][0])
                goes_on &= after == batch.info[key] + change
            cut = ~goes_on & ~arrays["terminated"] & ~arrays["truncated"]
            self.unfinished += int(cut.sum())
            arrays["truncated"] |= cut
            arrays[STEP] = batch.info["step"].astype(np.int64)
        for tree, name in enumerate(priority_columns(spec)):
            arrays[name] = priorities_in(batch, tree)
        for name, field in self.fields.items():
            values = arrays[name] if name in arrays else np.ones(batch.size, field.dtype)
            values = self._append_items(name, values) if field.varies else values.astype(field.dtype, copy=False)
            self._file.seek(self._starts[name] + self.rows * field.nbytes)
            self._file.write(values.data)
        self.rows += batch.size

    def _append_items(self, name: str, values: Any) -> Array:
        field = self.fields[name]
        if type_name(field) == "text":
            self.longest[name] = max(self.longest[name], *map(len, values))
            self.has_nul[name] |= any("\0" in text for text in values)
        target = Target(f'"{name}"', "export_file", field.dtype, field.shape, (len(values),))
        items, lengths = conform_varying(values, field, target, None)
        starts = self._end + (lengths.cumsum() - lengths) * item_bytes(field)
        self._file.seek(self._end)
        self._end += self._file.write(items.tobytes())
        self.items[name] += len(items)
        return np.stack([starts, lengths], axis=1)

    def row_bytes(self, name: str) -> int:
        """On average."""
        return self.fields[name].nbytes + self.items[name] * item_bytes(self.fields[name]) // max(self.rows, 1)

    def read_items(self, name: str, start: int, stop: int) -> tuple[Array, Array]:
        """Of values of any length: all end to end, and their lengths."""
        field, runs = self.fields[name], []
        self._file.seek(self._starts[name] + start * field.nbytes)
        starts, lengths = np.frombuffer(self._file.read((stop - start) * field.nbytes), np.int64).reshape(-1, 2).T
        ends = starts + lengths * item_bytes(field)
        for run in np.split(np.arange(len(starts)), np.flatnonzero(starts[1:] != ends[:-1]) + 1) if len(ends) else ():
            self._file.seek(starts[run[0]])
            runs.append(self._file.read(ends[run[-1]] - starts[run[0]]))
        dtype, shape = item_form(field)
        return np.frombuffer(b"".join(runs), dtype).reshape(-1, *shape), lengths

    def read(self, name: str, start: int, stop: int) -> Any:
        field = self.fields[name]
        if field.varies:
            return from_bytes(field, *self.read_items(name, start, stop))
        self._file.seek(self._starts[name] + start * field.nbytes)
        values = np.frombuffer(self._file.read((stop - start) * field.nbytes), field.dtype)
        return values.reshape(stop - start, *field.shape)

    def pieces(self, name: str, step: int) -> Iterator[Array]:
        return (self.read(name, start, min(start + step, self.rows)) for start in range(0, self.rows, step))

    def chunks(self, names: Sequence[str], step: int) -> Iterator[Sequence[Array]]:
        return zip(*(self.pieces(name, step) for name in names), strict=True)
