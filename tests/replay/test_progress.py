"""Back-pressure, the rate limit, min_size and mix-in never leave both sides waiting for each other."""

import contextlib

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import MixIn
from tests.processes import PATIENCE
from tests.rows import STEP, X, play


def take_turns(write, learn, steps):
    """One thread plays both sides, each until it would wait. Fails if neither can go on."""
    done = idle_turns = 0
    while done < steps:
        idle_turns += 1
        with contextlib.suppress(sr.Timeout):
            while True:
                done, idle_turns = done + write(), 0
        with contextlib.suppress(sr.Timeout):
            for _ in range(50):
                learn()
                idle_turns = 0
        assert idle_turns < 5, f"both sides wait after {done} steps"  # a side that waits also tries again


@pytest.mark.parametrize("ratio", [0.3, 0.66, 0.95])
@pytest.mark.parametrize("limit", [None, 0.5, 2, 16])
@pytest.mark.parametrize("min_size", [1, 150, 200])
def test_a_mix_in_goes_on_under_back_pressure(manager, ratio, limit, min_size):
    rate_limit = limit and sr.RateLimit(limit, 120)
    buffer = manager.create("b", X, capacity=200, back_pressure="steps", rate_limit=rate_limit, min_size=min_size)
    writer, mix, numbers, fresh = buffer.writer(timeout=0), MixIn(buffer.reader(), replay_ratio=ratio, seed=0), [0], []

    def write():
        writer.extend(x=numbers[0] + np.arange(7))
        numbers[0] += 7
        return 7

    take_turns(write, lambda: fresh.extend(mix.sample(32, timeout=0).parts[0]["x"]), 1500)
    assert fresh == list(range(len(fresh)))
    assert len(fresh) >= 1200


def test_min_size_gives_way_when_back_pressure_holds_the_writers_below_it(manager):
    buffer = manager.create("b", STEP, capacity=20, episodic=True, back_pressure="episodes", min_size=20)
    writer, reader = buffer.writer(timeout=0), buffer.reader(sr.Episodes())
    play(writer, range(12))
    with pytest.raises(sr.Timeout, match="min_size"):
        reader.sample(1, timeout=0)
    with pytest.raises(sr.Timeout):
        play(writer, range(12))
    assert reader.sample(1, timeout=0).size == 1


def take_one(line, buffer):
    reader = buffer.reader()
    line.send(reader.take(1).size)
    line.receive()


def test_the_rate_limit_gives_way_to_a_process_that_has_not_taken_yet_unless_another_one_takes(manager, children):
    buffer = manager.create("b", X, capacity=10, back_pressure="steps", rate_limit=sr.RateLimit(1, 20))
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    writer.extend(x=np.arange(10))
    taker = children.start(take_one, buffer)
    taker.receive()
    with pytest.raises(sr.Timeout):
        writer.extend(x=[10, 11])
    reader.sample(20, timeout=0)
    with pytest.raises(sr.Timeout, match="samplers"):
        reader.sample(20, timeout=0)
    taker.kill()
    assert reader.sample(20, timeout=PATIENCE).size == 20


@pytest.mark.parametrize("how", ["sample", "take"])
def test_episodes_go_on_under_a_rate_limit_whether_they_count_as_one_or_as_their_steps(manager, how):
    buffer = manager.create("b", STEP, capacity=500, episodic=True, rate_limit=sr.RateLimit(1, 30))
    writer, reader = buffer.writer(timeout=0), buffer.reader(sr.Episodes())
    take_turns(lambda: len(play(writer, range(11))), lambda: getattr(reader, how)(2, timeout=0), 600)
    stats = sr.Inspector(buffer).stats()
    assert abs(stats["sampled"] + stats["taken"] - stats["added"]) <= 100
    assert stats["sampled"] == 2 * stats["batches"]
