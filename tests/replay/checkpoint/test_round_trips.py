"""What a checkpoint keeps."""

import json
import os

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.replay.checkpoint import format
from shm_replay.replay.internal import store_of
from tests import selfchecking
from tests.processes import eventually
from tests.replay.test_concurrency import write_until_told
from tests.rows import EXACT, STEP, X, assert_frequencies, files_of, play


@pytest.fixture
def path(tmp_path):
    return tmp_path / "made/on/demand.npz"


def contents(buffer):
    rows = sr.Inspector(buffer.address).rows()
    return dict(rows), rows.ids, rows.info


def test_everything_comes_back(manager, path, monkeypatch):
    monkeypatch.setattr(format, "BLOCK_BYTES", 1000)
    fields = {
        **STEP,
        "ünï": {"frame": sr.Field("uint8", 500, compress="lz4"), "pair": (sr.Field("float16", pad=np.nan),)},
    }
    buffer = manager.create(
        "b",
        fields,
        capacity=40,
        episodic=True,
        priority={"a": EXACT, "b": sr.Prioritized(starts="episode")},
        min_size=7,
        annotations={"value": sr.Field("float64", 2)},
        compressed_bytes=100_000,
    )
    rng = np.random.default_rng(0)
    with buffer.writer() as writer, buffer.reader(priority="a") as reader:
        for start in range(0, 90, 10):
            more = {"frame": rng.integers(4, size=(6, 500)), "pair": (rng.random(6),)}
            ids = play(writer, range(start, start + 7), priority={"a": rng.random(6), "b": 50 - start / 2}, ünï=more)
            reader.annotate(ids[::2], value=rng.random((3, 2)))
            reader.sample(9, timeout=0) if start else None
    saved = buffer.save(path)
    assert saved == sr.Saved(len(buffer), 0, path.stat().st_size)

    loaded = manager.load("copy", path)
    np.testing.assert_equal(contents(loaded), contents(buffer))
    assert sr.Inspector(loaded.address).stats() == sr.Inspector(buffer.address).stats() | {"evicted_hits": None}
    assert (loaded.fields, loaded.full) == (buffer.fields, True)
    for window, tree in [(sr.Transitions(3, frame_stack=2), "a"), (sr.Episodes(), "b")]:
        ours, theirs = (each.reader(window, priority=tree, seed=1).sample(50) for each in (loaded, buffer))
        np.testing.assert_equal((dict(ours), ours.weights), (dict(theirs), theirs.weights))
    new = play(loaded.writer(), [0, 1], ünï={"frame": np.zeros((1, 500)), "pair": ([0],)})
    info = loaded.reader(priority="b").read(new).info
    assert (info["priority"], info["stream"], info["writer"]) == (50, 1, 1)


@pytest.mark.parametrize("added", [0, 5, 10, 23])
@pytest.mark.parametrize("capacity", [3, 10, 16])
def test_any_capacity_keeps_the_newest_and_goes_on_evicting_the_oldest(manager, path, added, capacity):
    buffer = manager.create("b", X, capacity=10, priority=EXACT, min_size=4)
    buffer.writer().extend(x=np.arange(added), priority=np.arange(added) + 1)
    buffer.save(path)
    loaded = manager.load("c", path, capacity=capacity)
    expected = list(range(added))[-10:]
    for x in range(added, added + 20):
        assert (len(loaded), contents(loaded)[0]["x"].tolist()) == (len(expected[-capacity:]), expected[-capacity:])
        loaded.writer().add(x=x, priority=x + 1)
        expected.append(x)
        if x == added + 3:
            shares = [(value + 1) * (value in expected[-capacity:]) for value in range(x + 1)]
            assert_frequencies(loaded.reader(seed=0).sample(5000, timeout=0)["x"], shares)
            assert set(loaded.reader(uniform=True).sample(1000)["x"]) == set(expected[-capacity:])
            assert sr.Inspector(loaded.address).tail(2)["x"].tolist() == expected[-2:]


