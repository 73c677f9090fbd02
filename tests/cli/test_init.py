"""`shm-replay init`, and the project that it writes."""

import re

import pytest
from click.testing import CliRunner

from shm_replay.cli import main


@pytest.mark.parametrize(
    "overrides",
    [["learners.0.args.solved=30"], ["stop.seconds=0.01"]],
    ids=["solved", "stopped before any learning"],
)
def test_the_starter_runs_and_ends_with_its_greedy_return(project, overrides):
    assert project.call("init", "new/folder").returncode == 0
    options = [f"--set={each}" for each in [f"name={project.name}", "stop.grace=50", *overrides]]
    result = project.call("run", "new/folder/config.yaml", *options)
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"greedy return: [\d.]+\n", result.stdout)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "agent.py").write_text("mine")
    result = CliRunner().invoke(main, ["init", str(tmp_path)])
    assert result.exit_code == 1
    assert "agent.py already exists" in result.output
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"agent.py": "mine"}


def test_a_file_in_the_folders_place(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(main, ["init", str(tmp_path / "file")])
    assert result.exit_code == 1
    assert "it is a file" in result.output
