"""Every wait takes a timeout, answers Ctrl-C, frees the GIL, says what it waits for, and ends with the manager."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import shm_replay as sr
from shm_replay.replay import waiting
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, X


@pytest.fixture
def start_waiting(monkeypatch, caplog):
    """Runs a call in a thread, and returns once it has logged that it waits."""
    monkeypatch.setattr(waiting, "LOG_EVERY", 0.01)
    with ThreadPoolExecutor(1) as pool:

        def start(call):
            future = pool.submit(call)
            eventually(lambda: caplog.records or future.done())
            return future

        yield start


def test_timeouts_say_what_was_missing(manager):
    buffer = manager.create("b", X, capacity=8, min_size=3)
    buffer.writer().extend(x=[1, 2])
    for timeout in 0, 0.02:
        with pytest.raises(TimeoutError, match="2 of 3 steps"):
            buffer.reader().sample(1, timeout=timeout)


def test_a_wait_logs_and_ends_when_rows_come(manager, start_waiting, caplog):
    buffer = manager.create("b", X, capacity=8, min_size=2, priority=EXACT)
    future = start_waiting(lambda: buffer.reader().sample(4, timeout=PATIENCE))
    assert f"{buffer.address} has waited" in caplog.text
    assert "0 of 2 steps" in caplog.text
    buffer.writer().extend(x=[5, 5])
    assert future.result(PATIENCE)["x"].tolist() == [5] * 4


@pytest.mark.parametrize("closed", ["manager", "reader"])
def test_closing_ends_a_wait(manager, start_waiting, closed):
    reader = manager.create("b", X, capacity=8).reader()
    future = start_waiting(lambda: reader.sample(1, timeout=PATIENCE))
    (manager if closed == "manager" else reader).close()
    with pytest.raises(sr.Closed, match=closed):
        future.result(PATIENCE)


def wait_for_ctrl_c(line, buffer):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    waiting.LOG_EVERY = 0
    waiting.log.warning = lambda *_: line.send() or setattr(waiting, "LOG_EVERY", 1000)
    reader = buffer.reader()
    with pytest.raises(KeyboardInterrupt):
        reader.sample(1, timeout=PATIENCE)
    buffer.writer().add(x=3)
    return reader.sample(1)["x"][0]


def test_ctrl_c_ends_a_wait_and_the_reader_still_works(manager, children):
    child = children.start(wait_for_ctrl_c, manager.create("b", X, capacity=8))
    child.receive()
    os.kill(child.pid, signal.SIGINT)
    assert child.result() == 3


def manage(line):
    manager = sr.Manager()
    manager.create("b", X, capacity=8, min_size=2, priority=EXACT)
    line.send(manager.name)
    line.receive()


def test_after_the_managers_death_only_waits_fail(children, start_waiting):
    child = children.start(manage)
    name = child.receive()
    try:
        buffer = sr.attach(f"{name}/b")
        future = start_waiting(lambda: buffer.reader().sample(1, timeout=PATIENCE))
        child.kill()
        with pytest.raises(sr.Closed, match="died"):
            future.result(PATIENCE)
        sr.attach(f"{name}/b").writer().extend(x=[1, 1])
        reader = buffer.reader()
        assert reader.update_priorities(reader.sample(2).ids, [1, 2]) == 2
        assert sr.Inspector(f"{name}/b").stats()["manager"] == "dead"
    finally:
        child.kill()
        sr.Manager(name).close()


def test_after_the_manager_closed_nothing_is_silently_lost(manager):
    buffer = manager.create("b", X, capacity=8)
    other = sr.attach(buffer.address)
    writer = other.writer()
    manager.close()
    for call in (
        lambda: writer.add(x=1),
        other.reader,
        lambda: len(buffer),
        lambda: manager.create("c", X, capacity=1),
    ):
        with pytest.raises(sr.Closed):
            call()
    writer.close()