@pytest.mark.parametrize("capacity", [4, 5])
def test_ids_are_never_reissued_so_late_updates_are_dropped(manager, path, capacity):
    buffer = manager.create("b", X, capacity=4, priority=EXACT)
    before = buffer.writer().extend(x=[0, 1])
    buffer.save(path)
    issued = [buffer.writer().extend(x=np.arange(12))]
    for name in "cd":
        loaded = manager.load(name, path, capacity=capacity)
        assert loaded.reader().update_priorities(before, 1) == (2 if capacity == 4 else 0)
        new = loaded.writer().extend(x=np.arange(12))
        assert new[0] > before[-1]
        assert loaded.reader().update_priorities(np.concatenate([before, *issued]), 9) == 0
        issued.append(new)


@pytest.mark.parametrize("capacity", [32, 40])
def test_open_episodes_end_truncated_and_never_join_new_ones(manager, path, capacity):
    buffer = manager.create("b", STEP, capacity=32, episodic=True)
    writer = buffer.writer()
    play(writer, [1, 2, 3, 4], end=None)
    buffer.save(path)
    loaded = manager.load("c", path, capacity=capacity)
    play(loaded.writer(), [4, 5])
    reader = loaded.reader(sr.Episodes(include_cut=True))
    episodes = reader.read(reader.ids())
    assert episodes["next_obs"].tolist() == [[2, 3], [5, 0]]
    assert episodes["truncated"].tolist() == [[False, True], [False, False]]
    play(writer, [4, 9])  # the saved run was not touched
    assert buffer.reader(sr.Episodes()).sample(1)["next_obs"].tolist() == [[2, 3, 4, 9]]


def test_other_settings(manager, path):
    buffer = manager.create(
        "b", {"x": sr.Field("int64", compress="lz4")}, capacity=64, priority=EXACT, compressed_bytes=10**4
    )
    buffer.writer().extend(x=np.arange(10), priority=np.arange(10))
    buffer.save(path)
    loaded = manager.load("c", path, priority=sr.Prioritized(2, 0), compressed_bytes=512, min_size=64)
    assert_frequencies(loaded.reader(seed=0).sample(5000, timeout=0)["x"], [0] * 6 + [36, 49, 64, 81])
    for overrides, said in [
        ({"priority": None}, "keep its name"),
        ({"episodic": True}, "cannot change"),
        ({"capacity": 0}, "capacity"),
    ]:
        with pytest.raises(sr.InvalidInput, match=said):
            manager.load("d", path, **overrides)


def fill_a_run(manager):
    for index, name in enumerate("ab"):
        manager.create(name, X, capacity=4).writer().add(x=index)
    manager.create_weights("unused")
    weights = manager.create_weights("a")
    for value in range(7):
        weights.publish({"layer": {"w": np.full((2, 2), value, "float16")}, "steps": value})


def assert_run_is_back(path):
    with sr.Manager() as manager:
        buffers, weights = manager.load_run(path)
        assert {name: contents(buffer)[0]["x"].tolist() for name, buffer in buffers.items()} == {"a": [0], "b": [1]}
        snapshot = weights["a"].latest()
        assert (snapshot.version, snapshot["steps"], snapshot["layer"]["w"].tolist()) == (7, 6, [[6, 6]] * 2)
        assert (weights["a"].publish(snapshot), weights["unused"].latest()) == (8, None)
        assert manager.load("c", path, source="b").reader().sample(1)["x"] == 1
        with pytest.raises(sr.NotFound, match='"a", "b"'):
            manager.load("d", path)


def test_a_whole_run(manager, path, capsys):
    fill_a_run(manager)
    assert manager.save(path, progress=True).steps == 2
    assert "100%" in capsys.readouterr().err
    assert_run_is_back(path)


def manage_until_killed(line):
    manager = sr.Manager()
    fill_a_run(manager)
    line.send(manager.name)
    line.receive()


def test_the_run_of_a_killed_manager_is_rescued(children, path):
    child = children.start(manage_until_killed)
    name = child.receive()
    child.kill()
    try:
        sr.save_run(name, path)
    finally:
        sr.Manager(name).close()
    assert_run_is_back(path)


def test_a_run_is_loaded_whole_or_not_at_all(manager, path):
    fill_a_run(manager)
    manager.save(path)
    with sr.Manager() as other:
        other.create_weights("a")
        before = files_of(other.name)
        with pytest.raises(sr.NameInUse):
            other.load_run(path)
        assert sorted(files_of(other.name)) == sorted(before)


