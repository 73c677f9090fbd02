"""Mutable fields, and writing back by the ids of steps. test_model_of_edits.py tries them with every window."""

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.datasets import export_file
from shm_replay.recipes import Mixture
from tests.processes import PATIENCE
from tests.rows import EXACT, STEP, X, play

MUTABLE = STEP | {"reward": sr.Field("float32", mutable=True)}


def returns(buffer, ids, **options):
    name = options.get("reward", "reward")
    return buffer.reader(sr.Transitions(n_step=2, gamma=0.5, **options)).read(ids)[name].tolist()


def test_windows_checkpoints_and_exports_have_the_new_values(manager, tmp_path):
    buffer = manager.create("b", MUTABLE, capacity=4, episodic=True)
    ids = play(buffer.writer(), range(4), rewards=[0, 0, 0])
    assert buffer.reader().annotate(ids, reward=[1, 2, 4]) == 3
    buffer.save(tmp_path / "b.npz")
    loaded = manager.load("c", tmp_path / "b.npz")
    assert returns(buffer, ids) == returns(loaded, ids) == [2, 4, 4]
    export_file(buffer, tmp_path / "steps.npz")
    assert np.load(tmp_path / "steps.npz")["reward"].tolist() == [1, 2, 4]
    assert sr.Inspector(buffer).describe()["reward"]["max"] == 4
    loaded.reader().annotate(ids[2], reward=8)
    assert returns(loaded, ids) == [2, 6, 8]
    assert returns(buffer, play(buffer.writer(), range(4), rewards=[0, 0, 0])) == [0, 0, 0]  # in the same slots


def test_a_window_needs_every_value_of_a_learned_reward(manager):
    buffer = manager.create("b", STEP, capacity=9, episodic=True, annotations={"learned": sr.Field("float32")})
    ids = play(buffer.writer(), range(4))
    with pytest.raises(sr.Timeout, match='needs the annotation "learned"'):
        buffer.reader(sr.Transitions(reward="learned")).sample(1, timeout=0)
    buffer.reader().annotate(ids[[0, 2]], learned=[1, 4])
    assert returns(buffer, ids, reward="learned") == [4]
    buffer.reader().annotate(ids[1], learned=2)
    assert returns(buffer, ids, reward="learned") == [2, 4, 4]


@pytest.mark.parametrize("by_batch", [False, True])
@pytest.mark.parametrize(
    "window",
    [
        sr.Sequences(3, burn_in=1, step_ids=True),
        sr.Sequences(3, time_major=True, cross_episodes=True, step_ids=True),
        sr.Episodes(step_ids=True),
        sr.Episodes(step_ids=True, concatenate=True),
    ],
)
def test_values_and_priorities_go_to_each_step(manager, window, by_batch):
    fields = STEP | {"state": {"h": sr.Field("int16", 2, mutable=True, finite=True)}}
    buffer = manager.create("b", fields, capacity=20, episodic=True, priority=EXACT)
    for observations in (range(1, 4), range(10, 15)):
        play(buffer.writer(), observations, state={"h": np.zeros((len(observations) - 1, 2))})
    reader = buffer.reader(window, seed=0)
    batch = reader.sample(50)
    is_real = batch["mask"] if "mask" in batch else np.ones(len(batch["obs"]), bool)
    assert ((batch["step_ids"] != -1) == is_real).all()
    ids, obs = batch if by_batch else batch["step_ids"], np.where(is_real, batch["obs"], np.nan)  # padding is ignored
    assert reader.annotate(ids, state={"h": np.stack([obs, -obs], axis=-1)}) == is_real.sum()
    assert reader.update_priorities(ids, obs) == is_real.sum()
    rows = sr.Inspector(buffer).rows()
    assert rows["state/h"].tolist() == [[obs, -obs] for obs in rows.info["priority"]] == [[x, -x] for x in rows["obs"]]


