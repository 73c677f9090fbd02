"""Kills and stops in and around clear, and in the edits that other readers must hear of."""

import contextlib

import numpy as np
import pytest

import shm_replay as sr
from tests import selfchecking
from tests.faults.victim import Victim, named, places, trace
from tests.processes import PATIENCE, Children
from tests.rows import EXACT, STEP, X, play

pytestmark = pytest.mark.slow

KINDS = {
    "plain": {},
    "prioritized": {"priority": EXACT, "min_size": 5},
    "reservoir": {"eviction": "reservoir"},
    "back-pressure": {"back_pressure": "steps"},
}
CAPACITY = 20


def numbers_of(buffer):
    rows = sr.Inspector(buffer.address).rows()
    assert (selfchecking.count_torn(rows) if rows.size else 0, rows.size) == (0, len(buffer))
    return sorted(rows["number"].tolist())


def filled(manager, settings):
    buffer = manager.create("b", selfchecking.fields(3), capacity=CAPACITY, **settings)
    writer = buffer.writer(timeout=0)
    writer.extend(selfchecking.rows(np.arange(CAPACITY), 3))
    return buffer, writer


def clear(sr, address):
    buffer = sr.attach(address)
    yield
    buffer.clear(timeout=PATIENCE)


@pytest.mark.parametrize("how", ["kill", "stop"])
@pytest.mark.parametrize("settings", KINDS.values(), ids=KINDS)
def test_a_clear_that_was_struck_can_be_finished(how, settings):
    with sr.Manager() as manager, Children() as children:
        passes = trace(children, clear, filled(manager, settings)[0].address)
    assert {"edit", "remove", "uncount", "clear"} <= set(passes)
    for place in places(passes, 2):
        with named(how, *place), sr.Manager() as manager, Children() as children:
            buffer, writer = filled(manager, settings)
            victim = Victim(children, how, place, clear, buffer.address)
            left = numbers_of(buffer)
            assert left == list(range(CAPACITY - len(left), CAPACITY))
            if how == "stop" and place[0] != "unlock":
                with pytest.raises(sr.Timeout, match=f"process {victim.pid} holds and is stopped"):
                    buffer.clear(timeout=0)
            if how == "stop":
                victim.finish()
            else:
                buffer.clear(timeout=PATIENCE)
            assert (numbers_of(buffer), buffer.full) == ([], False)
            writer.extend(selfchecking.rows(100 + np.arange(CAPACITY), 3))
            assert (numbers_of(buffer), buffer.full) == (list(range(100, 100 + CAPACITY)), True)
            assert set(buffer.reader(seed=0).sample(2000, timeout=PATIENCE)["number"]) == set(numbers_of(buffer))


def rewrite(sr, address, ids):
    reader = sr.attach(address).reader()
    yield
    reader.annotate(ids, kind=np.ones(len(ids), int), timeout=PATIENCE)


@pytest.mark.parametrize(("place", "written"), [(("edit", 1), 0), (("annotate", 1), 0), (("annotate", 3), 2)])
@pytest.mark.parametrize("how", ["kill", "stop"])
def test_readers_that_had_rejected_a_row_hear_that_a_struck_learner_rewrote_it(manager, children, how, place, written):
    buffer = manager.create("b", {"kind": sr.Field("int64", mutable=True)}, capacity=5000)
    first, *others = buffer.writer().extend(kind=[1] + [0] * 4999).tolist()
    reader, chosen = buffer.reader(seed=0, where={"kind": 1}), others[::2000]

    def drawn():
        return sorted(set(reader.sample(500, timeout=0).ids.tolist()))

    assert drawn() == drawn() == reader.take(9, at_least=0).ids.tolist() == [first]
    victim = Victim(children, how, place, rewrite, buffer.address, chosen)
    assert drawn() == drawn() == [first, *chosen[:written]]
    if how == "stop":
        victim.finish()
        written = len(chosen)
    assert drawn() == [first, *chosen[:written]]
    assert reader.take(9, at_least=0, timeout=PATIENCE).ids.tolist() == chosen[:written]


def draw(sr, address):
    reader = sr.attach(address).reader()
    yield
    with contextlib.suppress(sr.Timeout):
        reader.sample(8, timeout=0)


def test_a_draw_that_spans_a_clear_leaves_the_rate_limit_in_force(manager, children):
    buffer = manager.create("b", X, capacity=1000, min_size=10, rate_limit=sr.RateLimit(1, 50))
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    for _ in range(100):
        writer.extend(x=range(20))
        reader.sample(20, timeout=0)
    victim = Victim(children, "stop", ("pick", 1), draw, buffer.address)
    buffer.clear()
    victim.finish()
    for _ in range(3):
        writer.extend(x=range(20))
    with pytest.raises(sr.Timeout):
        writer.add(x=0)


def add_rows(sr, address, count):
    writer = sr.attach(address).writer()
    yield
    writer.extend(x=range(count))


def test_a_row_offered_before_a_clear_does_not_make_the_reservoir_full(manager, children):
    buffer = manager.create("b", X, capacity=1000, eviction="reservoir", seed=1)
    writer = buffer.writer()
    writer.extend(x=range(1000))
    victim = Victim(children, "stop", ("offer", 1), add_rows, buffer.address, 1)
    buffer.clear()
    victim.finish()
    assert len(buffer) == 1
    writer.extend(x=range(998))
    assert not buffer.full
    writer.extend(x=range(2))
    assert (len(buffer), buffer.full) == (1000, True)


def play_on(sr, address, steps):
    writer = sr.attach(address).writer()
    yield
    play(writer, range(steps + 1), end=None)


@pytest.mark.parametrize("how", ["rewrite", "remove"])
def test_a_step_that_outlives_its_lap_gets_no_return_from_before_an_edit(manager, children, how):
    buffer = manager.create("b", STEP | {"reward": sr.Field("float32", mutable=True)}, capacity=400, episodic=True)
    writer, reader = buffer.writer(), buffer.reader(sr.Transitions(to_go=True, gamma=1))
    ids = play(writer, range(301))
    play(writer, range(99))
    assert reader.read(ids[:1])["reward_to_go"].tolist() == [300]
    reader.annotate(ids[150], reward=1000) if how == "rewrite" else buffer.remove(ids[150])
    Victim(children, "kill", ("ticket", 1), play_on, buffer.address, 100)
    play(writer, range(61))
    assert (buffer.reader().read(ids[:1]).size, reader.read(ids[:1]).size) == (1, 0)


def test_a_dead_writers_episode_is_removed_to_its_last_step(manager, children):
    buffer = manager.create("b", STEP, capacity=4000, episodic=True)
    play(buffer.writer(), range(2001))
    view = sr.Inspector(buffer)
    Victim(children, "kill", ("publish", 6), play_on, buffer.address, 10)
    theirs = view.rows(fields="obs").ids[2000:]
    assert (buffer.remove(theirs[0], episodes=True), len(buffer)) == (len(theirs), 2000)