@pytest.mark.parametrize(("compress", "capacity"), [(None, 30_000), (None, 20_000), ("lz4", 50_000)])
def test_saving_while_writers_lap_the_ring(manager, children, path, monkeypatch, compress, capacity):
    monkeypatch.setattr(format, "BLOCK_BYTES", 200_000)
    fields = selfchecking.fields(16, episodic=True, compress=compress)
    buffer = manager.create(
        "b", fields, capacity=30_000, episodic=True, priority=EXACT, compressed_bytes=compress and 3 * 10**6
    )
    for index in range(2):
        children.start(write_until_told, buffer, index, 16)
    eventually(lambda: buffer.full)
    for name in "cde":
        # Writers this fast can lap the ring before the first block is copied.
        saved = eventually(lambda: (saved := buffer.save(path)).steps > 500 and saved)
        # Rows that were being written at the start are saved too, so all may need more than the budget.
        loaded = manager.load(name, path, capacity=capacity, compressed_bytes=compress and 10**7)
        assert len(loaded) == saved.steps or capacity < buffer.capacity
        reader = loaded.reader(selfchecking.WINDOW)
        windows = reader.read(reader.ids())
        assert selfchecking.count_torn_windows(windows) == 0
        assert (windows.info["priority"] == selfchecking.priority_of(windows["number"])).all()
        assert windows.size >= 0.8 * len(loaded) - 100  # all but those at the edges of what was copied


def test_rows_overwritten_meanwhile_are_reported(manager, path, monkeypatch, caplog):
    buffer = manager.create("b", X, capacity=100)
    monkeypatch.setattr(format, "BLOCK_BYTES", 10 * store_of(buffer).layout().dtype.itemsize)
    writer = buffer.writer()
    writer.extend(x=np.arange(100))
    bursts = [np.arange(100, 130)]
    monkeypatch.setattr(os, "posix_fadvise", lambda *_: bursts and writer.extend(x=bursts.pop()))
    saved = buffer.save(path)
    assert (saved.steps, saved.overwritten) == (70, 30)
    assert "overwrote 30 of the 100" in caplog.text
    assert contents(manager.load("c", path))[0]["x"].tolist() == [*range(10), *range(40, 100)]


@pytest.mark.parametrize(("added", "saved"), [(30, 40), (60, 100), (500, 100)])
def test_a_reservoir_that_fills_meanwhile(manager, path, monkeypatch, added, saved):
    """Until it is full, only the slots that were in use are looked at."""
    buffer = manager.create("b", X, capacity=100, eviction="reservoir", seed=0)
    monkeypatch.setattr(format, "BLOCK_BYTES", 10 * store_of(buffer).layout().dtype.itemsize)
    writer, bursts = buffer.writer(), [np.arange(40, 40 + added)]
    writer.extend(x=np.arange(40))
    monkeypatch.setattr(os, "posix_fadvise", lambda *_: bursts and writer.extend(x=bursts.pop()))
    assert buffer.save(path).steps == saved
    loaded = manager.load("c", path)
    assert len(set(contents(loaded)[0]["x"].tolist())) == saved
    loaded.writer().extend(x=np.arange(100 - saved))
    assert len(loaded) == 100


def test_numpy_alone_reads_it(manager, path):
    buffer = manager.create("b", {"obs": {"é": sr.Field("float32", 2)}, **X}, capacity=4, priority=EXACT)
    ids = buffer.writer().extend(obs={"é": [[1, 2], [3, 4]]}, x=[5, 2**53 + 1], priority=[0.5, 2])
    buffer.save(path)
    with np.load(path, allow_pickle=False) as file:
        rows = file["buffers/b/000000/rows"]
        assert json.loads(file["manifest.json"])["buffers"]["b"]["blocks"] == [2]
    assert rows["fields"]["obs/é"].tolist() == [[1, 2], [3, 4]]
    assert rows["fields"]["x"].tolist() == [5, 2**53 + 1]
    assert (rows["id"].tolist(), rows["priority_0"].tolist()) == (ids.tolist(), [0.5, 2])
