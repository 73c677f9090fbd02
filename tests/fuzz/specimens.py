"""Small buffers that between them use every part of the layout, and a use of every call on them."""

import contextlib

import numpy as np

import shm_replay as sr
from shm_replay.cli.top_page import page
from shm_replay.debug.monitor import Monitor
from shm_replay.debug.runs import RunView
from tests import selfchecking

WIDTH = 24
_NOTES = {"value": sr.Field("float32", 3)}
_TREES = {"seen": sr.Prioritized(), "stored": sr.Prioritized(default="stored")}
SPECIMENS = {
    "flat": {"capacity": 530, "priority": _TREES, "annotations": _NOTES},
    "episodes": {"capacity": 40, "priority": _TREES, "annotations": _NOTES, "episodic": True},
    "compressed": {"capacity": 40, "priority": _TREES, "episodic": True, "compressed_bytes": 8192},
    "queue": {"capacity": 40, "priority": _TREES, "episodic": True, "variable_bytes": 8192, "consumers": ["a", "b"]},
}
_VARYING = {"items": sr.Field("int32", (None, 2)), "word": sr.Field("text")}
_DISTINCT = {"uniform": True, "replace": False}
_WINDOWS = [
    sr.Transitions(n_step=3, frame_stack=2),
    sr.Transitions(episode_first=True),
    sr.Sequences(4, burn_in=2),
    sr.Sequences(6, cross_episodes=True),
    sr.Episodes(),
    sr.Neighbours(2),
]


def add_steps(writer, count, buffer):
    rows = selfchecking.rows(np.arange(count), WIDTH, episodic=buffer.episodic)
    if "word" in buffer.fields:
        rows |= {"items": [[[n, n]] * (n % 4) for n in range(count)], "word": ["é" * (n % 3) for n in range(count)]}
    return writer.extend(rows)


def make(manager, name):
    """A ring that has wrapped, with two writers' rows, a cut episode, priorities and annotations."""
    settings = SPECIMENS[name]
    episodic, compress = "episodic" in settings, "lz4" if "compressed_bytes" in settings else None
    fields = selfchecking.fields(WIDTH, episodic=episodic, compress=compress)
    buffer = manager.create(name, fields | (_VARYING if "variable_bytes" in settings else {}), **settings)
    for count in (buffer.capacity, 17):
        with buffer.writer() as writer:
            add_steps(writer, count, buffer)
    with buffer.reader(priority="seen", seed=0) as reader:
        ids = reader.sample(16).ids
        reader.update_priorities(ids, np.arange(16.0))
        if buffer.annotations:
            reader.annotate(ids, value=np.ones((16, 3)))
    for count, consumer in enumerate(buffer.consumers):
        with buffer.reader(consumer=consumer, priority="seen") as reader:
            reader.take(3 + count)
    return buffer


def refusable():
    return contextlib.suppress(sr.ReplayError)


def learn(reader, buffer):
    with refusable():
        batch = reader.sample(8, timeout=0)
        assert batch.size == 8
        assert batch.info
        reader.update_priorities(batch.ids, np.arange(8.0), timeout=0)
        if buffer.annotations:
            reader.annotate(batch.ids, value=np.ones((8, 3)), timeout=0)
    with refusable():
        reader.read(reader.ids())


def exercise(random, buffer, folder):
    """Whatever the buffer holds, each call returns or raises a ReplayError."""
    assert 0 <= len(buffer) <= buffer.capacity
    with refusable(), sr.Inspector(buffer.address) as view:
        view.stats()
        view.rows()
        view.tail(3)
    if random.random() < 0.2:
        page(Monitor(RunView(buffer._identity.run)).report(), width=80)
        with refusable():
            buffer.save(folder / "again.npz")
    for consumer in buffer.consumers or [None]:
        with refusable(), buffer.reader(consumer=consumer, acknowledge=bool(consumer), uniform=True) as reader:
            ids = reader.take(8, at_least=0, timeout=0).ids
            if consumer:
                reader.acknowledge(ids[::2])
    for _ in range(2):
        for window in [None, *random.sample(_WINDOWS, 2 * buffer.episodic)]:
            options = random.choice([{}, {"include_newest": True}, {} if window else _DISTINCT])
            with refusable(), buffer.reader(window, seed=0, priority=random.choice(list(_TREES)), **options) as reader:
                learn(reader, buffer)
        with refusable(), buffer.writer() as writer:
            ids = add_steps(writer, random.choice([3, buffer.capacity]), buffer)
            writer.update_priorities(ids, np.ones(len(ids)))
