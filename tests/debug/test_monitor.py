"""What `top` reports, against runs whose every step is known."""

import contextlib
import os
import signal
import time

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.debug import processes
from shm_replay.debug.monitor import PRIORITIES_READ, Monitor, report_checkpoint
from shm_replay.debug.runs import RunView
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.internal import token_of_run
from shm_replay.shm import board
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, STEP, X, play


@pytest.fixture
def monitor(manager):
    return Monitor(RunView(manager.name))


def process(monitor, pid):
    return next((each for each in monitor.report()["processes"] if each["pid"] == pid), {})


def test_rates_are_of_the_last_interval(manager, monitor):
    buffer = manager.create("main", X, capacity=100, priority=EXACT)
    writer, reader = buffer.writer(), buffer.reader()
    old = writer.extend(x=np.arange(100))
    assert monitor.report()["buffers"][0]["adds_per_second"] is None
    writer.extend(x=np.arange(10))
    reader.sample(25)
    reader.take(5)
    reader.update_priorities(old[:12], np.ones(12))
    report = monitor.report()
    [main], [own] = report["buffers"], report["processes"]
    gained = [main[f"{rate}_per_second"] * report["interval"] for rate in ("adds", "samples", "updates", "dropped")]
    assert gained == pytest.approx([10, 30, 2, 10])
    assert (main["replay_ratio"], main["counts"]["added"]) == (3, 110)
    assert (own["pid"], own["role"], own["state"]) == (os.getpid(), "sampler+learner", "running")
    assert (own["adds_per_second"], own["samples_per_second"]) == (main["adds_per_second"], main["samples_per_second"])


@pytest.mark.parametrize("how", ["sample", "take", "load", "reservoir"])
def test_the_age_of_a_row_is_how_many_came_after_it(manager, monitor, tmp_path, how):
    eviction = "reservoir" if how == "reservoir" else "fifo"
    buffer = manager.create("main", X, capacity=100, priority=EXACT, eviction=eviction)
    buffer.writer().extend(x=np.arange(250), priority=(np.arange(250) == 242) + (how == "reservoir") * 1.0)
    if how == "load":
        buffer.save(tmp_path / "saved.npz")
        buffer = manager.load("loaded", tmp_path / "saved.npz")
    buffer.reader().take(1) if how == "take" else buffer.reader().sample(8)
    assert monitor.report()["buffers"][0]["sampled_age"] == {"take": 99, "reservoir": None}.get(how, 7)


@pytest.mark.parametrize("steps", [0, 101, 50_000])
def test_the_spread_of_priorities_in_a_run_and_in_its_checkpoint(manager, monitor, tmp_path, steps):
    trees = {"all": EXACT, "first": sr.Prioritized(starts="episode")}
    buffer = manager.create("main", STEP, capacity=60_000, episodic=True, priority=trees)
    if steps:
        play(buffer.writer(), np.arange(steps + 1), priority=np.linspace(100, 200, steps))
    buffer.save(tmp_path / "saved.npz")
    with Archive(tmp_path / "saved.npz") as archive:
        reports = monitor.report(), report_checkpoint(archive)
    for report in reports:
        [main] = report["buffers"]
        assert (main["stored"], main["counts"]["added"]) == (steps, steps)
        every, first = main["priorities"].values()
        if steps == 0:
            assert every is first is None
        elif steps == 101:
            assert every == {"rows": 101, "p0": 100, "p10": 110, "p50": 150, "p90": 190, "p100": 200}
            assert (first["rows"], first["p100"]) == (1, 100)
        else:
            assert every["rows"] <= PRIORITIES_READ
            assert [every["p10"], every["p50"], every["p90"]] == pytest.approx([110, 150, 190], abs=5)


def test_a_wait_shows_for_as_long_as_it_lasts(manager, monitor, children):
    buffer = manager.create("main", X, capacity=4, min_size=2, back_pressure="steps")

    def work(line):
        with buffer.reader() as reader, buffer.writer() as writer:
            reader.sample(1, timeout=PATIENCE)
            line.send()
            line.receive()
            writer.extend(x=[1, 2, 3])

    child = children.start(work)
    waiting = eventually(lambda: process(monitor, child.pid).get("waiting"))
    assert (waiting["for"], waiting["in"]) == ("min_size", "main")
    buffer.writer().extend(x=[1, 2])
    child.receive()
    assert process(monitor, child.pid)["waiting"] is None
    child.send()
    assert eventually(lambda: process(monitor, child.pid)["waiting"])["for"] == "room"


