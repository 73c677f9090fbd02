"""Choosing rows with `where` and `newest`. test_model_of_edits.py tries them with every window."""

import numpy as np
import pytest

import shm_replay as sr
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, STEP, X, assert_frequencies, play

FIELDS = {
    "x": sr.Field("int64"),
    "human": sr.Field("bool"),
    "obs": {"speed": sr.Field("float32"), "pixels": sr.Field("uint8", 4)},
}


def filled(manager, rows=10, **settings):
    buffer = manager.create("b", FIELDS, capacity=rows, annotations={"label": sr.Field("int8")}, **settings)
    x = np.arange(rows)
    obs = {"speed": x / 10, "pixels": np.zeros((rows, 4))}
    return buffer, buffer.writer().extend(x=x, human=x % 2, obs=obs, priority=1 + x % 7 if buffer._spec.trees else None)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"x": 3}, [3]),
        ({"x": (7, None)}, [7, 8, 9]),
        ({"x": (None, 1.5)}, [0, 1]),
        ({"x": (-(10**30), 10**30), "human": True}, [1, 3, 5, 7, 9]),
        ({"x": (np.int8(2), np.array(4.0)), "human": np.False_}, [2, 4]),
        ({"obs/speed": 0.1}, [1]),
        ({"obs": {"speed": (0.2, 0.3)}}, [2, 3]),
        ({"label": 0}, [5]),
        ({"label": (None, None)}, [4, 5]),
        ({"has_label": False, "x": (3, 6)}, [3, 6]),
        ({}, list(range(10))),
    ],
)
def test_every_call_that_takes_a_filter_agrees(manager, where, expected):
    buffer, ids = filled(manager)
    reader, view = buffer.reader(seed=0), sr.Inspector(buffer)
    reader.annotate(ids[4:6], label=[-1, 0])
    assert reader.ids(where=where).tolist() == buffer.reader(where=where).ids().tolist() == ids[expected].tolist()
    assert view.rows(where=where)["x"].tolist() == expected
    assert view.rows(where=where, last=2)["x"].tolist() == expected[-2:]
    for batch in (
        reader.sample(300, where=where),
        buffer.reader(where=where).sample(300),
        view.sample(300, where=where),
    ):
        assert sorted(set(batch["x"])) == expected
    assert reader.take(10, at_least=0, where=where)["x"].tolist() == expected
    assert reader.take(10, at_least=0)["x"].tolist() == sorted(set(range(10)) - set(expected))
    assert buffer.remove(ids, where=where) == len(expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64", "f2", "f4", "f8"])
def test_ranges_follow_the_order_of_every_type(manager, dtype):
    if np.dtype(dtype).kind == "f":
        values = np.array([-np.inf, np.finfo(dtype).min, -1, -0.0, 0.0, np.finfo(dtype).tiny, 1, np.inf, np.nan], dtype)
    else:
        values = np.array([np.iinfo(dtype).min, 0, 1, np.iinfo(dtype).max - 1, np.iinfo(dtype).max], dtype)
    buffer = manager.create("b", {"x": sr.Field(dtype)}, capacity=16)
    ids, reader = buffer.writer().extend(x=values), buffer.reader(seed=0)
    ends = values[values == values]
    for low, high in ((low, high) for low in ends for high in ends if low <= high):
        expected = ids[(values >= low) & (values <= high)].tolist()
        assert reader.ids(where={"x": (low, high)}).tolist() == expected
        assert sorted(set(reader.sample(200, where={"x": (low, high)}).ids)) == expected


@pytest.mark.parametrize("priority", [None, EXACT])
@pytest.mark.parametrize(
    ("newest", "where"), [(None, {"human": True}), (None, {"x": (90, 119)}), (40, None), (900, {"x": (None, 2120)})]
)
def test_draws_are_exact_among_the_rows_that_qualify(manager, priority, newest, where):
    buffer, ids = filled(manager, 3000, priority=priority)
    reader = buffer.reader(seed=0, newest=newest)
    shares = np.isin(ids, reader.ids(where=where)) * (np.arange(3000) >= 3000 - (newest or 3000))
    shares = shares * (1 + np.arange(3000) % 7 if priority else 1)
    batches = [reader.sample(500, where=where, beta=1) for _ in range(80)]
    assert_frequencies([batch["x"] for batch in batches], shares)
    np.testing.assert_allclose(batches[-1].weights * (1 + batches[-1]["x"] % 7 if priority else 1), 1, rtol=1e-6)
    assert_frequencies(sr.Inspector(buffer).sample(20_000, newest=newest, where=where, seed=0)["x"], shares)


def test_a_readers_own_filter_holds_beside_a_calls(manager):
    reader = filled(manager)[0].reader(where={"human": True})
    assert set(reader.sample(100, where={"x": (None, 4)})["x"]) == {1, 3}
    assert set(reader.sample(100)["x"]) == {1, 3, 5, 7, 9}


def test_a_filter_that_changes_in_place_or_at_every_call_is_followed(manager):
    reader, bound = filled(manager, 100)[0].reader(), np.array(0)
    where = {"x": bound}
    for value in [*range(50), 0]:
        bound[...] = value
        assert set(reader.sample(4, where=where)["x"]) == set(reader.sample(4, where={"x": value})["x"]) == {value}


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"humen": True}, 'names no field or annotation "humen".*"human"'),
        ({"obs/pixels": 0}, "needs a scalar"),
        ({"obs": 0}, "holds several fields"),
        ({"x": (5, 4)}, "empty range"),
        ({"x": 1.5}, "empty range for int64"),
        ({"label": 300}, "empty range for int8"),
        ({"x": float("nan")}, "takes a number"),
        ({"x": None}, "takes a number"),
        ({"x": "3"}, "takes a number"),
        ({"x": (1, 2, 3)}, "takes a number, or a pair"),
        ({"x": [1, 5]}, "a range or a choice"),
        (lambda row: True, "maps names to values"),
    ],
)
def test_a_wrong_filter_is_refused_by_every_call_and_changes_nothing(manager, where, words):
    buffer, _ = filled(manager)
    reader, view = buffer.reader(), sr.Inspector(buffer)
    before = view.stats()
    for call in (lambda **more: reader.sample(1, **more), lambda **more: reader.take(1, **more)):
        with pytest.raises(sr.InvalidInput, match=words):
            call(where=where)
    for call in (reader.ids, buffer.reader, buffer.remove, view.rows):
        with pytest.raises(sr.InvalidInput, match=words):
            call(where=where)
    assert view.stats() == before


