"""Whether a run may start, given its config and what an earlier run left on disk."""

import re

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.launch.config.resume import check_start
from shm_replay.launch.config.run_plan import load_plan

CONFIG = """\
name: NAME
buffers:
  main:
    capacity: 100
    fields: {x: int64, y: float32}
    priority: {}
weights: [critic]
samplers: [{target: "shm_replay.launch.starter.agent:collect", args: {env_id: none}}]
checkpoint: {}
"""


@pytest.fixture
def checkpoint(tmp_path, manager):
    manager.create("main", {"x": sr.Field("int64"), "y": sr.Field("float32")}, capacity=10, priority=sr.Prioritized())
    manager.create_weights("critic").publish({"w": np.ones(2)})
    path = tmp_path / "runs" / f"{manager.name}-2" / "checkpoint.npz"
    path.parent.mkdir(parents=True)
    manager.save(path)
    return path


@pytest.fixture
def check(tmp_path, monkeypatch, manager):
    monkeypatch.chdir(tmp_path)

    def check(old="", new="", *, resume=True):
        (tmp_path / "c.yaml").write_text(CONFIG.replace(old, new).replace("NAME", f"{manager.name}-2"))
        check_start(load_plan(tmp_path / "c.yaml"), resume=resume)

    return check


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("priority: {}", "priority: {alpha: 1}\n    min_size: 50"),
        ("x: int64, y: float32", "y: float32, x: int64"),
        ("[critic]", "[critic, actor]"),
        ("priority: {}", "priority: {}\n    annotations: {value: float32}"),
    ],
)
def test_what_may_change(check, checkpoint, old, new):
    check(old, new)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("int64", "int32", 5, "\"x\" is Field('int32') here, but Field('int64') in the checkpoint"),
        (", y: float32", "", 5, '"y" is absent here'),
        ("priority: {}", "priority:", 6, "the trees are none here"),
        ("priority: {}", "priority: {}\n    episodic: true", 7, "is true here, but false"),
        ("  main:", "  other:", 3, 'whose buffers are: "main"'),
        ("  main:", "  other:", 2, 'the buffer "main", which would be lost'),
        ("[critic]", "[]", 7, 'the weights "critic", which would be lost'),
        ("checkpoint: {}", "", 1, "--resume needs to know where the checkpoint is"),
    ],
)
def test_what_may_not(check, checkpoint, old, new, line, words):
    with pytest.raises(sr.InvalidInput, match=rf"c\.yaml:{line}: .*{re.escape(words)}"):
        check(old, new)


def test_a_missing_checkpoint(check, tmp_path):
    with pytest.raises(sr.NotFound, match=r"checkpoint\.npz does not exist\.\n.*leave out --resume"):
        check()
    check(resume=False)
    assert not (tmp_path / "runs").exists()


def test_a_checkpoint_that_was_cut_short(check, checkpoint):
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    with pytest.raises(sr.Damaged, match=r"checkpoint\.npz"):
        check()
    with pytest.raises(sr.InvalidInput, match="would overwrite it"):
        check(resume=False)


def test_a_file_in_the_folders_place(check, tmp_path):
    (tmp_path / "runs").touch()
    with pytest.raises(sr.InvalidInput, match=r"c\.yaml:9: checkpoint\.folder: .*runs is not a folder"):
        check(resume=False)
