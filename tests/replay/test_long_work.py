"""Long calls let other threads and learners go on, answer Ctrl-C, and never start over."""

import os
import signal
import threading

import numpy as np
import pytest

import shm_replay as sr
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, STEP, X, assert_frequencies, play

STEPS = 400_000  # to walk to the episode's end from each takes many minutes
TO_THE_END = sr.Transitions(n_step=STEPS)
CALLS = {
    "sample": lambda reader, buffer: reader.sample(STEPS),
    "read": lambda reader, buffer: reader.read(reader.ids()),
    "take": lambda reader, buffer: reader.take(STEPS),
    "inspect": lambda reader, buffer: sr.Inspector(buffer).sample(STEPS, TO_THE_END),
}


@pytest.mark.parametrize("call", CALLS)
def test_another_thread_can_draw_and_then_interrupt_a_long_call(manager, children, call):
    buffer = manager.create("b", STEP, capacity=STEPS + 1, episodic=True, priority=EXACT)
    play(buffer.writer(), range(STEPS + 1))

    def learn(line):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        reader, other = buffer.reader(TO_THE_END), buffer.reader()
        drawn = []

        def interrupt():
            drawn.extend(other.sample(8, timeout=PATIENCE).size for _ in range(50))
            os.kill(os.getpid(), signal.SIGINT)

        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Timer(0.05, interrupt).start()
            CALLS[call](reader, buffer)
        return sum(drawn), reader.take(1, timeout=0)["obs"].tolist(), reader.sample(2, timeout=0).size

    assert children.start(learn).result() == (400, [0], 2)


def add_for_ever(line, buffer):
    writer = buffer.writer()
    for x in range(buffer.capacity, 2**62):
        writer.add(x=x)


@pytest.mark.parametrize("annotations", [None, {"value": sr.Field("float32")}], ids=["plain", "walked"])
def test_reading_all_rows_beside_a_writer_leaves_out_only_those_that_went(manager, children, annotations):
    buffer = manager.create("b", X, capacity=2_000_000, annotations=annotations)
    first = buffer.writer().extend(x=np.arange(buffer.capacity))[0]
    reader, writer = buffer.reader(), children.start(add_for_ever, buffer)
    eventually(lambda: not reader.read([first]).size)
    ids = reader.ids()
    batch = reader.read(ids)
    writer.kill()
    assert (batch["x"] == batch.ids - first).all()
    assert (np.diff(batch.ids) > 0).all()
    still_stored = ids[ids >= reader.ids()[0]]
    assert (batch.ids[len(batch.ids) - len(still_stored) :] == still_stored).all()


@pytest.mark.parametrize("time_major", [False, True])
def test_a_short_read_is_contiguous_on_every_axis(manager, time_major):
    buffer = manager.create("b", STEP, capacity=64, episodic=True)
    ids = play(buffer.writer(), range(11))
    reader = buffer.reader(sr.Sequences(3, full=True, time_major=time_major))
    for wanted in ids, ids[-3:], ids[-2:]:
        batch = reader.read(wanted)
        obs = batch["obs"].T if time_major else batch["obs"]
        assert obs.tolist() == [[step, step + 1, step + 2] for step in range(10 - len(wanted), 8)]
        assert all(array.flags.c_contiguous for array in (*batch.values(), batch.ids, batch.weights))


def test_episodes_that_are_far_longer_than_the_first_ones_drawn_still_fit(manager):
    buffer = manager.create("b", STEP, capacity=30_000, episodic=True)
    writer, lengths = buffer.writer(), [1] * 40 + [20_000, 2, 3000]
    firsts = [play(writer, range(length + 1))[0] for length in lengths]
    reader = buffer.reader(sr.Episodes(concatenate=True))
    for chosen in slice(None), slice(3), slice(None, None, -1):
        batch = reader.read(firsts[chosen])
        assert batch["lengths"].tolist() == lengths[chosen]
        assert (batch["obs"] == np.concatenate([np.arange(length) for length in lengths[chosen]])).all()


def test_reading_all_ids_as_episodes_asks_for_no_more_memory_than_they_need(manager):
    buffer = manager.create("b", {"x": sr.Field("uint8", 1000)}, capacity=100_000, episodic=True)
    steps = np.arange(buffer.capacity)
    buffer.writer().extend(
        x=np.zeros((len(steps), 1000), "u1"), terminated=steps % 25_000 == 24_999, truncated=steps < 0
    )
    reader = buffer.reader(sr.Episodes(concatenate=True))
    assert [len(reader.read(reader.ids())["x"]) for _ in range(2)] == [buffer.capacity] * 2


def test_a_large_backlog_that_was_found_is_taken_in_order(manager):
    buffer = manager.create("b", X, capacity=1000)
    writer, reader, taken = buffer.writer(), buffer.reader(), []
    for start in range(0, 3000, 600):
        writer.extend(x=np.arange(start, start + 600))
        with pytest.raises(sr.Timeout):
            reader.take(1000, timeout=0)
        taken += [x for _ in range(80) for x in reader.take(7, timeout=0)["x"]]
    assert taken == list(range(2800))


@pytest.mark.parametrize("default", ["seen", "stored"])
def test_a_fold_and_an_update_in_pieces_lose_no_row(manager, default):
    rows = 3_000_000
    buffer = manager.create("b", X, capacity=rows, priority=sr.Prioritized(alpha=1, epsilon=0, default=default))
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    ids = writer.extend(x=np.arange(rows), priority=1.0 + np.arange(rows) // (rows // 3))
    assert_frequencies(reader.sample(30_000, timeout=0)["x"] // (rows // 3), [1, 2, 3])
    for handle, heavy in (reader, [0, 4096, rows - 1]), (writer, [1, 8192, rows - 2]):
        assert handle.update_priorities(ids, np.isin(np.arange(rows), heavy).astype(float)) == rows
        assert set(reader.sample(300, timeout=0)["x"]) == set(heavy)
