"""The README's scripts, in a small copy of the repository whose Python only records how it was called."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
PYTHON = f"""\
#!/bin/sh
case "$*" in
    *sysconfig*)
        [ -n "$HEADERS" ] || exec '{sys.executable}' "$@"
        printf '3.11\\ncc\\n%s\\n' "$HEADERS" ;;
    *abiflags*) [ -z "$FREE_THREADED" ] ;;
    *ensurepip*) [ -z "$NO_VENV" ] ;;
    "-m venv .venv") mkdir -p .venv/bin && cp "$0" .venv/bin/python ;;
    "-m pip install"*) echo "$*" >> installs && [ -z "$PIP_FAILS" ] && touch shm_replay/core.so ;;
    *pytest* | *shm_replay*) printf '%s\\n' "$@" ;;
esac
"""


@pytest.fixture
def repo(tmp_path):
    repo = tmp_path / "a repo"
    shutil.copytree(SCRIPTS, repo / "scripts")
    for name in (
        "setup.py",
        "setup.cfg",
        "third_party/lz4/lz4.c",
        "pyproject.toml",
        "shm_replay/ring.h",
        "configs/c.yaml",
        "installs",
    ):
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).touch()
    (repo / "python").write_text(PYTHON)
    (repo / "python").chmod(0o755)
    return repo


def call(repo, script, *arguments, **environment):
    return subprocess.run(
        [repo / "scripts" / script, *arguments],
        cwd=repo.parent,
        env=os.environ | {"PYTHON": str(repo / "python")} | environment,
        capture_output=True,
        text=True,
        timeout=60,
    )


def installs(repo):
    return [line.split()[-1] for line in (repo / "installs").read_text().splitlines()]


def test_arguments_are_passed_on_from_any_folder(repo):
    launched = call(repo, "launch.sh", "configs/c.yaml", "--set", "a=b c").stdout.splitlines()
    assert launched[-4:] == ["run", str(repo / "configs/c.yaml"), "--set", "a=b c"]
    tested = call(repo, "test.sh", "-k", "a or b", "--all").stdout.splitlines()
    assert (tested[:2], tested[-2:]) == (["-m", "pytest"], ["-k", "a or b"])


def test_it_installs_only_when_something_changed(repo):
    for script in ("launch.sh", "launch.sh", "test.sh", "test.sh", "launch.sh"):
        assert call(repo, script).returncode == 0
    assert "several GB" in call(repo, "test.sh", "--all").stderr
    call(repo, "test.sh")
    assert installs(repo) == [".", ".[test]", ".[dev]"]
    (repo / "shm_replay/ring.h").write_text("changed")
    call(repo, "launch.sh")
    (repo / "setup.cfg").write_text("changed")
    call(repo, "launch.sh")
    (repo / "shm_replay/core.so").unlink()
    call(repo, "launch.sh")
    assert len(installs(repo)) == 6


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"PYTHON": "no-such-python"}, "Python 3.11 or later"),
        ({"CC": "no-such-compiler"}, "apt install build-essential"),
        ({"HEADERS": "/no/such/folder"}, "apt install python3.11-dev"),
        ({"FREE_THREADED": "1"}, "does not support free-threaded Python"),
        ({"NO_VENV": "1"}, "-venv"),
        ({"PIP_FAILS": "1"}, "pip could not install"),
    ],
)
def test_what_is_missing_is_named_and_the_next_try_works(repo, environment, words):
    result = call(repo, "launch.sh", **environment)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr
    assert call(repo, "launch.sh").returncode == 0
    assert (repo / "shm_replay/core.so").exists()
