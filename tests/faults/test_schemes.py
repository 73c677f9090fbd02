"""Kills and stops in reservoirs, in take, and under back-pressure."""

import numpy as np
import pytest

import shm_replay as sr
from tests import selfchecking
from tests.faults.victim import Victim
from tests.processes import PATIENCE
from tests.rows import EXACT, STEP, assert_frequencies, play

pytestmark = pytest.mark.slow

ROWS = selfchecking.fields(3)


def numbers_of(buffer):
    rows = sr.Inspector(buffer.address).rows()
    assert (selfchecking.count_torn(rows), rows.size) == (0, len(buffer))
    return rows["number"].tolist()


def add_rows(sr, address, start):
    writer = sr.attach(address).writer()
    yield
    writer.extend(selfchecking.rows(start + np.arange(4), 3))


@pytest.mark.parametrize("how", ["kill", "stop"])
@pytest.mark.parametrize("point", ["offer", "claim", "copy", "count", "publish", "mark"])
def test_a_reservoir_goes_on(manager, children, how, point):
    buffer = manager.create("b", ROWS, capacity=8, eviction="reservoir", priority=EXACT, seed=0)
    writer = buffer.writer()
    writer.extend(selfchecking.rows(np.arange(3), 3))
    victim = Victim(children, how, (point, 2), add_rows, buffer.address, 100)
    writer.extend(selfchecking.rows(np.arange(200, 100_000), 3))
    if how == "stop":
        victim.finish()
    stored = numbers_of(buffer)
    assert len(stored) == 8
    assert_frequencies(np.searchsorted(sorted(stored), buffer.reader(seed=0).sample(8000)["number"]), np.ones(8))


@pytest.mark.parametrize("how", ["kill", "stop"])
@pytest.mark.parametrize("point", ["reserve", "claim", "copy", "publish"])
def test_back_pressure_loses_no_row_and_no_slot_to_a_struck_writer(manager, children, how, point):
    buffer = manager.create("b", ROWS, capacity=8, back_pressure="steps")
    writer, reader = buffer.writer(timeout=PATIENCE), buffer.reader()
    victim = Victim(children, how, (point, 1), add_rows, buffer.address, 100)
    taken = []
    for number in range(30):
        taken += reader.take(8, at_least=0)["number"].tolist()
        writer.extend(selfchecking.rows(np.array([number]), 3))
    if how == "stop":
        victim.finish()
    taken += reader.take(8, at_least=0)["number"].tolist()
    theirs = [100, 101, 102, 103] if how == "stop" else [100] * (point == "publish")
    assert sorted(taken) == [*range(30), *theirs]
    writer.extend(selfchecking.rows(np.arange(8), 3))
    assert reader.take(8, timeout=0)["number"].tolist() == numbers_of(buffer) == list(range(8))


def test_a_writer_that_looks_past_a_stopped_ones_room_leaves_it_alone(manager, children):
    buffer = manager.create("b", ROWS, capacity=8, back_pressure="steps")
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    victim = Victim(children, "stop", ("reserve", 1), add_rows, buffer.address, 100)
    writer.extend(selfchecking.rows(np.arange(4), 3))
    assert reader.take(8, at_least=0).size == 4
    writer.extend(selfchecking.rows(np.arange(4, 8), 3))
    with pytest.raises(sr.Timeout):
        reader.take(8, timeout=0)
    with pytest.raises(sr.Timeout):
        writer.extend(selfchecking.rows(np.arange(8, 9), 3))
    victim.finish()
    assert reader.take(8, timeout=0)["number"].tolist() == [100, 101, 102, 103, 4, 5, 6, 7]


@pytest.mark.parametrize("point", ["ticket", "claim", "copy"])
def test_rows_of_a_slow_writer_are_taken_and_drawn_though_their_slots_were_found_empty(manager, children, point):
    buffer = manager.create("b", ROWS, capacity=5000)
    reader, victim = buffer.reader(seed=0), Victim(children, "stop", (point, 1), add_rows, buffer.address, 100)
    buffer.writer().extend(selfchecking.rows(np.array([7]), 3))
    for _ in range(2):  # thousands of picks are rejected, so those slots are hidden
        assert set(reader.sample(5000, timeout=0)["number"]) == {7}
    assert reader.take(9, at_least=0)["number"].tolist() == [7]
    victim.finish()
    assert set(reader.sample(500, timeout=0)["number"]) == {7, 100, 101, 102, 103}
    assert reader.take(9, at_least=0)["number"].tolist() == [100, 101, 102, 103]


def open_many_streams(line, buffer):
    writers = [buffer.writer() for _ in range(40)]
    for number, writer in enumerate(writers):
        writer.add(obs=-number, next_obs=0, action=0, reward=0, terminated=False, truncated=False)
        play(writers[0], [0] * 500, end=None)
        writer.add(obs=0, next_obs=0, action=0, reward=0, terminated=False, truncated=False)
    line.send()
    line.receive()


def recover(sr, address):
    buffer = sr.attach(address)
    yield
    buffer.reader().sample(1, timeout=PATIENCE)


@pytest.mark.parametrize("interrupted_sweep", [None, 1, 3])
def test_one_sweep_ends_the_streams_of_many_dead_writers(manager, children, interrupted_sweep):
    buffer = manager.create("b", STEP, capacity=30_000, episodic=True)
    reader, sampler = buffer.reader(sr.Episodes(include_cut=True)), children.start(open_many_streams, buffer)
    sampler.receive()
    sampler.kill()
    if interrupted_sweep:
        Victim(children, "kill", ("sweep", interrupted_sweep), recover, buffer.address)
    assert reader.take(40, timeout=PATIENCE)["obs"][:, 0].tolist() == list(range(0, -40, -1))
    assert sr.Inspector(buffer).stats()["cuts"] == 40


def take_two_episodes(sr, address):
    reader = sr.attach(address).reader(sr.Episodes())
    yield
    reader.take(2, timeout=PATIENCE)


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_struck_taker_loses_only_its_own_batch(manager, children, how):
    fields = selfchecking.fields(3, episodic=True)
    buffer = manager.create("b", fields, capacity=16, episodic=True, back_pressure="episodes")
    writer, reader = buffer.writer(timeout=0), buffer.reader(sr.Episodes())
    writer.extend(selfchecking.rows(np.arange(1, 13), 3, episodic=True))  # episodes from 1, 3 and 10
    victim = Victim(children, how, ("take", 1), take_two_episodes, buffer.address)
    if how == "stop":
        with pytest.raises(sr.Timeout, match=f"process {victim.pid} holds and is stopped"):
            reader.take(1, timeout=0)
        victim.finish()
    assert reader.take(3, at_least=1, timeout=PATIENCE)["number"][:, 0].tolist() == ([10] if how == "stop" else [3, 10])
    writer.extend(selfchecking.rows(np.arange(13, 26), 3, episodic=True))
    assert reader.take(2, timeout=0)["mask"].sum() == 13
