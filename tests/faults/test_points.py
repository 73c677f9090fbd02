"""A real process is killed, and another stopped, at every fault point of the core."""

import contextlib
import logging
import re
import sys

import pytest

import shm_replay as sr
from shm_replay.replay import waiting
from tests.backings import manager_for
from tests.faults.build import CORE
from tests.faults.scenes import SCENES
from tests.faults.stage import VICTIM, Stage, assert_whole
from tests.faults.victim import MORE_PASSES, Victim, named, places, trace
from tests.processes import PATIENCE, Children, eventually

pytestmark = pytest.mark.slow

IN_CHECKPOINTS = {"save", "restore"}  # test_checkpoints.py asserts that it reaches these
IN_SCHEMES = {"offer", "reserve", "take"}  # and test_schemes.py, these
IN_BELLS = {"ring"}  # and test_bells.py, this
IN_QUEUES = {"acknowledge", "return", "unfold"}  # and test_queues.py, these
IN_CLEARING = {"clear"}  # and test_clearing.py, this
IN_FOLDERS = {"keep", "mend"}  # and test_folders.py, these
HOLDING_A_SLOT = {"claim", "copy", "count", "vacate", "lease", "chunk", "file"}
REMOVING = {"remove", "uncount"}
UNDER_THE_LOCK = {"takeover", "drain", "fold", "refresh", "draw", "priority", "update", "annotate", "edit", *REMOVING}
MARKING_UNDER_THE_LOCK = [
    scene for name, scene in SCENES.items() if name.startswith(("recovery of the lock", "removal"))
]


@contextlib.contextmanager
def staged(scene):
    with manager_for(scene.kind.on_disk) as manager, Children() as children:
        stage = Stage(manager, scene.kind, scene.rows)
        if scene.earlier_death:
            script, place = scene.earlier_death
            stage.hear(Victim(children, "kill", place, script, stage.buffer.address, scene.kind).reports)
        yield stage, children


def passes_in(scene):
    with staged(scene) as (stage, children):
        return trace(children, scene.script, stage.buffer.address, scene.kind)


@contextlib.contextmanager
def struck(scene, how, place):
    with named(how, *place), staged(scene) as (stage, children):
        victim = Victim(children, how, place, scene.script, stage.buffer.address, scene.kind)
        stage.hear(victim.reports)
        yield stage, children, victim


def test_every_point_in_the_sources_is_in_some_scene():
    sources = "".join(path.read_text() for path in CORE.rglob("*.[ch]"))
    declared = set(re.findall(r'FAULT_POINT\("([^"]*)"\)', sources))
    covered = {point for scene in SCENES.values() for point in passes_in(scene)}
    assert declared == covered | IN_CHECKPOINTS | IN_SCHEMES | IN_BELLS | IN_QUEUES | IN_CLEARING | IN_FOLDERS


def test_the_shipped_core_has_no_fault_points():
    with open(sys.modules["shm_replay._core.native"].__file__, "rb") as library:
        assert b"fault_point" not in library.read()


@pytest.mark.parametrize("scene", SCENES.values(), ids=SCENES)
def test_kill(scene):
    for place in places(passes_in(scene), scene.first_passes):
        with struck(scene, "kill", place) as (stage, _, _):
            stage.check_all()
        if place[0] in HOLDING_A_SLOT | REMOVING:
            with struck(scene, "kill", place) as (stage, _, _):
                stage.check_slots()  # a writer gets to what the victim held before anyone has cleared up
                stage.check_all(lapped=True)


def check_other_learners(stage, victim, holds_the_lock):
    with stage.buffer.reader(uniform=True) as reader:
        assert_whole(reader.sample(64, timeout=PATIENCE))
    if holds_the_lock:
        with pytest.raises(sr.Timeout, match=f"process {victim.pid} holds and is stopped"):
            stage.reader.sample(64, timeout=0)
    else:
        assert_whole(stage.reader.sample(64, timeout=PATIENCE))


@pytest.mark.parametrize("scene", SCENES.values(), ids=SCENES)
def test_stop(scene):
    for place in places(passes_in(scene), scene.first_passes):
        holds_the_lock = scene.takes_the_lock and place[0] in UNDER_THE_LOCK
        holds_the_lock |= scene in MARKING_UNDER_THE_LOCK and place[0] == "mark"
        for lapped in (True, False) if place[1] == 1 or MORE_PASSES else (True,):
            with struck(scene, "stop", place) as (stage, children, victim), named("lapped", lapped):
                if lapped:
                    stage.lap(children)
                if not (holds_the_lock and lapped):  # to be refused takes 50 ms
                    check_other_learners(stage, victim, holds_the_lock)
                stage.check_rows()
                stage.hear(victim.finish())
                stage.check_all(lapped=lapped)


def test_a_learner_finds_a_dead_writers_rows_with_no_handle_being_opened():
    with struck(SCENES["rows"], "kill", ("publish", 1)) as (stage, _, _):
        eventually(lambda: VICTIM + 1 in stage.reader.sample(4096, timeout=PATIENCE)["number"])


def test_a_stopped_lock_holder_is_logged_and_its_death_ends_the_wait(monkeypatch, caplog):
    monkeypatch.setattr(waiting, "LOG_EVERY", 0)
    with struck(SCENES["learning"], "stop", ("update", 2)) as (stage, _, victim):

        def kill_the_holder(record):
            victim.kill()
            return True

        monkeypatch.setattr(waiting.log, "filters", [kill_the_holder])
        with caplog.at_level(logging.WARNING, "shm_replay"):
            assert_whole(stage.reader.sample(64, timeout=PATIENCE))
        assert f"process {victim.pid} holds and is stopped" in caplog.text
        assert stage.view.stats()["takeovers"] == 1
        stage.check_all()


def test_a_lapped_writer_that_is_killed_while_stopped_gives_its_slot_back():
    for point in ("claim", "copy", "count"):
        with struck(SCENES["episodes"], "stop", (point, 2)) as (stage, children, victim):
            stage.lap(children)
            victim.kill()
            stage.check_all(lapped=True)
