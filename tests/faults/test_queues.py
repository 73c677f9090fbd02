"""Kills and stops among values of any length, and among consumers that acknowledge."""

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.debug.structure import check_structure
from tests.faults.victim import Victim, named, places, trace
from tests.processes import PATIENCE
from tests.selfchecking import VARYING, count_torn_varying, varying_rows

pytestmark = pytest.mark.slow

BUDGET = 20_000  # for about twenty rows
THEIRS = [1001, 1002, 1003]
KINDS = {
    "ring": {"capacity": 64},
    "queue": {"capacity": 64, "back_pressure": "steps"},
    "reservoir": {"capacity": 8, "eviction": "reservoir", "seed": 0},
}


def numbers_in(batch):
    assert not batch.size or count_torn_varying(batch) == 0
    return batch["number"].tolist()


def assert_sound(buffer):
    with sr.Inspector(buffer) as view:
        assert len(numbers_in(view.rows())) == len(buffer)
        assert not [finding for finding in check_structure(view._viewed) if finding["level"] == "damage"]


def add_rows(sr, address):
    writer = sr.attach(address).writer(timeout=PATIENCE)
    yield
    for number in THEIRS:
        writer.extend(varying_rows(np.array([number])))
        yield number


class Queue:
    """A buffer whose budget has gone round."""

    def __init__(self, manager, kind):
        self.buffer = manager.create("b", VARYING, variable_bytes=BUDGET, **KINDS[kind])
        self.writer, self.reader = self.buffer.writer(timeout=PATIENCE), self.buffer.reader(seed=0)
        self.is_queue, self.taken = kind == "queue", []
        self.go_on(range(5 if kind == "reservoir" else 40))

    def go_on(self, numbers):
        for number in numbers:
            self.writer.extend(varying_rows(np.array([number])))
            self.taken += numbers_in(self.reader.take(64, at_least=0)) if self.is_queue else []
            numbers_in(self.reader.sample(4, timeout=PATIENCE))


@pytest.mark.parametrize("how", ["kill", "stop"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_struck_writer_tears_nothing_and_holds_nobody_back(children, kind, how):
    with sr.Manager() as manager:
        passes = trace(children, add_rows, Queue(manager, kind).buffer.address)
    assert {"chunk"} | (set() if kind == "reservoir" else {"lease", "vacate"}) <= set(passes)
    for place in places(passes, 2):
        with named(how, *place), sr.Manager() as manager:
            queue = Queue(manager, kind)
            victim = Victim(children, how, place, add_rows, queue.buffer.address)
            queue.go_on(range(40, 200))
            added = victim.reports + (victim.finish() if how == "stop" else [])
            queue.go_on(range(200, 204))
            assert_sound(queue.buffer)
            if queue.is_queue:
                assert len(set(queue.taken)) == len(queue.taken)
                assert {*range(204), *added} <= set(queue.taken) <= {*range(204), *THEIRS}
            if kind != "reservoir":  # no byte is lost to it
                queue.writer.add(number=0, items=np.zeros((BUDGET // 128 * 120) // 8, int), word="")


def draw(sr, address):
    reader = sr.attach(address).reader(seed=0)
    yield
    yield numbers_in(reader.sample(8, timeout=PATIENCE))


@pytest.mark.parametrize("nth", [1, 3])
def test_a_reader_whose_bytes_are_reused_meanwhile_draws_again(manager, children, nth):
    queue = Queue(manager, "ring")
    victim = Victim(children, "stop", ("unfold", nth), draw, queue.buffer.address)
    queue.go_on(range(100, 200))
    (numbers,) = victim.finish()
    assert len(numbers) == 8
    assert sum(number < 100 for number in numbers) == nth - 1


def consume(sr, address):
    reader = sr.attach(address).reader(sr.Episodes(concatenate=True), consumer="a", acknowledge=True)
    yield
    batch = reader.take(3, timeout=PATIENCE)
    for at in range(2):
        assert reader.acknowledge(batch.ids[at : at + 1]) == 1
        yield at
    reader.close()


@pytest.mark.parametrize("how", ["kill", "stop"])
@pytest.mark.parametrize(
    ("place", "left"),
    [
        (("take", 1), [0, 1, 2, 3]),
        (("take", 3), [0, 1, 2, 3]),
        (("acknowledge", 1), [1, 2, 3]),
        (("acknowledge", 2), [2, 3]),
        (("return", 1), [2, 3]),
    ],
)
def test_what_a_struck_consumer_has_not_acknowledged_comes_back(manager, children, how, place, left):
    settings = {"episodic": True, "back_pressure": "episodes", "consumers": ["a", "b"]}
    buffer = manager.create("b", VARYING, capacity=8, variable_bytes=BUDGET, **settings)
    rows = varying_rows(np.arange(8)) | {"terminated": np.arange(8) % 2 == 1, "truncated": np.zeros(8, bool)}
    writer, window = buffer.writer(timeout=0), sr.Episodes(concatenate=True)
    writer.extend(rows)
    heir, other = (buffer.reader(window, consumer=name) for name in "ab")
    victim = Victim(children, how, place, consume, buffer.address)
    if how == "stop":
        victim.finish()
        left = [2, 3]
    assert numbers_in(other.take(4, timeout=PATIENCE)) == list(range(8))
    with pytest.raises(sr.Timeout):
        writer.extend(rows)
    assert numbers_in(heir.take(len(left), timeout=PATIENCE))[::2] == [2 * episode for episode in left]
    assert heir.take(4, at_least=0).size == 0
    writer.extend(rows)
    assert_sound(buffer)


def test_a_slot_that_is_being_emptied_for_its_bytes_stays_reserved(manager, children):
    def add(sr, address, words):
        writer = sr.attach(address).writer(timeout=PATIENCE)
        yield
        writer.extend(word=words)

    buffer = manager.create("b", {"word": sr.Field("text")}, capacity=4, variable_bytes=512, back_pressure="steps")
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    writer.extend(word=["a", "", "", ""])
    reader.take(4)
    first = Victim(children, "stop", ("reserve", 1), add, buffer.address, ["", ""])
    writer.add(word="b" * 360)
    second = Victim(children, "stop", ("vacate", 1), add, buffer.address, ["c"])
    second.finish()
    first.finish()
    assert sorted(reader.take(4, timeout=0)["word"]) == ["", "", "b" * 360, "c"]
