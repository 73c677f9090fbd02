"""Rewriting, removing and choosing rows."""

from functools import partial
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.cliffs.calls.common import PLAIN, WAIT, polling, sampling, supplied
from benchmarks.cliffs.measuring import Prepared, Steps
from benchmarks.cliffs.setups import STEP, Setup, flat, prioritized
from benchmarks.cliffs.stage import BATCH, Call, Stage
from benchmarks.timing import Job

MUTABLE = STEP | {"reward": sr.Field("float32", mutable=True)}
LABELS = {"priority": sr.Prioritized(), "annotations": {"label": sr.Field("int32"), "learned": sr.Field("float32")}}
LABELLED = Setup(LABELS, falls=False)
WITH_IDS = prioritized(sr.Sequences(32, step_ids=True, next_action=True), fields=MUTABLE)
TO_GO = prioritized(sr.Transitions(to_go=True), fields=MUTABLE)
# Each call that removes rows has a buffer of its own, so that the others' stay full.
THINNED, WITHOUT_EPISODES, CLEARED = (prioritized(falls=False) for _ in range(3))
HOLED = prioritized(sr.Transitions(to_go=True))
TAKEN = Setup({"annotations": LABELS["annotations"]}, taken=True)


def label_some(stage: Stage, **values: int) -> sr.Reader:
    """A hundredth of the rows, in stretches of ten."""
    labeller = stage.reader(uniform=True)
    ids = labeller.ids()
    chosen = ids[np.arange(len(ids)) % 1000 < 10]
    labeller.annotate(chosen, **{name: np.full(len(chosen), value) for name, value in values.items()})
    return labeller


def drawing_few(stage: Stage, **options: Any) -> Prepared:
    """The writer evicts labelled rows, so a labeller goes on too."""
    labeller, recent = label_some(stage, label=1), stage.reader(uniform=True, newest=1000, fields=[])
    return Prepared(
        partial(sampling(stage.reader(**options)), where={"label": 1}),
        lambda: labeller.annotate(recent.sample(1, timeout=WAIT), label=[1]),
    )


def drawing_learned_rewards(stage: Stage) -> Prepared:
    labeller, recent = label_some(stage, learned=1), stage.reader(uniform=True, newest=1000, fields=[])
    reader = stage.keep(stage.buffer.reader(sr.Transitions(reward="learned")))
    return Prepared(sampling(reader), lambda: labeller.annotate(recent.sample(1, timeout=WAIT), learned=[1]))


def writing_back(stage: Stage) -> Job:
    reader = stage.reader()

    def job() -> sr.Batch:
        batch = reader.sample(16, timeout=WAIT)
        reader.annotate(batch, reward=batch["reward"])
        return batch

    return job


def after_a_removal(stage: Stage) -> Job:
    """From then on, an episode may have holes."""
    stage.buffer.remove(stage.reader().sample(1, timeout=WAIT))
    return sampling(stage.reader(), 32)


def removing_episodes(stage: Stage) -> Prepared:
    """What it removes is written again."""
    reader, ids = stage.reader(uniform=True, include_newest=True), []

    def prepare() -> None:
        stage.sampler.supply(4 * stage.case.length)
        ids.append(reader.sample(1, timeout=WAIT).ids)

    return Prepared(lambda: Steps(stage.buffer.remove(ids.pop(), episodes=True)), prepare)


def removing_some(stage: Stage) -> Prepared:
    reader, ids = stage.reader(uniform=True, newest=4 * BATCH), []

    def prepare() -> None:
        stage.sampler.supply(4 * BATCH)
        ids.append(reader.sample(BATCH, timeout=WAIT).ids)

    return Prepared(lambda: stage.buffer.remove(ids.pop()), prepare)


def removing_a_buffer(stage: Stage) -> Prepared:
    create = partial(stage.manager.create, "brief", STEP, capacity=1000, episodic=True)
    return Prepared(partial(stage.manager.remove, "brief"), create)


def taking_few(stage: Stage) -> Prepared:
    return supplied(stage, partial(stage.reader().take, BATCH, at_least=0, where={"has_label": True}))


def finding_nothing(stage: Stage, **options: Any) -> Job:
    return polling(stage.reader(**options).sample, 32, timeout=0, where={"action": 1})


CALLS = [
    *(
        call
        for kind, options in {"": {}, ", uniform": {"uniform": True}}.items()
        for call in (
            Call("Reader.sample", f"newest{kind}", PLAIN, lambda s, o=options: sampling(s.reader(newest=5000, **o))),
            Call(
                "Reader.sample",
                f"a filter that all pass{kind}",
                PLAIN,
                lambda s, o=options: sampling(s.reader(where={"action": 0}, **o)),
            ),
            Call("Reader.sample", f"a filter that few pass{kind}", LABELLED, partial(drawing_few, **options)),
            Call("Reader.sample", f"a poll that nothing passes{kind}", PLAIN, partial(finding_nothing, **options)),
        )
    ),
    Call("Reader.sample", "few have a learned reward", LABELLED, drawing_learned_rewards),
    Call("Reader.sample", "to_go of a mutable reward", TO_GO, lambda stage: sampling(stage.reader(), 32)),
    Call("Reader.sample", "to_go after a removal", HOLED, after_a_removal),
    Call("Reader.annotate", "each step of a batch", WITH_IDS, writing_back),
    Call("Reader.take", "a filter that none pass", TAKEN, taking_few),
    Call("Reader.ids", "a filter that all pass", PLAIN, lambda stage: partial(stage.reader().ids, where={"action": 0})),
    Call("Buffer.remove", "by ids", THINNED, removing_some),
    Call("Buffer.remove", "an episode", WITHOUT_EPISODES, removing_episodes),
    Call("Buffer.remove", "by a filter", PLAIN, lambda stage: partial(stage.buffer.remove, where={"action": 1})),
    Call("Buffer.clear", "", CLEARED, lambda stage: supplied(stage, stage.buffer.clear)),
    Call("Manager.remove", "", flat(), removing_a_buffer),
]
