"""A batch is the caller's."""

import gc
import os
import pickle

import numpy as np
import pytest

import shm_replay as sr
from shm_replay._core import native
from tests import selfchecking
from tests.rows import EXACT, X


@pytest.fixture
def buffer(manager):
    buffer = manager.create("b", selfchecking.fields(1024), capacity=64, priority=EXACT)
    buffer.writer().extend(selfchecking.rows(np.arange(64), 1024), priority=np.arange(64) + 1)
    return buffer


def test_it_outlives_everything(manager, buffer):
    with buffer.reader() as reader:
        batch = reader.sample(32)
        reader.update_priorities(batch.ids, 99)
        buffer.writer().extend(selfchecking.rows(np.arange(64) + 1000, 1024))
        for _ in range(5):
            reader.sample(32)
    manager.close()
    gc.collect()
    assert selfchecking.count_torn(batch) == 0
    assert (batch.info["priority"] == batch["number"] + 1).all()


def test_memory_is_reused_only_when_every_view_is_gone(buffer):
    reader = buffer.reader(seed=0)
    obs = reader.sample(32)["obs"]
    address, view, expected = obs.ctypes.data, memoryview(obs[3:5]), obs[3:5].copy()
    del obs
    assert all(reader.sample(32)["obs"].ctypes.data != address for _ in range(5))
    assert (np.asarray(view) == expected).all()
    del view
    assert reader.sample(32)["obs"].ctypes.data == address


def test_spare_memory_is_bounded():
    def address_space():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")

    arrays = [native.empty((200 << 20,), np.dtype("uint8")) for _ in range(10)]
    held = address_space()
    del arrays
    assert held - address_space() > 1400 << 20


def test_changing_it_changes_nothing_stored(buffer):
    buffer.reader().sample(500)["obs"][:] = 0
    assert selfchecking.count_torn(sr.Inspector(buffer.address).rows()) == 0


def test_it_pickles_whole(buffer):
    batch = buffer.reader().sample(8)
    copy = pickle.loads(pickle.dumps(batch))
    np.testing.assert_equal(
        (dict(copy), copy.ids, copy.weights, copy.info), (dict(batch), batch.ids, batch.weights, batch.info)
    )


def test_it_is_a_mapping(buffer):
    batch = buffer.reader().sample(8)
    assert (list(batch), len(batch), batch.size) == (["number", "obs", "reward"], 3, 8)
    assert "obs" in batch
    assert batch.get("other") is None
    assert "obs: int64[8, 1024]" in repr(batch)
    with pytest.raises(KeyError, match='Did you mean "reward"'):
        batch["rewards"]
    with pytest.raises(KeyError, match=r"batch\.weights"):
        batch["weights"]
    with pytest.raises(AttributeError, match=r"buffer\.reader\(\)\.sample"):
        buffer.sample(8)


def test_handles_say_what_to_pickle_instead(manager):
    buffer = manager.create("b", X, capacity=1)
    assert pickle.loads(pickle.dumps(buffer)) == buffer
    for thing in manager, buffer.writer(), buffer.reader():
        with pytest.raises(sr.InvalidInput, match="Send"):
            pickle.dumps(thing)
