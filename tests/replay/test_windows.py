"""What each window holds, on examples small enough to check by eye."""

import numpy as np
import pytest

import shm_replay as sr
from tests.rows import EXACT, STEP, X, assert_frequencies, play


@pytest.fixture
def buffer(manager):
    return manager.create("b", STEP, capacity=256, episodic=True, priority=EXACT)


def everything(buffer, window, **options):
    reader = buffer.reader(window, **options)
    return reader.read(reader.ids())


@pytest.mark.parametrize(
    ("end", "discounts"), [("truncated", [0.125, 0.125, 0.25, 0.5]), ("terminated", [0.125, 0, 0, 0])]
)
def test_n_step(buffer, end, discounts):
    play(buffer.writer(), range(5), rewards=[1, 2, 4, 8], end=end)
    batch = everything(buffer, sr.Transitions(n_step=3, gamma=0.5))
    assert batch["reward"].tolist() == [3, 6, 8, 8]
    assert batch["discount"].tolist() == discounts
    assert batch["discount"].dtype == np.float32
    assert batch["next_obs"].tolist() == [3, 4, 4, 4]
    assert batch[end].tolist() == [False, True, True, True]


def test_the_last_next_observation_is_not_the_reset(buffer):
    writer = buffer.writer()
    play(writer, [1, 2, 3], end="truncated")
    play(writer, [100, 101])
    batch = everything(buffer, sr.Transitions())
    assert (batch["obs"].tolist(), batch["next_obs"].tolist()) == ([1, 2, 100], [2, 3, 101])
    np.testing.assert_allclose(batch["discount"], [0.99, 0.99, 0])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint16", "int32", "int64", "bool"])
def test_rewards_of_any_type_and_shape(manager, dtype):
    fields = {**STEP, "more": {"cost": sr.Field(dtype, 2)}}
    buffer = manager.create("b", fields, capacity=8, episodic=True)
    low = -2.5 if dtype.startswith("float") else -2 if dtype.startswith("int") else 0
    play(buffer.writer(), range(3), more={"cost": [[1, 0], [1, low]]})
    batch = everything(buffer, sr.Transitions(2, gamma=0.5, reward=["reward", "more/cost"]))
    assert batch["more"]["cost"].tolist() == [[1.5, low / 2], [1, low]]
    assert batch["more"]["cost"].dtype == ("float64" if dtype == "float64" else "float32")
    assert batch["reward"].tolist() == [1.5, 1]


def test_next_action(buffer):
    writer = buffer.writer()
    play(writer, [1, 2, 3])
    play(writer, [10, 11, 12], end="truncated")
    play(writer, [20, 21, 22], end=None)
    batch = everything(buffer, sr.Transitions(next_action=True))
    assert dict(zip(batch["obs"], batch["next_action"], strict=True)) == {1: -2, 2: 0, 10: -11, 20: -21}


def test_frame_stacks(buffer):
    play(buffer.writer(), [10, 20, 30, 40])
    batch = everything(buffer, sr.Transitions(frame_stack=4))
    assert batch["obs"].tolist() == [[10, 10, 10, 10], [10, 10, 10, 20], [10, 10, 20, 30]]
    assert batch["next_obs"][-1].tolist() == [10, 20, 30, 40]
    zeros = everything(buffer, sr.Transitions(frame_stack=2, stack_padding="zeros", stacked=["obs", "action"]))
    assert zeros["obs"].tolist() == [[0, 10], [10, 20], [20, 30]]
    assert zeros["action"].tolist() == [[0, -10], [-10, -20], [-20, -30]]


def test_a_step_whose_earlier_frames_were_evicted_is_not_drawn(manager):
    buffer = manager.create("b", STEP, capacity=6, episodic=True)
    play(buffer.writer(), range(10))
    assert set(buffer.reader(sr.Transitions(frame_stack=3), seed=0).sample(200)["obs"][:, -1]) == {6, 7, 8}


def test_sequences(buffer):
    ids = play(buffer.writer(), [1, 2, 3, 4])
    batch = buffer.reader(sr.Sequences(3, burn_in=2, first_only="action")).read(ids[1:2])
    assert batch["obs"].tolist() == [[0, 1, 2, 3, 0]]
    assert batch["mask"].tolist() == [[False, True, True, True, False]]
    assert (batch["action"].tolist(), batch.ids.tolist()) == ([-1], [ids[1]])
    assert everything(buffer, sr.Sequences(2, full=True, time_major=True))["obs"].tolist() == [[1, 2], [2, 3]]
    assert everything(buffer, sr.Sequences(1, stride=2))["obs"].tolist() == [[1], [3]]


