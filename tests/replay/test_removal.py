"""remove, clear and Manager.remove. test_model_of_edits.py tries the first two with every window."""

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.datasets import export_file, import_file
from shm_replay.replay.read import listing
from tests.processes import PATIENCE
from tests.rows import EXACT, STEP, X, assert_frequencies, files_of, play


def stats(buffer, *names):
    return [sr.Inspector(buffer).stats()[name] for name in names]


def values(buffer, name="x"):
    return sr.Inspector(buffer).rows(fields=name)[name].tolist()


def test_a_removed_row_leaves_no_trace_in_draws_or_weights(manager):
    buffer = manager.create("b", X, capacity=4, priority=EXACT)
    ids, reader = buffer.writer().extend(x=range(4), priority=[1e-6, 1, 2, 1e6]), buffer.reader(seed=0)
    reader.sample(1)
    assert buffer.remove([[ids[0], -1], [ids[3], ids[0]]]) == 2
    assert (buffer.remove(ids[0]), reader.update_priorities(ids[[0, 3]], 5)) == (0, 0)
    batch = reader.sample(3000, beta=1)
    assert_frequencies(batch["x"], [0, 1, 2, 0])
    assert (batch.weights == 1 / batch["x"]).all()
    assert (len(buffer), buffer.full) == (2, True)
    buffer.writer().extend(x=[4, 5])
    assert stats(buffer, "stored", "removed", "evicted", "missed", "dropped") == [3, 2, 1, 1, 2]


def test_whole_episodes_go_with_any_of_their_steps(manager):
    buffer = manager.create("b", STEP, capacity=100_000, episodic=True)
    writer, other = buffer.writer(), buffer.writer()
    first, unfinished = play(writer, range(6)), play(other, range(20, 24), end=None)
    play(writer, range(10, 13))
    buffer.remove(first[2])
    assert buffer.remove(first[-1], episodes=True) == 4  # also beyond the hole
    assert buffer.remove(buffer.reader().read(unfinished[:1]), episodes=True) == 3
    play(other, range(23, 26))
    assert values(buffer, "obs") == [10, 11, 23, 24]
    assert buffer.remove(where={"obs": 11}, episodes=True) == 2


def test_what_remove_refuses(manager):
    buffer, other = (manager.create(name, X, capacity=4) for name in "ab")
    ids, _ = (each.writer().extend(x=range(4)) for each in (buffer, other))
    for arguments, options, words in [
        ((), {}, "needs ids or where=.*clear"),
        ((), {"where": {}}, "needs ids or where="),
        (({"x": 1},), {}, "write remove.where="),
        ((ids,), {"episodes": True}, "has no episodes"),
        ((ids * 1.0,), {}, "are int64"),
        ((ids > 0,), {}, "are int64"),
        ((other.reader().sample(2),), {}, f"rows of {other.address}"),
        ((ids,), {"timeout": -1}, "timeout"),
    ]:
        with pytest.raises(sr.InvalidInput, match=words):
            buffer.remove(*arguments, **options)
    assert (buffer.remove([]), len(buffer)) == (0, 4)


def _add_one(line, buffer):
    line.send()
    return buffer.writer(timeout=PATIENCE).add(x=9) > 0


@pytest.mark.parametrize("how", ["remove", "clear"])
def test_a_held_writer_goes_on(manager, children, how):
    buffer = manager.create("b", X, capacity=4, back_pressure="steps")
    ids, sampler = buffer.writer().extend(x=range(4)), children.start(_add_one, buffer)
    sampler.receive()
    buffer.remove(ids[0]) if how == "remove" else buffer.clear()
    assert sampler.result()
    assert (values(buffer)[-1], stats(buffer, "missed")) == (9, [0])


@pytest.mark.parametrize("step", [0, 5, 9])
@pytest.mark.parametrize(
    ("kind", "window"), [("steps", None), ("steps", sr.Transitions(to_go=True)), ("episodes", sr.Episodes())]
)
def test_steps_that_a_removal_has_spoilt_are_passed_over_and_not_missed(manager, kind, window, step):
    buffer = manager.create("b", STEP, capacity=11, episodic=True, back_pressure=kind)
    writer, reader = buffer.writer(timeout=0), buffer.reader(window)
    buffer.remove(play(writer, range(11))[step])
    reader.take(10, at_least=0)
    play(writer, range(11))
    assert stats(buffer, "missed") == [0]


@pytest.mark.parametrize("step", [0, 4])
def test_an_episode_that_loses_a_step_as_it_is_taken_is_not_half_taken(manager, monkeypatch, step):
    buffer = manager.create("b", STEP, capacity=100, episodic=True)
    ids, reader = play(buffer.writer(), range(11)), buffer.reader(sr.Episodes())
    mark = reader._mark
    monkeypatch.setattr(reader, "_mark", lambda *arguments: (buffer.remove(ids[step]), mark(*arguments))[1])
    assert not reader.take(1, at_least=0, timeout=PATIENCE).size
    assert buffer.reader().take(20, at_least=0).size == 9 - (step > 0)


