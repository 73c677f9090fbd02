"""Each consumer takes every row once, and gets again what it has not acknowledged."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shm_replay as sr
from shm_replay.recipes import Lockstep, MixIn
from tests.effort import cases
from tests.processes import PATIENCE
from tests.rows import X
from tests.selfchecking import VARYING, count_torn_varying, varying_rows

NAMES = ["a", "b"]
ACTIONS = ["add", "add", "take", "take", "acknowledge", "acknowledge", "reopen", "reload"]


@settings(max_examples=cases(150))
@given(capacity=st.integers(3, 12), back_pressure=st.sampled_from([None, "steps"]), data=st.data())
def test_against_plain_lists(capacity, back_pressure, data, tmp_path_factory):
    owners = [("a", True), ("a", True), ("b", True), ("b", False)]
    waiting, held, numbers = {name: set() for name in NAMES}, [set() for _ in owners], {}
    with sr.Manager() as manager:
        buffer = manager.create("b", VARYING, capacity=capacity, back_pressure=back_pressure, consumers=NAMES)

        def reader_for(at):
            waiting[owners[at][0]] |= held[at]
            held[at].clear()
            return buffer.reader(consumer=owners[at][0], acknowledge=owners[at][1])

        readers = list(map(reader_for, range(4)))
        for turn, action in enumerate(data.draw(st.lists(st.sampled_from(ACTIONS), min_size=10, max_size=40))):
            at, count = data.draw(st.integers(0, 3)), data.draw(st.integers(1, 3))
            name, acknowledges = owners[at]
            if action == "add":
                new = np.arange(len(numbers), len(numbers) + count)
                has_room = not back_pressure or len(set().union(*held, *waiting.values())) + count <= capacity
                try:
                    ids = buffer.writer(timeout=0).extend(varying_rows(new)).tolist()
                except sr.Timeout:
                    assert not has_room
                    continue
                assert has_room
                numbers |= zip(ids, new.tolist(), strict=True)
                waiting = {name: each.union(ids) for name, each in waiting.items()}
                for each in () if back_pressure else [*held, *waiting.values()]:
                    each.intersection_update(list(numbers)[-capacity:])
            elif action == "take":
                batch, due = readers[at].take(count, at_least=0), sorted(waiting[name])[:count]
                assert (batch.ids.tolist(), batch["number"].tolist()) == (due, [numbers[each] for each in due])
                assert not due or count_torn_varying(batch) == 0
                waiting[name].difference_update(due)
                held[at].update(due * acknowledges)
            elif action == "acknowledge" and acknowledges and numbers:
                ids = data.draw(st.lists(st.sampled_from([*held[at], *list(numbers)[-4:]]), max_size=4))
                assert readers[at].acknowledge(ids) == len(held[at].intersection(ids))
                held[at].difference_update(ids)
            elif action == "reopen":
                readers[at].close()
                readers[at] = reader_for(at)
            elif action == "reload":
                buffer.save(path := tmp_path_factory.getbasetemp() / "consumers.npz")
                buffer = manager.load(f"b{turn}", path)
                readers = list(map(reader_for, range(4)))
            for name, backlog in sr.Inspector(buffer).stats()["consumers"].items():
                holding = sum(len(each) for each, owner in zip(held, owners, strict=True) if owner[0] == name)
                assert backlog == {"waiting": len(waiting[name]), "unacknowledged": holding}


def hold(line, buffer):
    reader = buffer.reader(consumer="a", acknowledge=True)
    line.send(reader.take(2)["x"].tolist())
    line.receive()


def test_a_waiting_reader_gets_the_rows_of_one_that_is_killed(manager, children):
    buffer = manager.create("b", X, capacity=4, consumers=["a"])
    buffer.writer().extend(x=[1, 2, 3])
    heir, holder = buffer.reader(consumer="a"), children.start(hold, buffer)
    assert (holder.receive(), heir.take(3, at_least=0)["x"].tolist()) == ([1, 2], [3])
    holder.kill()
    assert heir.take(2, timeout=PATIENCE)["x"].tolist() == [1, 2]


def test_only_an_episodes_first_step_acknowledges_it(manager):
    buffer = manager.create("b", X, capacity=9, episodic=True, back_pressure="episodes", consumers=["a"])
    ids = buffer.writer().extend(x=[1, 2, 3], terminated=[False, False, True], truncated=[False] * 3)
    with buffer.reader(sr.Episodes(), consumer="a", acknowledge=True) as reader:
        reader.take(1)
        assert reader.acknowledge(ids[1:]) == 0
    assert buffer.reader(sr.Episodes(), consumer="a").take(1, timeout=0)["x"].tolist() == [[1, 2, 3]]


def test_a_stage_waits_for_the_one_before(manager):
    buffer = manager.create("b", X, capacity=9, consumers=NAMES, annotations={"score": sr.Field("int8")})
    ids, later = buffer.writer().extend(x=[1, 2, 3]), buffer.reader(consumer="b", where={"has_score": True})
    for at in (2, 0):
        assert later.take(3, at_least=0).size == 0
        buffer.reader(consumer="a").annotate(ids[[at]], score=[7])
        assert later.take(3, at_least=0)["x"].tolist() == [at + 1]


def test_recipes_acknowledge_what_they_take(manager):
    agents = {"one": "p", "two": "p"}
    fields = Lockstep.fields({"p": {"said": sr.Field("text")}}, agents)
    buffer = manager.create("b", fields, capacity=9, consumers=NAMES)
    with Lockstep(buffer, agents, consumer="a", acknowledge=True) as lockstep:
        lockstep.add({"one": {"said": "x"}, "two": {"said": "y"}})
        lockstep.add({"two": {"said": "z"}})
        batch = lockstep.take(2)
        assert [each.tolist() for each in batch["p"]["said"]] == [["x", ""], ["y", "z"]]
        assert lockstep.acknowledge(batch) == 2
    mix_in = MixIn(buffer.reader(consumer="b", acknowledge=True), replay_ratio=0.5)
    assert mix_in.acknowledge(mix_in.sample(4)) == 2
    assert not any(any(each.values()) for each in sr.Inspector(buffer).stats()["consumers"].values())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda buffer: buffer.reader(consumer="c"), "no consumer 'c'"),
        (lambda buffer: buffer.reader().take(1), "consumer="),
        (lambda buffer: buffer.reader(acknowledge=True), "consumer"),
        (lambda buffer: buffer.reader(consumer="a").acknowledge([0]), "acknowledge=True"),
    ],
)
def test_mistakes_take_nothing(manager, call, words):
    buffer = manager.create("b", X, capacity=4, consumers=NAMES)
    buffer.writer().add(x=1)
    with pytest.raises(sr.InvalidInput, match=words):
        call(buffer)
    assert [buffer.reader(consumer=name).take(1, at_least=0).size for name in NAMES] == [1, 1]


@pytest.mark.parametrize("consumers", [["a", "a"], [1], [""], list("abcdefghijklmnopq")])
def test_bad_names(manager, consumers):
    with pytest.raises(sr.InvalidInput, match="consumer"):
        manager.create("b", X, capacity=4, consumers=consumers)
