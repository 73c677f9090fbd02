import pickle

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import Copy, Independent, MixIn, PolicyWeights, Routing
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, STEP, X

AGENTS = {"ann": "red", "amy": "red", "bob": "blue"}


def step(obs, *, end=False, **other):
    return {"obs": obs, "next_obs": obs + 1, "action": -obs, "reward": 1, "terminated": end, "truncated": False} | other


def stored(buffer):
    with buffer.reader() as reader:
        return reader.read(reader.ids())


@pytest.fixture
def buffers(manager):
    return {name: manager.create(name, STEP, capacity=1000, episodic=True) for name in ("red", "blue")}


@pytest.fixture
def plain(manager):
    return {name: manager.create(name, X, capacity=100, min_size=2, priority=EXACT) for name in ("red", "blue")}


def test_each_agent_is_a_stream_of_its_policy(buffers):
    with Routing(buffers, AGENTS) as routing:
        for t in range(3):
            ids = routing.add({"ann": step(t, end=t == 2), "amy": step(10 + t), "bob": step(20 + t, end=t == 2)})
    assert stored(buffers["blue"]).ids[-1] == ids["bob"]
    reader = buffers["red"].reader(sr.Episodes(include_cut=True))
    episodes = reader.read(reader.ids())
    assert episodes["obs"].tolist() == [[0, 1, 2], [10, 11, 12]]
    assert episodes["truncated"][:, -1].tolist() == [False, True]


def test_the_default_policy_takes_single_agent_data_and_unlisted_agents(plain):
    routing = Routing(plain, {"bob": "blue"}, default="red")
    routing.add(x=1, priority=5)
    routing.extend(x=[2, 3])
    routing.add({"stranger": {"x": 4}, "bob": {"x": 5}}, priority={"bob": 9})
    assert stored(plain["red"])["x"].tolist() == [1, 2, 3, 4]
    assert stored(plain["red"]).info["priority"][0] == 5
    assert stored(plain["blue"]).info["priority"].tolist() == [9]
    assert Routing({"only": plain["red"]}).policy_of(None) == "only"


def test_policies_that_are_not_trained_are_skipped(plain):
    rows = {"ann": {"x": 1}, "bob": {"anything": "goes"}}
    assert Routing(plain, AGENTS, trained=["red"]).add(rows)["bob"] == -1
    assert Routing({"red": plain["red"], "blue": None}, AGENTS).add(rows)["bob"] == -1
    assert (len(plain["red"]), len(plain["blue"])) == (2, 0)


def test_a_function_is_asked_once_in_each_episode(buffers):
    answers = iter(["red", "blue", "red"])
    routing = Routing(buffers, lambda _: next(answers))
    assert routing.policy_of("ann") == "red"
    for row in (step(0), step(1, end=True), step(10), step(11)):
        routing.add({"ann": row})
    routing.end_episode(agents=["ann"])
    routing.add({"ann": step(20, end=True)})
    assert stored(buffers["red"])["obs"].tolist() == [0, 1, 20]
    assert stored(buffers["blue"])["truncated"].tolist() == [False, True]


def test_ever_new_agents_do_not_use_up_the_handles(buffers):
    routing = Routing(buffers, default="red")
    routing.add({"lasting": step(0)})
    for agent in range(200):
        routing.add({agent: step(100, end=True)})
    routing.add({"lasting": step(1, end=True)})
    with sr.Inspector(buffers["red"].address) as inspector:
        assert inspector.stats()["cuts"] == 0
    assert len(routing._writers) < 70


