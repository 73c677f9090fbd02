"""Kills and stops as a folder is created, closed and opened again."""

import itertools
import os
import uuid

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.replay.disk import remains
from tests.backings import DiskManager, after_a_power_cut, files_in, write_files
from tests.faults.scenes import EPISODES_ON_DISK, write_episodes
from tests.faults.stage import Stage, assert_whole
from tests.faults.victim import CorePoints, SystemCalls, Victim, named, places, trace
from tests.replay.disk.kinds import KINDS, contents
from tests.replay.disk.test_power_cuts import History
from tests.rows import X

pytestmark = pytest.mark.slow

CHANGING = (
    "mkdir",
    "open",
    "posix_fallocate",
    "pwrite",
    "write",
    "ftruncate",
    "rename",
    "unlink",
    "hold",
    "mark_closed",
)


def after_changes(passes):
    return [place for place in places(passes, first=8) if place[0].removeprefix("after-") in CHANGING]


@pytest.fixture
def run():
    yield (name := f"fault-{uuid.uuid4().hex[:8]}")
    sr.Manager(name).close()


def create_and_close(sr, run, folder):
    manager = sr.Manager(run)
    yield
    buffer = manager.create("b", {"x": sr.Field("int64", 40)}, capacity=8, folder=folder)
    yield "created"
    buffer.writer().add(x=range(40))
    yield "added"
    manager.close()


def test_a_folder_is_whole_or_can_be_made_again(run, children, tmp_path):
    passes = trace(children, create_and_close, run, tmp_path / "traced", among=SystemCalls)
    assert {"after-rename", "after-posix_fallocate", "after-fdatasync"} <= set(passes)
    for index, place in enumerate(after_changes(passes)):
        folder = tmp_path / str(index)
        reports = Victim(children, "kill", place, create_and_close, run, folder, among=SystemCalls).reports
        with named(*place), sr.Manager(run) as manager:
            if (folder / "buffer.json").exists():
                rows = sr.Inspector(manager.open("b", folder)).rows()["x"].tolist()
                assert rows == [list(range(40))] or (not rows and "added" not in reports)
            else:
                assert not reports
                assert len(manager.create("b", X, capacity=2, folder=folder)) == 0
            assert sorted(os.listdir(folder)) == ["buffer.json", "rows", "state", "values"]


def reopen(sr, run, folder):
    manager = sr.Manager(run)
    yield
    manager.open("b", folder)


@pytest.mark.parametrize("among", [CorePoints, SystemCalls])
@pytest.mark.parametrize("ending", ["close", "power cut"])
def test_an_opening_that_is_killed_loses_nothing(run, children, tmp_path, ending, among):
    kind, rng, names = KINDS["compressed episodes"], np.random.default_rng(3), map(str, itertools.count())
    with sr.Manager() as manager:
        history = History(kind.create(manager, tmp_path / "first"), kind, rng, 0)
    files = files_in(tmp_path / "first") if ending == "close" else after_a_power_cut(rng, history.moments)

    def folder_as_it_ended():
        if ending != "close":
            return write_files(tmp_path / next(names), files)
        with sr.Manager() as manager:  # after which the copy needs no verifying
            manager.open("b", folder := write_files(tmp_path / next(names), files))
        return folder

    expected = contents(folder_as_it_ended()) | {"removed": None}  # which may count the gaps
    passes = trace(children, reopen, run, folder_as_it_ended(), among=among)
    assert among is SystemCalls or {"keep", "mend"} <= set(passes)
    halfway = [(point, count // 2 + 1) for point, count in passes.items()]
    for place in after_changes(passes) if among is SystemCalls else [*places(passes), *halfway]:
        Victim(children, "kill", place, reopen, run, folder := folder_as_it_ended(), among=among)
        with named(*place), sr.Manager(run) as manager:
            buffer = manager.open("b", folder)
            assert contents(buffer) | {"removed": None} == expected
            kind.check(buffer)


def test_it_opens_with_every_row_of_a_writer_that_was_killed_anywhere(children):
    kind = EPISODES_ON_DISK

    def staged():
        return Stage(manager := DiskManager(), kind, 700), manager

    stage, manager = staged()
    with manager:
        passes = trace(children, write_episodes, stage.buffer.address, kind)
    for place in places(passes):
        stage, manager = staged()
        with named(*place), manager:
            reports = Victim(children, "kill", place, write_episodes, stage.buffer.address, kind).reports
            steps, folder = len(stage.buffer), stage.buffer.folder
            manager.remove("b")  # before anyone has cleared up
            view = sr.Inspector(buffer := manager.open("b", folder))
            assert len(buffer) == view.rows(fields="number").size == steps
            assert_whole(view.rows())
            for _, ids, numbers in reports:
                assert view.rows(ids=ids, fields="number")["number"].tolist() == numbers.tolist()
            assert not [finding for finding in view.check(watch=0) if finding["level"] == "damage"]


def add_one(sr, address):
    writer = sr.attach(address).writer()
    yield
    try:
        yield writer.add(x=7)
    except sr.Closed:
        yield "closed"


@pytest.mark.parametrize(("point", "is_stored"), [("call", False), ("file", True)])
def test_nobody_gets_a_folder_while_a_writer_is_stopped_in_a_call(
    children, tmp_path, monkeypatch, caplog, point, is_stored
):
    monkeypatch.setattr(remains, "CALL_PATIENCE", 0)
    with sr.Manager() as manager:
        victim = Victim(
            children, "stop", (point, 1), add_one, manager.create("b", X, capacity=4, folder=tmp_path).address
        )
    assert f"process {victim.pid} is still in a call" in caplog.text
    with sr.Manager() as manager:
        for call in (lambda: manager.open("b", tmp_path), lambda: sr.Inspector(tmp_path)):
            with pytest.raises(sr.NameInUse, match=f"process {victim.pid} is in the middle of a call"):
                call()
        assert victim.finish() == [4 if is_stored else "closed"]
        assert len(manager.open("b", tmp_path)) == is_stored
