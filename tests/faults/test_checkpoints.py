"""Saving and loading, killed and stopped at the core's points and around every call to the operating system."""

import contextlib
import os
import uuid

import numpy as np
import pytest

import shm_replay as sr
from tests import selfchecking
from tests.faults.scenes import COMPRESSED_EPISODES, EPISODES
from tests.faults.stage import CAPACITY, Stage, assert_whole
from tests.faults.victim import CorePoints, SystemCalls, Victim, named, places, trace
from tests.processes import Children
from tests.rows import files_of

pytestmark = pytest.mark.slow

OLD, NEW = 6 * selfchecking.PERIOD, 8 * selfchecking.PERIOD  # the steps in two checkpoints, in whole episodes
EVERYWHERE = pytest.mark.parametrize("among", [CorePoints, SystemCalls], ids=["core", "system"])
KILL_AND_STOP = pytest.mark.parametrize("how", ["kill", "stop"])


def save(sr, address, path):
    buffer = sr.attach(address)
    yield
    buffer.save(path)


def load(sr, run, path):
    manager = sr.Manager(run)
    yield
    yield len(manager.load("b", path))
    manager.close()


@contextlib.contextmanager
def saved_once(path):
    with sr.Manager() as manager, Children() as children:
        stage = Stage(manager, EPISODES, OLD)
        stage.buffer.save(path)
        stage.write(NEW - OLD)
        yield stage, children


def numbers_in(address):
    rows = sr.Inspector(address).rows()
    assert_whole(rows)
    return rows["number"].tolist()


def numbers_saved(path):
    with sr.Manager() as manager:
        return numbers_in(manager.load("b", path).address)


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        return False
    return True


@KILL_AND_STOP
@EVERYWHERE
def test_a_save_leaves_one_whole_checkpoint_and_holds_up_nobody(tmp_path, among, how):
    with saved_once(tmp_path / "trace.npz") as (stage, children):
        passes = trace(children, save, stage.buffer.address, tmp_path / "trace.npz", among=among)
    assert passes["save"] or passes["after-replace"]
    for place in places(passes):
        path = tmp_path / f"{place[0]}-{place[1]}" / "run.npz"
        with named(*place), saved_once(path) as (stage, children):
            victim = Victim(children, how, place, save, stage.buffer.address, path, among=among)
            assert numbers_saved(path) in (list(range(OLD)), list(range(NEW)))
            stage.write(selfchecking.PERIOD)
            stage.check_draws()
            if how == "stop":
                victim.finish()
                assert numbers_saved(path) in (list(range(NEW)), list(range(NEW + selfchecking.PERIOD)))
            # No call gives an unnamed file a name that is taken, so it has a name of its own for an instant.
            is_in_between = how == "kill" and place[0] in ("after-link", "before-replace")
            if has_unnamed_files(path.parent) and not is_in_between:
                assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("kind", [EPISODES, COMPRESSED_EPISODES], ids=["plain", "compressed"])
@pytest.mark.parametrize("written", [20, CAPACITY])
def test_a_save_that_writers_overtake_keeps_only_whole_rows(tmp_path, manager, children, kind, written):
    def save_and_report(sr, address):
        buffer = sr.attach(address)
        yield
        yield buffer.save(tmp_path / "run.npz").steps

    stage = Stage(manager, kind, 2 * CAPACITY)
    victim = Victim(children, "stop", ("save", 1), save_and_report, stage.buffer.address)
    stage.write(written)
    (steps,) = victim.finish()
    loaded = manager.load("loaded", tmp_path / "run.npz")
    assert len(loaded) == steps > 0
    assert np.isin(numbers_in(loaded.address), numbers_in(stage.buffer.address)).all()


@KILL_AND_STOP
@EVERYWHERE
def test_a_load_shows_a_whole_buffer_or_none(tmp_path, among, how):
    path, run = tmp_path / "run.npz", f"load-{uuid.uuid4().hex[:8]}"
    with saved_once(path) as (_, children):
        passes = trace(children, load, run, path, among=among)
    assert passes["restore"] or passes["after-posix_fallocate"]
    for place in places(passes):
        with named(*place), contextlib.ExitStack() as stack:
            stack.callback(lambda: sr.Manager(run).close())
            victim = Victim(stack.enter_context(Children()), how, place, load, run, path, among=among)
            with contextlib.suppress(sr.NotFound, sr.Damaged):
                assert numbers_in(f"{run}/b") == list(range(OLD))
            if how == "stop":
                assert victim.reports + victim.finish() == [OLD]
            else:
                with sr.Manager(run) as manager:
                    assert numbers_in(manager.load("b", path).address) == list(range(OLD))
            assert not files_of(run)
