"""What add accepts, what it refuses, and that values come back as they went in."""

import sys
import weakref
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import shm_replay as sr
from shm_replay.replay.schema.values import snapshot
from tests.effort import cases
from tests.rows import X


def round_trip(manager, field, value):
    buffer = manager.create("b", {"x": field}, capacity=4)
    buffer.writer().add(x=value)
    stored = buffer.reader().sample(1)["x"]
    assert stored.dtype == field.dtype
    assert stored.flags.c_contiguous
    return stored[0]


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        (sr.Field("float32"), 0.1, np.float32(0.1)),
        (sr.Field("float32"), np.float64(0.1), np.float32(0.1)),
        (sr.Field("float32"), 3, 3),
        (sr.Field("float32"), True, 1),
        (sr.Field("float32"), float("inf"), np.inf),
        (sr.Field("float32"), np.array([2.5]), 2.5),
        (sr.Field("float32"), np.array([[2.5]], "float16"), 2.5),
        (sr.Field("float16"), 0.5, 0.5),
        (sr.Field("float64"), 10**30, 1e30),
        (sr.Field("complex64"), 1 + 2j, 1 + 2j),
        (sr.Field("int64"), 2**53 + 1, 2**53 + 1),
        (sr.Field("int64"), -(2**63), -(2**63)),
        (sr.Field("int64"), 4.0, 4),
        (sr.Field("int64"), np.int8(-3), -3),
        (sr.Field("int64", 2), [2**53 + 1, 1.0], [2**53 + 1, 1]),
        (sr.Field("uint64"), 2**64 - 1, 2**64 - 1),
        (sr.Field("uint64", 2), [2**64 - 1, 1], [2**64 - 1, 1]),
        (sr.Field("uint8"), 255, 255),
        (sr.Field("bool"), 1, True),
        (sr.Field("bool"), 0.0, False),
        (sr.Field("bool", 2), np.array([0, 1]), [False, True]),
        (sr.Field("float32", 3), (1, 2, 3), [1, 2, 3]),
        (sr.Field("float32", 3), np.array([1, np.inf, 3]), [1, np.inf, 3]),
        (sr.Field("float32", 3), np.arange(6, dtype="float32")[::-2], [5, 3, 1]),
        (sr.Field("int32", 2), np.array([1, 258], ">i4"), [1, 258]),
        (sr.Field(">i4", 2), [1, 258], [1, 258]),
        (sr.Field("int16", (2, 2)), np.array([[1, 2], [3, 4]], "int16").T, [[1, 3], [2, 4]]),
        (sr.Field("int16", 2), np.frombuffer(b"\0\1\0\2\0", "int16", offset=1), [1, 2]),
    ],
)
def test_accepted(manager, field, value, expected):
    assert round_trip(manager, field, value).tolist() == np.array(expected, field.dtype).tolist()


def test_tensors_with_gradients(manager):
    import torch

    buffer = manager.create("b", {"x": sr.Field("float32", 2)}, capacity=8, priority=sr.Prioritized())
    value = torch.tensor([1.0, 2.0], requires_grad=True)
    writer = buffer.writer()
    writer.add(x=value * 2, priority=value.sum())
    writer.add(x=value.bfloat16())
    ids = writer.extend(x=[value, value])
    assert buffer.reader().update_priorities(torch.as_tensor(ids), value) == 2
    rows = sr.Inspector(buffer.address).rows()
    assert rows["x"].tolist() == [[2, 4], [1, 2], [1, 2], [1, 2]]
    assert rows.info["priority"].tolist() == [3, 3, 1, 2]


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        (sr.Field("int64"), 3.7, "3.7"),
        (sr.Field("int64"), float("nan"), "nan"),
        (sr.Field("int64"), float("inf"), "inf"),
        (sr.Field("int64"), 2**63, "holds"),
        (sr.Field("int64"), 2.0**63, "holds"),
        (sr.Field("uint8"), 300, "300"),
        (sr.Field("uint8"), -1, "-1"),
        (sr.Field("uint8", 3), np.array([1, 300, 2]), r"300 at \[1\]"),
        (sr.Field("uint64"), np.int64(-1), "-1"),
        (sr.Field("bool"), 2, "holds 0 to 1"),
        (sr.Field("bool"), 0.5, "0.5"),
        (sr.Field("float32"), 1e39, "infinite"),
        (sr.Field("float32"), 10**400, "too large"),
        (sr.Field("float32", 2), np.array([1, 1e39]), "infinite"),
        (sr.Field("float16"), 70000, "infinite"),
        (sr.Field("float32", finite=True), float("nan"), "finite"),
        (sr.Field("float32", finite=True), np.float32("inf"), "finite"),
        (sr.Field("float16", finite=True), np.float16("inf"), "finite"),
        (sr.Field("float32", 2, finite=True), np.array([1, np.nan], "float32"), "finite"),
        (sr.Field("float32", 2, finite=True), np.array([1, np.inf]), "finite"),
        (sr.Field("float32", 4), np.zeros((8, 4), "float32"), r"\(4,\).*\(8, 4\).*streams=8.*extend"),
        (sr.Field("float32", 4), np.zeros((1, 4), "float32"), "shape"),
        (sr.Field("float32", 4), 0.0, "shape"),
        (sr.Field("float32", (2, 2)), np.zeros(4, "float32"), "shape"),
        (sr.Field("float32"), [1, 2], "shape"),
        (sr.Field("float32"), "3", "numbers"),
        (sr.Field("float32"), None, "numbers"),
        (sr.Field("float32"), 1j, "numbers"),
        (sr.Field("float32", 2), [1, None], "numbers"),
        (sr.Field("float32", 2), [1, [2, 3]], "numbers"),
        (sr.Field("float32", 2), {"a": 1}, "numbers"),
    ],
)
def test_refused_with_nothing_stored(manager, field, value, said):
    buffer = manager.create("b", {"first": sr.Field("int64"), "x": field}, capacity=1)
    writer = buffer.writer()
    writer.add(first=1, x=np.zeros(field.shape))
    with pytest.raises(sr.InvalidInput, match=f'field "x" of {buffer.address}.*{said}'):
        writer.add(first=2, x=value)
    assert buffer.reader().sample(1)["first"] == 1
    assert sr.Inspector(buffer.address).stats()["added"] == 1


