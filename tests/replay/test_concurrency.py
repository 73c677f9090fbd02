"""Many processes and threads on one small ring."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shm_replay as sr
from tests import selfchecking
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, STEP, X, play

WRITERS = os.cpu_count() + 1 if os.cpu_count() < 8 else 8


def write_until_told(line, buffer, index, width):
    writer, start = buffer.writer(), index * selfchecking.WRITER_SPAN
    numbers = start + np.arange(40 * selfchecking.PERIOD)  # whole episodes, so that they can be repeated
    rows = selfchecking.rows(numbers, width, episodic=buffer.episodic)
    priorities = selfchecking.priority_of(numbers).astype(float)
    while not line.has_message():
        for at in range(50):
            writer.add({name: values[at] for name, values in rows.items()}, priority=priorities[at])
        writer.extend({name: values[50:] for name, values in rows.items()}, priority=priorities[50:])
    writer.close()


def learn(line, buffer, uniform, wanted_rows):
    reader = buffer.reader(selfchecking.WINDOW if buffer.episodic else None, uniform=uniform)
    check = selfchecking.count_torn_windows if buffer.episodic else selfchecking.count_torn
    for _ in range(wanted_rows // 64):
        batch = reader.sample(64, beta=1, timeout=PATIENCE)
        priorities = selfchecking.priority_of(batch["number"])
        assert check(batch) == 0
        assert (batch.info["priority"] == priorities).all()
        if not uniform:
            assert priorities.all()
            least = batch.weights * priorities
            np.testing.assert_allclose(least, least[0], rtol=1e-5)
        reader.update_priorities(batch.ids, priorities)


@pytest.mark.parametrize(
    ("width", "episodic", "compress"),
    [(2, False, None), (2048, False, None), (2, True, None), (512, True, None), (512, True, "lz4")],
)
def test_no_torn_row_on_a_ring_that_laps_constantly(manager, children, width, episodic, compress):
    fields = selfchecking.fields(width, episodic=episodic, compress=compress)
    budget = 20_000 if compress else None
    buffer = manager.create("b", fields, capacity=64, priority=EXACT, episodic=episodic, compressed_bytes=budget)
    view = sr.Inspector(buffer.address)
    writers = [children.start(write_until_told, buffer, index, width) for index in range(WRITERS)]
    eventually(lambda: view.stats()["writers"] == WRITERS)
    rows = 100_000 if width == 2 else 20_000
    learners = [children.start(learn, buffer, uniform, rows) for uniform in (False, False, True)]
    for _ in range(200):
        tail = view.tail(16)
        assert not tail.size or selfchecking.count_torn(tail) == 0
    for learner in learners:
        learner.result()
    eventually(lambda: view.stats()["added"] > 100 * 64)
    for writer in writers:
        writer.send()
        writer.result()
    assert len(buffer) == view.rows(fields="number").size


def test_no_torn_row_on_a_ring_so_large_that_its_writers_bypass_the_cache(manager, children):
    buffer = manager.create("b", selfchecking.fields(4097), capacity=8200, priority=EXACT)
    view, writer = sr.Inspector(buffer.address), children.start(write_until_told, buffer, 0, 4097)
    eventually(lambda: view.stats()["added"] > buffer.capacity)
    assert not sum(selfchecking.count_torn(view.tail(2)) for _ in range(2000))
    writer.send()
    writer.result()


def add_range(line, buffer, start):
    with buffer.writer() as writer:
        return [writer.add(x=x) for x in range(start, start + 20_000)]


def test_no_row_is_lost_and_no_id_is_shared(manager, children):
    buffer = manager.create("b", X, capacity=80_000)
    writers = [children.start(add_range, buffer, 20_000 * index) for index in range(4)]
    ids = np.array([writer.result() for writer in writers])
    assert (np.diff(ids) > 0).all()
    assert len(buffer) == 80_000
    assert sr.Inspector(buffer.address).rows(ids=ids)["x"].tolist() == list(range(80_000))


def echo(line, buffer):
    buffer.writer().add(x=2)
    return sorted(set(buffer.reader().sample(100)["x"].tolist()))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_buffer_crosses_to_any_kind_of_process(manager, children, method):
    buffer = manager.create("b", X, capacity=8, priority=EXACT)
    buffer.writer().add(x=1)
    assert children.start(echo, buffer, method=method).result() == [1, 2]
    assert len(sr.attach(buffer.address)) == 2


def use_inherited(line, writer, reader):
    play(writer, [100, 101])
    drawn = reader.sample(50)["obs"].tolist()
    writer.close()
    reader.close()
    return drawn


def test_a_handle_that_crosses_a_fork_is_a_new_one(manager, children):
    buffer = manager.create("b", STEP, capacity=64, episodic=True)
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    play(writer, range(20), end=None)
    draws = [children.start(use_inherited, writer, reader).result() for _ in range(2)]
    play(writer, [19, 20])  # the children neither ended nor continued our episode
    assert len({tuple(draw[:20]) for draw in (*draws, reader.sample(50)["obs"])}) == 3
    rows = sr.Inspector(buffer.address).rows()
    assert rows.info["stream"].tolist() == [0] * 19 + [1, 2, 0]
    assert not rows["truncated"].any()
    assert sr.Inspector(buffer.address).stats()["writers"] == 1


def test_threads_share_handles(manager):
    buffer = manager.create("b", selfchecking.fields(8192), capacity=16, priority=EXACT)
    writer, reader = buffer.writer(), buffer.reader()
    rows = selfchecking.rows(np.arange(8), 8192)  # large enough for the GIL to be released

    def work(_):
        ids = [writer.extend(rows) for _ in range(50)]
        assert not any(selfchecking.count_torn(reader.sample(8, timeout=PATIENCE)) for _ in range(50))
        return ids

    with ThreadPoolExecutor(4) as pool:
        assert len(np.unique(list(pool.map(work, range(4))))) == 4 * 50 * 8


def test_closing_under_a_busy_thread(manager):
    buffer = manager.create("b", selfchecking.fields(8192), capacity=16)
    writer, rows, ended = buffer.writer(), selfchecking.rows(np.arange(8), 8192), []

    def work():
        try:
            while True:
                writer.extend(rows)
        except sr.Closed as error:
            ended.append(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    eventually(lambda: len(buffer) == 16)
    writer.close()
    thread.join(PATIENCE)
    assert "writer" in str(ended[0])
    assert len(buffer) == 16


@pytest.mark.slow
def test_the_limit_on_handles(manager):
    buffer = manager.create("b", X, capacity=4)
    handles = [buffer.writer() for _ in range(1024)]
    with pytest.raises(sr.NoSpace, match="1,024"):
        buffer.reader()
    handles.pop()
    buffer.writer().add(x=1)
    assert len(buffer) == 1
