"""A manager, killed and stopped around every call to the operating system as it starts, creates and closes."""

import contextlib
import uuid

import numpy as np
import pytest

import shm_replay as sr
from tests.faults.victim import SystemCalls, Victim, named, places, trace
from tests.processes import PATIENCE, Children
from tests.rows import EXACT, X, files_of

pytestmark = pytest.mark.slow


def live_and_close(sr, run):
    yield
    manager = sr.Manager(run)
    yield "started"
    buffer = manager.create("b", {"x": sr.Field("int64")}, capacity=8, priority=sr.Prioritized())
    manager.create_weights("w", example={"w": np.zeros(3)})
    buffer.writer().add(x=7)
    yield "filled"
    manager.close()


def start(sr, run):
    yield
    sr.Manager(run).close()


@contextlib.contextmanager
def unused_name():
    run = f"fault-{uuid.uuid4().hex[:8]}"
    try:
        with Children() as children:
            yield run, children
    finally:
        sr.Manager(run).close()


def check_the_name_serves_again(run):
    with sr.Manager(run) as manager:
        assert len(files_of(run)) == 1, "some of the dead run is left"
        buffer = manager.create("b", X, capacity=8, priority=EXACT)
        buffer.writer().add(x=1)
        assert buffer.reader().sample(1, timeout=PATIENCE)["x"] == 1
    assert not files_of(run)


def look_at(run):
    """A half-made or half-removed run gives an error or works. It never gives wrong data."""
    with contextlib.suppress(sr.NotFound, sr.Damaged):
        assert sr.Inspector(f"{run}/b").rows()["x"].tolist() in ([], [7])
        assert len(sr.attach(f"{run}/b")) <= 1
    with contextlib.suppress(sr.NotFound, sr.Damaged):
        assert sr.attach_weights(f"{run}/w").latest() is None


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_managers_life(how):
    with unused_name() as (run, children):
        passes = trace(children, live_and_close, run, among=SystemCalls)
    assert {"after-posix_fallocate", "after-pwrite", "after-unlink_semaphore"} <= set(passes)
    for place in places(passes, first=5):
        if place[0].startswith("before") and place[1] > 2:
            continue  # mostly the same as after the call before
        with named(*place), unused_name() as (run, children):
            victim = Victim(children, how, place, live_and_close, run, among=SystemCalls)
            look_at(run)
            if how == "stop":
                if victim.reports == ["started"]:
                    with pytest.raises(sr.NameInUse, match=str(victim.pid)):
                        sr.Manager(run)
                victim.finish()
                assert not files_of(run)
            check_the_name_serves_again(run)


def leave_a_dead_run(run, children):
    Victim(children, "kill", ("before-mark_closed", 1), live_and_close, run, among=SystemCalls)
    assert sr.Inspector(f"{run}/b").rows()["x"].tolist() == [7]


def test_a_second_death_while_a_dead_run_is_replaced():
    with unused_name() as (run, children):
        leave_a_dead_run(run, children)
        passes = trace(children, start, run, among=SystemCalls)
    for place in places(passes, first=3):
        if place[0].startswith("after"):
            with named(*place), unused_name() as (run, children):
                leave_a_dead_run(run, children)
                Victim(children, "kill", place, start, run, among=SystemCalls)
                look_at(run)
                check_the_name_serves_again(run)


def test_a_manager_that_was_stopped_before_it_had_the_name_leaves_the_new_owner_alone():
    with unused_name() as (run, children):
        victim = Victim(children, "stop", ("before-hold", 1), start, run, among=SystemCalls)
        with sr.Manager(run) as manager:
            manager.create("b", X, capacity=8).writer().add(x=7)
            with pytest.raises(AssertionError, match="NameInUse"):
                victim.finish()
            assert len(sr.attach(f"{run}/b")) == 1
