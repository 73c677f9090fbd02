"""`shm-replay import`: a data file into a live buffer, a buffer's folder or a new checkpoint."""

import os
import sys
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Literal

import click

from shm_replay import Buffer, Manager, attach
from shm_replay.cli.changing import buffer_in
from shm_replay.cli.looking import split_names
from shm_replay.cli.reports import json_option, write_json
from shm_replay.cli.wording import examples
from shm_replay.errors import Closed, InvalidInput, NotFound, quoted
from shm_replay.replay import options
from shm_replay.replay.internal import store_of
from shm_replay.replay.opening import is_folder
from shm_replay.replay.schema.paths import name_of, walk
from shm_replay.shm.folder import check_empty, discard, explaining_files, folder_path, holds_buffer
from shm_replay.terminal import printable

if TYPE_CHECKING:
    from shm_replay.datasets.importing import Imported
    from shm_replay.datasets.layouts.recognition import LayoutName

_EXAMPLES = examples(
    "shm-replay import demos.npz cartpole/policy_0",
    "shm-replay import demos.tsv checkpoint.npz --episodic --map time=-",
    "shm-replay import hopper.hdf5 hopper.npz --episodic",
    "shm-replay import robot.hdf5 ./replay/ --episodic --capacity 5e6",
    "shm-replay import 'episodes/*.npz' cartpole/policy_0 --layout drq",
    "shm-replay import D4RL/door/human-v2 door.npz",
    "shm-replay import ./demos-v0 cartpole/policy_0 --map infos=-",
)


