import numpy as np
import pytest

import shm_replay as sr
from tests.processes import eventually
from tests.rows import X

ANNOTATIONS = {"value": sr.Field("float32", pad=np.nan), "state": sr.Field("int64", 64)}


@pytest.fixture
def buffer(manager):
    return manager.create("b", X, capacity=4, annotations=ANNOTATIONS)


def test_annotations_belong_to_their_row_and_go_with_it(buffer):
    writer, reader = buffer.writer(), buffer.reader()
    ids = writer.extend(x=[0, 1, 2, 3])
    assert reader.annotate(ids[[0, 1, 1]], value=[5, 6, 7]) == 3
    writer.add(x=4)
    assert reader.annotate([ids[0], -1], value=[8, 9]) == 0
    rows = sr.Inspector(buffer.address).rows()
    np.testing.assert_equal(rows["value"], [7, np.nan, np.nan, np.nan])
    assert rows["has_value"].tolist() == [True, False, False, False]
    assert not rows["has_state"].any()


def test_a_refused_annotation_writes_none(buffer):
    ids, reader = buffer.writer().extend(x=[0]), buffer.reader()
    for values, said in [
        ({"value": [1], "state": [[1]]}, "shape"),
        ({"valeu": [1]}, "Did you mean"),
        ({}, "no values"),
    ]:
        with pytest.raises(sr.InvalidInput, match=said):
            reader.annotate(ids, **values)
    assert not reader.sample(1)["has_value"]


def annotate_for_ever(line, buffer):
    writer, reader = buffer.writer(), buffer.reader()
    for number in range(1, 2**62):
        writer.add(x=number)
        rows = reader.read(reader.ids()[::2])
        reader.annotate(rows.ids, state=np.repeat(rows["x"][:, None] * 2**32 + number, 64, axis=1))


def test_annotations_are_never_torn(buffer, children):
    for _ in range(2):
        children.start(annotate_for_ever, buffer)
    reader = buffer.reader()
    eventually(lambda: reader.sample(100, timeout=60)["has_state"].any())
    for _ in range(1500):
        batch = reader.sample(256, timeout=60)
        assert (batch["state"] == batch["state"][:, :1]).all()
        assert (batch["state"][:, 0] >> 32 == batch["x"] * batch["has_state"]).all()


def test_ids_of_any_shape_are_annotated_and_minus_one_is_passed_over(manager):
    buffer = manager.create("b", {"x": sr.Field("int64")}, capacity=8, annotations={"pair": sr.Field("int64", 2)})
    first, second, third = buffer.writer().extend(x=[0, 1, 2])
    reader, pairs = buffer.reader(), np.arange(8).reshape(2, 2, 2)
    assert reader.annotate(np.array([[third, first], [-1, second]]).T, pair=pairs.swapaxes(0, 1)) == 3
    assert reader.read(reader.ids())["pair"].tolist() == [[2, 3], [6, 7], [0, 1]]
