import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shm_replay as sr
from shm_replay.recipes import Copy, DelayedRewards, Lockstep, NeighbourRule, Routing
from tests.effort import cases
from tests.rows import STEP

PAIR = {"i": ["j"], "j": ["i"]}


def rows(rewards, ends=None, start=0):
    obs = start + np.arange(len(rewards))
    ends = np.zeros(len(obs), bool) if ends is None else np.array(ends, bool)
    flags = {"terminated": ends, "truncated": np.zeros_like(ends)}
    return {"obs": obs, "next_obs": obs + 1, "action": obs, "reward": np.array(rewards, float), **flags}


def at(steps, index):
    return {agent: {name: array[index] for name, array in row.items()} for agent, row in steps.items()}


def stored(buffer, name="reward"):
    with buffer.reader() as reader:
        return reader.read(reader.ids())[name].tolist()


def make(manager, fields=STEP):
    return {name: manager.create(name, fields, capacity=100, episodic=True) for name in PAIR}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (NeighbourRule(PAIR), -2.7689),
        (NeighbourRule(PAIR, attention=0.4), -2.9076),
        (NeighbourRule({"i": {"j": 0.4}, "j": []}), -2.9076),
        (NeighbourRule(PAIR, attention="attention"), -2.9076),
    ],
)
@pytest.mark.parametrize("trained", [["i", "j"], ["i"]])
def test_the_worked_example(manager, rule, expected, trained):
    buffers = make(manager, STEP | {"attention": sr.Field("float32", 2)})
    extra = {"attention": np.full((5, 2), 0.4)}
    with DelayedRewards(Routing(buffers, trained=trained), rule) as stage:
        assert stage.extend({"i": rows([-3] * 5) | extra, "j": rows([-2, 1, 1, 1, -4]) | extra}) == 1
    assert stored(buffers["i"]) == pytest.approx([expected, -3, -3, -3, -3], abs=5e-5)


@settings(max_examples=cases(40))
@given(
    st.lists(st.tuples(st.integers(-2, 2), st.integers(-2, 2), st.integers(0, 5), st.booleans()), max_size=20),
    st.integers(1, 4),
)
def test_every_step_is_released_once_however_it_was_batched(script, delay):
    i, j, dice, breaks = np.array([*script, (1, 1, 0, 1)]).T
    ends = dice == 0
    steps = {"i": rows(i, ends), "j": rows(j, ends)}
    expected = [
        i[t] + (0.5 * math.tanh(j[t + delay] / j[t] - 1.5) if j[t] and not ends[t : t + delay].any() else 0)
        for t in range(len(i))
    ]
    with sr.Manager() as manager:
        buffers = make(manager)
        stage, released = DelayedRewards(Routing(buffers), NeighbourRule(PAIR), delay=delay), 0
        for part in np.split(np.arange(len(i)), np.flatnonzero(breaks) + 1):
            released += stage.add(at(steps, part[0])) if len(part) == 1 else stage.extend(at(steps, part))
        assert released == len(i)
        assert stored(buffers["j"], "obs") == list(range(len(i)))
        assert stored(buffers["i"]) == pytest.approx(expected, abs=1e-6)


def test_a_function_sees_the_original_steps_and_a_cut_releases_the_tail(manager):
    agents = {"i": "team", "j": "team"}
    buffer = manager.create("joint", Lockstep.fields({"team": STEP}, agents), capacity=10)

    def amend(steps):
        assert len(steps) == 3
        with pytest.raises(ValueError, match="read-only"):
            steps[0]["i"]["reward"][...] = 0
        return {"i": sum(step["i"]["reward"] for step in steps if step)}

    stage = DelayedRewards(Lockstep(buffer, agents), amend, delay=2)
    steps = {"i": rows([1, 2, 4, 8]), "j": rows([5] * 4)}
    stage.extend(steps)
    steps["i"]["reward"][:] = 0  # as an environment that reuses its arrays
    assert len(buffer) == 2
    stage.end_episode()
    assert stored(buffer, "team/reward") == [[7, 5], [14, 5], [12, 5], [8, 5]]


def test_a_neighbour_that_leaves_and_returns_adds_nothing(manager):
    buffers = make(manager)
    with DelayedRewards(Routing(buffers), NeighbourRule(PAIR), delay=2) as stage:
        stage.extend({"i": rows([1, 1, 1]), "j": rows([1, 1, 1], [0, 1, 0])})
    assert stored(buffers["i"]) == [1, 1, 1]


