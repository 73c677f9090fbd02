"""The command as a whole, and its help."""

import re
import shlex
from importlib import metadata
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from shm_replay.cli import main
from shm_replay.launch.config.run_plan import load_plan
from shm_replay.launch.starter import agent

ROOT = click.Context(main)
COMMANDS = {name: main.get_command(ROOT, name) for name in main.list_commands(ROOT)}


def help_of(*command):
    result = CliRunner().invoke(main, [*command, "--help"], terminal_width=78)
    assert result.exit_code == 0
    return result.output


def examples_in(text):
    """Each example, parsed by its command: the command's name and its parameters."""
    lines = [shlex.split(line, comments=True) for line in re.findall(r"^    shm-replay (.+)", text, re.MULTILINE)]
    return [(name, COMMANDS[name].make_context(name, arguments).params) for name, *arguments in lines]


def test_help_lists_the_commands_without_importing_what_they_need(project):
    result = project.call("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert re.search(r"Train:\n +init .*\n +run ", result.stdout)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"gymnasium", "matplotlib", "minari", "multiprocess", "pydantic", "rich", "torch", "yaml"}


def test_help_says_how_to_begin_and_what_each_command_does():
    text = help_of()
    assert [name for name, _ in examples_in(text)] == ["init", "run", "top"]
    for name, command in COMMANDS.items():
        summary = command.help.split("\n\n")[0]
        assert " ".join([name, *summary.split()]) in " ".join(text.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_examples_that_parse(name):
    assert [each for each, _ in examples_in(help_of(name))].count(name) >= 2


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_explains_every_argument_and_option(name):
    command, text = COMMANDS[name], help_of(name)
    assert all(option.help for option in command.params if isinstance(option, click.Option))
    arguments = set(re.findall("[A-Z]{2,}", text.splitlines()[0])) - {"OPTIONS", "BUFFER"}
    assert arguments <= set(re.findall("[A-Z]{2,}", command.help))
    assert max(map(len, text.splitlines())) <= 80


def test_the_settings_in_the_examples_are_the_starters():
    overrides = [each for _, parameters in examples_in(help_of("run")) for each in parameters["overrides"]]
    assert load_plan(Path(agent.__file__).with_name("config.yaml"), overrides).settings.checkpoint.seconds == 60


def test_version(project):
    assert project.call("--version").stdout == f"shm-replay, version {metadata.version('shm_replay')}\n"


def test_an_unknown_command(project):
    result = project.call("rnu")
    assert result.returncode == 2
    assert "No such command" in result.stderr
