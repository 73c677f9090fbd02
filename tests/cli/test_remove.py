"""`shm-replay remove`, and `show --where`."""

import json

import pytest

import shm_replay as sr
from tests.debug.looking import call
from tests.rows import STEP, play


@pytest.fixture
def run(manager):
    buffer = manager.create("arm", STEP, capacity=50, episodic=True)
    writer = buffer.writer()
    return buffer, [play(writer, range(start, start + 4), rewards=[0, 0.5, start]) for start in (0, 10, 20)]


@pytest.mark.parametrize(
    ("arguments", "gone"),
    [
        (lambda ids: ["--id", ids[0][1], "--id", ids[2][0]], [1, 20]),
        (lambda ids: ["--episode", ids[1][2]], [10, 11, 12]),
        (lambda ids: ["--episode", ids[1][0], "--where", "reward=0.5"], [11]),
        (lambda _: ["--where", "reward=15:", "--episodes"], [20, 21, 22]),
        (lambda _: ["--where", "terminated=TRUE", "--where", "action = -12:0"], [2, 12]),
        (lambda _: ["--where", "obs=:-1"], []),
        (lambda _: ["--all"], [0, 1, 2, 10, 11, 12, 20, 21, 22]),
    ],
)
def test_a_dry_run_counts_what_the_real_one_removes(run, arguments, gone):
    buffer, arguments = run[0], arguments(run[1])
    before = sr.Inspector(buffer).rows(fields="obs")["obs"].tolist()
    if not {"--episodes", "--all"} & set(arguments):
        shown = call("show", buffer.address, *arguments, "--json").stdout.splitlines()
        assert [json.loads(line)["fields"]["obs"] for line in shown] == gone
    assert call("remove", buffer.address, *arguments, "--dry-run").stdout.startswith(f"Would remove {len(gone)} step")
    assert len(buffer) == 9
    report = json.loads(call("remove", buffer.address.split("/")[0], *arguments, "--json").stdout)
    assert report == {"buffer": buffer.address, "steps": len(gone), "dry_run": False}
    assert sr.Inspector(buffer).rows(fields="obs")["obs"].tolist() == [obs for obs in before if obs not in gone]
    assert (f"removed {len(gone)}" in call("show", buffer.address).stdout) == bool(gone)


def test_mistakes_remove_nothing(run, tmp_path):
    buffer, ids = run
    for arguments, status, words in [
        ([], 2, "Choose the steps"),
        (["--all", "--id", ids[0][0]], 2, "--all alone"),
        (["--where", "reward"], 2, "expected NAME=VALUE"),
        (["--where", "reward>=1"], 2, "NAME=LOW:HIGH"),
        (["--where", "reward=high"], 2, "neither a number"),
        (["--where", "reward=1", "--where", "reward=2"], 2, "tested twice"),
        (["--where", "reward=2:1"], 1, "empty range"),
        (["--id", ids[0][0], "--id", 999], 1, "999"),
        (["--episode", 999], 1, "999"),
    ]:
        assert words in " ".join(call("remove", buffer.address, *arguments, status=status).output.split())
    buffer.save(tmp_path / "b.npz")
    assert "names a file" in call("remove", tmp_path / "b.npz", "--all", status=1).output
    assert len(buffer) == 9
