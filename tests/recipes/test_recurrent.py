import pickle

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import RecurrentReader, RecurrentWriter, recurrent_fields
from tests.recipes.episodes import POLICIES, T, create, episodes
from tests.rows import EXACT, X, assert_frequencies

PADDING = {"obs": 0, "share_obs": 0, "acts": 0, "rewards": 0, "dones": 1, "dones_env": 1, "avail_acts": 1}


def expected(name, key, given, lengths):
    """The layout, built one step at a time."""
    widths, extra = np.atleast_1d(POLICIES[name].get("discrete", [])), key in ("obs", "share_obs", "avail_acts")
    if key == "acts" and widths.size:
        given = np.concatenate([np.eye(width)[given[..., part]] for part, width in enumerate(widths)], axis=-1)
    result = np.full((*given.shape[2:-1], T + extra, len(lengths), given.shape[-1]), PADDING[key], np.float32)
    for episode, length in enumerate(lengths):
        for step in range(length + extra):
            result[..., step, episode, :] = given[step, episode]
    return result


def assert_same(batch, other):
    np.testing.assert_equal(dict(batch), dict(other))


def stored(buffer, given):
    return RecurrentReader(buffer).read(RecurrentWriter(buffer).extend(given))


@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize(("lengths", "time"), [([4, 1, 3, 2, 4], 4), ([2, 1], 2), ([2], 3), ([1], 1)])
def test_layout_and_padding(manager, lengths, time, contiguous):
    buffer, given = create(manager), episodes(lengths, time)
    ids = RecurrentWriter(buffer).extend(given)
    np.testing.assert_equal(given, episodes(lengths, time))  # the caller's arrays are left alone
    assert len(buffer) == len(lengths)
    batch = RecurrentReader(buffer, contiguous=contiguous).read(ids)
    assert batch.lengths.tolist() == lengths
    assert {name: own.keys() for name, own in batch.items()} == {name: own.keys() for name, own in given.items()}
    for name, own in batch.items():
        for key, array in own.items():
            np.testing.assert_array_equal(array, expected(name, key, given[name][key], lengths), strict=True)
            assert array.flags.writeable
            assert array.flags.c_contiguous or not contiguous


def test_available_actions_of_none_allow_all(manager):
    policies = POLICIES | {"solo": POLICIES["solo"] | {"avail_acts": None}}
    given = {name: own | {"avail_acts": None} for name, own in episodes([4, 2]).items()}
    batch = stored(create(manager, policies), given)
    np.testing.assert_array_equal(batch["team"]["avail_acts"], np.ones((3, T + 1, 2, 4), np.float32), strict=True)
    assert ["avail_acts" in own for own in batch.values()] == [True, False, False]


def test_the_shapes_of_a_drawn_batch(manager):
    buffer = create(manager)
    ids = RecurrentWriter(buffer).extend(episodes([4, 2, 3]))
    reader = RecurrentReader(buffer, seed=0)
    batch = reader.sample(9, timeout=0)
    assert {key: array.shape for key, array in batch["team"].items()} == {
        "obs": (3, T + 1, 9, 2),
        "share_obs": (T + 1, 9, 5),
        "acts": (3, T, 9, 4),
        "rewards": (3, T, 9, 1),
        "dones": (3, T, 9, 1),
        "dones_env": (T, 9, 1),
        "avail_acts": (3, T + 1, 9, 4),
    }
    assert batch["duo"]["share_obs"].shape == (2, T + 1, 9, 7)
    assert batch["duo"]["acts"].shape == (2, T, 9, 2 + 3)
    assert batch.size == len(batch.weights) == len(batch.info["hits"]) == 9
    assert set(batch.ids) <= set(ids)
    assert_same(batch, reader.read(batch.ids))  # so all policies got the same episodes
    assert_same(batch, pickle.loads(pickle.dumps(batch)))
    with pytest.raises(KeyError, match='Did you mean "team"'):
        batch["teem"]


def test_other_forms_of_input_store_the_same(manager):
    buffer, given = create(manager), episodes([4, 2])
    plain = stored(buffer, given)
    team, duo = given["team"], given["duo"]
    team["share_obs"] = np.repeat(team["share_obs"][:, :, None], 3, axis=2)
    team["obs"] = team["obs"].tolist()
    for key in ("acts", "rewards", "dones", "dones_env"):
        team[key] = team[key][..., 0].astype(np.float64)
    duo["acts"] = np.concatenate([np.eye(2)[duo["acts"][..., 0]], np.eye(3)[duo["acts"][..., 1]]], axis=-1)
    team["rewards"][2:, 1], team["acts"][2:, 1] = np.nan, -1  # past the end, where nothing is checked
    assert_same(stored(buffer, given), plain)


