import numpy as np
import pytest

import shm_replay as sr
from tests.rows import EXACT, STEP, X, files_of, play


def test_rows_tail_and_stats(manager):
    buffer = manager.create("b", {**X, "y": sr.Field("int8")}, capacity=8, priority=EXACT)
    view = sr.Inspector(buffer.address)
    assert view.rows().size == view.tail(3).size == 0
    writer, reader = buffer.writer(), buffer.reader()
    ids = writer.extend(x=np.arange(11), y=np.zeros(11))
    reader.sample(5)
    assert view.rows()["x"].tolist() == list(range(3, 11))
    assert view.tail(2)["x"].tolist() == [9, 10]
    assert view.tail(100).size == 8
    assert view.tail(0).size == 0
    assert view.rows(ids=ids[[9, 0, 4]], fields=["x"])["x"].tolist() == [9, 4]
    assert list(view.rows(fields="y")) == ["y"]
    expected = {"stored": 8, "added": 11, "evicted": 3, "sampled": 5, "batches": 1, "writers": 1, "readers": 1}
    assert view.stats().items() >= expected.items()
    with pytest.raises(sr.InvalidInput, match='"x", "y"'):
        view.rows(fields="z")


def test_steps_without_a_next_observation_are_shown_only_without_it(manager):
    buffer = manager.create("b", STEP, capacity=32, episodic=True)
    writers = [buffer.writer() for _ in range(4)]
    for index, writer in enumerate(writers):
        play(writer, [10 * index, 10 * index + 1, 10 * index + 2], end=None)
    view = sr.Inspector(buffer.address)
    assert view.tail(3)["obs"].tolist() == [10, 20, 30]
    assert view.rows(last=3, fields="obs")["obs"].tolist() == [21, 30, 31]


def test_looking_changes_no_byte_and_outlives_the_manager(manager):
    buffer = manager.create("b", X, capacity=8, priority=EXACT)
    buffer.writer().extend(x=[1, 2, 3])
    (name,) = [name for name in files_of(manager.name) if name.endswith(":b") and not name.startswith("sem.")]
    with open(f"/dev/shm/{name}", "rb") as file:
        before = file.read()
        view = sr.Inspector(buffer.address)
        view.stats(), view.rows(), view.tail(1)
        file.seek(0)
        assert file.read() == before
    manager.close()
    with open("/proc/self/maps") as maps:
        assert [line.split()[1] for line in maps if name in line] == ["r--s"]
    assert view.rows()["x"].tolist() == [1, 2, 3]
    assert view.stats()["manager"] == "closed"