def test_sequences_that_cross_episodes_stay_in_their_stream(buffer):
    ours, other = buffer.writer(), buffer.writer()
    ids = play(ours, [1, 2, 3])
    play(other, [50, 51])
    play(ours, [10, 11, 12])
    batch = buffer.reader(sr.Sequences(4, cross_episodes=True)).read(ids)
    assert batch["obs"].tolist() == [[1, 2, 10, 11]]
    assert batch["next_obs"].tolist() == [[2, 3, 11, 12]]
    assert batch["is_first"].tolist() == [[True, False, True, False]]


def test_episodes(buffer):
    writer = buffer.writer()
    play(writer, [1, 2, 3, 4], priority=[1, 100, 100])
    play(writer, [10, 11], end="truncated", priority=3)
    play(writer, [20, 21], end=None)
    writer.end_episode()
    play(writer, [30, 31, 32], end=None)
    assert everything(buffer, sr.Episodes())["obs"].tolist() == [[1, 2, 3], [10, 0, 0]]
    joined = everything(buffer, sr.Episodes(concatenate=True, include_cut=True))
    assert (joined["obs"].tolist(), joined["lengths"].tolist(), joined.size) == ([1, 2, 3, 10, 20], [3, 1, 1], 3)
    for uniform, shares in [(False, [1, 3]), (True, [1, 1])]:
        assert_frequencies(
            buffer.reader(sr.Episodes(), seed=0, uniform=uniform).sample(5000)["obs"][:, 0] // 10, shares
        )


def test_episode_first(buffer):
    writer = buffer.writer()
    play(writer, [0, 1], priority=50)
    play(writer, [1, 2, 3, 4, 5], end="truncated")
    play(writer, [5, 6, 7], end=None)
    for next_action, shares in [(False, [12, 3, 3, 3, 3]), (True, [12, 4, 4, 4, 0])]:
        batch = buffer.reader(sr.Transitions(episode_first=True, next_action=next_action), seed=0).sample(20_000)
        assert_frequencies(batch["obs"], shares)
        assert (batch.weights == 1).all()


def test_position_and_return_to_the_end(buffer):
    ids = play(buffer.writer(), range(4), rewards=[1, 2, 3])
    batch = everything(buffer, sr.Transitions(gamma=0.5, to_go=True, position=True))
    assert batch["reward_to_go"].tolist() == [2.75, 3.5, 3]
    assert batch["step"].tolist() == batch.info["step"].tolist() == [0, 1, 2]
    assert batch["episode"].tolist() == batch.info["episode"].tolist() == [ids[0]] * 3


def test_neighbours(buffer):
    ids = play(buffer.writer(), range(6))
    batch = buffer.reader(sr.Neighbours(2, position=True)).read(ids[1:2])
    assert batch["neighbours"]["obs"].tolist() == [[0, 0, 2, 3]]
    assert batch["mask"].tolist() == [[False, True, True, True]]
    assert batch["obs"] == 1
    assert buffer.reader(sr.Neighbours(2, side="after")).read(ids[3:4])["neighbours/obs"].tolist() == [[4, 0]]


@pytest.fixture
def goals(manager):
    obs = {"achieved_goal": sr.Field("float32", 1, next=True), "desired_goal": sr.Field("float32", 1, next=True)}
    buffer = manager.create("g", {"obs": obs, "reward": sr.Field("float32")}, capacity=64, episodic=True)
    with buffer.writer() as writer:
        for start in (0, 10):
            places = start + np.arange(5.0)[:, None]
            obs, next_obs = (
                {"achieved_goal": part, "desired_goal": np.full((4, 1), 99)} for part in (places[:-1], places[1:])
            )
            writer.extend(obs=obs, next_obs=next_obs, reward=[-1] * 4, terminated=[0] * 4, truncated=[0, 0, 0, 1])
    return buffer


GOALS = "obs/achieved_goal", "obs/desired_goal"


def reached(achieved, goal):
    return (achieved == goal).all(axis=-1) - 1.0