def test_relaxed_actions_are_stored_as_they_are(manager):
    given = episodes([4])
    given["team"]["acts"] = np.full((4, 1, 3, 4), 0.25)
    assert (stored(create(manager), given)["team"]["acts"] == 0.25).all()


@pytest.mark.parametrize("action", [0, 1])
def test_an_only_action_as_index_or_one_hot(manager, action):
    policies = {"idle": {"agents": 1, "obs": 1, "discrete": 1}}
    given = episodes([4], policies=policies)
    given["idle"]["acts"][:] = action
    assert (stored(create(manager, policies), given)["idle"]["acts"] == 1).all()


def test_a_full_length_episode_need_not_end(manager):
    given = episodes([4])
    for own in given.values():
        own["dones_env"][:] = False
    batch = stored(create(manager), given)
    assert batch.lengths.tolist() == [4]
    assert not batch["team"]["dones_env"].any()


def test_no_episodes(manager):
    given = {name: {key: array[:, :0] for key, array in own.items()} for name, own in episodes([4]).items()}
    assert stored(create(manager), given)["team"]["obs"].shape == (3, T + 1, 0, 2)


def test_capacity_counts_episodes_and_take_gives_each_once(manager):
    buffer = create(manager, capacity=3)
    ids = RecurrentWriter(buffer).extend(episodes([4, 1, 2, 3, 4]))
    reader = RecurrentReader(buffer, policies="duo")
    batch = reader.take(3, timeout=0)
    assert list(batch) == ["duo"]
    assert batch.ids.tolist() == ids[2:].tolist()
    assert batch.lengths.tolist() == [2, 3, 4]
    with pytest.raises(sr.Timeout):
        reader.take(1, timeout=0)


def test_each_policy_draws_by_its_own_tree(manager):
    buffer = create(manager, priority={"team": EXACT, "duo": EXACT})
    writer = RecurrentWriter(buffer)
    ids = writer.extend(episodes([1, 2, 3]), priority={"team": [1, 2, 5]})
    team, duo = (RecurrentReader(buffer, priority=name, seed=0) for name in ("team", "duo"))
    assert duo.update_priorities(ids, [3, 0, 1]) == 3
    batch = team.sample(2000, beta=1.0, timeout=0)
    assert_frequencies(batch.lengths - 1, [1, 2, 5])
    np.testing.assert_allclose(batch.weights, 1 / np.array([1, 2, 5])[batch.lengths - 1], rtol=1e-5)
    assert_frequencies(duo.sample(2000, timeout=0).lengths - 1, [3, 0, 1])
    assert_frequencies(RecurrentReader(buffer, uniform=True, seed=0).sample(2000, timeout=0).lengths - 1, [1, 1, 1])
    assert writer.update_priorities(ids[:2], {"team": [0, 0]}) == 2
    assert set(team.sample(50, timeout=0).ids) == {ids[2]}
    with pytest.raises(sr.InvalidInput, match="Choose one"):
        RecurrentReader(buffer)
    with pytest.raises(sr.InvalidInput, match="no priority tree 'solo'"):
        writer.extend(episodes([1]), priority={"solo": 1})
    assert len(buffer) == 3


