"""Threads share a batch's copying, and change nothing else."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.replay.batch import leaves_by_name
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, X

WIDTH = 6000
WINDOWS = {
    "rows": None,
    "stacks": sr.Transitions(3, frame_stack=4, to_go=True),
    "sequences": sr.Sequences(6, burn_in=2, time_major=True, stride=3),
    "mostly rejected": sr.Sequences(19, full=True),
    "episodes": sr.Episodes(),
    "neighbours": sr.Neighbours(2),
}


def frames(numbers):
    return np.repeat(np.asarray(numbers, np.int32)[:, None], WIDTH // 4, axis=1)


def add_episode(writer, first):
    numbers, ends = first + np.arange(20), np.arange(20) == 19
    writer.extend(
        obs=frames(numbers), next_obs=frames(numbers + 1), reward=numbers, terminated=ends, truncated=~ends & ends
    )


def of_frames(manager, compress=None, capacity=4000):
    fields = {"obs": sr.Field("int32", WIDTH // 4, next=True, compress=compress), "reward": sr.Field("float32")}
    buffer = manager.create("b", fields, capacity=capacity, episodic=True, priority=EXACT, annotations=X)
    with buffer.writer() as writer:
        for first in range(0, capacity, 21):
            add_episode(writer, first)
    return buffer


def crew():
    tasks = Path("/proc/self/task").iterdir()
    return [task for task in tasks if read_or_nothing(task / "comm") == "shm_replay\n"]


def read_or_nothing(path):
    try:
        return path.read_text()
    except OSError:  # the thread has just ended
        return ""


def assert_same(one, other):
    assert (one.ids.tolist(), one.weights.tolist()) == (other.ids.tolist(), other.weights.tolist())
    assert all(np.array_equal(array, other[name]) for name, array in leaves_by_name(one).items())


@pytest.mark.parametrize("compress", [None, "lz4"])
@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_a_seed_gives_the_same_batch_with_any_number(manager, window, compress):
    buffer, before = of_frames(manager, compress), set(crew())
    alone, *shared = (buffer.reader(window, seed=5, threads=threads) for threads in (1, 2, 5))
    for size in (1, 3, 40, 100):
        batch = alone.sample(size)
        for reader in shared:
            assert_same(reader.sample(size), batch)
            assert_same(reader.read(batch.ids), alone.read(batch.ids))
    taken = shared[1].take(50)
    assert_same(taken, alone.read(taken.ids))
    assert len(set(crew()) - before) == 1 + 4


def test_flat_rows_are_shared_too(manager):
    buffer, before = manager.create("b", {"obs": sr.Field("int32", WIDTH // 4), **X}, capacity=3000), set(crew())
    buffer.writer().extend(obs=frames(range(3000)), x=range(3000))
    reader = buffer.reader(threads=3)
    batch = reader.sample(1500)
    assert (batch["obs"] == batch["x"][:, None]).all()
    assert len(set(crew()) - before) == 2


def test_they_start_with_the_first_large_batch_sleep_when_idle_and_end_with_the_reader(manager):
    buffer, before = of_frames(manager), set(crew())
    reader = buffer.reader(threads=2)
    reader.sample(1)
    assert not set(crew()) - before
    reader.sample(200)
    (thread,) = set(crew()) - before

    def switches():
        return [line for line in (thread / "status").read_text().splitlines() if "State" in line or "ctxt" in line]

    eventually(lambda: "sleeping" in switches()[0])
    asleep = switches()
    time.sleep(0.3)
    assert switches() == asleep
    reader.close()
    eventually(lambda: not thread.exists())


def test_a_forked_child_gets_threads_of_its_own(manager, children):
    reader = of_frames(manager).reader(threads=3)
    unused = sr.attach(f"{manager.name}/b").reader(threads=2)
    unused.sample(200)

    def draw(line):
        batch = reader.sample(200)
        unused.close()  # whose threads are not here to be waited for
        return bool((batch["obs"] == batch["reward"][:, None]).all()), len(crew())

    with ThreadPoolExecutor(1) as pool:  # so that some forks come in the middle of a batch
        busy = pool.submit(lambda: [reader.sample(500).size for _ in range(100)])
        assert [children.start(draw).result() for _ in range(5)] == [(True, 2)] * 5
        assert busy.result(PATIENCE) == [500] * 100


def write_for_ever(line, buffer):
    writer = buffer.writer()
    for first in range(0, 2**24, 21):
        add_episode(writer, first)


@pytest.mark.parametrize("compress", [None, "lz4"])
def test_no_torn_frame_comes_while_a_writer_laps_the_ring_and_python_threads_share_the_reader(
    manager, children, compress
):
    buffer = of_frames(manager, compress, capacity=600)
    reader = buffer.reader(sr.Transitions(), threads=min(os.cpu_count() + 1, 8))
    children.start(write_for_ever, buffer)

    def draw(_):
        batch = reader.sample(128, timeout=PATIENCE)
        numbers = batch["reward"][:, None]
        return (batch["obs"] == numbers).all() and (batch["next_obs"] == numbers + 1).all()

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(draw, range(200), timeout=PATIENCE))


@pytest.mark.parametrize("threads", [0, 65, 1.5, None, True])
def test_a_bad_number_is_refused(manager, threads):
    with pytest.raises(sr.InvalidInput, match="threads"):
        manager.create("b", X, capacity=1).reader(threads=threads)