@settings(max_examples=cases(150))
@given(data=st.data())
def test_any_type_and_shape_comes_back_bit_for_bit(data):
    kinds = st.one_of(
        arrays.boolean_dtypes(), arrays.integer_dtypes(), arrays.unsigned_integer_dtypes(), arrays.floating_dtypes()
    )
    fields = {
        name: sr.Field(data.draw(kinds), data.draw(arrays.array_shapes(min_dims=0, max_dims=2, max_side=9)))
        for name in "abc"
    }
    rows = {name: data.draw(arrays.arrays(field.dtype, (3, *field.shape))) for name, field in fields.items()}
    with sr.Manager() as manager:
        buffer = manager.create("b", fields, capacity=6)
        writer = buffer.writer()
        ids = [*writer.extend(rows), *(writer.add({k: v[row] for k, v in rows.items()}) for row in range(3))]
        batch = buffer.reader().sample(20)
        places = np.searchsorted(ids, batch.ids) % 3
        assert all(batch[name].tobytes() == rows[name][places].tobytes() for name in fields)


def test_missing_unknown_and_repeated_fields(manager):
    buffer = manager.create("b", {"obs": sr.Field("int64"), "reward": sr.Field("float32")}, capacity=4)
    writer = buffer.writer()
    for call, said in [
        (lambda: writer.add(obs=1), 'no value for "reward"'),
        (lambda: writer.add({"obs": 1}), 'no value for "reward"'),
        (lambda: writer.add(obs=1, rewrad=1), 'Did you mean "reward"'),
        (lambda: writer.add({"obs": 1, "rewrad": 1}), 'Did you mean "reward"'),
        (lambda: writer.add(obs=1, reward=1, extra=1), '"extra"'),
        (lambda: writer.add({"obs": 1, "reward": 1}, obs=1), "both"),
        (lambda: writer.add([1, 2]), "mapping"),
        (lambda: writer.add(1, 2), "values by position"),
        (lambda: writer.add(obs=(np.zeros(2), {}), reward=1), "env.reset"),
        (lambda: writer.add(obs=1, reward=1, priority=1.0), "uniform"),
        (lambda: writer.extend(obs=[1, 2], reward=[1]), "same leading axes"),
        (lambda: writer.extend(obs=1, reward=1), r"use add\(\)"),
        (lambda: writer.extend(obs=[1, 2, 3.5], reward=[1, 2, 3]), r"3.5 at \[2\]"),
    ]:
        with pytest.raises(sr.InvalidInput, match=said):
            call()
    assert len(buffer) == 0
    writer.add({"obs": 1}, reward=2)
    assert len(buffer) == 1


def test_a_mapping_carries_any_name(manager):
    names = ["priority", "active", "row", "two words", "a/b", "ü"]
    buffer = manager.create("b", dict.fromkeys(names, sr.Field("int64")), capacity=2, priority=sr.Prioritized())
    row = dict(zip(names, range(6), strict=True))
    buffer.writer().add(row, priority=7)
    batch = sr.attach(buffer.address).reader().sample(1)
    assert {name: values[0] for name, values in batch.items()} == row
    assert batch.info["priority"] == 7
    with pytest.raises(sr.InvalidInput, match="as a mapping"):
        buffer.writer().add(**row)


