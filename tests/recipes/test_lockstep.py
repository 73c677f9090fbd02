import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import Lockstep, MixIn, Normalizer, joint_dataset, one_hot, scale_frames
from tests.rows import EXACT, STEP, X

AGENTS = {"ann": "red", "bob": "blue", "amy": "red"}
POLICIES = {"red": {"x": sr.Field("int64", pad=-1)}, "blue": {"x": sr.Field("float32", 2, finite=True)}}


def step(t, agents=AGENTS):
    rows = {"ann": {"x": t}, "amy": {"x": t + 100}, "bob": {"x": [t, t]}}
    return {agent: rows[agent] for agent in agents}


@pytest.fixture
def buffer(manager):
    return manager.create("joint", Lockstep.fields(POLICIES, AGENTS), capacity=1000, priority=EXACT)


def test_a_step_is_one_row_with_a_mask(buffer):
    with Lockstep(buffer, AGENTS) as lockstep:
        ids = [lockstep.add(step(1)), lockstep.add(step(2, ["amy"]), priority=3)]
        assert lockstep.add({}) == -1
        assert lockstep.agents == {"red": ("ann", "amy"), "blue": ("bob",)}
    batch = buffer.reader().read(ids)
    assert len(buffer) == 2
    assert batch["red"]["x"].tolist() == [[1, 101], [-1, 102]]
    assert batch["red"]["present"].tolist() == [[True, True], [False, True]]
    assert batch["blue"]["x"].tolist() == [[[1, 1]], [[0, 0]]]
    assert batch["blue"]["present"].tolist() == [[True], [False]]
    assert batch.info["priority"][1] == 3
    with pytest.raises(sr.Closed):
        lockstep.add(step(3))


def test_policies_are_drawn_together_from_several_processes(buffer, children):
    def play(_, start):
        lockstep = Lockstep(buffer, AGENTS)
        for t in range(start, start + 50):
            lockstep.add(step(t))

    for child in [children.start(play, start) for start in (0, 50)]:
        child.result()
    batch = Lockstep(buffer, AGENTS, seed=0).sample(4000, timeout=0)
    assert set(batch["red/x"][:, 0]) == set(range(100))
    np.testing.assert_array_equal(batch["red/x"][:, 1] - 100, batch["blue/x"][:, 0, 0])


def test_it_works_with_mix_in(buffer):
    lockstep, times = Lockstep(buffer, AGENTS), np.arange(5)
    lockstep.extend({"ann": {"x": times}, "bob": {"x": np.stack([times, times], axis=1)}})
    batch = MixIn(lockstep.reader, replay_ratio=0.75).sample(8, timeout=0)
    assert batch["red"]["x"][:2, 0].tolist() == [0, 1]
    assert batch["red"]["present"].tolist() == [[True, False]] * 8
    np.testing.assert_array_equal(batch["red"]["x"][:, 0], batch["blue"]["x"][:, 0, 0])


def test_policies_that_are_not_trained_take_no_room(manager):
    buffer = manager.create("joint", Lockstep.fields({"red": X}, AGENTS), capacity=10)
    lockstep = Lockstep(buffer, AGENTS, trained=["red"])
    lockstep.add(step(1))
    assert list(lockstep.sample(1, timeout=0)) == ["red"]
    with pytest.raises(sr.InvalidInput, match='no part for the policy "blue"'):
        Lockstep(buffer, AGENTS)


def test_joint_episodes_and_a_shared_state(manager):
    own = STEP | {"state": sr.Field("int64", next=True)}
    fields = Lockstep.fields({"red": own, "blue": own}, AGENTS, shared=["state"])
    buffer = manager.create("joint", fields, capacity=100, episodic=True)
    lockstep = Lockstep(buffer, AGENTS)

    def row(t, terminated=False, truncated=False):
        values = {"obs": t, "next_obs": t + 1, "action": 0, "reward": 1, "state": 10 * t, "next_state": 10 * t + 10}
        return values | {"terminated": terminated, "truncated": truncated}

    lockstep.add({"ann": row(0, terminated=True), "bob": row(0)})
    with pytest.raises(sr.InvalidInput, match="\"state\" is shared, but differs between the agents 'amy' and 'bob'"):
        lockstep.add({"amy": row(1), "bob": row(2)})
    lockstep.add({"amy": row(1, terminated=True), "bob": row(1, terminated=True)})
    lockstep.add({"amy": row(5, terminated=True), "bob": row(5, truncated=True)})
    lockstep.add({"bob": row(7)})
    lockstep.end_episode()
    reader = buffer.reader(sr.Episodes(include_cut=True, concatenate=True))
    batch = reader.read(reader.ids())
    assert batch["lengths"].tolist() == [2, 1, 1]
    assert (batch["state"].tolist(), batch["next_state"].tolist()) == ([0, 10, 50, 70], [10, 20, 60, 80])
    assert (batch["terminated"].tolist(), batch["truncated"].tolist()) == ([0, 1, 0, 0], [0, 0, 1, 1])
    assert batch["red"]["terminated"].tolist() == [[1, 0], [0, 1], [0, 1], [0, 0]]


