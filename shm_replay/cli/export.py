"""`shm-replay export`: a buffer or a checkpoint into a data file."""

import sys
from typing import Literal

import click

from shm_replay.cli.looking import split_names
from shm_replay.cli.reports import json_option, write_json
from shm_replay.cli.source_argument import source_argument
from shm_replay.cli.wording import examples
from shm_replay.terminal import printable

_EXAMPLES = examples(
    "shm-replay export cartpole/policy_0 steps.npz",
    "shm-replay export checkpoint.npz steps.tsv --columns obs,reward",
    "shm-replay export cartpole/policy_0 cartpole/mine-v0 --like CartPole-v1",
    "shm-replay export door.npz ./copy-v0 --like D4RL/door/human-v2",
)


@click.command("export", epilog=_EXAMPLES)
@source_argument
@click.argument("file")
@click.option("--name", help="Which buffer of a checkpoint that has several.")
@click.option("--format", type=click.Choice(["npz", "text", "minari"]), help="By default, as the name of FILE says.")
@click.option("--columns", metavar="NAME,...", callback=split_names, help="Only these columns, in this order.")
@click.option("--header/--no-header", default=None, help="By default text has one unless its columns are standard.")
@click.option("--like", metavar="DATASET|ENV", help="Minari: take the spaces and metadata from here.")
@json_option
def command(
    source: str,
    file: str,
    name: str | None,
    format: Literal["npz", "text", "minari"] | None,
    columns: list[str] | None,
    header: bool | None,
    like: str | None,
    as_json: bool,
) -> None:
    """Write steps to an .npz, text or a Minari dataset.

    SOURCE is a live or dead buffer, as RUN/BUFFER, a checkpoint or a buffer's folder.

    FILE ends in .npz, .tsv or .txt, or like -v0 for
    a new Minari dataset: an id, which goes among Minari's local datasets, or a folder such as ./copy-v0.
    """
    from shm_replay.datasets import export_file
    from shm_replay.datasets.exporting import format_of
    from shm_replay.datasets.minari.places import folder_of

    steps = export_file(
        source, file, name=name, format=format, columns=columns, header=header, like=like, progress=sys.stderr.isatty()
    )
    path = str(folder_of(file)) if format_of(file, format) == "minari" else file
    if as_json:
        write_json({"source": source, "path": path, "steps": steps})
        return
    click.echo(printable(f"Exported {steps:,} step{'s' * (steps != 1)} to {path}."))
