import copy
import gc
import io
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shm_replay as sr
from shm_replay.datasets import export_file, import_file
from shm_replay.shm import names
from shm_replay.shm.memory import FOLDER

pytest.importorskip("stable_baselines3")
pytestmark = pytest.mark.filterwarnings("ignore:`n_steps=")  # pytest drops the filter that the import sets

import torch  # noqa: E402
from stable_baselines3 import DQN, SAC, TD3  # noqa: E402
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer  # noqa: E402
from stable_baselines3.common.callbacks import CheckpointCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize  # noqa: E402

from shm_replay.integrations.sb3 import SharedReplayBuffer  # noqa: E402

VECTOR, NUMBER, CHOICE = spaces.Box(-5, 5, (3,)), spaces.Box(-1e6, 1e6, (1,)), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
DICT = spaces.Dict({"vector": VECTOR, "choice": CHOICE})
ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


@pytest.fixture(autouse=True)
def _log_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))  # or each learn() leaves one behind


class Noise(gym.Env):
    """Random observations and rewards. Some episodes terminate, and the others meet a time limit."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), copy.deepcopy(action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        reward = self.np_random.normal() + float(np.sum(action))
        return self.observation_space.sample(), reward, self.np_random.random() < 0.1, self.steps == 7, {}


def make_env(algorithm=DQN, obs=VECTOR, n_envs=1):
    return make_vec_env(lambda: Noise(obs, CHOICE if algorithm is DQN else spaces.Box(-2, 2, (2,))), n_envs)


def make_model(algorithm=DQN, *, obs=VECTOR, n_envs=1, wrap=lambda env: env, shared=True, **settings):
    policy = "MultiInputPolicy" if isinstance(obs, spaces.Dict) else "CnnPolicy" if obs is IMAGE else "MlpPolicy"
    usual = {"buffer_size": 31, "learning_starts": 10, "batch_size": 16, "train_freq": 4, "seed": 1, "device": "cpu"}
    return algorithm(
        policy,
        wrap(make_env(algorithm, obs, n_envs)),
        replay_buffer_class=SharedReplayBuffer if shared else None,
        policy_kwargs={"net_arch": [8]},
        **usual | settings,
    )


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def draw(buffer, env=None):
    """A batch, and what numpy's stream gives after it."""
    np.random.seed(0)
    return buffer.sample(200, env), np.random.random()


def assert_same_buffer(ours, theirs):
    assert (ours.pos, ours.full, ours.size()) == (theirs.pos, theirs.full, theirs.size())
    for name in ARRAYS:
        assert_same(getattr(ours, name), getattr(theirs, name))
    assert_same(draw(ours), draw(theirs))


def counting(buffer, numbers):
    """Step i goes from i to i + 1, with a reward of 1."""
    for number in numbers:
        obs = np.full((buffer.n_envs, 1), number, np.float32)
        buffer.add(obs, obs + 1, obs * 0, np.ones(len(obs)), np.zeros(len(obs)), [{}] * len(obs))
    return buffer


def spans(buffer):
    """Where the return of each step ends."""
    batch, _ = draw(buffer)
    assert not batch.dones.any()
    lengths = batch.next_observations - batch.observations
    torch.testing.assert_close(batch.discounts, buffer.gamma**lengths)
    torch.testing.assert_close(batch.rewards, (1 - batch.discounts) / (1 - buffer.gamma))
    return dict(zip(batch.observations[:, 0].tolist(), batch.next_observations[:, 0].tolist(), strict=True))


def run_of(buffer):
    return buffer.buffer.address.partition("/")[0]


def files_of(run):
    return [name for name in os.listdir(FOLDER) if names.run_segment(run) in name]


def unique_name():
    return f"test-{os.urandom(4).hex()}"


def normalized(env):
    keys = ["vector"] if isinstance(env.observation_space, spaces.Dict) else None
    return VecNormalize(env, clip_reward=0.8, clip_obs=1.5, norm_obs_keys=keys)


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


# Saving and loading