def test_bad_input_is_refused_and_stores_nothing(manager, buffer):
    lockstep = Lockstep(buffer, AGENTS)
    episodic = manager.create("episodic", Lockstep.fields(POLICIES, AGENTS), capacity=10, episodic=True)
    for call, message in [
        (lambda: lockstep.sample(1, policy="red"), "draws all policies together, but sample.. got policy='red'"),
        (lambda: lockstep.add(step(1) | {"eve": {"x": 1}}), "unknown agent 'eve'"),
        (lambda: lockstep.add(step(1) | {"amy": {"x": 0.5}}), "agent 'amy'.* is int64"),
        (lambda: lockstep.add(step(1) | {"bob": {"x": 1}}), r"agent 'bob'.* has shape \(2,\)"),
        (lambda: lockstep.add({"bob": {"x": np.full(2, np.nan, np.float32)}}), "must be finite"),
        (lambda: lockstep.add(step(1), priority=-1), "priorit"),
        (lambda: lockstep.extend({"ann": {"x": [1, 2]}, "amy": {"x": [1]}}), "agent 'amy'"),
        (lambda: lockstep.extend(step(1)), "For one step use add"),
        (lambda: Lockstep(buffer, AGENTS | {"eve": "red"}), '"red" has 3 agents'),
        (lambda: Lockstep(buffer, lambda _: "red"), "fixed place"),
        (lambda: Lockstep(buffer, AGENTS, trained=["green"]), "unknown policy 'green'"),
        (lambda: Lockstep({"red": buffer}, AGENTS), "one Buffer"),
        (lambda: Lockstep(episodic, AGENTS), 'needs the bool fields "terminated"'),
        (lambda: Lockstep.fields({"green": X}, AGENTS), "unknown policy 'green'"),
        (lambda: Lockstep.fields({"red": {"present": sr.Field("bool")}}, AGENTS), "Rename"),
        (lambda: Lockstep.fields(POLICIES, AGENTS, shared=["state"]), "field of every policy"),
        (lambda: Lockstep.fields(POLICIES, AGENTS, shared=["x"]), "Declare it alike"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            call()
    assert len(buffer) == 0


def test_it_takes_updates_and_annotates_as_its_reader_does(manager):
    fields, annotations = Lockstep.fields(POLICIES, AGENTS), {"value": sr.Field("float32")}
    buffer = manager.create("joint", fields, capacity=10, priority=EXACT, annotations=annotations)
    with Lockstep(buffer, AGENTS) as lockstep:
        ids = [lockstep.add(step(t)) for t in range(3)]
        assert lockstep.take(2, timeout=0).ids.tolist() == ids[:2]
        assert lockstep.take(2, at_least=0).ids.tolist() == ids[2:]
        assert lockstep.update_priorities(ids, [0, 5, 0], timeout=0) == 3
        assert lockstep.annotate(ids, value=[1, 2, 3], timeout=0) == 3
        assert lockstep.sample(4, timeout=0)["value"].tolist() == [2] * 4
        assert not lockstep.closed
    assert lockstep.closed
    with pytest.raises(sr.Closed):
        lockstep.update_priorities(ids, 1)


@pytest.fixture
def with_one_absent(manager):
    agents = {"r0": "red", "r1": "red"}
    own = {"obs": sr.Field("uint8", 2, next=True), "action": sr.Field("int64", pad=-1)}
    buffer = manager.create("half", Lockstep.fields({"red": own}, agents), capacity=4)
    lockstep = Lockstep(buffer, agents)
    lockstep.add({"r1": {"obs": [51, 51], "next_obs": [255, 255], "action": 1, "terminated": 0, "truncated": 0}})
    return buffer, lockstep


def test_helpers_treat_a_policys_next_observation_as_its_observation(manager, with_one_absent):
    buffer, lockstep = with_one_absent
    scaled = scale_frames(lockstep.sample(1), field="red/obs")["red"]
    assert (scaled["obs"][0, 1, 0], scaled["next_obs"][0, 1, 0]) == (np.float32(0.2), 1)
    normalizer = Normalizer(buffer, [manager.create_weights("moments")], feed=0, field="red/obs")
    normalizer.update(np.stack([np.full((2, 2), 51, "u1"), np.full((2, 2), 255, "u1")]))
    normalized = normalizer.normalize_batch(lockstep.sample(1))["red"]
    np.testing.assert_allclose(
        [normalized["obs"][0, 1, 0], normalized["next_obs"][0, 1, 0]], [-(0.5**0.5), 0.5**0.5], rtol=1e-5
    )


def test_helpers_pass_over_absent_agents(with_one_absent):
    _, lockstep = with_one_absent
    assert one_hot(lockstep.sample(1), 3, field="red/action")["red/action"].tolist() == [[[0, 0, 0], [0, 1, 0]]]
    assert joint_dataset({"red": lockstep}, 2)["obs"].tolist() == [[51, 51]] * 2
