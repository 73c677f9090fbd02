"""A buffer or a checkpoint into a data file."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal

import numpy as np

from shm_replay.datasets.column_names import STANDARD, priority_name
from shm_replay.datasets.containers.npz import LENGTHS, items_name, write_npz
from shm_replay.datasets.containers.text import check_header, write_text
from shm_replay.datasets.formats import FilePath, is_checkpoint, path_text
from shm_replay.datasets.minari import places
from shm_replay.datasets.spool import Spool, ordered_ids, priority_columns
from shm_replay.datasets.table import CHUNK_BYTES, Advance
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.checkpoint.atomic import replacing
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.opening import open_source
from shm_replay.replay.schema.fields import Field, item_form, type_name
from shm_replay.replay.schema.paths import is_within
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array, Shape

if TYPE_CHECKING:
    import gymnasium

_FORMATS = {".npz": "npz", ".tsv": "text", ".txt": "text"}
_PRIORITY = Field("float32")
_MOST_PADDING = 32  # times its own size, that text may take as an array of str


def export_file(
    source: Buffer | FilePath,
    path: FilePath,
    *,
    name: str | None = None,
    format: Literal["npz", "text", "minari"] | None = None,
    columns: Sequence[str] | None = None,
    header: bool | None = None,
    like: "FilePath | gymnasium.Env[Any, Any] | None" = None,
    progress: bool = False,
) -> int:
    """Write the stored steps and their priorities, episode by episode, and return how many. Atomic.

    Importing them gives the same bits, but for a NaN's payload in text. It needs about 40 bytes of memory a step, and
    disk for an uncompressed copy. Steps that samplers overwrite meanwhile are left out, with a warning.

    source: a buffer, the address "run/name" of a live or dead one, or the path of a checkpoint or of a buffer's folder.
    path: a file, which is replaced, or a new Minari dataset: its folder, or as a string its id, such as "my/demo-v0".
    name: which of a checkpoint's buffers, if it has several.
    format: by default .npz is "npz", .tsv and .txt are "text", and a name that ends like -v0 is "minari".
    columns: only these, in this order. Minari gets observations, actions, rewards and endings anyway.
    header: whether text begins with the names. By default it does unless the columns are the standard six.
    like: for Minari, the dataset or the Gymnasium environment (or the id of either) whose spaces and metadata to
        take. Episodes that are a dataset's own also get their seeds and options from it.
    progress: show a bar.
    """
    target, progress = path_text(path), options.flag(progress, "progress")
    kind = format_of(target, format)
    is_text = kind == "text"
    header = None if header is None else options.flag(header, "header")
    if header is not None and not is_text:
        raise InvalidInput(f"header is an option of text files, but {target} is none. Leave it out.")
    if kind == "minari":
        from shm_replay.datasets.minari.creating import write_minari

        store = open_source(source, name, progress=progress)
        chosen = _choose(store.spec, columns, is_text)
        known = [*(leaf.name for leaf in store.spec.schema.leaves), *priority_columns(store.spec)]
        wanted = [column for column in known if column in chosen.values()]
        return write_minari(store, places.folder_of(path), wanted, like, progress)
    if like is not None:
        raise InvalidInput('like is an option of Minari datasets. Leave it out, or choose format="minari" (--format).')
    if is_checkpoint(target):
        raise InvalidInput(f"{target} is a checkpoint, which a data file cannot stand in for. Choose another name.")
    with contextlib.ExitStack() as stack:
        store = open_source(source, name, progress=progress)
        chosen = _choose(store.spec, columns, is_text)
        header = is_text and (tuple(chosen) != STANDARD if header is None else header)
        if header:
            check_header(chosen)
        fields = {leaf.name: leaf.field for leaf in store.spec.schema.leaves}
        kept = {column: fields.get(column, _PRIORITY) for column in chosen.values()}
        if is_text:
            _check_cells(kept)
        file = stack.enter_context(replacing(target))
        # Beside the result, because /tmp is often memory.
        scratch = stack.enter_context(tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(target))))
        ids = ordered_ids(store)
        spool = Spool(scratch, kept, len(ids))
        with progress_bar("Copying steps", len(ids), progress) as advance:
            spool.take(store, ids, advance)
        _write(file, spool, chosen, target, is_text, header, progress)
    return spool.rows


def _write(
    file: IO[bytes], spool: Spool, chosen: Mapping[str, str], path: str, is_text: bool, header: bool, progress: bool
) -> None:
    row_bytes = sum(map(spool.row_bytes, chosen.values()))
    with progress_bar(f"Writing {path}", spool.rows * (1 if is_text else row_bytes), progress) as advance:
        if is_text:
            step = max(CHUNK_BYTES // 64 // row_bytes, 1)  # spelled out, a number takes that much more room
            write_text(file, list(chosen), spool.chunks(list(chosen.values()), step), advance, header=header)
        else:
            write_npz(
                file, (each for label, column in chosen.items() for each in _arrays(spool, label, column, advance))
            )


def _arrays(
    spool: Spool, label: str, column: str, advance: Advance
) -> Iterator[tuple[str, np.dtype[Any], Shape, Iterable[Array]]]:
    field, row_bytes, longest = spool.fields[column], spool.row_bytes(column), max(spool.longest[column], 1)
    # numpy pads each string to the longest, at four bytes a character, and drops NULs at its end.
    is_padded = type_name(field) == "text" and not spool.has_nul[column]
    is_padded &= spool.rows * (4 * longest - _MOST_PADDING * row_bytes) <= 1 << 24
    step = max(CHUNK_BYTES // (4 * longest if is_padded else row_bytes or 1), 1)

    def pieces(read: Callable[[str, int, int], Array], counts: bool = True) -> Iterator[Array]:
        for start in range(0, spool.rows, step):
            yield read(column, start, stop := min(start + step, spool.rows))
            advance((stop - start) * row_bytes * counts)

    if is_padded or not field.varies:
        yield (
            label,
            np.dtype(f"U{longest}") if is_padded else field.dtype,
            (spool.rows, *field.shape),
            pieces(spool.read),
        )
        return
    dtype, shape = item_form(field)
    yield items_name(label, field), dtype, (spool.items[column], *shape), pieces(lambda *at: spool.read_items(*at)[0])
    yield label + LENGTHS, np.dtype(np.int64), (spool.rows,), pieces(lambda *at: spool.read_items(*at)[1], False)


def _check_cells(fields: Mapping[str, Field]) -> None:
    empty = [name for name, field in fields.items() if not field.nbytes]
    if unfit := empty or [name for name, field in fields.items() if field.varies]:
        what = "the empty" if empty else "values of any length, as in"
        raise InvalidInput(f"text has no cell for {what} {quoted(unfit)}. Export an .npz, or choose other columns.")


def format_of(path: str, format: object) -> str:
    if format is not None:
        return options.one_of(format, "format", ["npz", "text", "minari"])
    if places.ends_as_an_id(path):
        return "minari"
    if (found := _FORMATS.get(os.path.splitext(path)[1].lower())) is None:
        raise InvalidInput(
            f"the name {path} does not tell the format. End it in one of {quoted(_FORMATS)}, "
            'or like "-v0" for Minari, or choose format="npz", "text" or "minari" (--format).'
        )
    return found


def _choose(spec: BufferSpec, columns: Sequence[str] | None, is_text: bool) -> dict[str, str]:
    """The file's columns in order, each with the leaf or priority that fills it."""
    leaves = spec.schema.leaves
    names, priorities = [leaf.name for leaf in leaves], priority_columns(spec)
    if columns is None:
        if not (is_text and set(names) == set(STANDARD[:-1]) and priorities in ([], ["priority"])):
            return {name: name for name in names + priorities}
        columns = STANDARD
    if isinstance(columns, Mapping) or not (wanted := options.name_list(columns, "columns")):
        raise InvalidInput(f"columns must list the fields to export, but got {columns!r}.")
    priority = priority_name(spec.schema.fields)
    others = {name: name for name in priorities}
    if len(priorities) <= 1:  # of a uniform buffer they are all 1
        others |= dict.fromkeys([priority, "weight"], priorities[0] if priorities else priority)
    if spec.episodic:
        others["done"] = "terminated"
    chosen: dict[str, str] = {}
    for name in wanted:
        if inside := [leaf.name for leaf in leaves if is_within(leaf.path, name)]:
            chosen |= {each: each for each in inside}
        elif name in others:
            chosen[name] = others[name]
        else:
            raise InvalidInput(f'there is no column "{name}" to export. {choices(name, [*names, *others], "columns")}')
    return chosen