def test_a_bad_step_is_refused_as_it_comes(manager):
    buffers = make(manager)
    steps = {"i": rows([1, 2, 3]), "j": rows([1, 2, 3])}
    answers = [{"k": 1}, {"i": "much"}, None]
    rule = NeighbourRule(PAIR)
    stage = DelayedRewards(Routing(buffers), lambda steps: answers.pop() if answers else rule(steps), delay=1)
    stage.add(at(steps, 0))
    good = at(steps, 1)
    for bad, message in [
        (good | {"k": good["j"]}, "unknown agent 'k'"),
        (good | {"j": good["j"] | {"action": 0.5}}, "\"action\" of agent 'j'"),
        (good | {"j": good["j"] | {"obs": 7}}, "differs from the previous"),
        (good, "amend must return a mapping"),
        (good, "reward of agent 'i'"),
        (good, "unknown agent 'k'"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            stage.add(bad)
    assert len(buffers["i"]) == 0
    stage.extend(at(steps, slice(1, 3)))
    stage.close()
    assert stored(buffers["i"], "obs") == stored(buffers["j"], "obs") == [0, 1, 2]
    with pytest.raises(sr.Closed):
        stage.add(good)


def test_bad_settings_are_refused(manager):
    routing, rule = Routing(make(manager)), NeighbourRule(PAIR)
    step = at({"j": rows([1])}, 0)
    for call, message in [
        (lambda: DelayedRewards(None, rule), "in front of a Routing"),
        (lambda: DelayedRewards(routing, None), "amend must be a function"),
        (lambda: DelayedRewards(routing, rule, delay=0), "delay"),
        (lambda: NeighbourRule({"i": ["k"]}), "unknown agent 'k'"),
        (lambda: NeighbourRule({"i": "j"}), "list of them"),
        (lambda: NeighbourRule(PAIR, gamma=math.nan), "gamma"),
        (lambda: DelayedRewards(routing, NeighbourRule({"i": []})).add(step), "unknown agent 'j'"),
        (lambda: DelayedRewards(routing, NeighbourRule(PAIR, attention="a")).add(step), 'its field "a"'),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            call()


def test_steps_that_time_out_are_released_later_and_once(manager):
    fields = {"reward": sr.Field("float32")}
    buffers = {
        "i": manager.create("i", fields, capacity=10),
        "j": manager.create("j", fields, capacity=2, back_pressure="steps"),
    }
    stage = DelayedRewards(Routing(buffers, timeout=0), lambda _: {}, delay=1)
    with pytest.raises(sr.Timeout):
        stage.extend({agent: {"reward": [1, 2, 3, 4]} for agent in PAIR})
    reader = buffers["j"].reader()
    assert reader.take(2, timeout=0)["reward"].tolist() == [1, 2]
    stage.close()
    assert reader.take(2, timeout=0)["reward"].tolist() == [3, 4]
    assert stored(buffers["i"]) == [1, 2, 3, 4]


def test_a_copy_that_times_out_is_made_later_and_its_rule_is_asked_once(manager):
    fields, asked = {"reward": sr.Field("float32")}, []
    ring = manager.create("ring", fields, capacity=10)
    pool = manager.create("pool", fields, capacity=2, back_pressure="steps")
    rule = Copy("i", pool, where=lambda row: asked.append(row["reward"]) or True)
    stage = DelayedRewards(Routing({"i": ring}, copies=[rule], timeout=0), lambda _: {"i": 9}, delay=1)
    with pytest.raises(sr.Timeout):
        stage.extend({"i": {"reward": [1, 2, 3, 4]}})
    reader = pool.reader()
    reader.take(2, timeout=0)
    stage.close()
    assert reader.take(2, timeout=0).size == 2
    assert stored(ring) == asked == [9] * 4


def test_amend_cannot_change_what_is_stored(manager):
    buffer = manager.create("i", {"obs": {"x": sr.Field("int8", 2)}, "reward": sr.Field("float32")}, capacity=10)

    def amend(steps):
        obs = steps[0]["i"]["obs"]
        with pytest.raises(ValueError, match="WRITEABLE"):
            obs["x"].flags.writeable = True
        seen, obs["x"] = obs["x"], None
        return {"i": seen.itemsize}

    with DelayedRewards(Routing({"i": buffer}), amend) as stage:
        stage.add({"i": {"obs": {"x": [1, 2]}, "reward": 0}})
    assert (stored(buffer, "obs/x"), stored(buffer)) == ([[1, 2]], [1])


def test_stages_stand_in_front_of_each_other(manager):
    buffer = manager.create("i", {"reward": sr.Field("float32")}, capacity=2, back_pressure="steps")

    def add_the_next(steps):
        return {"i": sum(step["i"]["reward"] for step in steps if step)}

    inner = DelayedRewards(Routing({"i": buffer}, timeout=0), add_the_next, delay=1)
    outer, reader = DelayedRewards(inner, add_the_next, delay=1), buffer.reader()
    with pytest.raises(sr.Timeout):
        outer.extend({"i": {"reward": [1, 10, 100, 1000, 10_000]}})
    assert reader.take(2, timeout=0)["reward"].tolist() == [121, 1210]
    with pytest.raises(sr.Timeout):
        outer.end_episode()
    assert reader.take(2, timeout=0)["reward"].tolist() == [12_100, 21_000]
    outer.close()
    assert reader.take(1, timeout=0)["reward"].tolist() == [10_000]


def test_a_shared_value_that_differs_is_refused_as_it_comes(manager):
    agents, fields = {"i": "team", "j": "team"}, {"reward": sr.Field("float32"), "state": sr.Field("float32")}
    buffer = manager.create("joint", Lockstep.fields({"team": fields}, agents, shared=["state"]), capacity=10)
    with DelayedRewards(Lockstep(buffer, agents), lambda _: {}) as stage:
        stage.add({"i": {"reward": 1, "state": 0.1}, "j": {"reward": 1, "state": np.float32(0.1)}})
        with pytest.raises(sr.InvalidInput, match="is shared, but differs"):
            stage.add({"i": {"reward": 1, "state": 1}, "j": {"reward": 1, "state": 2}})
    assert len(buffer) == 1