@pytest.mark.parametrize("steps", [0, 3, 5, 7, 10])
@pytest.mark.parametrize("protocol", [4, 5])
def test_a_copy_has_the_contents_and_goes_on_alone(steps, protocol):
    def filled(kind):
        return counting(kind(10, NUMBER, NUMBER, n_envs=2), range(steps))

    original, theirs = filled(SharedReplayBuffer), filled(ReplayBuffer)
    ours = original
    for more in ([50], [51, 52], range(60, 67)):
        ours = counting(pickle.loads(pickle.dumps(ours, protocol)), more)
        assert_same_buffer(ours, counting(theirs, more))
    assert_same(original.observations, filled(ReplayBuffer).observations)


def test_no_return_spans_a_load():
    buffer = counting(SharedReplayBuffer(5, NUMBER, NUMBER, n_steps=3, gamma=0.5), range(7))
    assert spans(counting(copy.deepcopy(buffer), [20, 21])) == {4: 7, 5: 7, 6: 7, 20: 22, 21: 22}


def test_a_loaded_buffer_takes_the_models_n_steps_and_the_place_of_its_empty_one(tmp_path):
    saved, run = make_model(obs=DICT).learn(40), unique_name()
    saved.save_replay_buffer(tmp_path / "buffer")
    model = make_model(obs=DICT, n_steps=3, gamma=0.5, replay_buffer_kwargs={"run": run})
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.buffer.address == f"{run}/replay"
    assert_same(model.replay_buffer.observations, saved.replay_buffer.observations)
    assert set(draw(model.replay_buffer)[0].discounts[:, 0].tolist()) == {0.5, 0.25, 0.125}
    model.learn(8).load_replay_buffer(tmp_path / "buffer")
    gc.collect()
    assert sr.Inspector(run).stats()["added"] == 40


def test_a_damaged_or_newer_pickle_is_refused_and_the_model_goes_on():
    model = make_model()
    data = pickle.dumps(make_model().learn(20).replay_buffer)
    middle = data.index(b"manifest.json") - 100
    with pytest.raises(sr.Damaged, match="checksum"):
        model.load_replay_buffer(io.BytesIO(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]))
    with pytest.raises(sr.Damaged, match="Upgrade"):
        model.load_replay_buffer(io.BytesIO(data.replace(b"version\x94K\x01", b"version\x94K\x02")))
    assert model.learn(20).replay_buffer.size() == 20


def test_saving_makes_no_private_copy(tmp_path):
    model = make_model(obs=spaces.Box(-1, 1, (50_000,)), buffer_size=100, learning_starts=1000)
    obs = np.ones((1, 50_000), np.float32)
    for _ in range(100):
        model.replay_buffer.add(obs, obs, [0], [0], [False], [{}])
    tracemalloc.start()
    try:
        model.save_replay_buffer(tmp_path / "buffer.pkl")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "buffer.pkl").stat().st_size / 3


def test_a_model_with_a_manager_saves_and_loads(tmp_path):
    with sr.Manager() as manager:
        given = {"run": manager}
        make_model(n_steps=3, replay_buffer_kwargs=given).learn(20).save(tmp_path / "model")
        gc.collect()
        assert given == {"run": manager}
        assert len(sr.attach(f"{manager.name}/replay")) == 20
        model = DQN.load(tmp_path / "model", make_env()).learn(8)
        assert model.replay_buffer.buffer.address == f"{manager.name}/replay_2"
        assert model.replay_buffer.n_steps == 3
    assert copy.deepcopy(model.replay_buffer).size() == 8
    model = DQN.load(tmp_path / "model", make_env())
    model.predict(VECTOR.sample())
    assert not files_of(manager.name)
    assert run_of(model.learn(8).replay_buffer) == manager.name


def test_a_model_can_include_its_buffer(tmp_path):
    model = make_model(n_steps=2).learn(40)
    model.save(tmp_path / "model", include=["replay_buffer"])
    assert_same_buffer(DQN.load(tmp_path / "model").replay_buffer, model.replay_buffer)


