import importlib
from itertools import count

import numpy as np
import pytest

from shm_replay.recipes import RecurrentReader, RecurrentWriter
from tests.faults.victim import Victim
from tests.processes import PATIENCE
from tests.recipes.episodes import create, episodes

SOLO = {"solo": {"agents": 1, "obs": 1, "continuous": 1}}


def with_rewards(rewards, length=None):
    given = episodes([length or len(rewards)], len(rewards), SOLO)
    given["solo"]["rewards"] = np.reshape(rewards, (-1, 1, 1, 1))
    return given


def assert_exact(reader, buffer):
    """Against a scan of all stored episodes."""
    with buffer.reader(uniform=True) as rows, RecurrentReader(buffer, uniform=True) as raw:
        batch = raw.read(rows.ids())
    for name, stats in reader.reward_stats().items():
        ends = batch[name]["dones_env"]
        is_real = np.concatenate([np.ones_like(ends[:1]), 1 - ends[:-1]]).astype(bool)
        rewards = batch[name]["rewards"][:, is_real].astype(np.float64)
        assert stats == pytest.approx((rewards.mean(), rewards.std()), rel=1e-12, abs=1e-13)


def test_the_worked_example(manager):
    buffer = create(manager, SOLO, steps=3)
    reader = RecurrentReader(buffer, normalize_rewards=True)
    assert reader.reward_stats() == {"solo": (0, 0)}
    RecurrentWriter(buffer).extend(with_rewards([1, 3, 99], length=2))
    batch = reader.sample(1, timeout=0)["solo"]
    assert batch["dones_env"].ravel().tolist() == [0, 1, 1]
    assert reader.reward_stats() == {"solo": (2, 1)}
    assert batch["rewards"].ravel().tolist() == [-1, 1, 0]
    assert RecurrentReader(buffer).sample(1, timeout=0)["solo"]["rewards"].ravel().tolist() == [1, 3, 0]


def test_constant_rewards_give_zero_once_an_outlier_has_gone(manager):
    buffer = create(manager, SOLO, steps=3, capacity=2)
    writer, reader = RecurrentWriter(buffer), RecurrentReader(buffer, normalize_rewards=True)
    for rewards in ([3e38, -1e38, 1e-40], [0.1] * 3, [0.1] * 2):
        writer.extend(with_rewards(rewards))
        assert_exact(reader, buffer)
    assert reader.reward_stats() == {"solo": (float(np.float32(0.1)), 0)}
    assert not reader.sample(4, timeout=0)["solo"]["rewards"].any()


def test_a_large_mean_costs_no_precision(manager):
    buffer = create(manager, SOLO, steps=2)
    ids = RecurrentWriter(buffer).extend(with_rewards([2**24 - 1, 2**24]))
    assert RecurrentReader(buffer, normalize_rewards=True).read(ids)["solo"]["rewards"].ravel().tolist() == [-1, 1]


@pytest.mark.parametrize("eviction", ["fifo", "reservoir"])
@pytest.mark.parametrize("capacity", [1, 5, 100])
def test_the_stats_follow_what_is_stored(manager, capacity, eviction):
    buffer, rng = create(manager, capacity=capacity, eviction=eviction), np.random.default_rng(0)
    writer, reader = RecurrentWriter(buffer), RecurrentReader(buffer)
    for seed, added in enumerate([1, 2, 40, 1, 70, 3, 16, 17, 33, 99, 100, 250, 1]):
        writer.extend(episodes(rng.integers(1, 5, added).tolist(), seed=seed))
        assert_exact(reader, buffer)


@pytest.mark.parametrize("eviction", ["fifo", "reservoir"])
def test_the_stats_forget_what_is_removed(manager, eviction):
    buffer = create(manager, capacity=50, eviction=eviction)
    writer, reader = RecurrentWriter(buffer), RecurrentReader(buffer)
    for seed, added in enumerate([5, 40, 30, 3, 9]):
        writer.extend(episodes([3] * added, seed=seed))
        assert_exact(reader, buffer)
        buffer.remove(buffer.reader().ids()[1::3])
        assert_exact(reader, buffer)
        if added == 30:
            buffer.clear()


def test_a_batch_reads_only_the_new_episodes(manager, monkeypatch):
    buffer = create(manager, SOLO, capacity=2000)
    writer, reader = RecurrentWriter(buffer), RecurrentReader(buffer, normalize_rewards=True)
    writer.extend(episodes([4] * 1990, policies=SOLO))
    reader.sample(8, timeout=0)
    rows, sizes = reader._moments._reader, []
    read = rows.read
    monkeypatch.setattr(rows, "read", lambda ids: sizes.append(len(ids)) or read(ids))
    for seed in range(20):
        writer.extend(episodes([3, 4], policies=SOLO, seed=seed))
        reader.sample(8, timeout=0)
    assert sizes == [2] * 20
    assert_exact(reader, buffer)


def write_one(sr, address):
    writer = importlib.import_module("shm_replay.recipes").RecurrentWriter(sr.attach(address))
    yield
    writer.extend(episodes([3], seed=99))


@pytest.mark.slow
def test_a_row_that_was_finished_late_is_found(manager, children):
    buffer = create(manager, capacity=500)
    reader, victim = RecurrentReader(buffer), Victim(children, "stop", ("copy", 1), write_one, buffer.address)
    RecurrentWriter(buffer).extend(episodes([4] * 400))
    before = reader.reward_stats()
    victim.finish()
    assert_exact(reader, buffer)
    assert reader.reward_stats() != before


def write(line, buffer, seed):
    with RecurrentWriter(buffer) as writer:
        for turn in count():
            writer.extend(episodes([4, 1 + turn % 4], seed=[seed, turn]))
            if turn == 60:
                line.send()


def test_the_stats_are_exact_after_other_processes_wrote_and_were_killed(manager, children):
    buffer = create(manager, capacity=150)
    reader = RecurrentReader(buffer, normalize_rewards=True)
    writers = [children.start(write, buffer, seed) for seed in range(3)]
    for writer in writers:
        for _ in range(50):
            assert np.isfinite(reader.sample(4, timeout=PATIENCE)["team"]["rewards"]).all()
        writer.receive()
    for writer in writers:
        writer.kill()
    assert_exact(reader, buffer)


def test_a_checkpoint_keeps_the_layout_and_the_stats(manager, tmp_path):
    buffer = create(manager, capacity=40)
    RecurrentWriter(buffer).extend(episodes([1, 2, 3, 4] * 15))
    buffer.save(tmp_path / "episodes.npz")
    loaded = manager.load("loaded", tmp_path / "episodes.npz")
    reader = RecurrentReader(loaded)
    assert reader.reward_stats() == RecurrentReader(buffer).reward_stats()
    RecurrentWriter(loaded).extend(episodes([2, 3], seed=1))
    assert_exact(reader, loaded)
