"""A short soak, and proof that each of its detectors can fire."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests import selfchecking
from tests.faults.build import ROOT
from tests.faults.victim import Victim
from tests.processes import PATIENCE

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]
HARM = ("torn_rows", "hangs", "crashes", "lost_rows", "revived_rows", "miscounted_rows", "lost_slots")


def soak(options):
    command = [sys.executable, ROOT / "scripts/soak.py", "--patience=30", "--max-recovery=inf", *options.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=110)


@pytest.mark.parametrize(
    "options", ["--capacity=20000", "--capacity=256 --width=256 --flat", "--capacity=512 --width=256 --folder={}"]
)
def test_a_short_soak(options, tmp_path):
    done = soak(f"--kills=8 --learner-kills=8 --stops=2 --learner-stops=2 {options.format(tmp_path)}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^learner kills +8$", done.stdout, re.MULTILINE)
    assert not re.search(r"^rows (checked|removed) +0$", done.stdout, re.MULTILINE)


@pytest.mark.parametrize("options", ["", "--folder={}"])
def test_a_short_soak_of_a_queue(options, tmp_path):
    done = soak(f"{options.format(tmp_path)} --queue --kills=8 --learner-kills=8 --stops=2 --learner-stops=2")
    assert done.returncode == 0, done.stdout + done.stderr
    assert not re.search(r"^rows (checked|sought) +0$", done.stdout, re.MULTILINE)


@pytest.mark.parametrize("harm", ["torn_rows", "lost_rows", "revived_rows"])
def test_it_notices_harm_in_a_queue(manager, monkeypatch, harm):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from soaking.queueing import ACKNOWLEDGED, OWED, Queue, QueueDirector

    queue = Queue.create(manager, 256)
    director, number = QueueDirector(queue, PATIENCE, seed=0), queue.added.size - 1

    def do_harm():
        director._kill_all_and_audit()
        queue.added[number] = OWED
        queue.fates[:, number] = ACKNOWLEDGED * (harm == "revived_rows")
        rows = selfchecking.varying_rows(np.array([number]))
        rows["items"].values[-1] += harm == "torn_rows"
        if harm != "lost_rows":
            queue.buffer.writer(timeout=PATIENCE).extend(rows)

    assert run_with(director, do_harm) == {harm}


def test_a_soak_that_runs_out_of_time_fails():
    done = soak("--capacity=64 --seconds=0")
    assert done.returncode == 1
    assert "out of time after 0 of" in done.stdout


@pytest.fixture
def director(manager, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from soaking.director import Director
    from soaking.workers import Arena

    return Director(Arena.create(manager, 512, 2, episodic=True), PATIENCE, seed=0)


def run_with(director, mischief):
    """A soak whose only fault is this function. Returns the kinds of harm that it reports."""
    director.strike = lambda _: mischief()
    report = director.run({"kills": 1}, PATIENCE)
    harm = {name for name in HARM if getattr(report, name)}
    assert report.is_clean(np.inf) == (not harm)
    return harm


@pytest.mark.parametrize("wrong", [("reward",), ("note", slice(None), 0)], ids=["field", "mutable field"])
def test_it_notices_torn_rows(director, wrong):
    from soaking.workers import TORN

    def write_wrong_rows():
        rows = director._arena.rows(np.arange(selfchecking.PERIOD))
        rows[wrong[0]][wrong[1:]] += 1
        with director._arena.buffer.writer() as writer:
            checkers = director.workers[2:]  # all but the samplers
            director._wait(lambda: writer.extend(**rows).size and all(w.counts[TORN] for w in checkers), "a tear")

    assert run_with(director, write_wrong_rows) == {"torn_rows"}


def test_it_notices_a_hang(director):
    def freeze_a_sampler():
        os.kill(director.workers[0].pid, signal.SIGSTOP)
        os.waitid(os.P_PID, director.workers[0].pid, os.WSTOPPED)
        director._patience = 0.05
        director._see_recovery()

    assert run_with(director, freeze_a_sampler) == {"hangs"}


def test_it_notices_a_crash(director):
    def end_a_learner():
        os.kill(director.workers[2].pid, signal.SIGKILL)
        director._wait(lambda: False, "the crash to be seen")

    assert run_with(director, end_a_learner) == {"crashes"}


def add_a_row(sr, arena):
    writer = sr.attach(arena.buffer.address).writer()
    yield
    writer.extend(**arena.rows(np.arange(1)))


def test_it_notices_a_lost_row(director, children):
    def claim_a_row_that_was_never_stored():
        for worker in director.workers:
            worker.kill()
        ticket = director.auditor.head() + 1
        Victim(children, "kill", ("copy", 1), add_a_row, director._arena)
        director._arena.record(ticket)

    assert run_with(director, claim_a_row_that_was_never_stored) == {"lost_rows"}


def test_it_notices_a_removed_row_that_is_stored(director):
    def claim_a_removal_that_never_was():
        for worker in director.workers:
            worker.kill()
        row_id = director.auditor.head() - 1
        director._arena.removed[row_id % 512] = row_id

    assert run_with(director, claim_a_removal_that_never_was) == {"revived_rows"}


def test_it_notices_a_wrong_length(director, children):
    def leave_a_row_counted_but_unpublished():
        for worker in director.workers:
            worker.kill()
        list(director.auditor.lap())
        director._arena.buffer.clear()
        director._arena.ledger[:] = 0
        Victim(children, "stop", ("count", 1), add_a_row, director._arena)

    assert "miscounted_rows" in run_with(director, leave_a_row_counted_but_unpublished)


def test_it_notices_a_lost_slot(director, children):
    def hold_a_slot_for_ever():
        for worker in director.workers:
            worker.kill()
        list(director.auditor.lap())
        Victim(children, "stop", ("claim", 1), add_a_row, director._arena)

    assert run_with(director, hold_a_slot_for_ever) - {"miscounted_rows"} == {"lost_slots"}


def test_it_fails_a_slow_recovery(director):
    director.report.recoveries.append(1.5)
    assert director.report.is_clean(2)
    assert not director.report.is_clean(1)
