"""Whoever rings a bell is killed or stopped halfway, with a waiter asleep."""

import pytest

from shm_replay._core import native
from shm_replay.replay import waiting
from shm_replay.replay.internal import store_of
from tests.faults.victim import Victim
from tests.processes import PATIENCE
from tests.rows import X

pytestmark = pytest.mark.slow


def add(sr, address):
    writer = sr.attach(address).writer()
    yield
    writer.add(x=9)


def take(sr, address):
    reader = sr.attach(address).reader()
    yield
    reader.take(1)


def ask_for_one(buffer, counted):
    """So that the victim rings, however late the waiter falls asleep."""
    ring = store_of(buffer).ring
    assert not ring.sleep(ring.listen(counted), 1, 0)[-1]


def wait_in(line, call):
    listen = waiting.Waiter.listen

    def telling(*arguments):
        listen(*arguments)
        waiting.Waiter.listen = listen
        line.send()

    waiting.Waiter.listen = telling
    return call()


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_learner_outlasts_a_lost_ring(manager, children, how):
    buffer = manager.create("b", X, capacity=4)
    ask_for_one(buffer, native.ARRIVALS)
    learner = children.start(wait_in, lambda: buffer.reader().take(1, timeout=PATIENCE)["x"].item())
    learner.receive()
    Victim(children, how, ("ring", 1), add, buffer.address)
    assert learner.result() == 9


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_writer_outlasts_a_lost_ring(manager, children, how):
    buffer = manager.create("b", X, capacity=4, back_pressure="steps")
    buffer.writer().extend(x=range(4))
    ask_for_one(buffer, native.USES)
    writer = children.start(wait_in, lambda: buffer.writer(timeout=PATIENCE).add(x=4))
    writer.receive()
    Victim(children, how, ("ring", 1), take, buffer.address)
    writer.result()
    assert buffer.reader().take(4)["x"].tolist() == [1, 2, 3, 4]
