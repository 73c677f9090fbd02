"""Returns and self-imitation, one-hot and scaling."""

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import combine, copy_with_returns, discounted_returns, one_hot, scale_frames
from tests.rows import EXACT, STEP, play

EPISODES = [sr.Episodes(), sr.Episodes(time_major=True), sr.Episodes(concatenate=True)]
IMITATED = {"obs": sr.Field("int64"), "returns": sr.Field("float32")}


def test_returns_stop_at_a_done():
    returns = discounted_returns([1, 2, 3, 4], [0, 1, 0, 0], gamma=0.5)
    assert (returns.tolist(), returns.dtype) == ([2, 2, 5, 4], np.float32)
    assert discounted_returns([], []).shape == (0,)


@pytest.mark.parametrize("done_axes", [1, 2, 3])
def test_returns_equal_the_loop(done_axes):
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=(37, 3, 2))
    dones = rng.random(rewards.shape[:done_axes]) < 0.1
    expected, later = np.zeros_like(rewards), np.zeros((3, 2))
    for t in reversed(range(37)):
        expected[t] = later = rewards[t] + 0.9 * (later.T * ~dones[t].T).T
    np.testing.assert_allclose(discounted_returns(rewards, dones, gamma=0.9), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("rewards", "dones", "gamma"), [([1, 2], [0], 1), ([1], [2], 1), ([1], [0], 2), (1, 0, 1), (["a"], [0], 1)]
)
def test_what_returns_refuse(rewards, dones, gamma):
    with pytest.raises(sr.InvalidInput):
        discounted_returns(rewards, dones, gamma=gamma)


def two_episodes(manager):
    buffer = manager.create("fresh", STEP, capacity=16, episodic=True)
    play(buffer.writer(), [10, 11, 12, 13], rewards=[1, 2, 3])
    play(buffer.writer(), [20, 21, 22], rewards=[3, 4], end="truncated")
    return buffer


@pytest.mark.parametrize("window", EPISODES)
def test_taken_episodes_are_copied_with_their_returns(manager, window):
    reader, replay = two_episodes(manager).reader(window), manager.create("old", IMITATED, capacity=8, priority=EXACT)
    ids = copy_with_returns(reader.take(2), replay.writer(), gamma=0.5, priority=lambda rows: 2 * rows["returns"])
    rows = replay.reader().read(ids)
    assert (rows["obs"].tolist(), rows["returns"].tolist()) == ([10, 11, 12, 20, 21], [2.75, 3.5, 3, 5, 4])
    np.testing.assert_array_equal(rows.info["priority"], 2 * rows["returns"])
    assert copy_with_returns(reader.take(1, at_least=0), replay.writer()).shape == (0,)


def test_copies_into_an_episodic_buffer_are_episodes_again(manager):
    buffer = two_episodes(manager)
    with buffer.writer() as writer:
        play(writer, [30, 31], end=None)
    replay = manager.create("old", {**STEP, "g": sr.Field("float64")}, capacity=16, episodic=True)
    copy_with_returns(buffer.reader(sr.Episodes(include_cut=True)).take(3), replay.writer(), gamma=1, into="g")
    copies = replay.reader(sr.Episodes()).take(3, timeout=0)
    assert copies["g"].tolist() == [[6, 5, 3], [7, 4, 0], [1, 0, 0]]
    assert copies["next_obs"][:, 0].tolist() == [11, 21, 31]


def test_a_refused_copy_stores_nothing(manager):
    buffer, replay = two_episodes(manager), manager.create("old", IMITATED, capacity=8)
    whole, writer = buffer.reader(sr.Episodes()).sample(1), replay.writer()
    for batch, destination, arguments, message in [
        (buffer.reader().sample(1), writer, {}, "whole episodes"),
        (whole, replay, {}, r"buffer\.writer"),
        (whole, replay.writer(streams=2), {}, "one stream"),
        (whole, writer, {"into": "return"}, 'Did you mean "returns"'),
        (whole, writer, {"reward": "bonus"}, 'needs "bonus"'),
        (buffer.reader(sr.Episodes(), fields="reward").sample(1), writer, {}, 'needs "obs"'),
        (whole, writer, {"gamma": 2}, "gamma"),
        (whole, writer, {"priority": lambda rows: 1}, "is uniform"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            copy_with_returns(batch, destination, **arguments)
    assert len(replay) == 0


def test_one_hot_in_place_or_as_an_extra_field():
    batch = {"action": np.array([2, 0])}
    replaced, extended = one_hot(batch, 3), one_hot(batch, 3, into="code")
    assert replaced["action"].tolist() == extended["code"].tolist() == [[0, 0, 1], [1, 0, 0]]
    assert replaced["action"].dtype == np.float32
    assert batch["action"].tolist() == extended["action"].tolist() == [2, 0]
    assert one_hot({"action": np.array([-1, 1])}, 3, start=-1)["action"].tolist() == [[1, 0, 0], [0, 0, 1]]
    assert one_hot({"action": np.array([[1, 2]])}, [2, 3])["action"].tolist() == [[0, 1, 0, 0, 1]]


@pytest.mark.parametrize("pad", [0, -1])
def test_one_hot_padding_is_zeros_and_joins_like_any_array(manager, pad):
    buffer = manager.create("b", {"action": sr.Field("int64", pad=pad)}, capacity=8, episodic=True)
    buffer.writer().extend(action=[1, 0, 1], terminated=[1, 0, 1], truncated=[0, 0, 0])
    reader = buffer.reader(sr.Episodes())
    expected = [[[0, 1], [0, 0]], [[1, 0], [0, 1]]]
    assert one_hot(reader.read(reader.ids()), 2)["action"].tolist() == expected
    assert combine(one_hot(reader.take(1), 2, into="code") for _ in range(2))["code"].tolist() == expected


@pytest.mark.parametrize(
    ("action", "arguments", "message"),
    [
        ([0, 3], {}, "from 0 to 2, but got 3"),
        ([-1], {}, "but got -1"),
        ([0.0], {}, "float64"),
        ([[0, 0, 0]], {"classes": [2, 2]}, "last axis"),
        ([0], {"classes": 0}, "classes"),
        ([0], {"field": "act"}, 'Did you mean "action"'),
        ([0], {"into": "action"}, "does not have yet"),
    ],
)
def test_what_one_hot_refuses(action, arguments, message):
    with pytest.raises(sr.InvalidInput, match=message):
        one_hot({"action": np.array(action)}, **{"classes": 3, **arguments})


def test_frames_are_scaled_and_nothing_else(manager):
    obs = {"pixels": sr.Field("uint8", (3,), next=True), "speed": sr.Field("float32", next=True)}
    buffer = manager.create("b", {"obs": obs, "ram": sr.Field("uint8")}, capacity=8, episodic=True)
    seen = {"pixels": [0, 51, 255], "speed": 255}
    buffer.writer().add(obs=seen, next_obs=seen, ram=255, terminated=True, truncated=False)
    raw = buffer.reader(sr.Neighbours(1)).sample(1)
    batch = scale_frames(raw)
    for name in ("obs", "next_obs"):
        np.testing.assert_array_equal(batch[name]["pixels"], np.float32([[0, 0.2, 1]]), strict=True)
    assert batch["neighbours/obs/pixels"].dtype == np.float32
    assert (batch["obs/speed"][0], batch["ram"][0], raw["obs/pixels"][0, 2]) == (255, 255, 255)
    np.testing.assert_equal((batch.ids, batch.info), (raw.ids, raw.info))
    with pytest.raises(sr.InvalidInput, match="scaled already"):
        scale_frames(batch)
