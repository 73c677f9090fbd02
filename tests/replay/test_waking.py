"""Waiters are woken. Here a nap outlasts every bound, so a call that returns was woken by what it waited for."""

import contextlib
import time
from pathlib import Path

import numpy as np
import pytest

import shm_replay as sr
from shm_replay._core import native
from shm_replay.replay import waiting
from shm_replay.replay.internal import store_of
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, X

STEP = {"x": sr.Field("int64", next=True), "reward": sr.Field("float32")}
FOREVER = 100 * PATIENCE


def sleep_in(line, call):
    waiting._FIRST_NAP = waiting._LONGEST_NAP = FOREVER
    listen, tries = waiting.Waiter.listen, []

    def counting(self, *arguments):
        tries.append(None)
        if len(tries) == 2:  # the first only begins to listen
            line.send()
        listen(self, *arguments)

    waiting.Waiter.listen = counting
    try:
        return call(), len(tries) - 1
    except sr.Closed:
        return "closed", len(tries) - 1


@pytest.fixture
def asleep(children):
    """Starts a call in a child. Its result is what the call returned, and how often it slept."""

    def start(call):
        child = children.start(sleep_in, call)
        child.receive()
        eventually(lambda: Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()[0] == "S")
        return child

    return start


def add_steps(writer, first, count, *, ends=False):
    for x in range(first, first + count):
        writer.add(x=x, next_x=x + 1, reward=1, terminated=ends and x == first + count - 1, truncated=False)


def test_a_take_sleeps_until_all_its_rows_are_there(manager, asleep):
    buffer = manager.create("b", X, capacity=500)
    child = asleep(lambda: buffer.reader().take(200)["x"].tolist())
    writer = buffer.writer()
    for x in range(200):
        writer.add(x=x)
        time.sleep(0.0002)  # long enough for a sleeper to have woken in vain
    assert child.result() == (list(range(200)), 1)


def test_a_sample_sleeps_until_min_size(manager, asleep):
    buffer = manager.create("b", X, capacity=500, min_size=100, priority=EXACT)
    child = asleep(lambda: buffer.reader().sample(4).size)
    writer = buffer.writer()
    for x in range(100):
        writer.add(x=x)
        time.sleep(0.0002)
    assert child.result() == (4, 1)


def test_a_sample_is_woken_when_tails_fill_the_ring_before_min_size(manager, asleep):
    buffer = manager.create("b", STEP, capacity=10, min_size=10, episodic=True)
    child = asleep(lambda: buffer.reader().sample(4).size)
    writer = buffer.writer()
    for _ in range(5):
        add_steps(writer, 0, 1, ends=True)
    assert child.result()[0] == 4


@pytest.mark.parametrize("verb", ["sample", "take"])
@pytest.mark.parametrize("window", [sr.Episodes(include_cut=True), sr.Transitions(to_go=True)])
@pytest.mark.parametrize("ending", ["terminated", "cut", "closed"])
def test_a_wait_for_an_episode_sleeps_through_its_steps(manager, asleep, verb, window, ending):
    buffer = manager.create("b", STEP, capacity=500, episodic=True)
    writer = buffer.writer()
    add_steps(writer, 0, 2)
    child = asleep(lambda: getattr(buffer.reader(window), verb)(1).size)
    add_steps(writer, 2, 100, ends=ending == "terminated")
    if ending != "terminated":
        writer.end_episode() if ending == "cut" else writer.close()
    assert child.result() == (1, 1)


@pytest.mark.parametrize("event", ["step", "ending", "cut"])
def test_a_take_is_woken_when_pending_windows_are_completed(manager, asleep, event):
    buffer = manager.create("b", STEP, capacity=50, episodic=True)
    writer = buffer.writer()
    add_steps(writer, 0, 5)
    count = {"step": 1, "ending": 6, "cut": 5}[event]
    child = asleep(lambda: buffer.reader(sr.Transitions(5)).take(count).size)
    writer.end_episode() if event == "cut" else add_steps(writer, 5, 1, ends=event == "ending")
    assert child.result()[0] == count


@pytest.mark.parametrize("by", ["reader", "writer"])
def test_a_sample_is_woken_by_the_first_positive_priority(manager, asleep, by):
    buffer = manager.create("b", X, capacity=8, priority=EXACT)
    row = buffer.writer().add(x=7, priority=0)
    child = asleep(lambda: buffer.reader().sample(1)["x"].item())
    getattr(buffer, by)().update_priorities([row], [1.0])
    assert child.result()[0] == 7


