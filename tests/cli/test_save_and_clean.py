"""`shm-replay save` and `shm-replay clean`."""

import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import shm_replay as sr
from shm_replay.cli import main

from .project import COMMAND, PATIENCE, ROOT

DIE = """
import os, sys, shm_replay as sr
manager = sr.Manager(sys.argv[1])
manager.create("main", {"x": sr.Field("int64")}, capacity=10).writer().extend(x=[1, 2, 3])
os.kill(os.getpid(), 9)
"""
CLEAN_ALL = f"""
import os, subprocess, sys, shm_replay as sr
for name in ("first", "second"):
    subprocess.run([sys.executable, "-c", {DIE!r}, name])
with sr.Manager("live"):
    for _ in range(2):
        subprocess.run({[*COMMAND, "clean"]}, check=True)
    print([name.rpartition(".")[2] for name in os.listdir("/dev/shm")])
"""


def call(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def live(manager):
    for name in ("a", "b"):
        with manager.create(name, {"x": sr.Field("int64")}, capacity=10).writer() as writer:
            writer.extend(x=[1, 2, 3])
    manager.create_weights("policy").publish({"w": np.ones(2)})
    return manager.name


@pytest.fixture
def dead(project):
    subprocess.run([sys.executable, "-c", DIE, project.name], cwd=ROOT, timeout=PATIENCE)
    return project.name


def test_save_a_live_run_or_one_buffer(live, tmp_path):
    assert call("save", live, tmp_path / "all.npz").output.startswith(f"Saved 6 steps of {live} to ")
    assert call("save", f"{live}/b", tmp_path / "one.npz").output.startswith(f"Saved 3 steps of {live}/b to ")
    with sr.Manager() as manager:
        assert (len(manager.load("a", tmp_path / "all.npz")), len(manager.load("b", tmp_path / "one.npz"))) == (3, 3)
        assert manager.load_weights("policy", tmp_path / "all.npz").latest()["w"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("source", "path", "words"),
    [("{}-not", "out.npz", "there is no run"), ("{}/c", "out.npz", '"a", "b"'), ("{}", "", "folder")],
)
def test_save_refuses(live, tmp_path, source, path, words):
    result = call("save", source.format(live), tmp_path / path)
    assert result.exit_code == 1
    assert words in result.output
    assert not list(tmp_path.iterdir())


def test_save_shows_a_bar_on_a_terminal(project, live):
    status, shown = project.call_on_terminal("save", live, "out.npz")
    assert status == 0
    assert "━" in shown
    assert "Saved 6 steps" in shown


def test_clean_removes_a_dead_run_and_never_a_live_one(project, dead, live):
    before = project.segments()
    assert call("clean", "--dry-run", dead).output.startswith(f"Would remove {dead} (")
    unknown = call("clean", dead, f"{dead}-not")
    assert (unknown.exit_code, project.segments()) == (1, before)
    result = call("clean", dead, live, dead)
    assert (result.exit_code, project.segments()) == (1, [])
    assert f"Removed {dead} (" in result.output
    assert f'left alone: "{live}"' in result.output
    assert len(sr.attach(f"{live}/a")) == 3


def test_clean_without_names():
    """In a /dev/shm of its own, since other dead runs on this machine are not this test's to remove."""
    command = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs /dev/shm && exec "$@"', "-"]
    if subprocess.run([*command, "true"], capture_output=True, timeout=PATIENCE).returncode:
        pytest.skip("mount namespaces are not allowed here")
    command += [sys.executable, "-c", CLEAN_ALL]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert [line.partition(" (")[0] for line in done.stdout.splitlines()] == [
        "Removed first",
        "Removed second",
        "Alive, and left alone: live.",
        "There are no dead runs.",
        "Alive, and left alone: live.",
        "['live']",
    ], done.stderr