def test_what_a_finished_script_saved_goes_on_here(tmp_path):
    script = f"""
from tests.integrations.test_sb3 import *
model = make_model(SAC, n_steps=3, gamma=0.9, buffer_size=99)
model.learn(40, CheckpointCallback(40, {str(tmp_path)!r}, save_replay_buffer=True))
print(run_of(model.replay_buffer))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    assert "is ignored" not in done.stderr
    assert done.stdout.startswith("sb3-")
    assert not files_of(done.stdout.strip())

    theirs = make_model(SAC, n_steps=3, gamma=0.9, buffer_size=99, shared=False)
    theirs.learn(40, CheckpointCallback(40, tmp_path / "theirs", save_replay_buffer=True))
    theirs.load_replay_buffer(tmp_path / "theirs/rl_model_replay_buffer_40_steps.pkl")
    ours = SAC.load(tmp_path / "rl_model_40_steps.zip", make_env(SAC))
    ours.load_replay_buffer(tmp_path / "rl_model_replay_buffer_40_steps.pkl")
    assert_same_buffer(ours.replay_buffer, theirs.replay_buffer)
    assert ours.learn(8, reset_num_timesteps=False).replay_buffer.size() == 47


# The run


def test_the_command_line_sees_each_model():
    first, second = make_model(n_envs=2, buffer_size=500).learn(200), make_model().learn(8)
    assert run_of(first.replay_buffer) != run_of(second.replay_buffer)
    command = [sys.executable, "-m", "shm_replay", "top", run_of(first.replay_buffer), "--once", "--json"]
    (report,) = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)["buffers"]
    assert (report["name"], report["stored"], report["capacity"]) == ("replay", 200, 500)
    assert sr.Inspector(first.replay_buffer.buffer).check(watch=0) == []
    episodes = first.replay_buffer.buffer.reader(sr.Episodes()).sample(200, timeout=0)
    assert episodes["mask"].sum(axis=1).max() == 7


@pytest.mark.parametrize("obs", [VECTOR, DICT])
def test_a_run_is_exported_to_minari(obs, tmp_path, caplog):
    minari = pytest.importorskip("minari")
    ours = make_model(SAC, obs=obs, buffer_size=100).learn(12).learn(12).replay_buffer  # with a reset in between
    env = Noise(obs, spaces.Box(-2, 2, (2,)))
    assert export_file(ours.buffer, tmp_path / "wide-v0", like=env) == 24
    assert "RescaleAction" in caplog.text
    caplog.clear()
    export_file(ours.buffer, tmp_path / "scaled-v0", like=gym.wrappers.RescaleAction(env, -1, 1))
    assert "RescaleAction" not in caplog.text

    def vectors(observations):
        return observations["vector"] if obs is DICT else observations

    episodes = list(minari.MinariDataset(tmp_path / "scaled-v0" / "data"))
    seen = [vectors(episode.observations) for episode in episodes]
    assert_same(np.concatenate([each[:-1] for each in seen]), vectors(ours.observations)[:24, 0])
    assert_same(np.concatenate([each[1:] for each in seen]), vectors(ours.next_observations)[:24, 0])
    assert_same(np.concatenate([episode.actions for episode in episodes]), ours.actions[:24, 0])


def test_an_import_does_not_end_the_training(tmp_path):
    model = make_model().learn(12)
    export_file(model.replay_buffer.buffer, tmp_path / "steps.npz")
    with pytest.raises(sr.InvalidInput, match="belongs to Stable-Baselines3"):
        import_file(model.replay_buffer.buffer, tmp_path / "steps.npz")
    assert model.learn(12).replay_buffer.size() == 24


def test_a_saved_model_loads_without_this_package(tmp_path):
    make_model(replay_buffer_kwargs={"n_steps": 2}).save(tmp_path / "model")
    script = (
        "import sys; sys.modules['shm_replay'] = None; from stable_baselines3 import DQN; "
        "DQN.load(sys.argv[1], custom_objects={'replay_buffer_class': None, 'replay_buffer_kwargs': {}})"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True, timeout=60)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_draws_are_counted_on_the_rows_that_were_drawn(n_steps):
    buffer = counting(SharedReplayBuffer(9, NUMBER, NUMBER, n_steps=n_steps), range(9))
    drawn = buffer.sample(50).observations[:, 0].long()
    view = sr.Inspector(buffer.buffer)
    assert (view.stats()["sampled"], view.stats()["batches"]) == (50, 1)
    assert view.rows().info["hits"].tolist() == drawn.bincount(minlength=9).tolist()


def test_a_named_run_goes_with_its_last_buffer():
    run = unique_name()
    first, second = (SharedReplayBuffer(9, NUMBER, NUMBER, run=run) for _ in range(2))
    rewards = counting(first, [0]).rewards
    del first
    assert names.members(run, second.buffer._identity.token, "buffer") == ["replay_2"]
    del second
    assert not files_of(run)
    assert rewards[0, 0] == 1


def test_a_loop_over_models_holds_one_buffer_at_a_time():
    runs = []
    gc.disable()
    try:
        for _ in range(3):
            runs.append(run_of(make_model(buffer_size=200_000).learn(4).replay_buffer))
            assert not any(files_of(run) for run in runs[:-1])
    finally:
        gc.enable()
    gc.collect()
    assert not files_of(runs[-1])


def test_a_buffer_that_is_collected_late_leaves_its_successor_alone():
    run = unique_name()
    thresholds = gc.get_threshold()
    try:
        for allocations in range(1, 400, 10):  # until the collection, so that it falls on each part of the work
            gc.collect(0)
            gc.disable()
            cycle = [SharedReplayBuffer(9, NUMBER, NUMBER, run=run)]
            cycle.append(cycle)
            del cycle
            gc.set_threshold(gc.get_count()[0] + allocations, 10**6)
            gc.enable()
            assert len(counting(SharedReplayBuffer(9, NUMBER, NUMBER, run=run), [0]).buffer) == 1
    finally:
        gc.set_threshold(*thresholds)
        gc.enable()
    gc.collect()
    assert not files_of(run)


def holds(pid, run):
    links = [os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    return any(f"{run}:" in text for text in [Path(f"/proc/{pid}/maps").read_text(), *links])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_the_workers_of_a_vector_environment_neither_hold_nor_remove_the_run(method):
    model = make_model(obs=gym.make("MountainCar-v0").observation_space).learn(12)
    run = run_of(model.replay_buffer)
    env = SubprocVecEnv([lambda: gym.make("MountainCar-v0")], start_method=method)
    try:
        model.set_env(env)
        model.learn(8)
        assert holds(os.getpid(), run)
        assert not holds(env.processes[0].pid, run)
    finally:
        env.close()
    assert len(sr.attach(f"{run}/replay")) == 20


def test_a_forked_child_cannot_disturb_its_parents_buffer(children):
    empty, used = SharedReplayBuffer(9, NUMBER, NUMBER), counting(SharedReplayBuffer(9, NUMBER, NUMBER), range(3))

    def child(line):
        with pytest.raises(sr.Closed, match="forked"):
            counting(used, [3])
        used.reset()
        sizes = counting(empty, range(2)).size(), counting(used, range(4)).size()
        empty.reset()
        used.reset()
        return sizes

    assert children.start(child).result() == (2, 4)
    assert (empty.size(), counting(used, [3]).size(), len(used.buffer)) == (0, 4, 4)
    assert sr.Inspector(used.buffer).stats()["cuts"] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_that_ends_without_atexit_removes_its_run():
    run, kept = unique_name(), []
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: kept.append(SharedReplayBuffer(9, NUMBER, NUMBER, run=run)), daemon=True
    )
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0
    assert not files_of(run)


def test_a_buffer_saved_in_version_1_opens_whole():
    """It must for ever. Never make this file again."""
    buffer = pickle.loads((Path(__file__).with_name("fixtures") / "sb3_version_1.pkl").read_bytes())
    assert (buffer.size(), buffer.pos, buffer.n_steps, buffer.gamma) == (4, 2, 2, 0.5)
    assert buffer.observations.ravel().tolist() == [4, 5, 2, 3]
    assert buffer.next_observations.ravel().tolist() == [5, 6, 3, 4]
    batch = buffer.sample(200)
    returns = dict(zip(batch.observations.ravel().tolist(), batch.rewards.ravel().tolist(), strict=True))
    assert returns == {2: 1.5, 3: 1.5, 4: 1.5, 5: 1}