@pytest.mark.parametrize("where", ["best", lambda row: row["best"]])
def test_a_rule_copies_chosen_fields_of_chosen_rows(manager, where):
    ring = manager.create("ring", STEP | {"best": sr.Field("bool")}, capacity=100, episodic=True)
    pairs = {"obs": sr.Field("int64"), "action": sr.Field("int64")}
    reservoir = manager.create("reservoir", pairs, capacity=100, eviction="reservoir")
    routing = Routing({"ring": ring}, copies=[Copy("ring", reservoir, where=where)])
    routing.add(**step(1, best=True))
    routing.add(**step(2, best=0))
    rows = [step(3, best=False), step(4, best=True, end=True)]
    routing.extend(**{name: [row[name] for row in rows] for name in rows[0]})
    assert {name: array.tolist() for name, array in stored(reservoir).items()} == {"obs": [1, 4], "action": [-1, -4]}
    assert stored(ring)["obs"].tolist() == [1, 2, 3, 4]
    assert ring.reader(sr.Episodes()).sample(1, timeout=0)["obs"].tolist() == [[1, 2, 3, 4]]


def test_a_rule_copies_parts_of_nested_fields(manager):
    source = manager.create("source", {"obs": X | {"y": sr.Field("int64")}}, capacity=10)
    target = manager.create("target", {"obs": X}, capacity=10)
    Routing({"source": source}, copies=[Copy("source", target)]).add(obs={"x": 1, "y": 2})
    assert stored(target)["obs/x"].tolist() == [1]


def copying(manager, fields, where, to=None):
    ring, pool = manager.create("ring", fields, capacity=10), manager.create("pool", to or fields, capacity=10)
    return ring, pool, Routing({"p": ring}, default="p", copies=[Copy("p", pool, where=where)])


@pytest.mark.parametrize("given", [1, 1.0, True, [1], np.array([[1]], np.uint8), np.float16(1)])
def test_a_rule_sees_a_value_as_it_is_stored(manager, given):
    seen = []
    _, pool, routing = copying(manager, X, lambda row: seen.append(row["x"]) or row["x"] in {1})
    routing.add(x=given)
    assert [type(value) for value in seen] == [np.int64]
    assert stored(pool)["x"].tolist() == [1]


@pytest.mark.parametrize("where", ["obs/best", lambda row: row["obs"]["pair"][0] == np.float32(0.1)])
def test_the_stored_values_choose_and_are_copied(manager, where):
    fields = {"obs": {"best": sr.Field("bool"), "pair": (sr.Field("float32"),)}}
    _, pool, routing = copying(manager, fields, where, {"obs": {"pair": (sr.Field("float64"),)}})
    routing.add(obs={"best": [False], "pair": [[0.2]]})
    routing.add(obs={"best": [1.0], "pair": [np.float64(0.1)]})
    routing.extend(obs={"best": [[0], [1]], "pair": [np.array([[0.2], [0.1]])]})
    assert stored(pool)["obs"]["pair"][0].tolist() == [float(np.float32(0.1))] * 2


@pytest.mark.parametrize("verb", ["add", "extend"])
def test_a_rule_has_a_row_of_its_own(manager, verb):
    kept = []

    def spoil(row):
        row["obs"]["x"][...] = np.nan
        row["obs"]["x"] = None
        kept.append(row)
        return row["y"][..., 0] > 0

    fields = {"obs": {"x": sr.Field("float32", 2, finite=True)}, **dict.fromkeys("yz", sr.Field("float32", 2))}
    ring, pool, routing = copying(manager, fields, spoil)
    ones = np.ones(2 if verb == "add" else (1, 2), np.float32)
    getattr(routing, verb)(obs={"x": ones}, y=ones, z=ones)
    assert stored(ring)["obs/x"].tolist() == stored(pool)["obs/x"].tolist() == [ones.ravel().tolist()] == [[1, 1]]
    ones[...] = 0
    assert kept[0]["z"].all()


@pytest.mark.parametrize(("flag", "policy"), [([False], "red"), (1e-60, "red"), (-0.0, "red"), ([0.5], "blue")])
def test_the_stored_flag_ends_an_episode(manager, flag, policy):
    buffer = manager.create("b", {"terminated": sr.Field("float32")}, capacity=10)
    answers = iter(["red", "blue"])
    routing = Routing({"red": buffer, "blue": buffer}, lambda _: next(answers))
    routing.add({"ann": {"terminated": flag}})
    assert routing.policy_of("ann") == policy


