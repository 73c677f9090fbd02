"""Several bodies, and the joint dataset."""

import pickle

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import combine, joint_dataset, one_hot
from tests.rows import EXACT, STEP, play


def body(manager, index, width=3, rows=4):
    fields = {"obs": sr.Field("float32", (width,)), "action": {"move": sr.Field("int64")}}
    buffer = manager.create(f"body_{index}", fields, capacity=8, priority=EXACT)
    obs = 100 * index + np.arange(rows * width).reshape(rows, width)
    buffer.writer().extend(obs=obs, action={"move": np.full(rows, index)}, priority=index + 1)
    return buffer.reader()


def episodes(manager, name, window, *lengths):
    buffer = manager.create(name, STEP, capacity=32, episodic=True)
    for length in lengths:
        play(buffer.writer(), 10 * length + np.arange(length + 1))
    return buffer.reader(window)


def test_two_of_4_by_3_give_8_by_3_or_4_by_6_or_both(manager):
    a, b = parts = [body(manager, index).sample(4) for index in range(2)]
    rows, features, listed = (combine(parts, by=by) for by in ("rows", "features", "list"))
    assert (rows["obs"].shape, features["obs"].shape) == ((8, 3), (4, 6))
    np.testing.assert_array_equal(rows["obs"], np.vstack([a["obs"], b["obs"]]))
    np.testing.assert_array_equal(features["obs"], np.hstack([a["obs"], b["obs"]]))
    np.testing.assert_equal(listed["obs"], [a["obs"], b["obs"]])
    assert features["action"]["move"].tolist() == [[0, 1]] * 4
    assert rows.source.tolist() == [0] * 4 + [1] * 4
    assert [part.shape for part in one_hot(listed, 2, field="action/move")["action/move"]] == [(4, 2)] * 2
    for batch in (rows, features, listed):
        assert batch.parts == (a, b)
        copied = pickle.loads(pickle.dumps(batch))
        assert "4 + 4" in repr(copied)
        assert copied.ids.shape == copied.weights.shape == copied.source.shape
        np.testing.assert_array_equal(copied.info["priority"], copied.source + 1)
        np.testing.assert_array_equal(copied.ids[copied.source == 1], b.ids)


def test_bodies_may_differ_in_width_unless_joined_by_rows(manager):
    parts = [body(manager, 0).sample(4), body(manager, 1, width=2).sample(4)]
    assert combine(parts, by="features")["obs"].shape == (4, 5)
    with pytest.raises(sr.InvalidInput, match=r"float32\[4, 3\], float32\[4, 2\]"):
        combine(parts)


@pytest.mark.parametrize("by", ["features", "list"])
def test_bodies_of_unequal_size_cannot_lie_side_by_side(manager, by):
    with pytest.raises(sr.InvalidInput, match=r"as many rows from each body, but got \[4, 3\]"):
        combine([body(manager, 0).sample(4), body(manager, 1).sample(3)], by=by)


def test_what_else_combine_refuses(manager):
    batch = body(manager, 0).sample(1)
    for bad in ([], batch, [dict(batch)], None):
        with pytest.raises(sr.InvalidInput, match="list of batches"):
            combine(bad)
    with pytest.raises(sr.InvalidInput, match="by must be"):
        combine([batch], by="columns")
    with pytest.raises(sr.InvalidInput, match="same fields"):
        combine([batch, episodes(manager, "e", None, 1).sample(1)], by="list")


@pytest.mark.parametrize("time_major", [False, True])
def test_episodes_side_by_side_are_padded_to_the_longest(manager, time_major):
    window = sr.Episodes(time_major=time_major)
    batch = combine([episodes(manager, f"e{n}", window, n).take(1) for n in (1, 2)], by="features")
    assert batch["obs"].squeeze(int(time_major)).tolist() == [[10, 20], [0, 21]]
    assert batch["mask"].squeeze(int(time_major)).tolist() == [[True, True], [False, True]]


def test_a_joint_dataset_says_where_each_observation_came_from(manager):
    act = {"a": lambda obs: obs[:, 0] + 1, "b": lambda obs: {"move": -obs}}
    dataset = joint_dataset({"a": body(manager, 0), "b": body(manager, 1)}, 5, act=act, timeout=0)
    assert dataset["obs"].shape == (10, 3)
    assert dataset["policy"].tolist() == (dataset["obs"][:, 0] // 100).tolist() == [0] * 5 + [1] * 5
    np.testing.assert_equal(dataset["actions"], {name: function(dataset["obs"]) for name, function in act.items()})


@pytest.mark.parametrize("window", [sr.Episodes(), sr.Episodes(time_major=True), sr.Episodes(concatenate=True)])
def test_all_of_a_taken_batch_counts_but_its_padding(manager, window):
    taken = {"a": episodes(manager, "a", window, 1, 3).take(2), "b": episodes(manager, "b", None, 2).take(2)}
    np.testing.assert_equal(joint_dataset(taken), {"obs": [10, 30, 31, 32, 20, 21], "policy": [0, 0, 0, 0, 1, 1]})


def test_nested_observations_stay_nested(manager):
    sources = {"a": body(manager, 0), "b": body(manager, 1)}
    assert joint_dataset(sources, 1, field="action")["obs"]["move"].tolist() == [0, 1]
    assert joint_dataset(sources, 1, field="action/move")["obs"].tolist() == [0, 1]


def test_a_policy_that_never_acts_ends_in_a_timeout_that_names_it(manager):
    with pytest.raises(sr.Timeout, match='policy "idle"'):
        joint_dataset({"busy": body(manager, 0), "idle": body(manager, 1, rows=0)}, 4, timeout=0.01)


def test_what_a_joint_dataset_refuses(manager):
    a = body(manager, 0)
    for sources, arguments, message in [
        ({}, {}, "mapping"),
        ({"a": "reader"}, {}, "a reader or a batch"),
        ({"a": a}, {}, "size"),
        ({"a": a.sample(1)}, {"size": 1}, "all of a batch"),
        ({"a": a}, {"size": 1, "field": "ob"}, 'Did you mean "obs"'),
        ({"a": a, "b": body(manager, 1, width=2)}, {"size": 1}, r'"b" has obs float32\[2\]'),
        ({"a": episodes(manager, "e", sr.Episodes(), 1)}, {"size": 1}, "single steps"),
        ({"a": a}, {"size": 2, "act": {"a": lambda obs: 0}}, "an action for each"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            joint_dataset(sources, **arguments)
