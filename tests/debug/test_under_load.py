"""Looking at a run that goes on: no false alarm, no torn row, and nobody held up."""

import random
import time

import numpy as np
import pytest

import shm_replay as sr
from tests import selfchecking
from tests.debug.looking import kinds
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, X

WIDTH = 16
LAYOUTS = {
    "plain": {},
    "episodic": {"episodic": True},
    "compressed": {"episodic": True, "compressed_bytes": 100_000},
    "reservoir": {"eviction": "reservoir"},
}


def _create(manager, settings):
    compress = "lz4" if "compressed_bytes" in settings else None
    fields = selfchecking.fields(WIDTH, episodic="episodic" in settings, compress=compress)
    return manager.create("b", fields, capacity=1500, priority=sr.Prioritized(default="stored"), **settings)


def _write(line, buffer, index):
    writer, number = buffer.writer(), index * selfchecking.WRITER_SPAN
    line.send()
    while True:
        numbers = number + np.arange(random.choice([1, 7, 600]))
        ids = writer.extend(**selfchecking.rows(numbers, WIDTH, episodic=buffer.episodic))
        writer.update_priorities(ids, 1 + numbers % 2)
        number += len(numbers)


def _learn(line, buffer, _):
    # Most of these windows are incomplete, so the learner masks leaves.
    reader = buffer.reader(sr.Sequences(12, full=True) if buffer.episodic else None)
    line.send()
    while True:
        reader.update_priorities(reader.sample(128).ids, np.random.randint(1, 3, 128))


def _start(children, *arguments):
    child = children.start(*arguments)
    child.receive()
    return child


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_false_alarm_whoever_is_stopped_or_killed(manager, children, tmp_path, layout):
    buffer = _create(manager, LAYOUTS[layout])
    roles = [_write, _write, _learn]
    workers = [_start(children, role, buffer, index) for index, role in enumerate(roles)]
    view = sr.Inspector(buffer)
    eventually(lambda: view.stats()["updated"] and view.stats()["batches"])
    for turn in range(12):
        assert not kinds(buffer, "damage")
        place = turn % len(roles)
        workers[place].stop()
        assert not kinds(buffer, "damage")
        if turn % 2:
            workers[place].resume()
            continue
        workers[place].kill()
        assert not kinds(buffer, "damage")
        workers[place] = _start(children, roles[place], buffer, turn + len(roles))
    view.save(tmp_path / "b.npz")
    for worker in workers:
        worker.kill()
    assert not kinds(buffer, "damage")
    assert not kinds(tmp_path / "b.npz", "damage")
    assert not kinds(manager.load("smaller", tmp_path / "b.npz", capacity=700), "damage")


def _churn(line, buffer, ids):
    writer, reader = buffer.writer(), buffer.reader()
    line.send()
    while True:
        writer.update_priorities(ids, np.random.random(len(ids)))
        reader.sample(64)


def test_damage_is_still_seen_under_load(manager, children):
    buffer = manager.create("b", X, capacity=1000, priority=EXACT)
    ids = buffer.writer().extend(x=np.arange(1000))
    buffer.reader().sample(1)
    _start(children, _churn, buffer, ids[:100])
    buffer._store.slots()["priority_0"][900] = 5
    eventually(lambda: kinds(buffer, "damage") == {"tree_leaf"})


def _look(line, address):
    view = sr.Inspector(address)
    line.send()
    while not line.has_message():
        view.check(watch=0), view.describe(), view.stats(), view.highest(3)
        for batch in (view.tail(50), next(view.follow(last=5, timeout=PATIENCE))[0]):
            assert not batch.size or not selfchecking.count_torn(batch)


def test_an_inspector_stopped_at_random_moments_holds_nobody_up(manager, children):
    buffer = _create(manager, LAYOUTS["episodic"])
    _start(children, _write, buffer, 1)
    eventually(lambda: len(buffer) > 100)
    inspector = _start(children, _look, buffer.address)
    writer, reader = buffer.writer(), buffer.reader()
    for turn in range(25):
        time.sleep(random.random() * 0.01)
        inspector.stop()
        writer.extend(**selfchecking.rows(turn * 2000 + np.arange(2000), WIDTH, episodic=True))
        reader.update_priorities(reader.sample(32, timeout=PATIENCE).ids, np.ones(32), timeout=PATIENCE)
        inspector.resume()
    inspector.send()
    inspector.result()


def _write_some(line, buffer, index, count):
    with buffer.writer() as writer:
        for numbers in np.split(index * selfchecking.WRITER_SPAN + np.arange(count), 500):
            writer.extend(**selfchecking.rows(numbers, WIDTH, episodic=buffer.episodic))


@pytest.mark.parametrize("layout", ["plain", "episodic", "compressed"])
def test_a_follower_gets_or_counts_every_step_once(manager, children, layout):
    buffer = _create(manager, LAYOUTS[layout])
    following = sr.Inspector(buffer).follow(timeout=PATIENCE)
    writers = [children.start(_write_some, buffer, index, 25_000) for index in range(2)]
    numbers, missed = [], 0
    for batch, lost in following:
        assert not batch.size or not selfchecking.count_torn(batch)
        numbers, missed = numbers + batch["number"].tolist(), missed + lost
        if len(numbers) + missed >= 50_000:
            break
    for writer in writers:
        writer.result()
    manager.close()
    assert not list(following)
    assert len(set(numbers)) == len(numbers) == 50_000 - missed
