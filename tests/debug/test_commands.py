"""`show`, `tail`, `check` and `plot`."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.debug import plots
from shm_replay.debug.statistics import finished_episodes
from shm_replay.replay.read import listing
from tests.debug.looking import call, filled, memory_of, steps
from tests.effort import need
from tests.processes import PATIENCE, eventually
from tests.rows import X


def lines(*arguments):
    """Parsed strictly: NaN is no JSON."""
    return [json.loads(line, parse_constant=pytest.fail) for line in call(*arguments, "--json").stdout.splitlines()]


def test_every_command_reports_and_changes_no_byte(manager, tmp_path):
    need("matplotlib")
    rows = steps(400)
    rows["reward"][-1] = np.nan
    buffer, ids = filled(manager, rows, priority=1 + np.arange(400) % 399)
    buffer.save(tmp_path / "b.npz")
    with memory_of(buffer) as memory:
        before = memory[:]
        for source in (buffer.address, manager.name, tmp_path / "b.npz"):
            (report,) = lines("show", source)
            assert (report["stats"]["stored"], report["settings"]["capacity"]) == (400, 2000)
            assert report["fields"]["reward"]["nan"] == 1
            assert "float32[3] next" in call("show", source).stdout
            assert [row["id"] for row in lines("show", source, "--id", ids[9], "--id", ids[2])] == [ids[9], ids[2]]
            assert [row["step"] for row in lines("show", source, "--episode", ids[25])] == list(range(20))
            assert [row["priority"] for row in lines("show", source, "--highest", 2)] == [399, 398]
            assert lines("tail", source, "-n", 1, "--fields", "reward")[0]["fields"] == {"reward": "nan"}
            assert len(call("tail", source).stdout.splitlines()) == 11
            assert not lines("check", source)[0]["damaged"]
        call("plot", buffer.address, tmp_path / "all.png")
        call("plot", buffer.address, tmp_path / "one.png", "--episode", ids[0])
        assert memory[:] == before
    assert len(lines("tail", tmp_path / "b.npz", "-f", "-n", 3)) == 3
    assert {path.read_bytes()[:4] for path in tmp_path.glob("*.png")} == {b"\x89PNG"}


def test_bad_input_lists_what_exists(manager, tmp_path):
    buffer, ids = filled(manager)
    plain, picture = manager.create("plain", X, capacity=4), tmp_path / "p.png"
    manager.save(saved := tmp_path / "run.npz")
    for arguments, expected in [
        (("show", f"{manager.name}x/b"), f'"{manager.name}"'),
        (("check", f"{manager.name}x"), f'"{manager.name}"'),
        (("tail", f"{manager.name}/c"), '"b", "plain"'),
        (("tail", manager.name), '"b", "plain". Choose one'),
        (("show", saved, "--name", "c"), '"b", "plain"'),
        (("show", tmp_path / "none.npz"), "no checkpoint"),
        (("tail", buffer.address, "--fields", "rewrd"), 'Did you mean "reward"'),
        (("show", buffer.address, "--fields", "rewrd"), 'Did you mean "reward"'),
        (("plot", buffer.address, picture, "--field", "rewrd"), 'Did you mean "reward"'),
        (("show", buffer.address, "--id", 0), f"ids from {ids[0]} to {ids[-1]}"),
        (("show", buffer.address, "--episode", -5), str(ids[-20])),
        (("show", buffer.address, "--highest", 1, "--priority", "x"), '"default"'),
        (("show", plain.address, "--episode", 4), "episodic=True"),
        (("show", plain.address, "--highest", 4), "uniform"),
        (("check", plain.address, "--watch", "nan"), "--watch must be"),
        (("plot", buffer.address, tmp_path / "p.pdf"), "End it in .png"),
        (("plot", buffer.address, saved / "p.png"), "p.png"),
    ]:
        assert expected in call(*arguments, status=1).output, arguments
    assert list(tmp_path.iterdir()) == [saved]
    call("show", buffer.address, "--id", 1, "--highest", 1, status=2)
    assert len(lines("check", saved)[0]["buffers"]) == 2


def test_names_are_text_and_lines_fit_the_terminal(manager, tmp_path):
    need("matplotlib")
    name = "\x1b[2J[red]$\\x{$"
    buffer = manager.create("b", {name: sr.Field("float32", 4), "z": sr.Field("complex64")}, capacity=200)
    buffer.writer().extend({name: np.full((200, 4), np.inf), "z": np.arange(200) * 1j})
    for command in ("show", "tail", "check"):
        text = call(command, buffer.address, env={"COLUMNS": "30"}).stdout
        assert max(map(len, text.splitlines())) <= 30
        assert "\\x1b[2J[red]" in call(command, buffer.address).stdout
        assert "\x1b" not in text + call(command, buffer.address, "--json").stdout
    call("plot", buffer.address, tmp_path / "p.png", "--field", name)


@pytest.mark.parametrize("ending", ["run", "pipe"])
def test_following_ends_cleanly(manager, ending):
    buffer = manager.create("b", X, capacity=10)
    writer = buffer.writer()
    writer.add(x=7)
    command = [sys.executable, "-m", "shm_replay", "tail", "-f", "--json", buffer.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert json.loads(process.stdout.readline())["fields"] == {"x": 7}
            if ending == "pipe":
                process.stdout.close()
                eventually(lambda: writer.add(x=1) and process.poll() is not None)
                assert not process.stderr.read()
                return
            writer.extend(x=np.arange(1000))
            manager.close()
            rows = [json.loads(line) for line in process.communicate(timeout=PATIENCE)[0].splitlines()]
            assert process.returncode == 0
            assert sum(row.get("missed", 1) for row in rows) == 1000
        finally:
            process.kill()


def test_private_memory_does_not_grow_with_the_buffer(manager):
    buffer = manager.create("b", {"x": sr.Field("uint8")}, capacity=1_500_000, priority=sr.Prioritized())
    buffer.writer().extend(x=np.zeros(1_500_000, np.uint8))
    view = sr.Inspector(buffer)
    tracemalloc.start()
    try:
        view.tail(), view.describe(), view.check(watch=0), view.highest(), view.sample(8)
        assert tracemalloc.get_traced_memory()[1] < 8 * buffer.capacity  # less than the ids alone
    finally:
        tracemalloc.stop()


def test_returns_are_those_of_whole_finished_episodes(manager, monkeypatch):
    monkeypatch.setattr(listing, "PIECE_SLOTS", 7)
    rows = steps(110)
    store = sr.Inspector(filled(manager, rows, capacity=100)[0])._viewed
    returns = np.concatenate([each.returns for each in finished_episodes(store, "reward")])
    assert returns == pytest.approx(rows["reward"][20:100].reshape(4, 20).sum(axis=1), abs=1e-5)


@pytest.mark.parametrize("shape", [(8, 6), (8, 6, 3), (4, 8, 6)])
def test_an_episode_of_images_is_shown_as_frames(manager, shape):
    buffer = manager.create("b", {"obs": sr.Field("uint8", shape)}, capacity=8, episodic=True)
    assert len(plots.overview(buffer._store, None, 0).axes) == 4
    ids = buffer.writer().extend(obs=np.ones((3, *shape)), terminated=[0, 0, 1], truncated=[0, 0, 0])
    figure = plots.episode(buffer._store, int(ids[1]), None)
    assert [axes.images[0].get_array().shape[:2] for axes in figure.axes] == [(8, 6)] * 3
