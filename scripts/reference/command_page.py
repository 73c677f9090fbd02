"""The page of the commands, from their help."""

import inspect
import re
from collections.abc import Iterator

import click

from scripts.reference.markdown import document, escaped, table
from shm_replay.cli import main


def _option(option: click.Option) -> list[str]:
    if isinstance(option.type, click.Choice):
        value, choices = "", " One of " + ", ".join(f"`{choice}`" for choice in option.type.choices) + "."
    else:
        value, choices = "" if option.is_flag else f" {option.metavar or option.type.name.split()[0].upper()}", ""
    default = f" By default {option.default}." if option.show_default else ""
    flags = ", ".join(f"`{flag}{value}`" for flag in option.opts + option.secondary_opts)
    return [flags, escaped(f"{option.help}{choices}{default}")]


def _blocks(name: str, command: click.Command) -> Iterator[str]:
    yield f"## {name}"
    yield f"```text\nshm-replay {name} {' '.join(command.collect_usage_pieces(click.Context(command)))}\n```"
    yield from map(escaped, inspect.cleandoc(command.help or "").split("\n\n"))
    yield from table(
        ["Option", "Meaning"], [_option(each) for each in command.params if isinstance(each, click.Option)]
    )
    yield "\n".join(["```console", *re.findall(r"shm-replay .*", command.epilog or ""), "```"])


def page() -> str:
    context = click.Context(main)
    names = main.list_commands(context)
    return document(
        "Commands",
        "This is what `shm-replay COMMAND --help` prints. [Command line](../command-line.md) shows them at work.",
        " · ".join(f"[{name}](#{name})" for name in names),
        *(block for name in names for block in _blocks(name, main.get_command(context, name))),
    )