def test_an_unused_routing_can_be_sent_to_another_process(plain):
    routing = pickle.loads(pickle.dumps(Routing(plain, copies=[Copy("red", plain["blue"])])))
    routing.add({"red": {"x": 7}})
    assert stored(plain["blue"])["x"].tolist() == [7]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"bobb": step(21)}, "unknown agent 'bobb'. Did you mean \"bob\""),
        ({"bob": step(21, action=0.5)}, "agent 'bob': field \"action\""),
        ({"bob": step(99)}, "agent 'bob'.* differs from the previous"),
        ({"bob": step(21, action=300)}, "narrow is int8"),
        ({"bob": {"obs": 21}}, "no value for"),
        ({"bob": 21}, "mapping of agents to their rows"),
    ],
)
def test_no_buffer_gets_part_of_a_refused_step(manager, buffers, bad, message):
    narrow = manager.create("narrow", {"action": sr.Field("int8")}, capacity=10)
    routing = Routing(buffers, AGENTS, copies=[Copy("red", narrow), Copy("blue", narrow)])
    routing.add({"ann": step(0), "bob": step(20)})
    before = [len(buffer) for buffer in (*buffers.values(), narrow)]
    with pytest.raises(sr.InvalidInput, match=message):
        routing.add({"ann": step(1)} | bad)
    assert [len(buffer) for buffer in (*buffers.values(), narrow)] == before
    routing.add({"ann": step(1, end=True), "bob": step(21, end=True)})
    assert stored(buffers["red"])["obs"].tolist() == [0, 1]


