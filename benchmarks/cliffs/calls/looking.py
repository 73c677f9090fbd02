"""Sizes, handles, weights, and the inspector's calls that return a few rows."""

import contextlib
import pickle
from functools import partial

import numpy as np
from click.testing import CliRunner

import shm_replay as sr
from benchmarks.cliffs.calls.common import PLAIN, SPARSE, polling, supplied, with_ids
from benchmarks.cliffs.measuring import Prepared
from benchmarks.cliffs.setups import flat, prioritized
from benchmarks.cliffs.stage import BATCH, Call, Stage
from benchmarks.timing import Job
from shm_replay import cli

ANY_FILL = {"": PLAIN, "reservoir": flat(eviction="reservoir"), **SPARSE}


def episode(stage: Stage) -> Prepared:
    inspector = stage.inspector()

    def look(ids: np.ndarray) -> object:
        with contextlib.suppress(sr.NotFound):  # the sampler has evicted it since it was drawn
            return inspector.episode(int(ids[0]))

    return with_ids(stage, look, 1)


def rows_by_id(stage: Stage) -> Prepared:
    inspector = stage.inspector()
    return with_ids(stage, lambda ids: inspector.rows(ids=ids))


def follow(stage: Stage) -> Prepared:
    steps = stage.inspector().follow()
    return supplied(stage, lambda: next(steps)[0])


def weights(stage: Stage) -> Job:
    arrays, shared = {"w": np.ones(1000, np.float32)}, stage.manager.create_weights(f"w{int(stage.case.fallen)}")

    def job() -> None:
        shared.publish(arrays)
        other = sr.attach_weights(shared.address)
        other.latest()
        polling(other.wait, newer_than=other.version, timeout=0)()

    return job


def inspector_sample(stage: Stage, **options: bool) -> Job:
    return partial(stage.inspector().sample, 64, stage.setup.window, **options)


def command(*words: str) -> Call:
    """Those that are not here only run one of the calls that are."""

    def make(stage: Stage) -> Job:
        def job() -> None:
            result = CliRunner().invoke(cli.main, [words[0], stage.manager.name, *words[1:]], catch_exceptions=False)
            assert not result.exit_code, result.output

        return job

    return Call("shm-replay", " ".join(words), PLAIN, make)


CALLS = [
    command("ls"),
    command("top", "--once", "--interval", "0.1"),
    command("tail"),
    *(
        Call("Buffer.__len__ Buffer.full", name, setup, lambda s: lambda: (len(s.buffer), s.buffer.full))
        for name, setup in ANY_FILL.items()
    ),
    Call("attach", "", PLAIN, lambda stage: partial(sr.attach, stage.buffer.address)),
    Call("attach", "by pickling", PLAIN, lambda stage: lambda: pickle.loads(pickle.dumps(stage.buffer))),
    Call("Buffer.reader Reader.close", "and close", PLAIN, lambda stage: lambda: stage.buffer.reader().close()),
    Call("Weights.publish Weights.latest Weights.wait Weights.version attach_weights", "and fetch", PLAIN, weights),
    Call("Inspector Inspector.close", "and close", PLAIN, lambda stage: lambda: sr.Inspector(stage.buffer).close()),
    Call("Inspector.stats", "", PLAIN, lambda stage: stage.inspector().stats),
    *(
        Call("Inspector.tail", name, setup, lambda s: partial(s.inspector().tail, BATCH))
        for name, setup in ANY_FILL.items()
    ),
    Call("Inspector.rows", "by id", PLAIN, rows_by_id),
    Call("Inspector.episode", "", PLAIN, episode),
    Call("Inspector.follow", "", PLAIN, follow),
    Call("Inspector.highest", "", PLAIN, lambda stage: stage.inspector().highest),
    Call("Inspector.sample", "prioritized", PLAIN, inspector_sample),
    Call("Inspector.sample", "prioritized, full sequences", prioritized(sr.Sequences(40, full=True)), inspector_sample),
    Call("Inspector.sample", "uniform", PLAIN, partial(inspector_sample, uniform=True)),
]
