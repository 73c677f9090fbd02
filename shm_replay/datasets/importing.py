"""A data file into a buffer: one pass that checks every row, and only then one that stores them."""

import logging
import re
from dataclasses import dataclass
from typing import Literal

from shm_replay.datasets.columns import Columns, renamed
from shm_replay.datasets.formats import FilePath, open_table
from shm_replay.datasets.layouts.fitting import fitted
from shm_replay.datasets.layouts.marks import SORT
from shm_replay.datasets.layouts.recognition import Layout, LayoutName, named
from shm_replay.datasets.layouts.step_table import StepTable
from shm_replay.datasets.step_reader import CheckedSteps, Needs, StepReader
from shm_replay.errors import InvalidInput, ReplayError
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.internal import store_of
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.write.writer import Writer

_log = logging.getLogger("shm_replay")


@dataclass(frozen=True)
class Imported:
    steps: int
    layout: Layout | None  # None if the rows were taken as they are
    left_out: int  # steps without a next observation
    boundaries: list[str]  # the columns that marked the episodes, beside the flags of their ends


def import_file(
    buffer: Buffer,
    path: FilePath,
    *,
    columns: Columns = None,
    layout: LayoutName | None = None,
    on_gap: Literal["refuse", "cut"] = "refuse",
    keep_last: bool = False,
    timeout: float | None = None,
    progress: bool = False,
) -> int:
    """Add the steps of a data file to a buffer, and return how many. If one is bad, none is added.

    buffer: an episodic one takes the rows as one stream, and cuts an unfinished last episode.
    path: an .npz, HDF5, Parquet, JSON Lines or text file, a folder or a pattern of such files, or a Minari dataset's
        folder or local id.
    columns: the names of a text file's columns in order, or a mapping from the file's names to the buffer's.
        None skips a column, "priority" names the priorities, and "obs" also stands for all of "obs/...".
    layout: which row has a step's action, reward and next observation. By default the rows are taken as they are if
        they fit the buffer, and otherwise in the layout that their columns show beyond doubt.
    on_gap: when an observation is not the previous next observation, "refuse" the file or "cut" the episode.
    keep_last: accept a file that is larger than the buffer, whose last steps then remain.
    timeout: how long each wait under a rate limit may take.
    progress: show a bar.
    """
    done = import_steps(buffer, path, columns, layout, on_gap, keep_last, timeout, progress)
    if done.layout and done.left_out:
        _log.warning(
            '%s was read in the layout "%s", which left out %s steps that end an episode without a next observation.',
            path,
            done.layout.name,
            f"{done.left_out:,}",
        )
    return done.steps


def import_steps(
    buffer: Buffer,
    path: FilePath,
    columns: Columns,
    layout: str | None,
    on_gap: str,
    keep_last: bool,
    timeout: float | None,
    progress: bool,
) -> Imported:
    if not isinstance(buffer, Buffer):
        raise InvalidInput(
            f"import_file takes a Buffer and then a path, but got {buffer!r} first. "
            'Get one from manager.create or sr.attach("run/name").'
        )
    if re.match(r"sb3-[0-9a-f]{8}/", buffer.address):  # as SharedReplayBuffer names its runs
        raise InvalidInput(
            f"{buffer.address} belongs to Stable-Baselines3, whose training would fail once another writer was opened. "
            "Add the steps in its script, with model.replay_buffer.add()."
        )
    spec, keep_last = store_of(buffer).spec, options.flag(keep_last, "keep_last")
    expected = [leaf.name for leaf in spec.schema.leaves]
    chosen, on_gap = named(layout), options.one_of(on_gap, "on_gap", ["refuse", "cut"])
    with (
        # The writer comes first, so that what is wrong with it is not found only after a long check.
        buffer.writer(on_gap="cut", timeout=timeout) as writer,  # only gaps that the check lets pass reach it
        open_table(path, columns, expected, is_episodic=spec.episodic) as (file, check_unchanged),
    ):
        may_be_empty = [leaf.name for leaf in spec.schema.leaves if leaf.field.varies]
        table, names = fitted(file, renamed(file, columns, may_be_empty), spec, buffer.address, chosen)
        reader = StepReader(table, names, spec, buffer.address)
        with progress_bar(f"Importing {table.path}", 2 * table.size, options.flag(progress, "progress")) as advance:
            needs = reader.check(advance, refuse_gaps=on_gap == "refuse")
            if isinstance(table, StepTable) and table.marks.interleaving and spec.episodic and on_gap == "refuse":
                raise InvalidInput(
                    f'{table.marks.interleaving}. {SORT} Or store each run of rows as an episode with on_gap="cut" '
                    "(--on-gap cut), or import them into a buffer that is not episodic."
                )
            if needs.longest_row > (most := store_of(buffer).ring.most_row_bytes):
                raise InvalidInput(
                    f"{table.path} has a row whose values take {needs.longest_row:,} bytes, but {buffer.address} "
                    f"allows one {most:,}. Raise variable_bytes."
                )
            if not keep_last:
                _check_fit(needs, spec, table.path, buffer.address)
            check_unchanged()
            added = 0
            try:
                for steps in reader.read(advance):
                    check_unchanged()
                    most = spec.most_steps(len(steps.numbers))
                    for start in range(0, len(steps.numbers), most):
                        added += _store(writer, steps, slice(start, start + most))
            except ReplayError as error:
                raise type(error)(f"{error} Of the {needs.steps:,} steps, the first {added:,} were added.") from None
    for remark in file.remarks:
        _log.warning("%s", remark)
    if isinstance(table, StepTable):
        return Imported(added, table.layout, table.left_out, table.boundaries)
    return Imported(added, None, 0, [])


def _store(writer: Writer, steps: CheckedSteps, rows: slice) -> int:
    row = steps.rows.form.row([array[rows] for array in steps.rows.arrays()])
    priorities = {tree: values[rows] for tree, values in steps.priorities.items()}
    return len(writer.extend(row, priority=priorities or None))


def _check_fit(needs: Needs, spec: BufferSpec, path: str, address: str) -> None:
    remedy = "or keep only the last steps with keep_last=True (--keep-last)."
    if needs.rows > spec.capacity:
        endings = needs.rows - needs.steps
        why = f" ({needs.steps:,} steps, and a row for the end of each episode)" if endings else ""
        raise InvalidInput(
            f"{path} needs {needs.rows:,} rows{why}, but the capacity of {address} is {spec.capacity:,}. "
            f"Raise the capacity, {remedy}"
        )
    if needs.variable_bytes > (spec.variable_bytes or 0) and spec.eviction == "fifo":
        kind, option = ("", "variable_bytes") if spec.has_varying else ("compressed ", "compressed_bytes")
        raise InvalidInput(
            f"{path} needs {needs.variable_bytes:,} {kind}bytes, but {address} has {spec.variable_bytes:,}. "
            f"Raise {option}, {remedy}"
        )