@pytest.mark.parametrize(
    ("strategy", "shares"), [("future", [0, 0, 1, 1, 1]), ("final", [0, 0, 0, 0, 1]), ("episode", [0, 1, 1, 1, 1])]
)
def test_hindsight(goals, strategy, shares):
    batch = goals.reader(sr.Transitions(hindsight=sr.Hindsight(reached, strategy=strategy)), seed=0).sample(10_000)
    place, goal, relabelled = batch["obs/achieved_goal"][:, 0], batch["obs/desired_goal"][:, 0], batch["relabelled"]
    assert relabelled.sum() == 8000
    assert (goal[~relabelled] == 99).all()
    assert (goal // 10 == place // 10)[relabelled].all()
    assert (batch["next_obs/desired_goal"][:, 0] == goal).all()
    assert (batch["reward"] == (goal == place + 1) - 1.0).all()
    drawn = (goal[relabelled & (place % 10 == 1)] % 10).astype(int)
    assert set(drawn) == set(np.flatnonzero(shares))
    if strategy != "final":
        assert_frequencies(drawn, shares)
    assert (sr.Inspector(goals.address).rows()["obs/desired_goal"] == 99).all()


def test_hindsight_with_n_step_and_stacks(goals):
    window = sr.Transitions(3, gamma=0.5, frame_stack=2, hindsight=sr.Hindsight(reached, strategy="final", share=1))
    batch = everything(goals, window)
    assert batch["reward"].tolist() == [-1.75, -1.5, -1, 0] * 2
    assert batch["obs/desired_goal"][:, :, 0].tolist() == [[4, 4]] * 4 + [[14, 14]] * 4


@pytest.mark.parametrize("fields", [None, "obs"])
def test_hindsight_recomputes_the_return_to_the_end(goals, fields):
    window = sr.Transitions(2, gamma=0.5, to_go=True, hindsight=sr.Hindsight(reached, share=0.5))
    batch = goals.reader(window, seed=0, fields=fields).sample(500)
    for place, goal, to_go in zip(*(batch[name].ravel() for name in (*GOALS, "reward_to_go")), strict=True):
        reaches = np.arange(place + 1, place // 10 * 10 + 5)
        assert to_go == ((reaches == goal) - 1.0) @ 0.5 ** np.arange(len(reaches))
    assert batch["relabelled"].sum() == 250


@pytest.mark.parametrize("size", [1, 5])
def test_hindsight_relabels_every_place_in_a_batch_as_often(goals, size):
    reader = goals.reader(sr.Transitions(hindsight=sr.Hindsight(reached, share=0.3)), seed=0, include_newest=True)
    random, ids = np.random.default_rng(0), reader.ids()
    drawn = np.array([reader.sample(size)["relabelled"] for _ in range(2000)])
    assert set(drawn.sum(axis=1)) == {int(0.3 * size), int(0.3 * size) + 1}
    for place in drawn.T:
        assert_frequencies(place.astype(int), [7, 3])
    if size > 1:
        last = [reader.read(random.choice(ids, size))["relabelled"][-1] for _ in range(2000)]
        assert_frequencies(np.array(last, int), [7, 3])


def test_the_newest_row_of_a_draw_by_episodes_is_of_a_finished_one(buffer):
    writer = buffer.writer()
    ids = play(writer, range(3))
    play(writer, range(10, 20), end=None)
    assert buffer.reader(sr.Transitions(episode_first=True), include_newest=True).sample(2).ids[-1] == ids[-1]


def test_include_the_newest_complete_window(buffer):
    play(buffer.writer(), range(3))
    writer = buffer.writer()
    ids = play(writer, range(10, 20), end=None)
    assert buffer.reader(sr.Transitions(3), include_newest=True).sample(5).ids[-1] == ids[-4]


def test_field_selection(buffer):
    play(buffer.writer(), range(5))
    assert list(buffer.reader(fields=["next_obs", "action"]).sample(2)) == ["next_obs", "action"]
    assert list(buffer.reader(sr.Sequences(2), fields="obs").sample(2)) == ["obs", "mask"]
    assert everything(buffer, sr.Transitions(2, gamma=1), fields="reward")["reward"].tolist() == [2, 2, 2, 1]


@pytest.mark.parametrize(("starts", "shares"), [("episode", [1, 0, 0, 0, 0]), (2, [1, 0, 3, 0, 5])])
def test_a_tree_limited_to_window_starts(manager, starts, shares):
    trees = {"all": EXACT, "starts": sr.Prioritized(1, 0, starts=starts)}
    buffer = manager.create("b", STEP, capacity=16, episodic=True, priority=trees)
    ids = play(buffer.writer(), range(6), priority=[1, 0.5, 3, 4, 5])
    reader = buffer.reader(sr.Sequences(2), priority="starts", seed=0)
    reader.update_priorities(ids[1:2], [0.25])
    batch = reader.sample(5000, beta=1)
    assert set(batch["obs"][:, 0]) == set(np.flatnonzero(shares))
    np.testing.assert_allclose(batch.weights, 1 / np.array(shares)[batch["obs"][:, 0]], rtol=1e-6)
    assert_frequencies(buffer.reader(priority="all", seed=0).sample(20_000)["obs"], [1, 0.5, 3, 4, 5])


@pytest.mark.parametrize("open_streams", [1, 300, 3000])
def test_draws_stay_exact_when_incomplete_windows_hold_nearly_all_mass(manager, open_streams):
    buffer = manager.create("b", STEP, capacity=8192, episodic=True, priority=EXACT)
    play(buffer.writer(), range(4), priority=[1e-6, 2e-6, 5e-6])
    writer, zeros = buffer.writer(streams=open_streams), np.zeros(open_streams)
    writer.add(
        obs=zeros + 9, next_obs=zeros, action=zeros, reward=zeros, terminated=zeros, truncated=zeros, priority=1e9
    )
    reader = buffer.reader(sr.Transitions(), seed=0)
    assert_frequencies(np.concatenate([reader.sample(500, timeout=0)["obs"] for _ in range(20)]), [1, 2, 5])
    writer.end_episode()  # the masses that were masked are all back
    assert len(set(reader.sample(40 * open_streams).ids)) == open_streams


def test_rare_complete_windows_are_found_uniformly(manager):
    buffer = manager.create("b", STEP, capacity=100_000, episodic=True)
    writer, zeros = buffer.writer(streams=300), np.zeros((300, 300))
    writer.extend(obs=zeros, next_obs=zeros, action=zeros, reward=zeros, terminated=zeros, truncated=zeros)
    play(buffer.writer(), range(4))
    assert_frequencies(buffer.reader(sr.Transitions(to_go=True), seed=0).sample(3000, timeout=0)["obs"], [1, 1, 1])


def write_episodes(line, buffer):
    with buffer.writer() as writer:
        while not line.has_message():
            for length in (1, 5, 9):
                play(writer, 100 * length + np.arange(length + 1))


def test_whole_episodes_from_a_ring_that_laps(manager, children):
    buffer = manager.create("b", STEP, capacity=40, episodic=True, priority=EXACT)
    children.start(write_episodes, buffer)
    reader = buffer.reader(sr.Episodes())
    for _ in range(500):
        batch = reader.sample(16, timeout=60)
        lengths, times = batch["mask"].sum(axis=1, keepdims=True), np.arange(batch["mask"].shape[1])
        assert batch.size == len(batch.weights) == len(batch.info["step"]) == 16
        assert (batch["obs"] == (100 * lengths + times) * batch["mask"]).all()


@pytest.mark.parametrize(
    ("fields", "window", "said"),
    [
        (X, sr.Transitions(3), 'no field "reward"'),
        (STEP, sr.Transitions(reward="cost"), 'no field "cost"'),
        (X, sr.Transitions(frame_stack=2), "no field .* to stack"),
        (X, sr.Transitions(next_action=True), 'no field "action"'),
        (STEP, sr.Sequences(2, first_only="state"), 'no field "state"'),
        (STEP, sr.Sequences(14, burn_in=2), "can never fit"),
        (STEP, sr.Transitions(8, frame_stack=9), "can never fit"),
        (STEP, sr.Transitions(hindsight=sr.Hindsight(reached)), "achieved_goal"),
        (STEP, sr.Transitions(hindsight=sr.Hindsight(reached, achieved="action", desired="obs")), "next=True"),
        ({"mask": sr.Field("bool")}, sr.Sequences(2), 'adds "mask"'),
        ({"discount": sr.Field("float32")}, sr.Transitions(), 'adds "discount"'),
        ({"step": sr.Field("int8")}, sr.Episodes(position=True), 'adds "step"'),
        ({"neighbours": sr.Field("int8")}, sr.Neighbours(1), 'adds "neighbours"'),
        ({**STEP, "next_action": sr.Field("int64")}, sr.Transitions(next_action=True), 'adds "next_action"'),
        (STEP, sr.Transitions(next_action="obs"), 'adds "next_obs"'),
        (STEP, sr.Transitions, "a window is"),
    ],
)
def test_windows_that_a_buffer_cannot_serve(manager, fields, window, said):
    with pytest.raises(sr.InvalidInput, match=said):
        manager.create("b", fields, capacity=16, episodic=True).reader(window)


def test_windows_need_episodes(manager):
    with pytest.raises(sr.InvalidInput, match="episodic=True"):
        manager.create("b", X, capacity=16).reader(sr.Sequences(2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: sr.Transitions(0),
        lambda: sr.Transitions(gamma=1.5),
        lambda: sr.Transitions(stacked="obs"),
        lambda: sr.Sequences(4, burn_in=-1),
        lambda: sr.Episodes(concatenate=True, time_major=True),
        lambda: sr.Neighbours(1, side="left"),
        lambda: sr.Hindsight(reached, share=2),
    ],
)
def test_bad_window_options(make):
    with pytest.raises(sr.InvalidInput):
        make()
