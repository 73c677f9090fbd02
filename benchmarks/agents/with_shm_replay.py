"""shm_replay: prioritized, in shared memory. Steps are stored once, and returns are summed when they are drawn."""

from contextlib import ExitStack
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.agents.jobs import ADD_CAPACITY, GAMMA, Drawing, Recording, as_stored, map_leaves, stepping
from benchmarks.agents.ways import Adder, Drawer, Recorder
from benchmarks.contenders import Rows
from benchmarks.timing import Job
from benchmarks.workloads import ALPHA, BETA
from shm_replay.integrations.gymnasium import fields, record


def _create(stack: ExitStack, schema: Rows, **options: Any) -> sr.Buffer:
    return stack.enter_context(sr.Manager()).create("steps", schema, priority=sr.Prioritized(ALPHA), **options)


def filled(job: Drawing, stack: ExitStack) -> sr.Buffer:
    """Written as a vector environment writes, and with its episodes left open."""
    obs = sr.Field(job.workload.dtype, job.workload.shape, next=True)
    schema = {"obs": obs, "action": sr.Field("int64"), "reward": sr.Field("float32")}
    buffer = _create(stack, schema, capacity=job.workload.capacity, episodic=True)
    writer, never = stack.enter_context(buffer.writer(streams=job.streams)), np.zeros(job.streams, bool)
    for steps in job.by_time():
        steps["terminated"] = steps.pop("done")
        for time in range(len(steps["action"])):
            writer.add({name: values[time] for name, values in steps.items()}, truncated=never)
    return buffer


def unpack(batch: sr.Batch) -> Rows:
    rows = {"done": batch["terminated"]} if "terminated" in batch else {}
    for name, value in batch.items():
        rows |= {name: value} if isinstance(value, np.ndarray) else {f"{name}_{key}": value[key] for key in value}
    return rows


def drawers(job: Drawing, stack: ExitStack) -> dict[str, Drawer]:
    window = sr.Sequences(job.span) if job.sequences else sr.Transitions(job.span, gamma=GAMMA)
    reader, size = stack.enter_context(filled(job, stack).reader(window, seed=0)), job.size

    def cycle(priorities: np.ndarray) -> Job:
        def call() -> sr.Batch:
            batch = reader.sample(size, beta=BETA)
            reader.update_priorities(batch.ids, priorities)
            return batch

        return call

    return {type(window).__name__: Drawer(cycle, unpack)}


def _first(buffer: sr.Buffer, count: int) -> Rows:
    with buffer.reader() as reader:
        return unpack(reader.read(reader.ids()[:count]))


def adder(example: Rows, stack: ExitStack) -> Adder:
    buffer = _create(stack, sr.fields_like(map_leaves(as_stored, example)), capacity=ADD_CAPACITY)
    writer = stack.enter_context(buffer.writer())
    return Adder(lambda row: lambda: writer.add(**row), lambda count: _first(buffer, count))


def recorder(job: Recording, stack: ExitStack) -> Recorder:
    env = job.environment()
    buffer = _create(stack, fields(env), capacity=ADD_CAPACITY, episodic=True)
    return Recorder(stepping(stack.enter_context(record(env, buffer))), lambda count: _first(buffer, count))
