"""The SOURCE of the commands that read a buffer."""

import os

import click

from shm_replay.errors import InvalidInput
from shm_replay.shm import names
from shm_replay.shm.folder import holds_buffer


def _refuse_minari(_context: click.Context, _argument: click.Parameter, source: str) -> str:
    """A dataset's id looks like RUN/BUFFER, and would be reported as a run that has vanished."""
    if os.path.isfile(source) or holds_buffer(source) or source.partition("/")[0] in names.runs():
        return source
    from shm_replay.datasets.minari import places

    if places.ends_as_an_id(source) and places.find(source):
        raise InvalidInput(
            f"{source} is a Minari dataset, but this command reads a run or a checkpoint. "
            f"Make a checkpoint of it with `shm-replay import {source} new.npz`."
        )
    return source


source_argument = click.argument("source", callback=_refuse_minari)
