"""Writers. They lap the ring while they are measured, so no draws share their buffers."""

from functools import partial
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.cliffs.calls.common import PACKED, ending_every, with_ids
from benchmarks.cliffs.measuring import Prepared
from benchmarks.cliffs.sampler import zeros
from benchmarks.cliffs.setups import Setup, flat, prioritized
from benchmarks.cliffs.stage import Call, Stage
from benchmarks.timing import Job
from shm_replay.datasets import export_file, import_file

WRITTEN = prioritized()
BUFFERS = {
    "": WRITTEN,
    "flat": flat(),
    "reservoir": flat(eviction="reservoir"),
    "default=stored": prioritized(tree=sr.Prioritized(default="stored")),
    "budget has emptied most slots": Setup(fields=PACKED, few_rows=True),
    "just loaded": Setup(loaded=True),
}


def steps(stage: Stage, leading: tuple[int, ...] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
    """Rows that go on with an episode, and rows whose last ends it."""
    rows, ends = zeros(stage.buffer.fields, leading), np.zeros(leading, bool)
    ends.flat[-1] = True
    return rows, rows | ({"terminated": ends} if stage.buffer.episodic else {})


def add(stage: Stage) -> Job:
    return ending_every(stage.case.length, stage.writer().add, *steps(stage))


def extend(stage: Stage) -> Job:
    return ending_every(max(stage.case.length // 50, 1), stage.writer().extend, *steps(stage, (50,)))


def add_to_streams(stage: Stage) -> Job:
    call = partial(stage.writer(streams=8, on_gap="cut").add, active=np.arange(8) > 0, priority=np.ones(8))
    return ending_every(stage.case.length, call, *steps(stage, (8,)))


def cut(stage: Stage) -> Prepared:
    writer = stage.writer()
    return Prepared(writer.end_episode, partial(writer.extend, zeros(stage.buffer.fields, (100,))))


def short_lived(stage: Stage) -> Job:
    row = zeros(stage.buffer.fields)

    def job() -> None:
        with stage.buffer.writer() as writer:
            writer.add(row)

    return job


def update(stage: Stage) -> Prepared:
    writer = stage.writer()
    return with_ids(stage, lambda ids: writer.update_priorities(ids, stage.priority))


def importing(stage: Stage) -> Job:
    with sr.Manager() as manager:
        source = manager.create("b", stage.setup.fields, capacity=1000, episodic=True)
        source.writer().extend(steps(stage, (500,))[1])
        export_file(source, stage.folder / "steps.npz")
    return partial(import_file, stage.buffer, stage.folder / "steps.npz")


CALLS = [
    Call("Writer.update_priorities", "", WRITTEN, update),
    *(Call("Writer.add", name, setup, add) for name, setup in BUFFERS.items()),
    *(Call("Writer.extend", name, setup, extend) for name, setup in BUFFERS.items()),
    Call("Writer.add", "8 streams", WRITTEN, add_to_streams),
    Call("Writer.end_episode", "", WRITTEN, cut),
    Call("Buffer.writer Writer.close", "one step and close", WRITTEN, short_lived),
    Call("import_file", "500 steps", WRITTEN, importing),
]
