import importlib
import sys
from collections import defaultdict

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.test.example_envs import generated_agents_env_v0, generated_agents_parallel_v0
from pettingzoo.utils import parallel_to_aec

import shm_replay as sr
from shm_replay.integrations.pettingzoo import fields, record
from shm_replay.recipes import DelayedRewards, Lockstep, NeighbourRule, Routing


def create(manager, policies):
    return {name: manager.create(name, each, capacity=5000, episodic=True) for name, each in policies.items()}


def stored(buffer):
    with buffer.reader() as reader:
        return reader.read(reader.ids())


def episodes(buffer, *names):
    """Each stored episode, as a list of steps."""
    rows, found = stored(buffer), defaultdict(list)
    for at, episode in enumerate(rows.info["episode"]):
        found[episode].append(tuple(rows[name][at].tolist() for name in names))
    return list(found.values())


class Relay(pettingzoo.ParallelEnv):
    """Agent "a" terminates in the second step, in which "b" appears. "c" vanishes in the third. Arrays are reused."""

    def __init__(self):
        self.metadata, self.render_mode = {"name": "relay"}, None
        self.possible_agents = ["a", "b", "c"]
        self.state_space = spaces.Box(0, 99, (1,))
        self.clock = np.zeros(1, np.float32)

    def observation_space(self, agent):
        return self.state_space

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return 10 * self.clock

    def infos(self):
        return {agent: {"action_mask": np.array([1, self.clock[0] % 2], np.int8)} for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents, self.clock[0] = ["a", "c"], 0
        return dict.fromkeys(self.agents, self.clock), self.infos()

    def step(self, actions):
        self.clock += 1
        time, before = int(self.clock[0]), self.agents
        self.agents = {1: ["a", "c"], 2: ["b", "c"], 3: ["b"], 4: []}[time]
        seen = sorted({*before, *self.agents})
        terminations = {agent: (agent, time) == ("a", 2) for agent in seen}
        rewards, truncations = dict.fromkeys(seen, time), dict.fromkeys(seen, time == 4)
        return dict.fromkeys(seen, self.clock), rewards, terminations, truncations, self.infos()


def play(env, seed=0):
    env.reset(seed=seed)
    while env.agents:
        env.step(dict.fromkeys(env.agents, 0))


def test_fields_by_policy():
    env = simple_speaker_listener_v4.parallel_env()
    found = fields(env, state=True, action_mask=True)
    assert found["speaker_0"] == {
        "obs": sr.Field("float32", 3, next=True),
        "action": sr.Field("int64"),
        "reward": sr.Field("float32"),
        "action_mask": sr.Field("bool", 3, next=True, pad=1),
        "state": sr.Field("float32", 14, next=True),
    }
    assert list(fields(env, lambda agent: agent.split("_")[0])) == ["speaker", "listener"]
    assert list(fields(env, {"listener_0": "only"})) == ["only"]


def test_a_parallel_environment_is_stored_as_it_was_played(manager):
    env = simple_spread_v4.parallel_env(max_cycles=4)
    agents = dict.fromkeys(env.possible_agents, "team")
    buffer = create(manager, fields(env, agents, state=True))["team"]
    env, expected = record(env, Routing({"team": buffer}, agents)), defaultdict(list)
    obs, _ = env.reset(seed=0)
    while env.agents:
        state, actions = env.state(), {agent: at + 1 for at, agent in enumerate(env.agents)}
        after, rewards, _, truncations, _ = env.step(actions)
        for agent, action in actions.items():
            step = obs[agent], state, action, np.float32(rewards[agent]), after[agent], env.state(), truncations[agent]
            expected[agent].append(tuple(np.asarray(value).tolist() for value in step))
        obs = after
    names = "obs", "state", "action", "reward", "next_obs", "next_state", "truncated"
    assert episodes(buffer, *names) == list(expected.values())
    assert list(env.ids) == list(agents)
    env.close()


def test_agents_leave_and_join_with_masks_and_state(manager):
    buffers = create(manager, fields(Relay(), state=True, action_mask=True))
    play(record(Relay(), Routing(buffers)))
    names = "obs", "next_state", "reward", "action_mask", "next_action_mask", "terminated", "truncated"
    assert episodes(buffers["a"], *names) == [
        [([0], [10], 1, [1, 0], [1, 1], 0, 0), ([1], [20], 2, [1, 1], [1, 1], 1, 0)]
    ]
    assert episodes(buffers["b"], *names) == [
        [([2], [30], 3, [1, 0], [1, 1], 0, 0), ([3], [40], 4, [1, 1], [1, 1], 0, 1)]
    ]
    assert episodes(buffers["c"], "next_obs", "truncated") == [[([1], 0), ([2], 0), ([3], 1)]]


def test_lockstep_behind_delayed_rewards(manager):
    agents = {"a": "red", "b": "red", "c": "blue"}
    joint = Lockstep.fields(fields(Relay(), agents, state=True), agents, shared=["state"])
    buffer = manager.create("joint", joint, capacity=100, episodic=True)
    rule = NeighbourRule({"a": [], "b": [], "c": ["a"]})
    play(record(Relay(), DelayedRewards(Lockstep(buffer, agents), rule, delay=1)))
    batch = buffer.reader(sr.Episodes()).sample(1, timeout=0)
    assert batch["red"]["present"][0].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert batch["state"].ravel().tolist() == [0, 10, 20, 30]
    assert batch["blue"]["reward"].ravel() == pytest.approx([1 + 0.5 * np.tanh(0.5), 2, 3, 0])


def test_a_reset_cuts_and_extras_ride_along(manager):
    buffers = create(manager, {"all": fields(Relay())["a"] | {"time": sr.Field("int64")}})
    routing = Routing(buffers | {"idle": None}, {"a": "all"}, default="idle")
    env = record(Relay(), routing, extras=lambda env, agent: {"time": env.clock})
    for _ in range(2):
        env.reset()
        env.step({"a": 1, "c": 0})
    env.close()
    assert episodes(buffers["all"], "time", "action", "truncated") == [[(0, 1, True)]] * 2


def kind(agent):
    return agent.rpartition("_")[0]


def routing_for_generated(manager, env):
    """Agents, and kinds of agents, appear without end. Those of the first kinds are trained."""
    env.reset(seed=1)
    buffers = create(manager, fields(env, kind))
    return buffers, Routing(
        buffers | {"other": None}, lambda agent: kind(agent) if kind(agent) in buffers else None, default="other"
    )


def test_generated_agents_in_parallel(manager):
    env = generated_agents_parallel_v0.parallel_env()
    buffers, routing = routing_for_generated(manager, env)
    env, expected = record(env, routing), defaultdict(list)
    obs, _ = env.reset(seed=1)
    for _ in range(60):  # this one never ends
        acting = list(env.agents)
        after, rewards, terminations, _, _ = env.step(dict.fromkeys(acting, 0))
        for agent in acting:
            expected[agent].append((obs[agent].tolist(), rewards[agent], terminations[agent]))
        obs = after
    env.close()
    assert any(steps[-1][2] for steps in expected.values())
    for name, buffer in buffers.items():
        found = episodes(buffer, "obs", "reward", "terminated")
        assert sorted(found) == sorted(steps for agent, steps in expected.items() if kind(agent) == name)


def test_a_turn_s_reward_is_all_that_came_until_the_next(manager):
    """Here each move rewards a random agent, and each look gives a random observation."""
    env = generated_agents_env_v0.raw_env(max_cycles=15)
    buffers, routing = routing_for_generated(manager, env)
    env, expected = record(env, routing), defaultdict(list)
    env.reset(seed=1)
    for agent in env.agent_iter(5000):
        obs, _, terminated, truncated, _ = env.last()
        if terminated or truncated:
            env.step(None)
            continue
        env.step(0)
        expected[agent].append([obs.tolist(), 0])
        for other, reward in env.rewards.items():
            if other in expected:
                expected[other][-1][1] += reward
    assert not env.agents
    assert max(reward for steps in expected.values() for _, reward in steps) > 1
    for name, buffer in buffers.items():
        played = [list(map(tuple, steps)) for agent, steps in expected.items() if kind(agent) == name]
        assert sorted(episodes(buffer, "obs", "reward")) == sorted(played)


@pytest.mark.parametrize("ending", ["last turns", "reset", "close"])
def test_the_loser_of_a_game_gets_its_reward(manager, ending):
    buffers = create(manager, fields(tictactoe.env(), action_mask=True))
    env = record(tictactoe.env(), Routing(buffers))
    env.reset()
    for move in [0, 3, 1, 4, 2] + [None, None] * (ending == "last turns"):
        env.step(move)
    if ending != "last turns":
        getattr(env, ending)()
    assert episodes(buffers["player_1"], "action", "reward", "terminated") == [[(0, 0, 0), (1, 0, 0), (2, 1, 1)]]
    assert episodes(buffers["player_2"], "action", "reward", "terminated") == [[(3, 0, 0), (4, -1, 1)]]
    rows = stored(buffers["player_2"])
    assert np.flatnonzero(~rows["next_action_mask"][0]).tolist() == [0, 1, 3]
    np.testing.assert_array_equal(rows["action_mask"], rows["obs"]["action_mask"])


def test_a_reset_drops_a_move_whose_outcome_is_unknown(manager):
    buffers = create(manager, fields(tictactoe.env()))
    env = record(tictactoe.env(), Routing(buffers))
    env.reset()
    for move in (0, 3, 1):
        env.step(move)
    env.reset()
    assert [episodes(buffer, "action", "truncated") for buffer in buffers.values()] == [[[(0, True)]], [[(3, True)]]]


def test_both_forms_of_an_environment_store_the_same():
    def make():
        return simple_speaker_listener_v4.parallel_env(max_cycles=3)

    def recorded(env, drive):
        with sr.Manager() as manager:
            buffers = create(manager, fields(env, state=True))
            drive(record(env, Routing(buffers)))
            return [episodes(buffer, "obs", "reward", "next_state", "truncated") for buffer in buffers.values()]

    def take_turns(env):
        env.reset(seed=0)
        for agent in env.agent_iter(100):
            env.step(None if env.truncations[agent] else 0)

    assert recorded(parallel_to_aec(make()), take_turns) == recorded(make(), play)


def test_bad_input_is_refused(manager):
    buffers = create(manager, fields(Relay()))
    game, speakers = tictactoe.env(), simple_speaker_listener_v4.parallel_env()
    masked = create(manager, fields(speakers, action_mask=True))
    started = record(Relay(), Routing(buffers))
    started.reset()
    for call, message in [
        (lambda: fields("simple_spread"), "expected a PettingZoo environment"),
        (lambda: fields(speakers, lambda _: "one"), 'share the policy "one", but their "obs"'),
        (lambda: fields(speakers, {"speaker": "one"}), 'Did you mean "speaker_0"'),
        (lambda: fields(game, state=True), "no global state"),
        (lambda: fields(generated_agents_parallel_v0.parallel_env()), "Reset it first"),
        (lambda: fields(simple_spread_v4.parallel_env(continuous_actions=True), action_mask=True), "need Discrete"),
        (lambda: record(Relay(), buffers["a"]), "For one buffer, pass Routing"),
        (lambda: record(game, DelayedRewards(Routing(buffers), dict)), "is turn-based"),
        (lambda: record(game, Routing(buffers)).reset(), "unknown agent 'player_1'"),
        (lambda: record(game, Routing(buffers)).step(0), r"Call reset\(\)"),
        (lambda: record(Relay(), Routing(buffers)).step({}), r"Call reset\(\)"),
        (lambda: record(speakers, Routing(masked)).reset(), "none in its info or its observation"),
        (lambda: play(record(Relay(), Routing(buffers), extras=lambda *_: {"reward": 1})), "fields other than"),
        (lambda: started.step({"a": 0}), "an action for each"),
        (lambda: started.step({"a": 0, "c": 0.5}), "agent 'c'"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            call()
    assert [len(buffer) for buffer in buffers.values()] == [0, 0, 0]
    started.step({"a": 0, "c": 0})  # recording goes on after a refused step
    assert episodes(buffers["a"], "obs") == [[([1],)]]


def test_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    monkeypatch.delitem(sys.modules, "shm_replay.integrations.pettingzoo")
    with pytest.raises(ImportError, match="pip install pettingzoo"):
        importlib.import_module("shm_replay.integrations.pettingzoo")