def test_a_listing_finds_the_oldest_rows_though_others_go_meanwhile(manager, monkeypatch):
    buffer = manager.create("b", {"x": sr.Field("int64", compress="lz4")}, capacity=5000)
    ids, real = buffer.writer().extend(x=range(4000)), listing.steps_between
    buffer.remove(ids[10:-100])

    def list_and_remove(*arguments):
        yield from real(*arguments)
        buffer.remove(ids[-100:])

    monkeypatch.setattr(listing, "steps_between", list_and_remove)
    assert buffer.reader().ids().tolist() == ids[:10].tolist()


def test_min_size_stays_reached_for_new_readers_and_after_a_load(manager, tmp_path):
    buffer = manager.create("b", X, capacity=100, min_size=50)
    writer = buffer.writer()
    buffer.remove(writer.extend(x=range(40)))
    ids = writer.extend(x=range(49))
    with pytest.raises(sr.Timeout, match="min_size"):
        buffer.reader().sample(1, timeout=0)
    writer.add(x=7)
    buffer.remove(ids)
    buffer.save(tmp_path / "b.npz")
    for each in (buffer, manager.load("c", tmp_path / "b.npz")):
        assert each.reader().sample(1, timeout=0)["x"] == 7
        each.clear()
        each.writer().add(x=8)
        with pytest.raises(sr.Timeout, match="min_size"):
            each.reader().sample(1, timeout=0)


def test_a_cleared_buffer_is_as_new(manager):
    buffer = manager.create("b", X, capacity=8, min_size=4, priority=EXACT)
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    old = writer.extend(x=range(20), priority=50)
    reader.sample(1)
    buffer.clear()
    assert (len(buffer), buffer.full, reader.update_priorities(old, 1)) == (0, False, 0)
    new = writer.extend(x=range(3))
    with pytest.raises(sr.Timeout, match="min_size: 3 of 4"):
        reader.sample(1, timeout=0)
    writer.extend(x=range(3, 7))
    batch = reader.sample(1000, timeout=0)
    assert_frequencies(batch["x"], np.ones(7))
    assert (new.min() > old.max(), buffer.full, set(batch.info["priority"])) == (True, False, {1})
    writer.add(x=7)
    assert buffer.full


def test_an_episode_that_is_open_goes_on_after_a_clear(manager):
    buffer = manager.create("b", STEP, capacity=20, episodic=True)
    writer = buffer.writer()
    play(writer, range(4), end=None)
    buffer.clear()
    play(writer, range(3, 6))
    assert buffer.reader().take(9, at_least=0)["next_obs"].tolist() == [4, 5]
    assert not buffer.reader(sr.Episodes()).take(1, at_least=0).size


def adds_until_held(writer):
    for count in range(10_000):
        try:
            writer.add(x=count)
        except sr.Timeout:
            return count
    return None


@pytest.mark.parametrize("is_loaded", [False, True])
def test_the_rate_limit_starts_over(manager, tmp_path, is_loaded):
    buffer = manager.create("b", X, capacity=1000, min_size=100, rate_limit=sr.RateLimit(2, 50))
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    assert adds_until_held(writer) == 125
    for _ in range(100):
        reader.sample(40, timeout=0)
        writer.extend(x=range(20))
    buffer.clear()
    if is_loaded:
        buffer.save(tmp_path / "b.npz")
        buffer = manager.load("c", tmp_path / "b.npz")
        writer, reader = buffer.writer(timeout=0), buffer.reader()
    else:
        assert adds_until_held(writer) == 125
    for _ in range(10):  # a loaded one's limit gives way to the writers until min_size is reached
        adds_until_held(writer)
        if len(buffer) < 100:
            with pytest.raises(sr.Timeout, match="min_size"):
                reader.sample(40, timeout=0)
    assert reader.sample(40, timeout=0).size == 40


