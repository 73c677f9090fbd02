"""A file of every format version must open, whole, for ever. Never make these files again."""

from pathlib import Path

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
