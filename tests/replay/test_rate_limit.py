import numpy as np
import pytest

import shm_replay as sr
from tests.processes import PATIENCE
from tests.rows import STEP, X, play


def calls_until_it_waits(call):
    for done in range(1000):
        try:
            call()
        except sr.Timeout:
            return done
    raise AssertionError("it never had to wait")


def test_either_side_waits_at_the_tolerance(manager):
    buffer = manager.create("b", X, capacity=100, min_size=10, rate_limit=sr.RateLimit(4, tolerance=20))
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    assert calls_until_it_waits(lambda: writer.add(x=0)) == 15
    with pytest.raises(sr.Timeout, match="learners, under the rate limit of 4 samples per insert: 15 added, 0 sampled"):
        writer.extend(x=[1, 2])
    assert len(buffer) == 15
    assert calls_until_it_waits(lambda: reader.sample(8, timeout=0)) == 5
    with pytest.raises(sr.Timeout, match="samplers"):
        reader.sample(1, timeout=0)
    assert calls_until_it_waits(lambda: writer.extend(x=[1, 2])) == 5


def test_what_could_deadlock_is_refused(manager):
    for ratio, tolerance in (8, 4), (0.1, 0.5), (0, 10), (float("nan"), 10):
        with pytest.raises(sr.InvalidInput):
            sr.RateLimit(ratio, tolerance)
    buffer = manager.create("b", X, capacity=100, rate_limit=sr.RateLimit(4, 20))
    with pytest.raises(sr.InvalidInput, match=r"6 steps .* allows 5"):
        buffer.writer().extend(x=np.arange(6))
    with pytest.raises(sr.InvalidInput, match="deadlock"):
        buffer.reader().sample(21)
    assert len(buffer) == 0


def play_long_episode(line, buffer):
    with buffer.writer(timeout=PATIENCE) as writer:
        for obs in range(60):
            play(writer, [obs, obs + 1], end="terminated" if obs == 59 else None)


def test_a_learner_that_waits_for_an_episode_lets_it_be_finished(manager, children):
    buffer = manager.create("b", STEP, capacity=100, episodic=True, rate_limit=sr.RateLimit(1, 4))
    children.start(play_long_episode, buffer)
    assert buffer.reader(sr.Episodes()).sample(1, timeout=PATIENCE)["mask"].sum() == 60


def add_until_closed(line, buffer):
    writer = buffer.writer(timeout=PATIENCE)
    line.send()
    with pytest.raises(sr.Closed):  # noqa: PT012
        while True:
            writer.add(x=0)


def test_the_ratio_holds_across_processes_and_closing_frees_the_writers(manager, children):
    buffer = manager.create("b", X, capacity=50, rate_limit=sr.RateLimit(2.5, 100))
    writers = [children.start(add_until_closed, buffer) for _ in range(3)]
    for writer in writers:
        writer.receive()
    reader, view = buffer.reader(), sr.Inspector(buffer.address)
    for _ in range(200):
        reader.sample(32, timeout=PATIENCE)
        stats = view.stats()
        assert -100 <= (stats["added"] - 1) * 2.5 - stats["sampled"] <= 100 + 3 * 2.5
    manager.close()
    for writer in writers:
        writer.result()


def test_a_limit_added_at_load_owes_nothing_for_the_past(manager, tmp_path):
    buffer = manager.create("b", X, capacity=1000)
    buffer.writer().extend(x=np.arange(1000))
    buffer.save(tmp_path / "b")
    reader = manager.load("c", tmp_path / "b", rate_limit=sr.RateLimit(4, 20)).reader()
    assert calls_until_it_waits(lambda: reader.sample(10, timeout=0)) == 4
