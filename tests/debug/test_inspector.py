import numpy as np
import pytest

import shm_replay as sr
from shm_replay.replay.read import listing
from shm_replay.replay.read.pipeline import Pipeline
from shm_replay.shm.run import remove_dead_runs
from tests.rows import EXACT, STEP, X, assert_frequencies, files_of, play


def test_rows_tail_and_stats(manager):
    buffer = manager.create("b", {**X, "y": sr.Field("int8")}, capacity=8, priority=EXACT)
    view = sr.Inspector(buffer.address)
    assert view.rows().size == view.tail(3).size == 0
    writer, reader = buffer.writer(), buffer.reader()
    ids = writer.extend(x=np.arange(11), y=np.zeros(11))
    reader.sample(5)
    assert view.rows()["x"].tolist() == list(range(3, 11))
    assert view.tail(2)["x"].tolist() == [9, 10]
    assert view.tail(100).size == 8
    assert view.tail(0).size == 0
    assert view.rows(ids=ids[[9, 0, 4]], fields=["x"])["x"].tolist() == [9, 4]
    assert list(view.rows(fields="y")) == ["y"]
    expected = {"stored": 8, "added": 11, "evicted": 3, "sampled": 5, "batches": 1, "writers": 1, "readers": 1}
    assert view.stats().items() >= expected.items()
    with pytest.raises(sr.InvalidInput, match='"x", "y"'):
        view.rows(fields="z")


def test_steps_without_a_next_observation_are_shown_only_without_it(manager):
    buffer = manager.create("b", STEP, capacity=32, episodic=True)
    writers = [buffer.writer() for _ in range(4)]
    for index, writer in enumerate(writers):
        play(writer, [10 * index, 10 * index + 1, 10 * index + 2], end=None)
    view = sr.Inspector(buffer.address)
    assert view.tail(3)["obs"].tolist() == [10, 20, 30]
    assert view.rows(last=3, fields="obs")["obs"].tolist() == [21, 30, 31]


def test_looking_changes_no_byte_and_outlives_the_manager(manager):
    buffer = manager.create("b", X, capacity=8, priority=EXACT)
    buffer.writer().extend(x=[1, 2, 3])
    (name,) = [name for name in files_of(manager.name) if name.endswith(":b") and not name.startswith("sem.")]
    with open(f"/dev/shm/{name}", "rb") as file:
        before = file.read()
        view = sr.Inspector(buffer.address)
        view.stats(), view.rows(), view.tail(1)
        file.seek(0)
        assert file.read() == before
    manager.close()
    with open("/proc/self/maps") as maps:
        assert [line.split()[1] for line in maps if name in line] == ["r--s"]
    assert view.rows()["x"].tolist() == [1, 2, 3]
    assert view.stats()["manager"] == "closed"


def _abandon(line, name):
    manager = sr.Manager(name)
    _play_three(manager)
    line.send()
    line.receive()


def _play_three(manager):
    buffer = manager.create("b", STEP, capacity=10, episodic=True, priority=EXACT)
    with buffer.writer() as writer:
        play(writer, [0, 1, 2, 3], priority=[9, 1, 1])
        play(writer, [10, 11, 12, 13], priority=[2, 5, 0])
        play(writer, [20, 21, 22], priority=[4, 3])
    return buffer


@pytest.fixture(params=["alive", "dead", "checkpoint"])
def view(request, manager, children, tmp_path):
    if request.param == "dead":
        child = children.start(_abandon, name := f"{manager.name}-dead")
        child.receive()
        child.kill()
        view = sr.Inspector(name)
    elif request.param == "checkpoint":
        _play_three(manager).save(tmp_path / "b.npz")
        view = sr.Inspector(tmp_path / "b.npz")
    else:
        view = sr.Inspector(_play_three(manager))
    assert view.stats()["manager"] == request.param
    yield view
    if request.param == "dead":
        remove_dead_runs([name])


