"""The `shm-replay` command. Each subcommand is a file here that defines `command`. None of it is public."""

import importlib
import sys
from typing import Any

import click

from shm_replay import __version__
from shm_replay.errors import ReplayError
from shm_replay.shm.shortages import explaining_shortages
from shm_replay.terminal import printable

# A command's file imports what is slow inside its function, because --help loads them all.
_BY_PURPOSE = {
    "Train": ("init", "run"),
    "Watch": ("ls", "top"),
    "Look at the data": ("tail", "show", "check", "plot"),
    "Keep, move and remove data": ("save", "import", "export", "remove", "clean"),
}
_COMMANDS = [name for names in _BY_PURPOSE.values() for name in names]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name  # a keyword cannot name a module
        command: click.Command = importlib.import_module(f"{__name__}.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """By purpose, and each with its whole first sentence, which click would cut short."""
        width = max(map(len, _COMMANDS))
        for purpose, names in _BY_PURPOSE.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(purpose):
                formatter.write_dl(
                    [(name.ljust(width), command.get_short_help_str(sys.maxsize)) for name, command in commands.items()]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with explaining_shortages("finish the command"):
                return super().invoke(ctx)
        except ReplayError as error:
            raise click.ClickException(printable(str(error), lines=True)) from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(
    "shm-replay",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="`shm-replay COMMAND --help` explains a command, with examples.",
)
@click.version_option(__version__, prog_name="shm-replay")
def main() -> None:
    """Prioritized experience replay in shared memory, for reinforcement learning on all the cores of one machine.

    A run is a named set of buffers, which samplers fill and learners draw from. Start one from a config, or with
    sr.Manager in your own Python; the commands that watch and read work on both.

    \b
    To begin:
      shm-replay init my_agent             # write an agent and its config
      shm-replay run my_agent/config.yaml  # train it
      shm-replay top                       # watch, from a second terminal
    """