def changed(name, key, change):
    given = episodes([3, 2])
    given[name][key] = change(given[name].get(key))
    return given


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (episodes([2, 5]), "at most 4 steps, but extend.. got 5"),
        (episodes([2]) | {"teem": {}}, "no policy 'teem'. Did you mean \"team\""),
        ({"team": episodes([2])["team"]}, 'nothing for "duo", "solo"'),
        ([1], "takes a mapping of the policies"),
        (episodes([2]) | {"solo": 1}, 'policy "solo" .* takes a mapping'),
        (episodes([2]) | {"solo": {"obs": 1}}, 'got no "acts", "rewards"'),
        (episodes([3, 2]) | {"solo": episodes([3, 3])["solo"]}, "share their episodes"),
        (episodes([3, 2]) | {"solo": episodes([3])["solo"]}, "share their episodes"),
        (changed("solo", "reward", lambda _: 0), "no field 'reward'. Did you mean \"rewards\""),
        (changed("solo", "obs", lambda obs: obs[:-1]), r"here \(4, 2, 1, 1\).* got \(3, 2, 1, 1\).*after the last"),
        (changed("duo", "obs", lambda obs: obs[:, :, :1]), r"\(time \+ 1, episode, agent, dim\)"),
        (changed("duo", "obs", lambda _: [[1], [1, 2]]), "takes an array"),
        (changed("duo", "obs", lambda _: None), "takes real numbers"),
        (changed("duo", "acts", lambda acts: acts * 0 + 2), r"actions 0 to 1, but extend.. got 2 at \[0, 0, 0, 0\]"),
        (changed("duo", "acts", lambda acts: acts * 0 - 1), "got -1"),
        (changed("duo", "acts", lambda acts: acts * 0 + 0.5), "got 0.5"),
        (changed("duo", "acts", lambda acts: acts[..., 0]), r"or as indexes \(3, 2, 2, 2\)"),
        (changed("solo", "rewards", lambda rewards: rewards * np.nan), "must be finite"),
        (changed("solo", "dones", lambda dones: dones + 2), "holds 0 to 1"),
        (changed("solo", "dones_env", lambda ends: ends[:0]), "at least one step"),
        (changed("solo", "dones_env", lambda ends: ends[:, 0, 0]), "For a single episode"),
        (changed("solo", "dones_env", lambda ends: ends[::-1]), "0 after a 1, at step 1 of episode 0"),
        (changed("solo", "dones_env", lambda ends: ends * 0), "0 at the last of the 3 steps"),
        (changed("team", "share_obs", lambda obs: obs[:, :, None] + np.arange(3)[:, None]), "differ between them"),
    ],
)
def test_bad_episodes_store_nothing(manager, given, message):
    buffer = create(manager)
    with pytest.raises(sr.InvalidInput, match=message):
        RecurrentWriter(buffer).extend(given)
    assert len(buffer) == 0


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (3, "described by a mapping"),
        ({"agent": 1}, 'Did you mean "agents"'),
        ({"agents": 1, "obs": 1}, "got neither"),
        ({"agents": 1, "obs": 1, "discrete": 2, "continuous": 2}, "got both"),
        ({"agents": 1, "discrete": 2}, '"obs" of policy "p" must be a whole number'),
        ({"agents": 1, "obs": 1, "discrete": []}, 'each number in "discrete"'),
        ({"agents": 1, "obs": 1, "discrete": [2, 0]}, 'each number in "discrete"'),
        ({"agents": 1, "obs": 1, "discrete": 2, "common_share_obs": True}, '"share_obs" of policy "p"'),
        ({"agents": 1, "obs": 1, "continuous": 2, "avail_acts": True}, "has continuous actions"),
    ],
)
def test_bad_descriptions(policy, message):
    with pytest.raises(sr.InvalidInput, match=message):
        recurrent_fields({"p": policy}, steps=3)


def test_bad_options_and_other_buffers(manager):
    with pytest.raises(sr.InvalidInput, match="steps must be"):
        recurrent_fields(POLICIES, steps=0)
    with pytest.raises(sr.InvalidInput, match="policies must map"):
        recurrent_fields({}, steps=1)
    buffer = create(manager)
    for policies, message in (("teem", "no policy 'teem'"), ([], "is empty")):
        with pytest.raises(sr.InvalidInput, match=message):
            RecurrentReader(buffer, policies=policies)
    for handle in (RecurrentReader, RecurrentWriter):
        with pytest.raises(sr.InvalidInput, match="takes a Buffer"):
            handle(buffer.address)
    for other in (manager.create("plain", X, capacity=4), create(manager, name="steps", episodic=True)):
        with pytest.raises(sr.InvalidInput, match="needs the fields of recurrent_fields"):
            RecurrentWriter(other)


def test_closing_gives_up_every_handle(manager):
    buffer = create(manager)
    with RecurrentWriter(buffer) as writer, RecurrentReader(buffer) as reader:
        pass
    with sr.Inspector(buffer.address) as inspector:
        assert inspector.stats()["readers"] == inspector.stats()["writers"] == 0
    for call in (lambda: writer.extend(episodes([1])), lambda: reader.sample(1, timeout=0), reader.reward_stats):
        with pytest.raises(sr.Closed):
            call()