@pytest.mark.parametrize("make_source", [lambda reader: reader, lambda reader: Mixture([reader])])
def test_tuples_are_written_as_they_nest(manager, make_source):
    part = sr.Field("int8", 2, mutable=True)
    buffer = manager.create("b", {"lstm": (part, part), "more": {"pair": (X["x"], part)}}, capacity=1)
    buffer.writer().add(lstm=([0, 0], [0, 0]), more={"pair": (0, [0, 0])})
    source = make_source(buffer.reader())
    batch = source.sample(1)
    source.annotate(batch, lstm=([[1, 2]], [[3, 4]]), more={"pair": (None, [[5, 6]])})
    with pytest.raises(sr.InvalidInput, match=r'got "more/pair/0", but that field .* is not mutable'):
        source.annotate(batch, more=batch["more"])
    with pytest.raises(sr.InvalidInput, match="has several"):
        source.annotate(batch, lstm=np.zeros((1, 2)))
    batch = source.sample(1)
    assert [batch[name].tolist() for name in ("lstm/0", "lstm/1", "more/pair/1")] == [[[1, 2]], [[3, 4]], [[5, 6]]]


def test_what_cannot_be_rewritten(manager):
    buffer = manager.create("b", MUTABLE, capacity=9, episodic=True)
    ids, reader = play(buffer.writer(), range(3)), buffer.reader()
    for values, words in [
        ({"reward": [5, 5], "action": [1, 1]}, 'got "action", but that field .* is not mutable'),
        ({"reward": [5, 5], "next_obs": [1, 1]}, "not mutable"),
        ({"rewrad": [5, 5]}, 'no such annotation.*"reward"'),
        ({"reward": [5, 5, 5]}, "shape"),
        ({"reward": np.zeros((2, 4))}, "step_ids=True"),
        ({"terminated": [0, 0]}, "end as they were stored"),
        ({}, "got no values"),
    ]:
        with pytest.raises(sr.InvalidInput, match=words):
            reader.annotate(ids, **values)
    assert reader.read(ids)["reward"].tolist() == [1, 1]
    for options in ({"next": True}, {"compress": "lz4"}):
        with pytest.raises(sr.InvalidInput, match="a mutable field cannot"):
            sr.Field("uint8", 100, mutable=True, **options)
    with pytest.raises(sr.InvalidInput, match='"timeout" cannot be mutable'):
        manager.create("c", {"timeout": sr.Field("bool", mutable=True)}, capacity=9)


def _rewrite_for_ever(line, buffer, ids):
    reader = buffer.reader()
    line.send()
    while True:
        for version in range(1, 9):
            reader.annotate(ids, wide=np.full((len(ids), 4096), version), odd=np.full(len(ids), version % 2))


def test_a_value_is_read_whole_and_matches_its_filter_while_it_is_rewritten(manager, children):
    fields = {"wide": sr.Field("int64", 4096, mutable=True), "odd": sr.Field("bool", mutable=True)}
    buffer = manager.create("b", fields, capacity=2)
    ids = buffer.writer().extend(wide=np.zeros((2, 4096)), odd=[False, True])
    children.start(_rewrite_for_ever, buffer, ids[:1]).receive()
    reader, versions = buffer.reader(seed=0), set()
    for count in range(10**6):
        batch = reader.sample(8, where={"odd": True}, timeout=PATIENCE)
        assert batch["odd"].all()
        assert (batch["wide"] == batch["wide"][:, :1]).all()
        versions.update(batch["wide"][:, 0].tolist())
        if count > 3000 and len(versions) > 3:
            return
    pytest.fail("the row was never seen to change")


def test_a_load_can_add_annotations_and_priorities(manager, tmp_path):
    buffer = manager.create("b", X, capacity=4, annotations={"old": sr.Field("int8")})
    ids = buffer.writer().extend(x=[1, 2, 3])
    buffer.reader().annotate(ids[1], old=7)
    buffer.save(path := tmp_path / "b.npz")
    reader = manager.load("c", path, priority=EXACT, annotations={"new": sr.Field("float32", 2)}).reader(seed=0)
    rows = reader.read(ids)
    assert (rows["old"].tolist(), rows["has_new"].any(), set(rows.info["priority"])) == ([0, 7, 0], False, {1})
    reader.update_priorities(ids, [0, 0, 2])
    reader.annotate(ids[2], new=[5, 6])
    assert reader.sample(9)["new"].tolist() == [[5, 6]] * 9
    with pytest.raises(sr.InvalidInput, match="can be added, but not changed"):
        manager.load("d", path, annotations={"old": sr.Field("int16")})
