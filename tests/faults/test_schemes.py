"""Kills and stops in reservoirs, in take, and under back-pressure."""

import numpy as np
import pytest

import shm_replay as sr
from tests import selfchecking
from tests.faults.victim import Victim
from tests.processes import PATIENCE
from tests.rows import EXACT, assert_frequencies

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
