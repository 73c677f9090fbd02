"""`shm-replay init`: write the starter project."""

import shlex
from pathlib import Path

import click

from shm_replay.cli.wording import examples
from shm_replay.terminal import printable

_EXAMPLES = examples(
    "shm-replay init my_agent           # a new project",
    "shm-replay init my_agent --schema  # after upgrading shm_replay",
)


@click.command("init", epilog=_EXAMPLES)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--schema", is_flag=True, help="Write only the schema, replacing the one in DIR.")
def command(folder: Path, schema: bool) -> None:
    """Write a starter to edit: a CartPole agent and its config.

    DIR is created if need be. It gets config.yaml, agent.py (a DQN in numpy) and config.schema.json, with which
    editors complete and check the config. Without --schema, nothing in it is overwritten.
    """
    from shm_replay.launch.scaffold import write_schema, write_starter

    if schema:
        path = write_schema(folder)
        click.echo(printable(f"Wrote {path}. Editors use it for a config beside it that has the line:"))
        click.echo(f"  # yaml-language-server: $schema=./{path.name}")
        return
    config, agent, for_editors = write_starter(folder)
    click.echo(printable(f"Wrote {config}, {agent} and {for_editors}. To train:"))
    click.echo(printable(f"  shm-replay run {shlex.quote(str(config))}"))
