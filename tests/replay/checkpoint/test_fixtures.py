"""A file of every format version must open, whole, for ever. Never make these files again."""

import json
from pathlib import Path

import numpy as np

import shm_replay as sr

FIXTURES = Path(__file__).with_name("fixtures")


def test_version_1(manager):
    buffers, weights = manager.load_run(FIXTURES / "version_1.npz")
    assert sr.Inspector(buffers["rows"].address).rows()["x"].tolist() == [1, 2**53 + 1]
    assert (weights["steps"].version, weights["steps"].latest()["w"].tolist()) == (3, [2, 2])

    steps = buffers["steps"]
    reader = steps.reader(sr.Transitions(2, gamma=1), priority="a")
    batch = reader.read(reader.ids())
    assert (len(steps), steps.capacity, sr.Inspector(steps.address).stats()["added"]) == (7, 8, 9)
    assert batch["obs/time"].tolist() == batch["obs/frame"][:, 15, 15].tolist() == [2, 3, 4, 5, 6, 7]
    assert batch["next_obs/frame"][:, 0, 0].tolist() == [4, 5, 5, 7, 8, 8]
    assert batch["reward"].tolist() == [2.5, 3.5, 2, 5.5, 6.5, 3.5]
    assert batch["terminated"].tolist() == [False, True, True, False, False, False]
    assert batch["truncated"].tolist() == [False, False, False, False, True, True]
    assert batch["value"].tolist() == [-1, 30, 40, -1, -1, -1]
    assert batch.info["priority"].tolist() == [3, 4, 5, 6, 7, 8]
    assert set(steps.reader(priority="b").sample(20, timeout=0)["obs/time"]) == {5}


def test_version_2(manager):
    buffers, _ = manager.load_run(FIXTURES / "version_2.npz")
    steps, reservoir = buffers["steps"], buffers["kept"]
    reader = steps.reader(sr.Transitions(2, gamma=0.5), seed=0)
    batch = reader.read(reader.ids())
    assert (len(steps), sr.Inspector(steps).stats()["removed"], steps.fields["reward"].mutable) == (5, 1, True)
    assert (batch["obs"].tolist(), batch["reward"].tolist()) == ([3, 4, 5], [2, 4, 4])
    assert (batch["value"].tolist(), batch.info["priority"].tolist()) == ([7, 8, 9], [4, 5, 6])
    assert set(reader.sample(50, timeout=0)["obs"]) == {3, 4, 5}  # its min_size of 6 had been reached

    assert (len(reservoir), reservoir.full) == (2, False)  # it was cleared, and is filling again
    reservoir.writer().extend(x=[7, 8])
    assert (sr.Inspector(reservoir).rows()["x"].tolist(), reservoir.full) == ([5, 6, 7, 8], True)


def test_a_file_has_the_oldest_version_that_can_hold_it(manager, tmp_path):
    def version(buffer):
        buffer.save(tmp_path / "b.npz")
        return json.loads(np.load(tmp_path / "b.npz")["manifest.json"])["version"]

    plain = manager.create("plain", {"x": sr.Field("int8")}, capacity=2)
    row = plain.writer().add(x=1)
    assert version(plain) == 1
    plain.remove(row)
    assert version(plain) == version(manager.create("mutable", {"x": sr.Field("int8", mutable=True)}, capacity=2)) == 2
