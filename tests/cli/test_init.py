"""`shm-replay init`, and the project that it writes."""

import json
import re

import pytest
from click.testing import CliRunner

from shm_replay.cli import main
from shm_replay.launch.config.json_schema import config_schema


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


def test_the_config_leads_editors_to_its_schema(tmp_path):
    assert CliRunner().invoke(main, ["init", str(tmp_path)]).exit_code == 0
    [target] = re.findall(r"^# yaml-language-server: \$schema=(.+)", (tmp_path / "config.yaml").read_text())
    assert json.loads((tmp_path / target).read_text()) == config_schema()


def test_the_schema_can_be_written_again_alone(tmp_path):
    for name in ("config.yaml", "config.schema.json"):
        (tmp_path / name).write_text("old")
    assert CliRunner().invoke(main, ["init", str(tmp_path), "--schema"]).exit_code == 0
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert json.loads(files.pop("config.schema.json")) == config_schema()
    assert files == {"config.yaml": "old"}


@pytest.mark.parametrize("name", ["config.yaml", "agent.py", "config.schema.json"])
def test_nothing_is_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = CliRunner().invoke(main, ["init", str(tmp_path)])
    assert result.exit_code == 1
    assert f"{name} already exists" in result.output
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.parametrize("options", [[], ["--schema"]])
def test_a_file_in_the_folders_place(tmp_path, options):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(main, ["init", str(tmp_path / "file"), *options])
    assert result.exit_code == 1
    assert "it is a file" in result.output
