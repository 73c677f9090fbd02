import json
import subprocess
import sys
import uuid

import pytest
from click.testing import CliRunner

import shm_replay as sr
from shm_replay.cli import main
from shm_replay.datasets.layouts.recognition import LAYOUTS
from tests.datasets.files import CLEAN, ROWS, lists_of, loaded, saved
from tests.datasets.saving import npz


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, CLEAN)

    def invoke(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


def test_a_live_buffer(cli, flat):
    assert cli(f"import steps.tsv {flat.address}") == f"Imported 3 steps into {flat.address}.\n"
    assert cli(f"export {flat.address} out.npz") == "Exported 3 steps to out.npz.\n"
    assert loaded("out.npz") == ROWS


def test_a_new_checkpoint(cli, manager):
    assert "obs: Field('float32', (2,))" in cli("import steps.tsv saved/demos.npz")
    assert lists_of(manager.load("flat", "saved/demos.npz")) == ROWS
    cli("export saved/demos.npz out.npz")
    assert loaded("out.npz") == ROWS
    assert "--force" in cli("import steps.tsv saved/demos.npz", 1)
    cli("import steps.tsv saved/demos.npz --force --episodic --capacity 1e3 --name expert --map weight=-")
    buffer = manager.load("episodic", "saved/demos.npz", source="expert")
    assert (buffer.episodic, buffer.capacity, lists_of(buffer)["priority"]) == (True, 1000, [1, 1, 1])
    assert "the capacity of small.npz is 2." in cli("import steps.tsv small.npz --capacity 2", 1)
    assert "keeps the last 2" in cli("import steps.tsv small.npz --capacity 2 --keep-last")


def test_mistakes(cli, flat, tmp_path):
    saved(tmp_path, CLEAN + "1,2\tx\t1\t3,4\t0\t1\n", "bad.tsv")
    assert "bad.tsv, line 4, column 2" in cli("import bad.tsv new.npz", 1)
    assert "end its name in .npz" in cli("import steps.tsv new", 1)
    assert "new checkpoint" in cli(f"import steps.tsv {flat.address} --episodic", 2)
    assert "OLD=NEW" in cli("import steps.tsv new.npz --map obs", 2)
    assert "--format" in cli(f"export {flat.address} out.csv", 1)
    assert "has no buffer" in cli(f"export {flat.address}x out.npz", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.tsv", "steps.tsv"]


def test_a_dead_run(request):
    run = f"dead-{uuid.uuid4().hex[:8]}"
    script = (
        f"import os, shm_replay as sr; manager = sr.Manager('{run}');"
        "manager.create('b', {'x': sr.Field('int64')}, capacity=9).writer().extend(x=[4, 5]); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=request.config.rootpath)
    try:
        cli = request.getfixturevalue("cli")
        cli(f"export {run}/b out.npz")
        assert loaded("out.npz") == {"x": [4, 5]}
        assert "not live" in cli(f"import out.npz {run}/b", 1)
    finally:
        sr.Manager(run).close()


def test_the_layout_is_told(cli, tmp_path):
    columns = {"obs": [0, 1, 2, 3], "action": [0] * 4, "reward": [1] * 4, "episode": [0, 0, 1, 1]}
    npz(tmp_path / "log.npz", columns)
    assert cli("import log.npz a.npz --episodic").splitlines()[:3] == [
        "Imported 2 steps into a.npz.",
        'Layout d4rl: the next observation is in the following row, and episodes are marked by "episode".',
        "Left out 2 steps: the last of an episode that did not terminate has no next observation.",
    ]
    npz(tmp_path / "log.npz", columns | {"discount": [1] * 4})
    assert "--layout" in cli("import log.npz b.npz --episodic", 1)
    assert not (tmp_path / "b.npz").exists()
    for name in LAYOUTS.keys() - {"imitation"}:
        facts = json.loads(cli(f"import log.npz {name}.npz --layout {name} --json"))
        assert (facts["layout"], facts["left_out"], facts["episodic"]) == (name, 2 * (name == "d4rl"), True)
    assert json.loads(cli("import log.npz plain.npz --json"))["layout"] is None
    assert f"[{'|'.join(LAYOUTS)}]" in cli("import --help")
