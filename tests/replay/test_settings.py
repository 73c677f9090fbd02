"""Bad settings are refused before anything is allocated."""

import pytest

import shm_replay as sr
from shm_replay.replay.schema.spec import BufferSpec
from tests.rows import STEP, X, files_of


def nested(depth):
    return X if depth == 1 else {"a": nested(depth - 1)}


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: sr.Field("float33"), "dtype"),
        (lambda: sr.Field(object), "dtype"),
        (lambda: sr.Field("U4"), "dtype"),
        (lambda: sr.Field(None), "dtype"),
        (lambda: sr.Field("int8", (-1, 4)), "shape"),
        (lambda: sr.Field("int8", "4"), "shape"),
        (lambda: sr.Field("int8", (1,) * 13), "dimensions"),
        (lambda: sr.Field("uint8", pad=-1), "pad"),
        (lambda: sr.Field("int8", compress="zip"), "lz4"),
        (lambda: sr.Field("int8", next="yes"), "True or False"),
        (lambda: sr.Prioritized(alpha=-1), "alpha"),
        (lambda: sr.Prioritized(epsilon=float("nan")), "epsilon"),
        (lambda: sr.Prioritized(default="max"), "stored"),
        (lambda: sr.Prioritized(starts=0), "starts"),
        (lambda: sr.LinearSchedule(0.4, 1, 0), "steps"),
        (lambda: sr.Manager("a/b"), "cannot name"),
        (lambda: sr.Manager(""), "cannot name"),
        (lambda: sr.Manager("a\n"), "cannot name"),
        (lambda: sr.Manager("x" * 81), "80"),
        (lambda: sr.attach("demo"), "RUN/NAME"),
    ],
)
def test_refused(make, said):
    with pytest.raises(sr.InvalidInput, match=said):
        make()


@pytest.mark.parametrize(
    ("fields", "settings", "said"),
    [
        ({}, {}, "a field is needed"),
        ({"x": "float32"}, {}, "sr.Field"),
        ({1: sr.Field("int8")}, {}, "cannot name a field"),
        ({"a": {}}, {}, "empty"),
        (nested(9), {}, "8 levels"),
        ({f"f{index}": sr.Field("int8") for index in range(1001)}, {}, "1,000 fields"),
        ({"a/b": sr.Field("int8"), "a": {"b": sr.Field("int8")}}, {}, "one name"),
        ({"x": sr.Field("int8", (2**20, 2**20))}, {}, "a row takes at most"),
        (X, {"capacity": 0}, "capacity"),
        (X, {"capacity": 1.5}, "capacity"),
        (X, {"capacity": True}, "capacity"),
        (X, {"capacity": float("inf")}, "capacity"),
        (X, {"capacity": 2**31 + 1}, "capacity"),
        (X, {"min_size": 9}, "cannot exceed the capacity"),
        (X, {"priority": 0.6}, "Prioritized"),
        (X, {"priority": dict.fromkeys("abcdefghijklmnopq", sr.Prioritized())}, "16"),
        (X, {"priority": sr.Prioritized(starts="episode")}, "episodic=True"),
        (X, {"eviction": "lifo"}, "fifo"),
        (X, {"annotations": X}, "taken"),
        (X, {"compressed_bytes": 10**6}, "there is none"),
        ({"x": sr.Field("uint8", 999, compress="lz4")}, {"compressed_bytes": 999}, "must hold 4 rows"),
        (STEP, {}, "episodic=True"),
        ({**STEP, "next_obs": sr.Field("int64")}, {"episodic": True}, "Do not declare"),
        ({"terminated": sr.Field("bool", 2)}, {"episodic": True}, "its own"),
        ({"o": {"a": STEP["obs"], "b": sr.Field("int8")}}, {"episodic": True}, '"o/b" needs next=True'),
    ],
)
def test_refused_buffers_leave_nothing(manager, fields, settings, said):
    before = files_of(manager.name)
    with pytest.raises(sr.InvalidInput, match=said):
        manager.create("b", fields, **{"capacity": 8, **settings})
    assert files_of(manager.name) == before


def test_the_limits_themselves_work(manager):
    fields = {f"f{index}": sr.Field("int16") for index in range(999)} | nested(8)
    buffer = manager.create("b", fields, capacity=1e1)
    row = {f"f{index}": index for index in range(999)} | {"a": {"a": {"a": {"a": {"a": {"a": {"a": {"x": 1}}}}}}}}
    buffer.writer().add(row)
    assert sr.attach(buffer.address).reader().sample(2)["f998"].tolist() == [998, 998]


def test_a_spec_knows_its_size(manager):
    settings = {"capacity": 1000, "priority": sr.Prioritized(default="stored"), "episodic": True}
    manager.create("b", STEP, **settings)
    (name,) = [name for name in files_of(manager.name) if name.endswith(":b") and not name.startswith("sem.")]
    with open(f"/dev/shm/{name}", "rb") as file:
        assert len(file.read()) == BufferSpec(STEP, **settings).nbytes


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"batch_size": 2**24 + 1},
        {"beta": -1.0},
        {"beta": float("nan")},
        {"timeout": -1},
    ],
)
def test_bad_sample_arguments(manager, arguments):
    reader = manager.create("b", X, capacity=4).reader()
    with pytest.raises(sr.InvalidInput, match=next(iter(arguments))):
        reader.sample(**{"batch_size": 1, **arguments})


def test_a_batch_larger_than_memory_is_refused(manager):
    reader = manager.create("b", {"x": sr.Field("uint8", 2**24)}, capacity=1).reader()
    with pytest.raises(sr.InvalidInput, match="memory"):
        reader.sample(2**24)
