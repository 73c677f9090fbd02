"""A checkpoint's rows have a layout of their own, which need not be the ring's."""

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.replay.checkpoint import format
from shm_replay.replay.internal import spec_of, store_of
from shm_replay.replay.layout import Bits, RowLayout, convert, record
from tests.rows import EXACT, STEP, play

FIELDS = STEP | {"obs": sr.Field("int64", next=True, compress="lz4"), "wide": sr.Field("uint8", 65)}
OTHER_BITS = {
    "hits": Bits(2**20 - 1, {"taken": 1 << 40}),
    "next": Bits(2**60 - 1, {"open": 1 << 60, "last": 1 << 61, "cut": 1 << 62}),
    "step": Bits(2**30 - 1, {"tail": 1 << 30, "terminal": 1 << 31}),
}


def other_layout(spec, original=format.row_layout):
    """Every part but the id lies elsewhere, two have another size, one is new, and every flag is another bit."""

    def reverse(dtype, start):
        parts = []
        for name in reversed(dtype.names):
            kind = np.dtype({"hits": "u8", "step": "u4"}.get(name, dtype[name]))
            parts.append((name, reverse(kind, 0) if kind.names else kind, 0 if name == "id" else start))
            start += kind.itemsize
        return (
            record([*parts, ("new", "u1", start)], start + 8 - start % 8)
            if "id" in dtype.names
            else record(parts, start)
        )

    return RowLayout(reverse(original(spec).dtype, 8), OTHER_BITS)


@pytest.fixture(params=["compressed", "plain"])
def buffer(request, manager):
    """It has rows with every flag."""
    fields = FIELDS if request.param == "compressed" else FIELDS | STEP
    buffer = manager.create("b", fields, capacity=16, episodic=True, priority={"a": EXACT, "b": EXACT})
    writer = buffer.writer()
    for number, end in enumerate(["terminated", "terminated", "truncated", "cut", "open"]):
        steps = 10 * number + np.arange(4)
        play(writer, steps, end=end, wide=np.full((3, 65), number), priority={"a": steps[1:], "b": steps[1:] / 2})
        if end == "cut":
            writer.end_episode()
    buffer.reader(priority="a").take(2)
    buffer.reader(priority="b").sample(30)
    yield buffer
    writer.close()


def contents(buffer):
    rows = sr.Inspector(buffer).rows()
    info = {name: rows.info[name] for name in ("priority", "hits", "writer", "stream", "step")}
    return {
        **{name: array.tolist() for name, array in {**rows, **info}.items()},
        "episodes": buffer.reader(sr.Episodes(), uniform=True).read(rows.ids)["obs"].tolist(),
        "untaken": buffer.reader(uniform=True).take(12, at_least=0)["obs"].tolist(),
        "findings": sr.Inspector(buffer).check(watch=0),
    }


def test_the_layouts_are_the_same_today(buffer):
    """If this fails, checkpoints still work, but saving and loading convert every row."""
    assert format.row_layout(spec_of(buffer)) == store_of(buffer).layout()


@pytest.mark.parametrize("capacity", [16, 12, 30])
def test_rows_survive_a_file_with_another_layout(manager, buffer, tmp_path, monkeypatch, capacity):
    usual, other = format.row_layout(spec_of(buffer)), other_layout(spec_of(buffer))
    saved = buffer.save(tmp_path / "usual.npz")
    expected = contents(manager.load("usual", tmp_path / "usual.npz", capacity=capacity))

    monkeypatch.setattr(format, "row_layout", other_layout)
    assert buffer.save(tmp_path / "other.npz").steps == saved.steps
    assert contents(manager.load("other", tmp_path / "other.npz", capacity=capacity)) == expected

    with np.load(tmp_path / "usual.npz") as one, np.load(tmp_path / "other.npz") as two:
        rows, moved = one[member := "buffers/b/000000/rows"], two[member]
    assert moved.dtype == other.dtype
    for part, bits in usual.bits.items():
        assert (other.number(part, moved[part]) == usual.number(part, rows[part])).all()
        for name, bit in bits.flags.items():
            has_it = rows[part] & np.uint64(bit) != 0
            assert has_it.any()
            assert (has_it == (moved[part] & np.uint64(OTHER_BITS[part].flags[name]) != 0)).all()
    assert (convert(moved, other, usual) == rows).all()
