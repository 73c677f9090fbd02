"""The run that a SharedReplayBuffer makes, from its start to its end."""

import gc
import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import SubprocVecEnv

import shm_replay as sr
from shm_replay.datasets import export_file, import_file
from shm_replay.integrations.sb3 import SharedReplayBuffer
from shm_replay.shm import names
from tests.integrations.sb3_models import (
    DICT,
    NUMBER,
    VECTOR,
    Noise,
    assert_same,
    counting,
    files_of,
    make_model,
    run_of,
    unique_name,
)

pytestmark = pytest.mark.filterwarnings("ignore:`n_steps=")  # pytest drops the filter that the import sets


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
    import minari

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
    assert list(names.members(run, second.buffer._identity.token, "buffer")) == ["replay_2"]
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