def test_nested_fields_nest_alike_in_batches(manager):
    fields = {"obs": {"pixels": sr.Field("uint8", 2), "pair": (sr.Field("int8"), {"z": sr.Field("bool")})}, **X}
    buffer = manager.create("b", fields, capacity=4)
    assert sr.attach(buffer.address).fields == fields
    writer = buffer.writer()
    writer.add(obs={"pair": (3, {"z": True}), "pixels": [1, 2]}, x=5)
    batch = buffer.reader().sample(1)
    assert batch["obs"]["pixels"].tolist() == [[1, 2]]
    assert batch["obs"]["pair"][0] == 3
    assert batch["obs"]["pair"][1]["z"] is batch["obs/pair/1/z"]
    assert list(buffer.reader(fields="obs/pixels").sample(1)["obs"]) == ["pixels"]
    with pytest.raises(sr.InvalidInput, match='no value for "obs/pair"'):
        writer.add(obs={"pixels": [1, 2]}, x=5)
    with pytest.raises(sr.InvalidInput, match="tuple of 2"):
        writer.add(obs={"pair": (3,), "pixels": [1, 2]}, x=5)
    with pytest.raises(sr.InvalidInput, match="is a dict"):
        writer.add(obs=3, x=5)


def test_extend_of_nothing_and_of_more_than_fits(manager):
    buffer = manager.create("b", {"x": sr.Field("int64", 2)}, capacity=300, priority=sr.Prioritized())
    writer = buffer.writer()
    assert writer.extend(x=[]).shape == (0,)
    ids = writer.extend(x=np.arange(2000).reshape(-1, 2))
    assert (np.diff(ids) > 0).all()
    assert sr.Inspector(buffer.address).rows().ids.tolist() == ids[-300:].tolist()
    assert set(buffer.reader(seed=0).sample(20_000).ids) == set(ids[-300:])


def test_fields_from_an_example():
    row = {"obs": {"a": np.zeros(3, "uint8")}, "next_obs": {"a": 0}, "action": 1, "reward": 0.5, "terminated": False}
    assert sr.fields_like(row, episodic=True) == {
        "obs": {"a": sr.Field("uint8", 3, next=True)},
        "action": sr.Field("int64"),
        "reward": sr.Field("float32"),
    }
    assert sr.fields_like({"v": np.float64(1), "d": False}) == {"v": sr.Field("float64"), "d": sr.Field("bool")}
    assert sr.fields_like({"name": "a", "blob": b""}) == {"name": sr.Field("text"), "blob": sr.Field("bytes")}
    with pytest.raises(sr.InvalidInput, match='"name" of the example'):
        sr.fields_like({"name": None})


def test_a_nested_row_is_let_go_as_the_call_returns(manager):
    array = np.zeros(2, np.float32)
    still_held = weakref.ref(array)
    manager.create("nested", {"obs": {"x": sr.Field("float32", 2)}}, capacity=2).writer().add(obs={"x": array})
    del array
    assert still_held() is None


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_strided_arrays_are_checked_and_stored_like_others(manager, dtype):
    buffer = manager.create("strided", {"x": sr.Field("float32", 2, finite=True)}, capacity=9)
    whole = np.array([[[1, np.nan], [2, 0]], [[3, 0], [4, 0]]], dtype)
    ids = buffer.writer().extend(x=whole[..., 0])
    assert buffer.reader().read(ids)["x"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(sr.InvalidInput, match="must be finite"):
        buffer.writer().extend(x=whole[..., 1])


def test_a_snapshot_shares_nothing_that_can_change():
    import torch

    array, large, tensor = np.arange(6).reshape(2, 3), np.ones(100_000), torch.ones(2, requires_grad=True)
    masked, numbers = np.ma.array([1, 2], mask=[True, False]), [1, 2.5, True, np.int8(3), np.True_]

    ordered = OrderedDict(z=array[:, 1], a=tensor.detach())
    value = {"arrays": (array, array.T, array.astype(">i2"), large, masked), "rest": [numbers, ordered, {1}]}
    text, ordered["a"], references = repr(value), tensor * 1, sys.getrefcount(array)
    copied = snapshot(value)
    assert sys.getrefcount(array) == references
    array[:], large[:], masked[1], numbers[0] = 9, 9, 9, 9
    value["rest"][1]["a"] *= 9
    value["rest"][2].clear()
    assert repr(copied) == text
    numbers.append(numbers)
    with pytest.raises(RecursionError):
        snapshot(numbers)