def test_next_values_cannot_be_tested(manager):
    with pytest.raises(sr.InvalidInput, match="is the next step's"):
        manager.create("b", STEP, capacity=9, episodic=True).reader(where={"next_obs": 1})


def test_newest_is_checked(manager):
    buffer, _ = filled(manager)
    with pytest.raises(sr.InvalidInput, match="newest"):
        buffer.reader(newest=0)
    with pytest.raises(sr.InvalidInput, match="limited by newest"):
        buffer.reader(newest=3, replace=False).sample(4)
    assert sorted(buffer.reader(newest=3, replace=False).sample(3)["x"]) == [7, 8, 9]
    assert len(set(buffer.reader(newest=10**12).sample(500)["x"])) == 10


def test_a_wait_names_the_filter(manager):
    buffer, _ = filled(manager)
    with pytest.raises(sr.Timeout, match=r"a row of the newest 3 matching where=\{'x': \(None, 2\)\}"):
        buffer.reader(newest=3).sample(1, where={"x": (None, 2)}, timeout=0)
    with pytest.raises(sr.Timeout, match=r"not yet taken and match where=\{'x': 99\}"):
        buffer.reader().take(1, where={"x": 99}, timeout=0)


def _wait_for_a_label(line, buffer, verb):
    line.send()
    return getattr(buffer.reader(), verb)(1, where={"label": 1}, timeout=PATIENCE)["x"].tolist()


@pytest.mark.parametrize("verb", ["sample", "take"])
def test_a_waiting_learner_gets_the_row_that_is_rewritten_to_match(manager, children, verb):
    buffer, ids = filled(manager, 5000)
    learner = children.start(_wait_for_a_label, buffer, verb)
    learner.receive()
    eventually(lambda: sr.Inspector(buffer).stats()["readers"] == 1)
    buffer.reader().annotate(ids[[77]], label=[1])
    assert learner.result() == [77]


def test_rows_that_a_taker_leaves_hold_the_writers_until_they_are_removed(manager):
    buffer = manager.create("b", X, capacity=4, back_pressure="steps")
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    writer.extend(x=[0, 0, 0, 1])
    assert reader.take(4, at_least=0, where={"x": 1}).size == 1
    with pytest.raises(sr.Timeout, match=r"where=.*remove"):
        writer.extend(x=[1, 1, 1])
    assert buffer.remove(where={"x": 0}) == 3
    writer.extend(x=[1, 1, 1])
    assert sr.Inspector(buffer).stats()["missed"] == 0


def test_a_taker_finds_the_steps_before_a_hole_that_came_to_match_while_their_episode_was_open(manager):
    fields = STEP | {"tag": sr.Field("bool", mutable=True)}
    buffer = manager.create("b", fields, capacity=30, episodic=True, back_pressure="steps")
    writer, reader = buffer.writer(timeout=0), buffer.reader(sr.Transitions(to_go=True), where={"tag": True})
    ids = play(writer, range(24), end=None, tag=np.arange(23) >= 20)
    buffer.remove(ids[20])
    assert not reader.take(5, at_least=0).size
    reader.annotate(ids[:20], tag=np.ones(20, bool))
    assert not reader.take(5, at_least=0).size
    play(writer, [23, 24], tag=[True])
    assert reader.take(30, at_least=0)["obs"].tolist() == [21, 22, 23]
    play(writer, range(26), tag=np.ones(25, bool))  # so it has passed over all the others