@pytest.mark.parametrize("saved_after", [None, 0, 30, 500])
def test_a_cleared_reservoir_is_uniform_over_what_comes_after(manager, tmp_path, saved_after):
    kept = []
    for seed in range(30):
        buffer = manager.create("b", X, capacity=50, eviction="reservoir", seed=seed)
        buffer.writer().extend(x=np.full(5000, -1))
        buffer.clear()
        buffer.writer().extend(x=np.arange(done := saved_after or 0))
        assert (len(buffer), buffer.full) == (min(done, 50), done >= 50)
        if saved_after is not None:
            buffer.save(tmp_path / "b.npz")
            manager.remove("b")
            buffer = manager.load("b", tmp_path / "b.npz")
            assert (len(buffer), buffer.full) == (min(done, 50), done >= 50)
        buffer.writer().extend(x=np.arange(done, 1000))
        kept += values(buffer)
        manager.remove("b")
    assert len(kept) == 30 * 50
    assert_frequencies(np.array(kept) // 100, np.ones(10))


@pytest.mark.parametrize("capacity", [None, 6, 40])
def test_a_checkpoint_leaves_removed_rows_out(manager, tmp_path, capacity):
    buffer = manager.create("b", STEP, capacity=12, episodic=True)
    writer = buffer.writer()
    play(writer, range(5))
    buffer.remove(play(writer, range(10, 16))[2])
    saved = buffer.save(tmp_path / "b.npz")
    assert (saved.steps, saved.overwritten) == (8, 0)
    loaded = manager.load("c", tmp_path / "b.npz", **{"capacity": capacity} if capacity else {})
    reader = loaded.reader()
    assert reader.read(reader.ids())["next_obs"].tolist() == [1, 2, 3, 4, 11, 14, 15][4 if capacity == 6 else 0 :]
    assert (len(loaded), stats(loaded, "removed")) == (len(reader.ids()), [1])
    assert loaded.reader(sr.Episodes()).take(2, at_least=0).size == (capacity != 6)


@pytest.mark.parametrize("name", ["steps.npz", "steps.tsv"])
def test_an_export_leaves_out_an_episode_with_a_hole(manager, tmp_path, name):
    buffer, copy = (manager.create(each, STEP, capacity=40, episodic=True) for each in "ab")
    writer = buffer.writer()
    buffer.remove(play(writer, range(10, 16))[2])
    play(writer, range(5))
    assert export_file(buffer, tmp_path / name) == import_file(copy, tmp_path / name)
    rows = sr.Inspector(copy).rows()
    assert (rows["next_obs"] == rows["obs"] + 1).all()
    assert rows["obs"].tolist()[-4:] == [0, 1, 2, 3]
    assert not {11, 12} & set(rows["obs"])


def test_following_goes_on_through_removals_and_clears(manager):
    for eviction in ("fifo", "reservoir"):
        buffer = manager.create(eviction, X, capacity=10, eviction=eviction)
        writer, following = buffer.writer(), sr.Inspector(buffer).follow(timeout=PATIENCE)
        for start in (0, 10, 20):
            writer.extend(x=start + np.arange(3))
            batch, missed = next(following)
            assert (batch["x"].tolist(), missed) == ([start, start + 1, start + 2], 0)
            buffer.clear()


def _wait_in(line, buffer, weights):
    reader = buffer.reader()
    line.send()
    with pytest.raises(sr.Closed, match="removed"):
        weights.wait(newer_than=1, timeout=PATIENCE) if weights else reader.sample(1, timeout=PATIENCE)


def test_a_manager_frees_a_buffer_and_its_name(manager, children):
    before = files_of(manager.name)
    buffer = manager.create("b", X, capacity=4, min_size=2, priority=EXACT)
    writer, reader = buffer.writer(), buffer.reader()
    batch, learner = reader.read([writer.add(x=1)]), children.start(_wait_in, buffer, None)
    learner.receive()
    manager.remove("b")
    learner.result()
    assert files_of(manager.name) == before
    with pytest.raises(sr.NotFound):
        sr.attach(buffer.address)

    successor = manager.create("b", X, capacity=4, priority=EXACT)
    successor.writer().add(x=2)
    for call in (lambda: writer.add(x=1), reader.ids, lambda: reader.sample(1), buffer.clear, buffer.reader):
        with pytest.raises(sr.Closed, match="removed"):
            call()
    with pytest.raises(sr.NotFound, match="removed already"):
        manager.remove(buffer)
    with pytest.raises(sr.InvalidInput, match="an earlier"):
        successor.reader().update_priorities(batch, [5])
    assert (values(sr.attach(buffer.address)), successor != buffer) == ([2], True)


def test_a_manager_frees_weights(manager, children):
    buffer, weights = manager.create("b", X, capacity=4), manager.create_weights("b")
    weights.publish({"w": np.zeros(2)})
    sampler = children.start(_wait_in, buffer, weights)
    sampler.receive()
    with pytest.raises(sr.InvalidInput, match="both a buffer and weights"):
        manager.remove("b")
    manager.remove(weights)
    sampler.result()
    with pytest.raises(sr.Closed):
        weights.publish({"w": np.zeros(2)})
    with pytest.raises(sr.NotFound, match=r'no such buffer or weights as "c".*"b"'):
        manager.remove("c")
    assert manager.create_weights("b").publish({"other": np.ones(3)}) == 1
    assert buffer.writer().add(x=1) > 0
