"""`shm-replay init`: write the starter project."""

import shlex
from pathlib import Path

import click

from shm_replay.cli.text import printable


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Write a starter to edit: a DQN agent for CartPole and its config.

    DIR is created if need be. Nothing in it is overwritten.
    """
    from shm_replay.launch.scaffold import write_starter

    config, agent = write_starter(folder)
    click.echo(printable(f"Wrote {config} and {agent}. To train:"))
    click.echo(printable(f"  shm-replay run {shlex.quote(str(config))}"))
