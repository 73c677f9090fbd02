"""The `shm-replay` command. Each subcommand is a file here that defines `command`. None of it is public."""

import importlib
from typing import Any

import click

from shm_replay.cli.text import printable
from shm_replay.errors import ReplayError

# A command's file imports what is slow inside its function, because --help loads them all.
_COMMANDS = ("init", "run", "ls", "top", "tail", "show", "check", "plot", "save", "import", "export", "clean")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name  # a keyword cannot name a module
        command: click.Command = importlib.import_module(f"{__name__}.{module}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ReplayError as error:
            raise click.ClickException(printable(str(error), lines=True)) from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group("shm-replay", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shm_replay", prog_name="shm-replay")
def main() -> None:
    """Experience replay in shared memory, for reinforcement learning on many cores."""
