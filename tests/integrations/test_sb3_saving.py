"""Saving and loading a SharedReplayBuffer."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback

import shm_replay as sr
from shm_replay.integrations.sb3 import SharedReplayBuffer
from tests.integrations.sb3_models import (
    DICT,
    NUMBER,
    VECTOR,
    assert_same,
    assert_same_buffer,
    counting,
    draw,
    files_of,
    make_env,
    make_model,
    run_of,
    spans,
    unique_name,
)

pytestmark = pytest.mark.filterwarnings("ignore:`n_steps=")  # pytest drops the filter that the import sets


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
from tests.integrations.test_sb3_saving import *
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


def test_a_buffer_saved_in_version_1_opens_whole():
    """It must for ever. Never make this file again."""
    buffer = pickle.loads((Path(__file__).with_name("fixtures") / "sb3_version_1.pkl").read_bytes())
    assert (buffer.size(), buffer.pos, buffer.n_steps, buffer.gamma) == (4, 2, 2, 0.5)
    assert buffer.observations.ravel().tolist() == [4, 5, 2, 3]
    assert buffer.next_observations.ravel().tolist() == [5, 6, 3, 4]
    batch = buffer.sample(200)
    returns = dict(zip(batch.observations.ravel().tolist(), batch.rewards.ravel().tolist(), strict=True))
    assert returns == {2: 1.5, 3: 1.5, 4: 1.5, 5: 1}
