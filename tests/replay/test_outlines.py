"""A reader skips along long episodes by its outlines of them, and returns what it would if it walked every step."""

import os
import signal

import numpy as np
import pytest

import shm_replay as sr
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, assert_frequencies

FIELDS = {
    "obs": {"achieved_goal": sr.Field("int64", next=True), "desired_goal": sr.Field("int64", next=True)},
    "reward": sr.Field("float32"),
    "costs": sr.Field("float64", 2),
}
LENGTHS = [1, 15, 16, 17, 64, 65, 66, 81, 96, 97, 400]
APART = 10_000  # an observation is its episode's number times this, plus its step's index


def reward_at(obs):
    return np.float32(np.sin(obs))


def costs_at(obs):
    return np.stack([obs % 7, 1e30 * (obs % APART == 399)], axis=-1)  # however far off, a large one counts


def steps(obs, ends):
    obs = np.asarray(obs)
    return {
        "obs": {"achieved_goal": obs, "desired_goal": 0 * obs},
        "next_obs": {"achieved_goal": obs + 1, "desired_goal": 0 * obs},
        "reward": reward_at(obs),
        "costs": costs_at(obs),
        "terminated": ends,
        "truncated": np.zeros_like(ends),
    }


class Streams:
    """Three of them, with episodes of each length in turn."""

    def __init__(self, buffer):
        self.writer, self.obs, self.begun, self.ended = buffer.writer(streams=3), np.arange(3) * APART, 3, set()

    def advance(self, count):
        for _ in range(count):
            ends = self.obs % APART + 1 == length_of(self.obs)
            self.writer.add(steps(self.obs, ends))
            self.ended.update((self.obs[ends] // APART).tolist())
            self.obs += 1
            self.obs[ends] = (self.begun + np.arange(ends.sum())) * APART
            self.begun += ends.sum()


def length_of(obs):
    return np.take(LENGTHS, obs // APART, mode="wrap")


def to_go(value_at, obs, gamma):
    total = 0
    for later in range(obs - obs % APART + length_of(obs) - 1, obs - 1, -1):
        total = np.float64(value_at(np.int64(later))) + gamma * total
    return total


def assert_returns(batch, gamma):
    real = batch["mask"] if "mask" in batch else slice(None)
    obs = batch["obs/achieved_goal"][real].tolist()
    assert batch["reward_to_go"][real].tolist() == [np.float32(to_go(reward_at, each, gamma)) for each in obs]
    assert batch["costs_to_go"][real].tolist() == [to_go(costs_at, each, gamma).tolist() for each in obs]


def with_returns(kind, *arguments, gamma=0.9, **options):
    return kind(*arguments, to_go=True, gamma=gamma, reward=["reward", "costs"], **options)


@pytest.mark.parametrize("verb", ["sample", "take"])
@pytest.mark.parametrize(
    "window",
    [
        with_returns(sr.Transitions, gamma=1),
        with_returns(sr.Transitions, 20, next_action="reward", frame_stack=2, stacked="obs/desired_goal"),
        with_returns(sr.Transitions, episode_first=True),
        with_returns(sr.Sequences, 3, burn_in=1, time_major=True),
        with_returns(sr.Sequences, 3, cross_episodes=True),
    ],
    ids=["undiscounted", "20 steps", "episode first", "sequences", "across episodes"],
)
def test_returns_have_the_same_bits_as_a_plain_sum_while_episodes_grow_and_go(manager, window, verb):
    buffer = manager.create("b", FIELDS, capacity=1500, episodic=True, priority=EXACT)
    streams, reader, seen = Streams(buffer), buffer.reader(window, seed=0), set()
    streams.advance(100)
    for _ in range(25):
        streams.advance(53)
        batch = reader.sample(6, timeout=0) if verb == "sample" else reader.take(200, at_least=0)
        if verb == "take":
            batch = reader.read(batch.ids[::30])
        assert_returns(batch, window.gamma)
        seen.update((batch["obs/achieved_goal"].ravel() // APART).tolist())
        assert seen - {0} <= streams.ended
    assert length_of(np.array(list(seen)) * APART).max() == 400


def relabelling(strategy, **options):
    hindsight = sr.Hindsight(lambda achieved, goal: goal - achieved, strategy=strategy, share=1)
    return sr.Transitions(hindsight=hindsight, **options)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize("anchor", [0, 70, 335, 398, 399])
def test_goals_are_uniform_over_a_long_episode(manager, strategy, anchor):
    buffer = manager.create("b", FIELDS, capacity=401, episodic=True)
    ids = buffer.writer().extend(steps(np.arange(400), np.arange(400) == 399))
    batch = buffer.reader(relabelling(strategy, frame_stack=2)).read(np.full(20_000, ids[anchor]))
    goals = batch["obs/desired_goal"][:, 0]
    assert batch.size == 20_000
    assert_frequencies(goals - 1, np.arange(400) >= {"future": anchor, "final": 399, "episode": 0}[strategy])
    assert (batch["reward"] == goals - anchor - 1).all()


@pytest.mark.parametrize("window", [relabelling("future"), relabelling("episode"), with_returns(sr.Transitions)])
def test_what_a_reader_remembers_changes_no_draw(manager, window):
    buffer = manager.create("b", FIELDS, capacity=2500, episodic=True, priority=EXACT)
    Streams(buffer).advance(1100)
    knowing, fresh = buffer.reader(window, seed=3), buffer.reader(window, seed=3)
    assert knowing.read(knowing.ids()).size == buffer.reader(window).read(knowing.ids()[::-1]).size
    for _ in range(10):
        one, other = knowing.sample(64), fresh.sample(64)
        assert one.ids.tolist() == other.ids.tolist()
        assert all((one[name] == other[name]).all() for name in ("obs/desired_goal", "reward"))


def test_the_oldest_steps_keep_their_odds_and_goals_when_the_milestone_before_them_is_gone(manager):
    buffer = manager.create("b", FIELDS, capacity=111, episodic=True)
    writer, reader = buffer.writer(), buffer.reader(relabelling("future"), seed=0)
    assert reader.read(writer.extend(steps(np.arange(110), np.arange(110) == 109))).size == 110
    writer.extend(steps(APART + np.arange(98), np.zeros(98, bool)))
    batch = reader.sample(20_000)
    assert_frequencies(batch["obs/achieved_goal"] - 98, [1] * 12)
    assert_frequencies(batch["obs/desired_goal"][batch["obs/achieved_goal"] == 98] - 99, [1] * 12)


@pytest.mark.parametrize("window", [relabelling("future"), with_returns(sr.Transitions)])
@pytest.mark.parametrize("length", [70, 150, 400])
def test_a_seed_draws_the_same_whether_or_not_a_wait_has_left_outlines(manager, window, length):
    buffer = manager.create("b", FIELDS, capacity=5000, episodic=True)
    writer, (waited, fresh) = buffer.writer(), (buffer.reader(window, seed=1) for _ in range(2))
    writer.extend(steps(np.arange(length), np.zeros(length, bool)))
    with pytest.raises(sr.Timeout):
        waited.sample(64, timeout=0)
    writer.end_episode()
    writer.extend(steps(APART + np.arange(4 * length), np.zeros(4 * length, bool)))
    assert [waited.sample(64).ids.tolist() for _ in range(20)] == [fresh.sample(64).ids.tolist() for _ in range(20)]


def test_episode_first_is_uniform_over_long_episodes_and_their_steps(manager):
    buffer = manager.create("b", FIELDS, capacity=500, episodic=True)
    buffer.writer().extend(steps(np.arange(400), np.isin(np.arange(400), [299, 399])))
    batch = buffer.reader(sr.Transitions(episode_first=True), seed=0).sample(30_000)
    assert_frequencies(batch["obs/achieved_goal"], [1] * 300 + [3] * 100)


def test_an_episode_that_was_open_is_drawn_once_its_writer_has_died(manager, children):
    buffer = manager.create("b", FIELDS, capacity=500, episodic=True)

    def write(line):
        writer = buffer.writer()
        for first in (0, 200):
            line.send(writer.extend(steps(first + np.arange(200), np.zeros(200, bool))))
            line.receive()

    child = children.start(write)
    reader, ids = buffer.reader(sr.Transitions(to_go=True, gamma=1, reward="costs")), child.receive()
    assert reader.read(ids).size == 0
    child.send()
    ids = np.concatenate([ids, child.receive()])
    assert reader.read(ids).size == 0
    os.kill(child.pid, signal.SIGKILL)
    reader.sample(1, timeout=PATIENCE)
    eventually(lambda: reader.read(ids).size == 399)  # the last step only holds the next observation
    for _ in range(2):
        assert reader.read(ids)["costs_to_go"][:, 0].tolist() == (np.arange(399) % 7)[::-1].cumsum()[::-1].tolist()


def test_outlines_of_episodes_that_are_gone_are_dropped(manager):
    fields = {"reward": sr.Field("float64", 2000)}  # so that each outline takes 160 kB
    buffer = manager.create("b", fields, capacity=320, episodic=True)
    writer, reader = buffer.writer(), buffer.reader(sr.Transitions(to_go=True))
    episode = {"reward": np.ones((160, 2000)), "terminated": np.arange(160) == 159, "truncated": np.zeros(160, bool)}

    def private_bytes_after(episodes):
        for _ in range(episodes):
            assert reader.read(writer.extend(episode)[:1]).size == 1
        with open("/proc/self/statm") as pages:
            _, resident, shared, *_ = map(int, pages.read().split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")

    before = private_bytes_after(150)
    assert private_bytes_after(400) - before < 25e6
