"""The command as a whole."""

import re


def test_help_lists_the_commands_without_importing_what_they_need(project):
    result = project.call("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert re.search(r"init .*\n +run ", result.stdout)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"gymnasium", "multiprocess", "pydantic", "rich", "yaml"}


def test_an_unknown_command(project):
    result = project.call("rnu")
    assert result.returncode == 2
    assert "No such command" in result.stderr