def test_a_wait_that_times_out_is_over(manager, monitor):
    reader = manager.create("main", X, capacity=4).reader()
    with pytest.raises(sr.Timeout):
        reader.sample(1, timeout=0.001)
    assert process(monitor, os.getpid())["waiting"] is None


def test_stalled_then_stopped_then_dead(manager, monitor, children, monkeypatch):
    buffer = manager.create("main", X, capacity=4)

    def work(line):
        with buffer.writer():
            line.send()
            time.sleep(PATIENCE)

    child = children.start(work)
    child.receive()
    monkeypatch.setattr(processes, "STALLED_AFTER", PATIENCE)
    monitor.report()
    assert process(monitor, child.pid)["state"] == "idle"
    monkeypatch.setattr(processes, "STALLED_AFTER", 0)
    assert process(monitor, child.pid)["state"] == "stalled"
    child.stop()
    assert process(monitor, child.pid)["state"] == "stopped"
    child.kill()
    assert process(monitor, child.pid)["state"] == "dead"
    with buffer.reader():  # which clears the seat, and takes it
        dead = process(Monitor(RunView(manager.name)), child.pid)
        assert (dead["state"], dead["role"]) == ("dead", "sampler")
        monkeypatch.setattr(processes, "DEAD_SHOWN_FOR", 0)
        assert not process(monitor, child.pid)


def test_weight_lag_and_waiting_for_weights(manager, monitor, children):
    buffer, weights = manager.create("main", X, capacity=4), manager.create_weights("policy")

    def work(line):
        with buffer.writer():
            weights.wait(timeout=PATIENCE)
            while True:
                line.send()
                line.receive()
                weights.latest()

    child = children.start(work)
    assert eventually(lambda: process(monitor, child.pid).get("waiting"))["for"] == "weights"
    weights.publish({"w": np.zeros(1)})
    child.receive()
    weights.latest()
    for _ in range(3):
        weights.publish({"w": np.zeros(1)})
    behind = process(monitor, child.pid)
    assert (behind["weight_lag"], behind["waiting"]) == (3, None)
    assert process(monitor, os.getpid())["weight_lag"] is None  # it publishes
    child.send()
    child.receive()
    assert process(monitor, child.pid)["weight_lag"] == 0


@pytest.mark.parametrize("ending", ["published", "interrupted"])
def test_a_wait_for_later_weights_is_shown_for_as_long_as_it_lasts(manager, monitor, children, ending):
    weights = manager.create_weights("policy")
    weights.publish({"w": np.zeros(1)})

    def work(line):
        with contextlib.suppress(KeyboardInterrupt):
            weights.wait(newer_than=1, timeout=PATIENCE)
        line.send()
        line.receive()

    child = children.start(work)
    assert eventually(lambda: process(monitor, child.pid).get("waiting"))["for"] == "weights"
    weights.publish({"w": np.zeros(1)}) if ending == "published" else os.kill(child.pid, signal.SIGINT)
    child.receive()
    assert process(monitor, child.pid)["waiting"] is None


def test_it_keeps_to_its_run_when_another_takes_the_name(manager, monitor):
    manager.create("main", X, capacity=4).writer().add(x=1)
    monitor.report()
    manager.close()
    with sr.Manager(manager.name) as another:
        another.create("other", X, capacity=4)
        report = monitor.report()
    assert (report["state"], [each["stored"] for each in report["buffers"]]) == ("closed", [1])


@pytest.mark.parametrize("document", [[], {"workers": 3}, {"workers": [{"pid": "x"}]}, {"workers": [], "metrics": 1}])
def test_a_board_that_makes_no_sense_is_ignored(manager, monitor, document):
    board.post(manager.name, token_of_run(manager), document)
    assert monitor.report()["processes"] == []
