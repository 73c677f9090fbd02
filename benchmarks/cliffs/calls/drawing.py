"""A reader's draws, through each window and with each option."""

from functools import partial
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.cliffs.calls.common import ANNOTATED, PLAIN, SPARSE, learning, polling, sampling, with_ids
from benchmarks.cliffs.setups import Setup, flat, prioritized
from benchmarks.cliffs.stage import BATCH, Call, Stage
from benchmarks.timing import Job


def hindsight(strategy: str, **options: Any) -> sr.Transitions:
    rule = sr.Hindsight(lambda got, goal: (got == goal).all(-1), strategy=strategy, achieved="obs", desired="goal")
    return sr.Transitions(hindsight=rule, **options)


# Each with the size of its batch.
WINDOWS = {
    "3 steps of 4 frames": (sr.Transitions(3, frame_stack=4, next_action=True, position=True), BATCH),
    "to_go": (sr.Transitions(to_go=True), 32),
    "episode_first": (sr.Transitions(episode_first=True), 32),
    "future hindsight": (hindsight("future"), 32),
    "final hindsight": (hindsight("final"), 32),
    "sequences with to_go": (sr.Sequences(8, to_go=True, gamma=1), 32),
    "final hindsight with to_go": (hindsight("final", n_step=3, to_go=True), 32),
    "episode hindsight": (hindsight("episode"), 32),
    "sequences": (sr.Sequences(20, burn_in=4, time_major=True, first_only=["action"]), 64),
    "full sequences": (sr.Sequences(40, full=True), 64),
    "strided sequences": (sr.Sequences(80, stride=40), 64),
    "sequences across episodes": (sr.Sequences(32, stride=32, cross_episodes=True), 64),
    "episodes": (sr.Episodes(), 8),
    "concatenated episodes": (sr.Episodes(concatenate=True, include_cut=True), 8),
    "neighbours": (sr.Neighbours(2), BATCH),
}
STARTS = {"strided sequences": 40, "episodes": "episode"}
OPTIONS = {
    "": {},
    "uniform": {"uniform": True},
    "one field": {"fields": ["reward"]},
    "replace=False": {"uniform": True, "replace": False},
    "include_newest": {"include_newest": True},
    "normalize=batch": {"normalize": "batch"},
    "threads=2": {"threads": 2},
}
BUFFERS = {
    "flat": flat(priority=sr.Prioritized()),
    "flat and uniform": flat(),
    "reservoir": flat(priority=sr.Prioritized(), eviction="reservoir"),
    "default=stored": prioritized(tree=sr.Prioritized(default="stored")),
    **SPARSE,
}
TREES = prioritized(tree={"actor": sr.Prioritized(), "critic": sr.Prioritized(alpha=0.9)})


def sample(detail: str, setup: Setup, size: int = BATCH, **options: Any) -> Call:
    detail = ", ".join(filter(None, detail.split(", ")))
    return Call("Reader.sample", detail, setup, lambda stage: sampling(stage.reader(**options), size))


def through(name: str, window: Any, size: int) -> list[Call]:
    setup = prioritized(window)
    calls = [sample(name, setup, size), sample(f"{name}, uniform", setup, size, uniform=True)]
    if name in ("full sequences", "episodes", "to_go"):
        calls.append(sample(f"{name}, include_newest", setup, size, include_newest=True))
    if name in STARTS:
        calls.append(sample(f"{name}, starts", prioritized(window, sr.Prioritized(starts=STARTS[name])), size))
    return calls


def finding_nothing(stage: Stage, **options: Any) -> Job:
    reader = stage.keep(stage.buffer.reader(sr.Sequences(stage.case.length + 20, full=True), **options))
    return polling(reader.sample, 32, timeout=0)


def beside_another_window(stage: Stage) -> Job:
    """The second learner can draw no more rows than the first, so it must not make the first's draws dearer."""
    stage.keep(stage.buffer.reader(sr.Sequences(40, stride=80))).sample(1)
    return sampling(stage.reader(), 64)


def annotate(stage: Stage) -> Any:
    return with_ids(stage, partial(stage.reader().annotate, value=np.ones(BATCH, np.float32)))


def update(stage: Stage) -> Any:
    reader = stage.reader()
    return with_ids(stage, lambda ids: reader.update_priorities(ids, stage.priority))


def filling(stage: Stage) -> Job:
    reader = stage.reader()
    return partial(sampling(reader), out=dict(sampling(reader)()))


def first_batch(stage: Stage) -> Job:
    def job() -> sr.Batch:
        with stage.buffer.reader() as reader:
            return reader.sample(BATCH)

    return job


CALLS = [
    *(sample(name, PLAIN, **options) for name, options in OPTIONS.items()),
    *(call for name, (window, size) in WINDOWS.items() for call in through(name, window, size)),
    *(sample(name, setup) for name, setup in BUFFERS.items()),
    *(sample(f"{name}, uniform", setup, uniform=True) for name, setup in SPARSE.items()),
    *(sample(f"{name}, include_newest", setup, include_newest=True) for name, setup in SPARSE.items()),
    sample("one of two trees", TREES, priority="critic"),
    sample("annotated", ANNOTATED),
    Call("Reader.sample", "beside another window", prioritized(sr.Sequences(80, stride=40)), beside_another_window),
    Call("Reader.sample", "a poll that finds nothing", PLAIN, finding_nothing),
    Call("Reader.sample", "a uniform poll that finds nothing", PLAIN, partial(finding_nothing, uniform=True)),
    Call("Reader.sample", "a new reader's first", PLAIN, first_batch),
    Call("Reader.sample", "out", PLAIN, filling),
    Call("Reader.update_priorities", "", PLAIN, update),
    *(
        Call("Reader.update_priorities", f"after each draw, {name}", BUFFERS[name], lambda s: learning(s, s.reader()))
        for name in ("flat", "default=stored")
    ),
    Call("Reader.read", "", PLAIN, lambda stage: with_ids(stage, stage.reader().read)),
    Call("Reader.annotate", "", ANNOTATED, annotate),
]
