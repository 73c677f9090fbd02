"""Calls on a whole buffer. Most return or write every row, which explains their cost."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import shm_replay as sr
from benchmarks.cliffs.calls.common import EMPTIED, UNFILLED
from benchmarks.cliffs.measuring import Steps
from benchmarks.cliffs.setups import flat, prioritized
from benchmarks.cliffs.stage import Call, Stage
from benchmarks.timing import Job
from shm_replay.datasets import export_file

WHOLE = prioritized(falls=False)
FLAT = flat()


def read_all(stage: Stage) -> Job:
    reader = stage.reader(fields=["reward"])
    return lambda: reader.read(reader.ids())


def create(stage: Stage) -> Job:
    def job() -> Steps:
        with sr.Manager() as manager:
            return Steps(manager.create("b", stage.setup.fields, capacity=stage.case.rows).capacity)

    return job


def saving(save: Callable[[Stage], Callable[[Path], object]]) -> Callable[[Stage], Job]:
    return lambda stage: partial(save(stage), stage.folder / "saved.npz")


def loading(load: Callable[[sr.Manager, Path], sr.Buffer]) -> Callable[[Stage], Job]:
    def make(stage: Stage) -> Job:
        if not (path := stage.folder / "saved.npz").exists():
            stage.buffer.save(path)

        def job() -> Steps:
            with sr.Manager() as manager:
                return Steps(len(load(manager, path)))

        return job

    return make


def export(stage: Stage) -> Job:
    return lambda: Steps(export_file(stage.buffer, stage.folder / "steps.npz"))


def describe(stage: Stage) -> Job:
    inspector = stage.inspector()
    return lambda: Steps(inspector.describe()["reward"]["rows"])


CALLS = [
    Call("Reader.ids", "", WHOLE, lambda stage: stage.reader().ids),
    Call("Reader.ids", "budget has emptied most slots", EMPTIED, lambda stage: stage.reader().ids),
    Call("Reader.ids", "most slots never written", UNFILLED, lambda stage: stage.reader().ids),
    Call("Reader.read", "all ids", WHOLE, read_all),
    Call("Inspector.rows", "all", WHOLE, lambda stage: partial(stage.inspector().rows, fields=["reward"])),
    Call("Inspector.describe", "", WHOLE, describe),
    Call("Inspector.check", "", WHOLE, lambda stage: partial(stage.inspector().check, watch=0)),
    Call("Buffer.save", "", WHOLE, saving(lambda stage: stage.buffer.save)),
    Call("Manager.load", "", WHOLE, loading(lambda manager, path: manager.load("b", path))),
    Call("export_file", "", WHOLE, export),
    Call("Manager.create Manager Manager.close", "and close", FLAT, create),
    Call("Inspector.save", "", FLAT, saving(lambda stage: stage.inspector().save)),
    Call("save_run", "", FLAT, saving(lambda stage: partial(sr.save_run, stage.manager.name))),
    Call("Manager.save", "", FLAT, saving(lambda stage: stage.manager.save)),
    Call("Manager.load_run", "", FLAT, loading(lambda manager, path: manager.load_run(path)[0]["b"])),
]