def test_a_wait_for_an_episode_is_woken_by_its_priority(manager, asleep):
    buffer = manager.create("b", STEP, capacity=8, episodic=True, priority=EXACT)
    row = buffer.writer().add(x=7, next_x=8, reward=1, terminated=True, truncated=False, priority=0)
    child = asleep(lambda: buffer.reader(sr.Episodes()).sample(1)["x"].item())
    buffer.writer().update_priorities([row], [1.0])
    assert child.result() == (7, 1)


def test_a_take_of_sequences_sleeps_through_the_steps_that_it_needs(manager, asleep):
    buffer = manager.create("b", STEP, capacity=500, episodic=True)
    writer = buffer.writer()
    add_steps(writer, 0, 80)
    child = asleep(lambda: buffer.reader(sr.Sequences(80)).take(64).size)
    for x in range(80, 144):
        add_steps(writer, x, 1)
        time.sleep(0.0002)
    assert child.result() == (64, 1)


def test_a_sample_is_woken_when_the_byte_budget_is_full_before_min_size(manager, asleep):
    fields = {"x": sr.Field("uint8", 1000, compress="lz4")}
    buffer = manager.create("b", fields, capacity=1000, min_size=1000, compressed_bytes=50_000)
    child = asleep(lambda: buffer.reader().sample(2).size)
    buffer.writer().extend(x=np.random.default_rng(0).integers(256, size=(60, 1000)))
    assert child.result()[0] == 2


def limited(manager, **settings):
    return manager.create("b", X, capacity=100, min_size=1, rate_limit=sr.RateLimit(2, tolerance=8), **settings)


def test_a_rate_limited_sample_is_woken_by_the_step_that_it_needs(manager, asleep):
    buffer = limited(manager)
    writer = buffer.writer()
    writer.add(x=0)
    buffer.reader().sample(8)
    child = asleep(lambda: buffer.reader().sample(8).size)
    for x in range(4):
        writer.add(x=x)
    assert child.result() == (8, 1)


@pytest.mark.parametrize("verb", ["sample", "take"])
def test_a_rate_limited_add_is_woken_by_the_rows_that_it_needs(manager, asleep, verb):
    buffer = limited(manager)
    for x in range(5):
        buffer.writer().add(x=x)
    child = asleep(lambda: len(buffer.writer().extend(x=[1, 2])))
    reader = buffer.reader()
    for _ in range(4):
        getattr(reader, verb)(1)
    assert child.result() == (2, 1)


def test_a_starved_learner_and_a_held_writer_wake_each_other(manager, asleep, children):
    buffer = manager.create("b", STEP, capacity=100, episodic=True, min_size=1, rate_limit=sr.RateLimit(2, tolerance=8))
    child = asleep(lambda: buffer.reader(sr.Episodes()).sample(1)["mask"].sum())
    add_steps(buffer.writer(timeout=PATIENCE), 0, 50, ends=True)
    assert child.result()[0] == 50


def test_back_pressure_ends_with_a_take(manager, asleep):
    buffer = manager.create("b", X, capacity=4, back_pressure="steps")
    buffer.writer().extend(x=range(4))
    child = asleep(lambda: buffer.writer().add(x=4) > 0)
    buffer.reader().take(1)
    assert child.result() == (True, 1)


def test_one_publish_wakes_every_waiter(manager, asleep):
    weights = manager.create_weights("w")
    weights.publish({"w": np.zeros(2)})
    sleepers = [asleep(lambda: weights.wait(newer_than=1)["w"].tolist()) for _ in range(3)]
    weights.publish({"w": np.ones(2)})
    assert [child.result() for child in sleepers] == [([1, 1], 1)] * 3


def test_a_waiter_that_wants_more_is_not_forgotten_when_another_is_woken(manager, asleep):
    buffer = manager.create("b", X, capacity=50, min_size=10)
    late, early = asleep(lambda: buffer.reader().sample(3).size), asleep(lambda: buffer.reader().take(2).size)
    writer = buffer.writer()
    writer.extend(x=range(2))
    assert early.result()[0] == 2
    eventually(lambda: writer.add(x=0) and late.has_message())
    assert late.result()[0] == 3


def test_closing_the_manager_wakes_a_waiter(manager, asleep):
    buffer = manager.create("b", X, capacity=8)
    child = asleep(lambda: buffer.reader().take(5))
    manager.close()
    assert child.result()[0] == "closed"


def test_writers_soon_stop_counting_for_a_waiter_that_has_gone(manager):
    buffer = manager.create("b", X, capacity=1 << 18)
    with contextlib.suppress(sr.Timeout):
        buffer.reader().take(1 << 18, timeout=0.01)
    writer = buffer.writer()
    for _ in range(4):
        writer.extend(x=np.arange(1 << 15))
    _, rings, count, _ = store_of(buffer).ring.listen(native.ARRIVALS)
    assert (rings, count) == (1, 1 << 16)
