"""`shm-replay save`: write a checkpoint of a run or of one buffer."""

import os
from dataclasses import asdict
from pathlib import Path

import click

import shm_replay as sr
from shm_replay.cli.reports import json_option, write_json
from shm_replay.cli.wording import examples
from shm_replay.replay.opening import is_folder
from shm_replay.terminal import pretty_bytes, printable

_EXAMPLES = examples(
    "shm-replay save cartpole backup.npz          # all buffers and weights",
    "shm-replay save cartpole/policy_0 steps.npz  # one buffer",
)


@click.command("save", epilog=_EXAMPLES)
@click.argument("source", metavar="RUN[/BUFFER]|FOLDER")
@click.argument("path", type=click.Path(path_type=Path, readable=False))
@json_option
def command(source: str, path: Path, as_json: bool) -> None:
    """Write a checkpoint of a run, of one of its buffers, or of a buffer's folder.

    RUN may be going on, or its manager may have been killed. FOLDER is a buffer on disk. Either is only read. PATH is
    the file to write; one that is there is replaced once the new one is whole.
    """
    progress = os.isatty(2)
    if "/" in source or is_folder(source):
        with sr.Inspector(source) as inspector:
            saved = inspector.save(path, progress=progress)
    else:
        saved = sr.save_run(source, path, progress=progress)
    if as_json:
        write_json({"source": source, "path": str(path), **asdict(saved)})
        return
    click.echo(printable(f"Saved {saved.steps:,} steps of {source} to {path} ({pretty_bytes(saved.bytes)})."))
    if saved.overwritten:
        click.echo(f"{saved.overwritten:,} more were overwritten before they could be copied.")