def test_bad_settings_are_refused(manager, buffers):
    other = manager.create("other", X, capacity=10)
    wide = manager.create("wide", {"obs": sr.Field("int64", 2)}, capacity=10)
    fit = manager.create("fit", {"obs": sr.Field("int64")}, capacity=10)
    for call, message in [
        (lambda: Routing(buffers["red"]), "mapping of policies"),
        (lambda: Routing(buffers, ["ann"]), "agents must map"),
        (lambda: Routing(buffers, {"ann": "rad"}), "unknown policy 'rad'. Did you mean \"red\""),
        (lambda: Routing(buffers, default="green"), "unknown policy 'green'"),
        (lambda: Routing(buffers, trained=["green"]), "unknown policy 'green'"),
        (lambda: Routing({"red": None}, trained=["red"]), "its buffer is None"),
        (lambda: Routing(buffers, lambda _: "green").add({"ann": step(0)}), "unknown policy 'green'"),
        (lambda: Routing(buffers).add(**step(0)), "there is none. Pass default="),
        (lambda: Routing(buffers).add({"red": step(0)}, obs=1), "both rows by agent"),
        (lambda: Routing(buffers).add({"red": step(0)}, priority={"blue": 1}), "unknown agent 'blue'"),
        (lambda: Routing(buffers).end_episode(agents="red"), "list of agents"),
        (lambda: Routing(buffers, copies=[Copy("green", fit)]), "unknown policy 'green'"),
        (lambda: Routing(buffers, copies=[Copy("red", other)]), 'field "x", which rows of'),
        (lambda: Routing(buffers, copies=[Copy("red", wide)]), "Declare the same shape"),
        (lambda: Routing(buffers, copies=[Copy("red", fit, where="reward")]), "no single bool"),
        (lambda: Routing(buffers, copies=[Copy("red", fit, where=lambda _: None)]).add({"red": step(0)}), "where="),
        (lambda: Copy("red", buffers["blue"]), "is episodic"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            call()
    assert len(buffers["red"]) == 0
    with Routing(buffers) as routing:
        pass
    with pytest.raises(sr.Closed):
        routing.add({})


def test_a_timeout_says_whose_rows_were_stored(manager):
    free = manager.create("free", X, capacity=10)
    held = manager.create("held", X, capacity=2, back_pressure="steps")
    held.writer().extend(x=[0, 0])
    with pytest.raises(sr.Timeout) as caught:
        Routing({"free": free, "held": held}, timeout=0).add({"free": {"x": 1}, "held": {"x": 1}})
    assert "['free'] were stored" in caught.value.__notes__[0]


def test_samplers_in_several_processes(buffers, children):
    def play(_, base):
        with Routing(buffers, AGENTS) as routing:
            for t in range(50):
                routing.add({agent: step(base + 100 * at + t, end=t == 49) for at, agent in enumerate(AGENTS)})

    for child in [children.start(play, base) for base in (0, 1000)]:
        child.result()
    for name, starts in {"red": [0, 100, 1000, 1100], "blue": [200, 1200]}.items():
        reader = buffers[name].reader(sr.Episodes())
        assert sorted(reader.read(reader.ids())["obs"].tolist()) == [list(range(at, at + 50)) for at in starts]


def test_independent_gives_a_batch_for_each_ready_policy_or_the_one_named(plain):
    replay = Independent({name: buffer.reader() for name, buffer in plain.items()})
    with pytest.raises(sr.Timeout, match=r'any policy.*"red" needs min_size: 0 of 2.*"blue" needs'):
        replay.sample(4, timeout=0.01)
    routing = Routing(plain)
    routing.extend({"red": {"x": [1, 1]}, "blue": {"x": [2]}})
    assert list(replay.sample(4, timeout=0)) == ["red"]
    with pytest.raises(sr.Timeout, match="blue"):
        replay.sample(4, policy="blue", timeout=0)
    routing.add({"blue": {"x": 2}})
    batches = replay.sample(4, timeout=0)
    assert {name: batch["x"].tolist() for name, batch in batches.items()} == {"red": [1] * 4, "blue": [2] * 4}
    assert list(replay.sample(4, policy="blue", timeout=0)) == ["blue"]
    assert replay.readers["red"].update_priorities(batches["red"].ids, np.ones(4)) == 4
    with pytest.raises(sr.InvalidInput, match="unknown policy 'green'"):
        replay.sample(4, policy="green")
    with pytest.raises(sr.InvalidInput, match=r"buffer\.reader\(\)"):
        Independent(plain)


def test_independent_waits_for_another_process_and_works_over_mix_in(plain, children):
    def learn(line):
        replay = Independent({name: MixIn(buffer.reader(), replay_ratio=0.5) for name, buffer in plain.items()})
        line.send()
        return {name: batch["x"].tolist() for name, batch in replay.sample(2, timeout=PATIENCE).items()}

    child = children.start(learn)
    child.receive()
    Routing(plain).extend({"blue": {"x": [7, 7]}})
    eventually(child.has_message)
    assert child.result() == {"blue": [7, 7]}


def test_a_wait_for_any_policy_ends_with_the_run(manager, plain):
    readers = {name: buffer.reader() for name, buffer in plain.items()}
    plain["blue"].writer().extend(x=[1, 2])
    manager.close()
    with pytest.raises(sr.Closed):
        Independent({"red": readers["red"]}).sample(1, timeout=PATIENCE)


def test_only_the_listed_policies_weights_sync(manager):
    weights = {name: manager.create_weights(name) for name in ("red", "blue", "green")}
    learner, sampler = PolicyWeights(weights, policies=["red", "blue"]), PolicyWeights(weights, policies=["red"])
    with pytest.raises(sr.Timeout, match='first version of "red"'):
        sampler.wait(timeout=0)
    assert learner.publish({name: {"w": np.ones(2)} for name in weights}) == {"red": 1, "blue": 1}
    assert weights["green"].version == 0
    assert list(sampler.wait(timeout=0)) == ["red"]
    learner.publish({"blue": {"w": np.zeros(2)}})
    assert sampler.latest() == {}
    learner.publish({"red": {"w": [3, 4]}})
    assert sampler.latest()["red"]["w"].tolist() == [3, 4]
    assert sampler.latest() == {}

    for bad, message in [({"blue": {"w": np.ones(3)}}, "has shape"), ({"grey": {"w": 1}}, "unknown policy 'grey'")]:
        with pytest.raises(sr.InvalidInput, match=message):
            learner.publish({"red": {"w": [5, 6]}} | bad)
    assert sampler.latest() == {}
    with pytest.raises(sr.InvalidInput, match="unknown policy 'grey'"):
        PolicyWeights(weights, policies=["grey"])
