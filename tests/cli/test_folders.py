"""Buffers on disk, in the launcher and in the commands."""

import json
import os
import shutil

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.launch.config.resume import check_start
from shm_replay.launch.config.run_plan import load_plan
from tests.backings import unchanged
from tests.debug.looking import call
from tests.rows import X

from .project import wait_until
from .test_run_checkpoints import adding

MAIN = {"capacity": 100, "fields": {"x": "int64"}}
ON_DISK = MAIN | {"folder": "replay/main"}


def found_by_the_sampler(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout[result.stdout.index("{") :].splitlines()[0])


def test_a_killed_run_resumes_in_place_and_checkpoints_leave_the_folder_out(project):
    project.configure([adding(5, stay=True)], buffers={"main": ON_DISK, "small": MAIN}, checkpoint={})
    launcher = project.start()
    project.pids(1)
    launcher.kill()
    project.finish(launcher)
    folder = project.folder / "replay/main"
    wait_until(lambda: sr.Inspector(folder).stats()["stored"] == 5)
    assert project.call("clean", project.name).returncode == 0
    assert "holds an earlier run's buffer" in project.call().stderr

    project.configure([adding(3)], buffers={"main": ON_DISK | {"min_size": 2}, "small": MAIN}, checkpoint={})
    inode = (folder / "rows").stat().st_ino
    result = project.call("run", project.config, "--auto-resume")
    assert found_by_the_sampler(result) == {"rows": [0, 1, 2, 3, 4], "capacity": 100, "w": None}
    for words in ("there is no checkpoint, so the weights", "resumed at 5 steps", "8 steps flushed in their folders"):
        assert words in result.stderr
    with pytest.raises(sr.NotFound, match='buffers are: "small"'):
        sr.Inspector(project.folder / "runs" / project.name / "checkpoint.npz", name="main")
    result = project.call("run", project.config, "--resume")
    assert found_by_the_sampler(result) == {"rows": list(range(8)), "capacity": 100, "w": [8]}
    assert (folder / "rows").stat().st_ino == inode


@pytest.mark.slow
def test_a_buffer_moves_from_a_checkpoint_into_a_folder(project):
    project.configure([adding(2)], checkpoint={})
    assert project.call().returncode == 0
    project.configure([adding(1)], buffers={"main": ON_DISK}, checkpoint={})
    assert found_by_the_sampler(project.call("run", project.config, "--resume"))["rows"] == [0, 1]
    assert sr.Inspector(project.folder / "replay/main").rows()["x"].tolist() == [0, 1, 2]
    shutil.rmtree(project.folder / "replay")
    assert "Nor does" in project.call("run", project.config, "--resume").stderr


def test_a_folder_that_never_had_a_row_is_not_in_the_next_runs_way(project):
    with sr.Manager() as manager:
        manager.create("main", {"other": sr.Field("bool")}, capacity=3, folder=project.folder / "replay/main")
    project.configure([adding(2)], buffers={"main": ON_DISK})
    assert found_by_the_sampler(project.call())["capacity"] == 100


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sr.Manager() as manager:
        manager.create("main", X, capacity=100, folder="replay/main").writer().extend(x=range(6))
    return "replay/main"


def plan_of(**buffers):
    return load_plan({"name": "folders", "buffers": buffers, "samplers": [{"target": lambda context: None}]})


@pytest.mark.parametrize(
    ("buffers", "words"),
    [
        ({"main": ON_DISK | {"capacity": 50}}, "capacity: is 50 here, but 100 in the folder"),
        ({"main": ON_DISK | {"fields": {"x": "int32"}}}, "in the folder"),
        ({"main": ON_DISK | {"priority": {}}}, "priority: the trees"),
        ({"main": ON_DISK | {"annotations": {"v": "float32"}}}, 'no room for "v"'),
        ({"main": ON_DISK, "other": MAIN | {"folder": "unmounted"}}, "unmounted holds no buffer"),
        ({"main": ON_DISK, "other": ON_DISK}, 'would also hold the buffer "other"'),
        ({"main": MAIN | {"folder": "runs"}}, "would also hold the run's other files"),
        ({"main": MAIN | {"folder": "replay"}}, "is not empty"),
        ({"main": MAIN | {"folder": "/proc/x"}}, "cannot be trusted"),
    ],
)
def test_a_config_that_does_not_fit_its_folders_is_refused(folder, buffers, words):
    with unchanged(folder), pytest.raises(sr.InvalidInput, match=words):
        check_start(plan_of(**buffers), resume="auto")


def test_a_quality_in_a_config_and_a_field_of_that_name():
    fields = {
        "cam": {"dtype": "uint8", "shape": [8, 8, 3], "compress": "jpeg", "quality": 70},
        "a": {"quality": "int8"},
    }
    planned = plan_of(main=MAIN | {"fields": fields}).buffers[0].fields
    assert (planned["cam"].quality, planned["a"]) == (70, {"quality": sr.Field("int8")})


def test_commands_read_a_folder_in_place(folder):
    with unchanged(folder):
        (listed,) = json.loads(call("ls", folder, "--json").stdout)["runs"]
        assert (listed["state"], listed["buffers"][0]["stored"]) == ("folder", 6)
        assert listed["buffers"][0]["disk_bytes"] == sum(
            os.path.getsize(f"{folder}/{name}") for name in ("state", "rows")
        )
        assert json.loads(call("show", folder, "--json").stdout)["fields"]["x"]["max"] == 5
        assert json.loads(call("tail", folder, "-n", 1, "--json").stdout)["fields"] == {"x": 5}
        assert "no damage" in call("check", folder).stdout
        assert "Would remove 2 steps" in call("remove", folder, "--where", "x=4:", "--dry-run").stdout
        call("export", folder, "steps.npz"), call("save", folder, "saved.npz")
    assert np.load("steps.npz")["x"].tolist() == sr.Inspector("saved.npz").rows()["x"].tolist() == list(range(6))


@pytest.mark.parametrize("is_live", [False, True])
def test_import_and_remove_change_a_folder(folder, manager, is_live):
    if is_live:
        manager.open("live", folder)
        assert f"in use as {manager.name}/live" in " ".join(call("ls", folder).stdout.split())
        assert "of disk in" in " ".join(call("ls", manager.name).stdout.split())
    np.savez("more.npz", x=[6, 7])
    call("import", "more.npz", folder), call("remove", folder, "--where", "x=:3")
    assert sr.Inspector(folder).rows()["x"].tolist() == [4, 5, 6, 7]


def test_import_makes_a_folder_or_leaves_none(folder):
    np.savez("steps.npz", x=[1, 2, 3])
    call("import", "steps.npz", "small/", "--capacity", 2, status=1)
    assert not os.listdir("small")
    call("import", "steps.npz", "new/", "--capacity", 10)
    assert sr.Inspector("new").rows()["x"].tolist() == [1, 2, 3]
