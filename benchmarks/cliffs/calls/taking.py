"""Queues: take, with and without back-pressure, and the calls that a rate limit or back-pressure holds."""

import dataclasses
from functools import partial
from typing import Any

import shm_replay as sr
from benchmarks.cliffs.calls.common import SPARSE, polling, sampling, supplied
from benchmarks.cliffs.measuring import Prepared
from benchmarks.cliffs.sampler import zeros
from benchmarks.cliffs.setups import ROW, Setup
from benchmarks.cliffs.stage import BATCH, Call, Stage

BY_STEPS, BY_EPISODES = {"back_pressure": "steps"}, {"back_pressure": "episodes"}
QUEUES = {
    "caught up": Setup(taken=True),
    "far behind": Setup(),
    "full sequences": Setup(window=sr.Sequences(8, full=True), taken=True),
    "strided sequences": Setup(window=sr.Sequences(8, stride=8, cross_episodes=True), taken=True),
    "episodes": Setup(window=sr.Episodes(), taken=True),
    "back-pressure": Setup(BY_STEPS, window=sr.Transitions(3), taken=True),
    "back-pressure, far behind": Setup(BY_STEPS, share=0.8),
    "back-pressure, full sequences": Setup(BY_STEPS, window=sr.Sequences(8, full=True), taken=True),
    "back-pressure, episodes": Setup(BY_EPISODES, window=sr.Episodes(concatenate=True), taken=True),
    **{name: dataclasses.replace(setup, falls=False) for name, setup in SPARSE.items()},
}
FLAT_QUEUE = Setup(BY_STEPS, ROW, episodic=False, taken=True)
TOKENS = ROW | {"tokens": sr.Field("int32", (None,))}
CONSUMED = Setup({"consumers": ["fast", "idle"]}, TOKENS, episodic=False)
BLOCKED = Setup(BY_STEPS)
LIMITED = Setup({"rate_limit": sr.RateLimit(1, 1 << 17)}, learning_starts_full=True)


def take(stage: Stage) -> Prepared:
    """The sampler writes as many steps as each call uses up."""
    window = stage.setup.window
    count, steps = BATCH, BATCH * getattr(window, "stride", 1)
    if isinstance(window, sr.Episodes):
        count, steps = 1, stage.case.length
    # A caught-up learner also takes what the steady writing has added.
    return supplied(stage, partial(stage.reader().take, count * (1 + stage.setup.taken), at_least=0), steps)


def take_and_acknowledge(stage: Stage) -> Prepared:
    """Caught up, while the other consumer has taken nothing."""
    reader = stage.reader(consumer="fast", acknowledge=True)
    while reader.acknowledge(reader.take(8 * BATCH, at_least=0)) > BATCH:
        pass
    return supplied(stage, lambda: reader.acknowledge(reader.take(2 * BATCH, at_least=0)))


def too_few(stage: Stage) -> Any:
    reader = stage.reader()
    while reader.take(BATCH, at_least=0).size:
        pass
    return polling(reader.take, 2 * BATCH, timeout=0)


def extend_as_room_comes(stage: Stage) -> Prepared:
    job = partial(stage.writer(timeout=0).extend, zeros(stage.buffer.fields, (64,)))
    return Prepared(job, partial(stage.reader().take, BATCH, at_least=0))


def extend_held(stage: Stage) -> Any:
    return polling(stage.writer(timeout=0).extend, zeros(stage.buffer.fields, (BATCH,)))


def add_in_step(stage: Stage) -> Prepared:
    add = polling(stage.writer(timeout=0).add, zeros(stage.buffer.fields))
    return Prepared(add, polling(stage.reader().sample, BATCH, timeout=0))


def sample_held(stage: Stage) -> Any:
    """After the learner has used up the tolerance."""
    reader = stage.reader()
    for _ in range(100):
        polling(reader.sample, 1 << 14, timeout=0)()
    return polling(reader.sample, 1 << 16, timeout=0)


CALLS = [
    *(Call("Reader.take", name, setup, take) for name, setup in QUEUES.items()),
    *(
        Call("Reader.take", f"a poll that finds too few, {name}", QUEUES[name], too_few)
        for name in ("episodes", "back-pressure, episodes")
    ),
    Call("Reader.acknowledge", "with take, any length", CONSUMED, take_and_acknowledge),
    Call("Reader.sample", "any length", CONSUMED, lambda stage: sampling(stage.reader())),
    Call("Writer.extend", "back-pressure", FLAT_QUEUE, extend_as_room_comes),
    Call("Writer.extend", "a poll that back-pressure holds", BLOCKED, extend_held),
    Call("Reader.sample", "rate limit", LIMITED, lambda s: supplied(s, partial(s.reader().sample, BATCH, timeout=0))),
    Call("Writer.add", "rate limit", LIMITED, add_in_step),
    Call("Reader.sample", "a poll that the rate limit holds", LIMITED, sample_held),
]
