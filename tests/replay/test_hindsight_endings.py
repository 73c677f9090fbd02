"""Hindsight that decides anew where an episode ends, and the functions of goal environments."""

import numpy as np
import pytest

import shm_replay as sr

LONGEST = 90  # beyond that of a window which needs no outline


def arrived(achieved, goal):
    return (achieved == goal).all(axis=-1)


def cost(achieved, goal, info):
    return arrived(achieved, goal) - 1 - info["action"] / 8


@pytest.fixture
def walks(manager):
    """Random walks, which pass their places again and again. By id, each step's episode and its index in it."""
    goal = sr.Field("int16", 1, next=True)
    fields = {
        "obs": {"achieved_goal": goal, "desired_goal": goal},
        "action": sr.Field("int8"),
        "reward": sr.Field("f8"),
    }
    buffer, rng, steps = manager.create("b", fields, capacity=500, episodic=True), np.random.default_rng(0), {}
    for number, length in enumerate([1, 2, 5, 5, 9, 9, LONGEST, LONGEST]):
        actions, is_last = rng.choice([-1, 1], length), np.arange(length) == length - 1
        places = np.cumsum([0, *actions])[:, None]
        obs = [{"achieved_goal": part, "desired_goal": np.full_like(part, 999)} for part in (places[:-1], places[1:])]
        episode = {"action": actions, "terminated": is_last & (number % 2), "truncated": is_last & (1 - number % 2)}
        ids = buffer.writer().extend(episode, obs=obs[0], next_obs=obs[1], reward=np.full(length, -5))
        steps |= {int(row_id): (episode | {"place": places[1:, 0]}, index) for index, row_id in enumerate(ids)}
    return buffer, steps


def expected(episode, index, goal, n_step):
    """Returns what a plain loop makes of a relabelled step."""
    places, total = episode["place"].tolist(), 0
    for count, at in enumerate(range(index, min(index + n_step, len(places))), 1):
        total += 0.5 ** (count - 1) * ((places[at] == goal) - 1 - episode["action"][at] / 8)
        if places[at] == goal:
            break
    is_over = places[at] == goal
    following = 0 if is_over else [*episode["action"], None][at + 1]
    return total, 0 if is_over else 0.5**count, is_over, episode["truncated"][at], places[at], following


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("next_action", [False, True])
def test_a_relabelled_step_ends_where_its_new_goal_is_first_reached(walks, strategy, n_step, next_action):
    buffer, steps = walks
    hindsight = sr.Hindsight(cost, arrived, strategy=strategy)
    window = sr.Transitions(n_step, gamma=0.5, to_go=True, hindsight=hindsight, next_action=next_action)
    batch = buffer.reader(window, seed=0).sample(2000)
    plain = buffer.reader(sr.Transitions(n_step, gamma=0.5, to_go=True, next_action=next_action)).read(batch.ids)
    kept = ~batch["relabelled"]
    assert 0.7 < batch["relabelled"].mean() < 0.81
    for name in ("reward", "discount", "terminated", "reward_to_go", "next_obs/achieved_goal", "obs/desired_goal"):
        np.testing.assert_allclose(batch[name][kept], plain[name][kept])
    for at in np.flatnonzero(~kept):
        step, goal = steps[batch.ids[at]], batch["obs/desired_goal"][at, 0]
        *wanted, following = expected(*step, goal, n_step)
        got = [batch[name][at].item() for name in ("reward", "discount", "terminated", "truncated")]
        assert [*got, batch["next_obs/achieved_goal"][at, 0]] == wanted
        assert batch["next_obs/desired_goal"][at, 0] == goal
        assert batch["reward_to_go"][at] == pytest.approx(expected(*step, goal, LONGEST)[0])
        assert not next_action or batch["next_action"][at] == following


def test_only_a_function_that_requires_a_third_argument_gets_the_fields(walks):
    given = []

    def optional(achieved, goal, scale=2):
        given.append(scale)
        return np.zeros(len(goal))

    def required(achieved, goal, info):
        given.append(sorted(info))
        return (info["next_obs"]["achieved_goal"] == achieved).all(axis=-1)

    batch = walks[0].reader(sr.Transitions(hindsight=sr.Hindsight(optional, required, share=1))).sample(9)
    assert given == [["action", "next_obs", "obs", "reward", "terminated", "truncated"], 2]
    assert batch["terminated"].all()


def test_wrong_endings_are_refused(walks):
    with pytest.raises(sr.InvalidInput, match="terminated must be a function"):
        sr.Hindsight(cost, True)
    reader = walks[0].reader(sr.Transitions(hindsight=sr.Hindsight(cost, lambda achieved, goal: False)))
    with pytest.raises(sr.InvalidInput, match=r"Hindsight\.terminated"):
        reader.sample(9)