@click.command("import", epilog=_EXAMPLES)
@click.argument("file")
@click.argument("target")
@click.option(
    "--columns", metavar="NAME,...", callback=split_names, help="A text file's columns in order; - skips one."
)
@click.option("--map", "renames", metavar="OLD=NEW", multiple=True, help="Rename a column, or skip it with OLD=-.")
@click.option(
    "--layout",
    type=click.Choice(["transitions", "d4rl", "imitation", "rlds", "dreamer", "drq"]),
    help="Which row has a step's action, reward and next obs, where the columns leave doubt.",
)
@click.option(
    "--on-gap",
    type=click.Choice(["refuse", "cut"]),
    default="refuse",
    help="What to do where an obs is not the previous next_obs within an episode.",
)
@click.option("--keep-last", is_flag=True, help="Accept a file that is larger than the buffer.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Give up a wait under a rate limit after this long.")
@click.option("--episodic/--flat", default=None, help="New buffer: whether the rows are episodes in order.")
@click.option("--capacity", type=float, metavar="ROWS", help="New buffer: the capacity. By default the file just fits.")
@click.option("--name", help="New buffer: its name.  [default: policy_0]")
@click.option("--force", is_flag=True, help="Checkpoint: replace an existing file.")
@json_option
def command(
    file: str,
    target: str,
    columns: list[str] | None,
    renames: tuple[str, ...],
    layout: "LayoutName | None",
    on_gap: Literal["refuse", "cut"],
    keep_last: bool,
    timeout: float | None,
    episodic: bool | None,
    capacity: float | None,
    name: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Read steps from data files or a Minari dataset.

    FILE is an .npz, HDF5, Parquet, JSON Lines or text, a folder of such files, or a pattern in quotes. For Minari it
    is a dataset's folder or its local id; nothing is downloaded.

    TARGET is a live buffer, as RUN/BUFFER; a buffer's folder; or something new, whose fields come from the file: a
    checkpoint, whose name ends in .npz, or a folder, whose name ends in a slash.

    Text without a header has obs, action, reward, next obs, done and weight on each line, with tabs
    between them and commas within vectors. If any step is bad, nothing is imported.
    """
    from shm_replay.datasets import describe_file
    from shm_replay.datasets.importing import import_steps
    from shm_replay.datasets.minari import places

    mapping, progress = _columns(columns, renames), sys.stderr.isatty()

    def fill(buffer: Buffer) -> tuple[str, dict[str, object]]:
        done = import_steps(buffer, file, mapping, layout, on_gap, keep_last, timeout, progress)
        steps = done.steps
        stored = f", which keeps the last {len(buffer):,}" if keep_last and len(buffer) < steps else ""
        fields = {
            name_of(path): {"dtype": field.dtype.name, "shape": field.shape} for path, field in walk(buffer.fields)
        }
        lines = [f"Imported {steps:,} step{'s' * (steps != 1)} into {target}{stored}.", *_about_layout(done)]
        return "\n".join(map(printable, lines)), {
            "source": file,
            "target": target,
            "steps": steps,
            "layout": done.layout and done.layout.name,
            "left_out": done.left_out,
            "name": buffer.name,
            "stored": len(buffer),
            "capacity": buffer.capacity,
            "episodic": buffer.episodic,
            "fields": fields,
        }

    is_new_folder = target.endswith("/") and not holds_buffer(target)
    if not (is_new_folder or target.lower().endswith(".npz")):
        if force or (episodic, capacity, name) != (None, None, None):
            raise click.UsageError(
                "--episodic, --flat, --capacity, --name and --force describe a new checkpoint, whose name ends in "
                ".npz, or a new folder, whose name ends in a slash."
            )
        with buffer_in(target, progress) if is_folder(target) else nullcontext(_live_buffer(target)) as buffer:
            report, facts = fill(buffer)
        if as_json:
            write_json(facts)
        else:
            click.echo(report)
        return
    _check_new(file, target, force)
    rows = None if capacity is None else options.whole(capacity, "--capacity", 1)
    found = describe_file(file, columns=mapping, layout=layout, episodic=episodic, progress=progress)
    with ExitStack() as on_failure, Manager() as manager:
        buffer = manager.create(
            name or "policy_0",
            found.fields,
            capacity=rows or found.capacity,
            priority=found.priority,
            episodic=found.episodic,
            # Rows to come, in a larger capacity, get as much as those of the file.
            variable_bytes=found.variable_bytes
            and found.variable_bytes * max(rows or 0, found.capacity) // found.capacity,
            folder=target if is_new_folder else None,
        )
        if buffer.folder:
            on_failure.callback(discard, buffer.folder)
        try:
            report, facts = fill(buffer)
        except InvalidInput as error:  # which names our own passing run
            raise InvalidInput(str(error).replace(buffer.address, target)) from None
        if not is_new_folder:
            buffer.save(target, progress=progress)
        on_failure.pop_all()
    if as_json:
        write_json(facts)
        return
    click.echo(report)
    kind = f"{'episodic' if found.episodic else 'flat'}, {'prioritized' if found.priority else 'uniform'}"
    click.echo(f"{buffer.name}: {kind}, capacity {buffer.capacity:,}")
    for path, field in walk(found.fields):
        click.echo(printable(f"  {name_of(path)}: {field!r}"))
    if places.find(file):
        click.echo(printable(f"Spaces and metadata stay in the dataset. To export with them, add --like {file}"))


def _about_layout(done: "Imported") -> list[str]:
    if done.layout is None:
        return []
    marks = f", and episodes are marked by {quoted(done.boundaries)}" if done.boundaries else ""
    why = ": the last of an episode that did not terminate has no next observation" if done.left_out else ""
    return [
        f"Layout {done.layout.name}: {done.layout.summary}{marks}.",
        f"Left out {done.left_out:,} step{'s' * (done.left_out != 1)}{why}.",
    ]


def _columns(columns: list[str] | None, renames: tuple[str, ...]) -> list[str] | dict[str, str] | None:
    if columns is not None:
        if renames:
            raise click.UsageError("--columns names every column, so --map has nothing to rename. Use one of them.")
        return columns
    pairs = [rename.rpartition("=") for rename in renames]
    for old, equals, new in pairs:
        if not (old and new):
            raise click.UsageError(f"--map takes OLD=NEW, such as s=obs or time=-, but got {old + equals + new!r}.")
    return {old.strip(): new.strip() for old, _, new in pairs} or None


def _check_new(file: str, target: str, force: bool) -> None:
    if os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file)):
        raise InvalidInput(f"{file} is a pipe, which cannot be read for its fields and again for its steps. Save it.")
    if target.endswith("/"):
        with explaining_files(path := folder_path(target)):
            check_empty(path)
    elif os.path.exists(target):
        if os.path.exists(file) and os.path.samefile(file, target):
            raise InvalidInput(f"{target} is the file being imported. Give the checkpoint another name.")
        if not force:
            raise InvalidInput(f"{target} exists already. Choose another name, or replace it with --force.")


def _live_buffer(address: str) -> Buffer:
    from shm_replay.datasets.minari import places

    try:
        buffer = attach(address)
    except (InvalidInput, NotFound) as error:
        if places.is_id(address.removeprefix("./")):
            raise type(error)(
                f"there is no live buffer {address}. To write a Minari dataset, use `shm-replay export`; "
                "to write a new checkpoint, end its name in .npz."
            ) from None
        raise type(error)(
            f"{error} To write a new checkpoint instead, end its name in .npz; for a new folder, in a slash."
        ) from None
    if reason := store_of(buffer).manager_is_gone():
        raise Closed(f"{address} is not live: {reason}. Import into a running buffer, or into a new checkpoint.")
    return buffer
