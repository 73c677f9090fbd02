"""The setups and jobs that several tables use."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.cliffs.measuring import Prepared
from benchmarks.cliffs.setups import STEP, Setup, prioritized
from benchmarks.cliffs.stage import BATCH, Stage
from benchmarks.timing import Job

WAIT = 20  # seconds, for a call that ought not to wait at all
PLAIN = prioritized()
ANNOTATED = Setup({"annotations": {"value": sr.Field("float32"), "lambda_return": sr.Field("float32")}})
PACKED = STEP | {"obs": sr.Field("float32", 2, next=True, compress="lz4")}
EMPTIED = prioritized(fields=PACKED, few_rows=True)
UNFILLED = prioritized(few_rows=True)
LOADED = prioritized(loaded=True, falls=False)
SPARSE = {"budget has emptied most slots": EMPTIED, "most slots never written": UNFILLED, "just loaded": LOADED}


def sampling(source: Any, size: int = BATCH) -> Job:
    return partial(source.sample, size, timeout=WAIT)


def learning(stage: Stage, source: Any) -> Job:
    def job() -> Any:
        batch = source.sample(BATCH, timeout=WAIT)
        source.update_priorities(batch, stage.priority)
        return batch

    return job


def with_ids(stage: Stage, call: Callable[[np.ndarray], object], count: int = BATCH) -> Prepared:
    """Gives each call other ids, from all over the buffer."""
    reader, ids = stage.keep(stage.buffer.reader(uniform=True)), []
    return Prepared(lambda: call(ids.pop()), lambda: ids.append(reader.sample(count, timeout=WAIT).ids))


def supplied(stage: Stage, job: Job, count: int = BATCH) -> Prepared:
    return Prepared(job, partial(stage.sampler.supply, count))


def polling(call: Callable[..., object], *arguments: Any, **options: Any) -> Job:
    def job() -> None:
        with contextlib.suppress(sr.Timeout):
            call(*arguments, **options)

    return job


def ending_every(length: int, call: Callable[[Any], object], going_on: Any, ending: Any) -> Job:
    """Calls with `going_on`, but with `ending` for each episode's last step."""
    rows = itertools.cycle([going_on] * (length - 1) + [ending])
    return lambda: call(next(rows))
