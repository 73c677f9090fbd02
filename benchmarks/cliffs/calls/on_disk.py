"""Calls on a buffer in a folder, all of which is in the page cache."""

from functools import partial

import numpy as np

import shm_replay as sr
from benchmarks.cliffs.calls.common import learning, supplied
from benchmarks.cliffs.measuring import Prepared, Steps
from benchmarks.cliffs.setups import prioritized
from benchmarks.cliffs.stage import Call, Stage
from benchmarks.timing import Job

ON_DISK = prioritized(window=sr.Transitions(n_step=3), on_disk=True)
UNDRAWN = prioritized(falls=False, on_disk=True)


def closed_copy(stage: Stage) -> str:
    if not (folder := stage.folder / "closed").exists():
        stage.buffer.save(stage.folder / "saved.npz")
        with sr.Manager() as manager:
            manager.load("b", stage.folder / "saved.npz", folder=folder)
    return str(folder)


def opening(stage: Stage) -> Job:
    folder = closed_copy(stage)

    def job() -> Steps:
        with sr.Manager() as manager:
            return Steps(len(manager.open("b", folder)))

    return job


def looking(stage: Stage) -> Job:
    folder = closed_copy(stage)
    return lambda: Steps(sr.Inspector(folder).stats()["stored"])


def flushing(stage: Stage) -> Prepared:
    stage.buffer.flush()
    return supplied(stage, stage.buffer.flush)


def pictures(stage: Stage) -> Job:
    field = sr.Field("uint8", (32, 32, 3), compress="jpeg")
    buffer = stage.manager.create("pictures", {"camera": field}, capacity=stage.case.rows, variable_bytes=2e6)
    stage.handles.callback(stage.manager.remove, buffer)
    stage.keep(buffer.writer()).extend(camera=np.zeros((1000, *field.shape), np.uint8))
    return partial(stage.keep(buffer.reader()).sample, 64)


CALLS = [
    Call("Reader.sample", "on disk", ON_DISK, lambda stage: learning(stage, stage.reader())),
    Call("Reader.sample", "JPEG", UNDRAWN, pictures),
    Call("Buffer.flush", "", UNDRAWN, flushing),
    Call("Manager.open", "and close", UNDRAWN, opening),
    Call("Inspector", "of a folder", UNDRAWN, looking),
]
