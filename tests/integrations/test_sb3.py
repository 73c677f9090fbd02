"""SharedReplayBuffer stores and draws as SB3's own buffers do."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

import shm_replay as sr
from shm_replay.integrations.sb3 import SharedReplayBuffer
from tests.integrations.sb3_models import (
    ARRAYS,
    CHOICE,
    DICT,
    IMAGE,
    NUMBER,
    VECTOR,
    Noise,
    assert_same,
    assert_same_buffer,
    counting,
    draw,
    files_of,
    make_env,
    make_model,
    normalized,
    spans,
    unique_name,
)

pytestmark = pytest.mark.filterwarnings("ignore:`n_steps=")  # pytest drops the filter that the import sets


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (DQN, {}),
        (SAC, {"n_envs": 3}),
        (TD3, {"obs": DICT, "n_envs": 2}),
        (SAC, {"wrap": normalized, "n_envs": 2}),
        (DQN, {"wrap": normalized, "obs": DICT}),
        (DQN, {"obs": CHOICE, "n_envs": 2}),
        (DQN, {"obs": IMAGE, "wrap": lambda env: VecFrameStack(env, 3), "n_envs": 2}),
        (SAC, {"n_steps": 3, "gamma": 0.9}),
        (TD3, {"n_steps": 4, "n_envs": 3, "wrap": normalized}),
        (DQN, {"n_steps": 3, "learning_starts": 0, "train_freq": 1}),
        (DQN, {"n_steps": 5, "buffer_size": 2}),
        (DQN, {"buffer_size": 1, "learning_starts": 0, "train_freq": 1}),
        (DQN, {"replay_buffer_kwargs": {"handle_timeout_termination": False}}),
    ],
)
def test_a_seeded_run_gives_the_same_transitions_and_parameters(algorithm, settings):
    ours, theirs = (make_model(algorithm, shared=shared, **settings).learn(80) for shared in (True, False))
    assert isinstance(ours.replay_buffer, SharedReplayBuffer)
    assert ours._n_updates > 0
    assert_same_buffer(ours.replay_buffer, theirs.replay_buffer)
    assert_same(ours.policy.state_dict(), theirs.policy.state_dict())


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(
    ("obs", "action", "n_steps"),
    [
        (CHOICE, CHOICE, 1),
        (CHOICE, CHOICE, 3),
        (spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([2, 5]), 1),
        (spaces.MultiBinary([2, 3]), spaces.MultiBinary(4), 2),
        (spaces.Box(-1, 1, (2, 2), np.float64), spaces.Box(-1, 1, (2, 3), np.float64), 9),
        (spaces.Dict({"a/b": IMAGE, "choice": CHOICE, "flags": spaces.MultiBinary(2)}), VECTOR, 1),
    ],
)
def test_batches_are_sb3s_after_every_step(obs, action, n_steps, n_envs):
    kind = DictReplayBuffer if isinstance(obs, spaces.Dict) else NStepReplayBuffer if n_steps > 1 else ReplayBuffer
    settings = {"n_envs": n_envs} | ({"n_steps": n_steps, "gamma": 0.7} if n_steps > 1 else {})
    ours, theirs = (each(20, obs, action, **settings) for each in (SharedReplayBuffer, kind))
    env = make_vec_env(lambda: Noise(obs, action), n_envs, seed=0)
    now = env.reset()
    for _ in range(30):
        actions = np.array([action.sample() for _ in range(n_envs)])
        then, *outcome = env.step(actions)
        for buffer in (ours, theirs):
            buffer.add(copy.copy(now), copy.copy(then), actions, *outcome)
        now = then
        assert_same_buffer(ours, theirs)


def test_batches_go_to_the_device_and_are_the_callers():
    buffer = counting(SharedReplayBuffer(9, NUMBER, NUMBER, n_steps=2), range(9))
    batch = buffer.sample(64)
    kept = copy.deepcopy(batch)
    counting(buffer, range(9, 30)).sample(64)
    assert_same(batch, kept)
    buffer.device = torch.device("meta")
    assert {tensor.device.type for tensor in buffer.sample(4)} == {"meta"}


def test_dict_observations_get_the_n_step_returns_that_plain_ones_do():
    plain = counting(NStepReplayBuffer(9, NUMBER, NUMBER, n_steps=3), range(12))
    nested = SharedReplayBuffer(9, spaces.Dict({"x": NUMBER}), NUMBER, n_steps=3)
    for number in range(12):
        nested.add({"x": [[number]]}, {"x": [[number + 1]]}, [[0]], [1], [False], [{}])
    ours, theirs = draw(nested)[0], draw(plain)[0]
    assert_same((ours.observations["x"], ours.actions, ours.next_observations["x"], *ours[3:]), tuple(theirs))


def test_a_second_learn_and_a_new_environment_are_stored_as_sb3_stores_them():
    def train(shared):
        model = make_model(n_envs=2, wrap=normalized, buffer_size=200, shared=shared).learn(24).learn(24)
        model.set_env(normalized(make_env(n_envs=2)))
        model.env.seed(5)
        return model.learn(24, reset_num_timesteps=False)

    ours, theirs = train(True), train(False)
    assert_same_buffer(ours.replay_buffer, theirs.replay_buffer)
    assert sr.Inspector(ours.replay_buffer.buffer).stats()["cuts"] > 0


def test_no_return_spans_a_reset_of_one_environment():
    buffer = SharedReplayBuffer(20, NUMBER, NUMBER, n_envs=2, n_steps=3, gamma=0.5)
    for obs in np.array([[0, 10], [1, 11], [2, 20], [3, 21]], np.float32):
        buffer.add(obs, obs + 1, obs * 0, np.ones(2), np.zeros(2), [{}, {}])
    assert spans(buffer) == {0: 3, 1: 4, 2: 4, 3: 4, 10: 12, 11: 12, 20: 22, 21: 22}


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_optimize_memory_usage_is_accepted():
    settings = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    ours, theirs = (make_model(shared=shared, **settings).learn(80) for shared in (True, False))
    assert_same(ours.policy.state_dict(), theirs.policy.state_dict())
    assert sr.Inspector(ours.learn(8).replay_buffer.buffer).stats()["added"] == 88


def test_keywords_override_the_models_n_steps_and_gamma():
    for given, expected in [({"n_steps": 2}, (2, 0.9)), ({"gamma": 0.5}, (3, 0.5))]:
        buffer = make_model(n_steps=3, gamma=0.9, replay_buffer_kwargs=given).replay_buffer
        assert (buffer.n_steps, buffer.gamma) == expected


def test_extend_and_reset(manager):
    ours, theirs = SharedReplayBuffer(5, VECTOR, CHOICE, run=manager), ReplayBuffer(5, VECTOR, CHOICE)
    obs = np.random.default_rng(0).random((8, 3))
    steps = obs[:-1], obs[1:], np.arange(7) % 3, obs[1:, 0], np.arange(7) == 4, [[{}]] * 7
    for _ in range(2):
        for buffer in (ours, theirs):
            buffer.extend(*steps)
        assert_same_buffer(ours, theirs)
        for buffer in (ours, theirs):
            buffer.reset()
        assert (ours.pos, ours.full, ours.size(), len(ours.buffer)) == (0, False, 0, 0)
        assert ours.buffer.address == f"{manager.name}/replay"


@pytest.mark.parametrize("n_envs", [1, 3])
def test_training_goes_on_after_removals_clears_and_loads(n_envs):
    model = make_model(n_envs=n_envs, n_steps=3, buffer_size=90).learn(45)
    for edit in (lambda buffer: buffer.remove(buffer.reader().ids()[::2]), lambda buffer: buffer.clear()):
        edit(model.replay_buffer.buffer)
        model.replay_buffer = pickle.loads(pickle.dumps(model.replay_buffer))
        model.learn(24, reset_num_timesteps=False)
        rows = sr.Inspector(model.replay_buffer.buffer).rows()
        drawn = model.replay_buffer.sample(2000).observations
        assert set(drawn[:, 0].tolist()) == set(rows["obs"][:, 0].tolist())
    model.replay_buffer.buffer.remove(where={"reward": (None, None)})
    with pytest.raises(sr.InvalidInput, match="were removed"):
        model.replay_buffer.sample(1)


def test_a_return_stops_before_a_removed_step():
    ours = SharedReplayBuffer(9, spaces.Box(0, 99, (1,)), spaces.Discrete(2), "cpu", n_steps=3, gamma=1)
    for time in range(5):
        ours.add(np.array([time]), np.array([time + 1]), np.array([0]), np.array([2**time]), np.array([False]), [{}])
    ours.buffer.remove(where={"obs": 2})
    batch = ours.sample(200)
    drawn = torch.cat([batch.observations, batch.rewards, batch.next_observations], dim=1).unique(dim=0)
    assert drawn.tolist() == [[0, 3, 2], [1, 2, 2], [3, 24, 5], [4, 16, 5]]
    assert sr.Inspector(ours.buffer).stats()["sampled"] == 200


def test_refusals_change_nothing():
    buffer = SharedReplayBuffer(9, NUMBER, NUMBER, n_steps=2)
    with pytest.raises(sr.InvalidInput, match="empty"):
        buffer.sample(1)
    counting(buffer, [0])
    with pytest.raises(sr.InvalidInput, match=r'"action" of shape \(2, 1\), but with n_envs=1'):
        buffer.add([[7]], [[8]], np.zeros((2, 1)), [0], [False], [{}])
    with pytest.raises(sr.InvalidInput, match="reset"):
        buffer.pos = 0
    assert spans(counting(buffer, [1])) == {0: 2, 1: 2}


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("optimized", [False, True])
def test_every_edit_of_an_array_is_refused_with_the_cause(name, optimized):
    buffer = counting(SharedReplayBuffer(9, NUMBER, NUMBER, "cpu", 1, optimized, not optimized), range(3))
    before = np.array(getattr(buffer, name))
    edits = [
        lambda array: array.__setitem__(0, 1),
        lambda array: array[:2].__setitem__(..., 1),
        lambda array: array.__iadd__(1),
        lambda array: np.ravel(array).__imul__(2),
        lambda array: array.reshape(-1).__setitem__(0, 1),
        lambda array: array.fill(1),
        lambda array: np.clip(array, 5, 6, out=array),
        lambda array: np.add.at(array, 0, 1),
        lambda array: setattr(buffer, name, array + 1),
    ]
    for edit in edits:
        with pytest.raises(sr.InvalidInput, match="read-only: other processes"):
            edit(getattr(buffer, name))
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(getattr(buffer, name), 1)
    array = getattr(buffer, name)
    for own in (array.copy().ravel(), array.flatten(), array + 0, array[[0, 1]], pickle.loads(pickle.dumps(array))):
        own[0] = 7
        assert (own[0] == 7).all()
    assert_same(np.array(getattr(buffer, name)), before)


def test_a_dict_of_arrays_cannot_be_edited_either():
    buffer = SharedReplayBuffer(9, DICT, CHOICE)
    with pytest.raises(sr.InvalidInput, match="read-only"):
        buffer.observations["vector"] = np.ones((9, 1, 3))
    with pytest.raises(sr.InvalidInput, match="read-only"):
        buffer.next_observations["vector"][0] = 1


def test_an_empty_box_is_stored_and_saved_as_sb3_does_it():
    space = spaces.Dict({"vector": VECTOR, "nothing": spaces.Box(-1, 1, (0,))})
    ours, theirs = (kind(9, space, CHOICE, "cpu", 2) for kind in (SharedReplayBuffer, DictReplayBuffer))
    for step in range(6):
        obs = {"nothing": np.zeros((2, 0)), "vector": np.full((2, 3), step)}
        for buffer in (ours, theirs):
            buffer.add(obs, obs, np.ones(2), np.ones(2), np.zeros(2), [{}] * 2)
    for buffer in (ours, pickle.loads(pickle.dumps(ours))):
        assert_same(draw(buffer), draw(theirs))


def _collect_as_cleanrl_does(kind, obs_space, action_space, **settings):
    """Its scripts step a Gymnasium vector environment, and hand over its dict of infos and only the terminations."""
    make = lambda: gym.wrappers.TimeLimit(Noise(obs_space, action_space), 7)  # noqa: E731
    envs = gym.vector.SyncVectorEnv([make] * settings.get("n_envs", 1), autoreset_mode="SameStep")
    obs, _ = envs.reset(seed=0)
    if obs_space.dtype == np.float64:
        envs.single_observation_space = copy.deepcopy(obs_space)
        envs.single_observation_space.dtype = np.float32
    spaces_given = envs.single_observation_space, envs.single_action_space
    buffer = kind(100, *spaces_given, torch.device("cpu"), handle_timeout_termination=False, **settings)
    envs.action_space.seed(0)
    for _ in range(60):
        actions = envs.action_space.sample()
        next_obs, rewards, terminations, truncations, infos = envs.step(actions)
        real_next_obs = next_obs.copy()
        for index in np.flatnonzero(truncations):
            real_next_obs[index] = infos["final_obs"][index]
        buffer.add(obs, real_next_obs, actions, rewards, terminations, infos)
        obs = next_obs
    return buffer


@pytest.mark.parametrize(
    ("obs", "action", "settings"),
    [
        (VECTOR, CHOICE, {}),
        (spaces.Box(-5, 5, (3,), np.float64), VECTOR, {"n_envs": 3}),
        (IMAGE, CHOICE, {"optimize_memory_usage": True}),
    ],
)
def test_a_cleanrl_script_changes_only_its_import(obs, action, settings):
    ours = _collect_as_cleanrl_does(SharedReplayBuffer, obs, action, **settings)
    # With optimize_memory_usage, SB3's own loses the last observation of each episode.
    theirs = _collect_as_cleanrl_does(ReplayBuffer, obs, action, **settings | {"optimize_memory_usage": False})
    assert_same(draw(ours), draw(theirs))


@pytest.mark.parametrize(
    ("settings", "problem"),
    [({"n_steps": 0}, "n_steps"), ({"gamma": -1}, "gamma"), ({"run": 3}, "cannot name a run")],
)
def test_bad_keywords_are_refused(settings, problem):
    with pytest.raises(sr.InvalidInput, match=problem):
        SharedReplayBuffer(9, NUMBER, NUMBER, **settings)


def test_rows_of_another_writer_are_never_drawn():
    buffer = counting(SharedReplayBuffer(9, NUMBER, NUMBER), range(3))
    buffer.buffer.writer().add(obs=[0], action=[0], reward=0, next_obs=[0], terminated=False, truncated=False)
    for each in (buffer, copy.deepcopy(buffer)):
        with pytest.raises(sr.InvalidInput, match="second writer"):
            each.sample(1)


def test_too_little_memory_names_buffer_size_and_leaves_nothing():
    run = unique_name()
    with pytest.raises(sr.NoSpace, match="buffer_size"):
        SharedReplayBuffer(10**6, spaces.Box(0, 255, (4000, 4000), np.uint8), CHOICE, run=run)
    assert not files_of(run)
