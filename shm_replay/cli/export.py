"""`shm-replay export`: a buffer or a checkpoint into a data file."""

import sys
from typing import Literal

import click

from shm_replay.cli.reports import json_option, write_json
from shm_replay.cli.text import printable


@click.command("export")
@click.argument("source")
@click.argument("file")
@click.option("--name", help="Which buffer of a checkpoint that has several.")
@click.option("--format", type=click.Choice(["npz", "text"]), help="By default, as the name of FILE says.")
@click.option("--columns", metavar="NAME,...", help="Only these columns, in this order.")
@click.option("--header/--no-header", default=None, help="By default text has one unless its columns are standard.")
@json_option
def command(
    source: str,
    file: str,
    name: str | None,
    format: Literal["npz", "text"] | None,
    columns: str | None,
    header: bool | None,
    as_json: bool,
) -> None:
    """Write steps to an .npz or a text file, episode by episode.

    SOURCE is a live or dead buffer, as RUN/BUFFER, or a checkpoint. FILE ends in .npz, .tsv or .txt.
    """
    from shm_replay.datasets import export_file

    chosen = None if columns is None else [each.strip() for each in columns.split(",")]
    steps = export_file(
        source, file, name=name, format=format, columns=chosen, header=header, progress=sys.stderr.isatty()
    )
    if as_json:
        write_json({"source": source, "path": file, "steps": steps})
        return
    click.echo(printable(f"Exported {steps:,} step{'s' * (steps != 1)} to {file}."))