def test_all_sources_look_alike(view):
    rows = view.rows()
    assert rows["obs"].tolist() == [1, 2, 10, 11, 12, 20, 21]
    assert view.tail(3)["next_obs"].tolist() == [13, 21, 22]
    assert view.episode(rows.ids[3])["obs"].tolist() == [10, 11, 12]
    assert view.episode(rows.info["episode"][0], fields="obs")["obs"].tolist() == [1, 2]  # its first step is gone
    assert view.highest(3)["obs"].tolist() == [11, 20, 21]
    assert view.highest(0).size == 0
    assert view.describe()["obs"].items() >= {"rows": 7, "min": 1, "max": 21, "mean": 11}.items()
    assert view.check() == []
    assert next(view.follow(last=2))[0]["obs"].tolist() == [20, 21]
    assert "7 steps, capacity 10" in str(view)

    batch = view.sample(4000, sr.Transitions(n_step=2, gamma=0.5), seed=0, beta=1)
    assert_frequencies(np.searchsorted(rows.ids, batch.ids), [1, 1, 2, 5, 0, 4, 3])
    assert np.allclose(batch.weights, 1 / batch.info["priority"])
    assert set(batch["reward"][batch["obs"] == 10]) == {1.5}
    assert_frequencies(view.sample(500, sr.Episodes())["obs"][:, 0] // 10, [0, 2, 4])
    drawn = view.sample(1000, sr.Transitions(episode_first=True)).ids
    assert_frequencies(np.searchsorted(rows.ids, drawn), [0, 0, 2, 2, 2, 3, 3])
    assert view.stats()["sampled"] == view.rows().info["hits"].sum() == 0
    with pytest.raises(sr.NotFound, match=f"newest episodes are: .*{rows.ids[-2]}.*ids from {rows.ids[0]} to"):
        view.episode(3)
    with pytest.raises(sr.NotFound, match="complete window"):
        view.sample(1, sr.Sequences(5, full=True))


@pytest.mark.parametrize(
    "window",
    [
        sr.Transitions(n_step=2, frame_stack=2, next_action=True, to_go=True),
        sr.Sequences(3, burn_in=1, time_major=True, stride=2),
        sr.Episodes(concatenate=True),
        sr.Neighbours(1),
    ],
)
def test_a_draw_holds_what_a_reader_reads(manager, window):
    buffer = _play_three(manager)
    drawn = sr.Inspector(buffer).sample(20, window, seed=1)
    assert drawn.ids.tolist() == sr.Inspector(buffer).sample(20, window, seed=1).ids.tolist()
    np.testing.assert_equal(drawn._leaves(), buffer.reader(window).read(drawn.ids)._leaves())


def test_results_do_not_depend_on_the_pieces(manager, monkeypatch):
    monkeypatch.setattr(listing, "PIECE_SLOTS", 7)
    trees = {"a": EXACT, "b": EXACT}
    buffer = manager.create("b", {"x": sr.Field("float64", 2)}, capacity=50, priority=trees)
    values, priorities = 1e9 + np.random.default_rng(0).normal(size=(70, 2)), np.arange(70) % 23
    values[30] = np.nan, -np.inf
    ids = buffer.writer().extend(x=values, priority={"b": priorities})
    view, finite = sr.Inspector(buffer), np.delete(values, 30, 0)[20:]
    expected = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "std": finite.std(), "nan": 1}
    assert {key: view.describe()["x"][key] for key in expected} == pytest.approx(expected, rel=1e-6)
    assert view.highest(4, priority="b").ids.tolist() == ids[[68, 45, 22, 67]].tolist()
    assert view.tail(30).ids.tolist() == ids[-30:].tolist()
    assert_frequencies(view.sample(20_000, priority="b").ids - ids[20], priorities[20:])
    assert_frequencies(view.sample(5000, uniform=True).ids - ids[20], np.ones(50))
    with pytest.raises(sr.InvalidInput, match='"a", "b"'):
        view.highest()


def test_following(manager):
    buffer = manager.create("b", STEP, capacity=10, episodic=True)
    writer, view = buffer.writer(), sr.Inspector(buffer)
    play(writer, [0, 1])
    following = view.follow(timeout=0)
    play(writer, [5, 6, 7], end=None)
    assert next(following)[0]["obs"].tolist() == [5]  # the other has no next observation yet
    play(writer, [7, 8])
    assert next(following)[0]["obs"].tolist() == [6, 7]
    for start in range(100, 150, 10):
        play(writer, start + np.arange(5))
    batch, missed = next(following)
    assert (batch["obs"][0], batch.size, missed) == (130, 8, 12)
    with pytest.raises(sr.Timeout, match="new steps"):
        next(following)
    following = view.follow()
    view.close()
    with pytest.raises(sr.Closed):
        next(following)


def test_following_a_reservoir(manager):
    buffer = manager.create("b", X, capacity=10, eviction="reservoir", seed=0)
    writer, view = buffer.writer(), sr.Inspector(buffer)
    writer.extend(x=np.arange(4))
    following = view.follow()
    ids = writer.extend(x=np.arange(4, 200))
    stored = view.rows().ids
    assert view.tail(3).ids.tolist() == stored[-3:].tolist()
    manager.close()
    batches, missed = zip(*following, strict=True)
    seen = np.concatenate([batch.ids for batch in batches])
    assert seen.tolist() == np.intersect1d(stored, ids).tolist()
    assert len(seen) + sum(missed) == (ids > 0).sum()


def test_buffers_and_batches_print(manager):
    buffer = manager.create("b", {"x\x1b": sr.Field("float32", 3)}, capacity=8, priority=EXACT)
    buffer.writer().extend({"x\x1b": [[0, 1, np.nan]] * 3})
    assert "x\\x1b     Field('float32', (3,))" in str(buffer)
    assert "alpha=1" in str(buffer)
    assert "float32[3, 3]  0 to 1, mean 0.5, 3 not finite" in str(sr.Inspector(buffer).rows())
    assert "Batch of 0" in str(sr.Inspector(buffer).tail(0))


@pytest.mark.parametrize("streams", [1, 3, 40])
def test_older_rows_make_up_for_the_newest_and_none_is_read_twice(manager, monkeypatch, streams):
    buffer = manager.create("b", {"obs": sr.Field("int64", next=True)}, capacity=1000, episodic=True)
    writer, no = buffer.writer(streams=streams), np.zeros(streams, bool)
    ids = np.concatenate([writer.add(obs=no + t, next_obs=no + t + 1, terminated=no, truncated=no) for t in range(9)])
    view, read, asked = sr.Inspector(buffer), Pipeline.read, []
    monkeypatch.setattr(Pipeline, "read", lambda self, some, *_: asked.extend(some.tolist()) or read(self, some))
    for last in (0, 1, 5, 8 * streams, 1000):
        for given in (None, ids):
            asked.clear()
            assert view.rows(last=last, ids=given).ids.tolist() == ids[:-streams][::-1][:last][::-1].tolist()
            assert len(set(asked)) == len(asked)
