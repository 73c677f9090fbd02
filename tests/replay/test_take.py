"""Taking rows once, back-pressure, and the statistics of hits and evictions."""

from functools import partial

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.replay.joining import concatenate, select
from shm_replay.replay.write.writer import prepare
from tests import selfchecking
from tests.processes import PATIENCE, eventually
from tests.rows import EXACT, STEP, X, play


def stats(buffer):
    return sr.Inspector(buffer.address).stats()


def test_the_oldest_untaken_rows_go_to_one_learner_and_stay_stored(manager):
    buffer = manager.create("b", X, capacity=8, min_size=8, priority=EXACT)
    writer, a, b = buffer.writer(), buffer.reader(), buffer.reader()
    writer.extend(x=np.arange(5))
    assert (a.take(2)["x"].tolist(), b.take(2)["x"].tolist()) == ([0, 1], [2, 3])
    with pytest.raises(sr.Timeout, match="not yet taken"):
        a.take(2, timeout=0)
    assert a.take(3, at_least=1)["x"].tolist() == [4]
    assert b.take(3, at_least=0).size == 0
    assert len(buffer) == 5
    writer.extend(x=np.arange(5, 16))
    batch = b.take(8)
    assert (batch["x"].tolist(), batch.weights.tolist(), batch.info["hits"].tolist()) == (
        list(range(8, 16)),
        [1] * 8,
        [0] * 8,
    )
    assert (stats(buffer)["missed"], stats(buffer)["taken"]) == (3, 13)
    assert set(a.sample(500)["x"]) == set(range(8, 16))
    with pytest.raises(sr.InvalidInput, match="capacity"):
        a.take(9)


def test_a_step_is_taken_once_its_window_is_complete(manager):
    buffer = manager.create("b", STEP, capacity=32, episodic=True)
    slow, quick, reader = buffer.writer(), buffer.writer(), buffer.reader(sr.Transitions(2))
    play(slow, [0, 1, 2], end=None)
    play(quick, [10, 11, 12])
    assert reader.take(9, at_least=0)["obs"].tolist() == [10, 11]
    play(slow, [2, 3])
    assert reader.take(9, at_least=0)["obs"].tolist() == [0, 1, 2]


def test_finished_episodes_are_taken_with_all_their_steps(manager):
    buffer = manager.create("b", STEP, capacity=32, episodic=True)
    a, b, reader = buffer.writer(), buffer.writer(), buffer.reader(sr.Episodes())
    play(a, [0, 1, 2], end=None)
    play(b, [10, 11, 12])
    assert reader.take(1)["obs"].tolist() == [[10, 11]]
    play(b, [20, 21])
    play(a, [2, 3])
    assert reader.take(2)["obs"].tolist() == [[0, 1, 2], [20, 0, 0]]
    assert (buffer.reader().take(5, at_least=0).size, stats(buffer)["taken"]) == (0, 6)


@pytest.mark.parametrize("has_next", [False, True])
@pytest.mark.parametrize(("length", "stride"), [(8, 8), (8, 5), (30, 30)])
def test_strided_sequences_that_cross_episodes_bring_every_step(manager, length, stride, has_next):
    buffer = manager.create("b", {"t": sr.Field("int64", next=has_next)}, capacity=200, episodic=True)
    reader, t = buffer.reader(sr.Sequences(length, stride=stride, cross_episodes=True)), np.arange(65)
    with buffer.writer() as writer:
        writer.extend(t=t, terminated=t % 13 == 12, truncated=t < 0, **({"next_t": t + 1} if has_next else {}))
    anchors = [reader.take(1, timeout=0)["t"][0, 0] for _ in t[t % 13 % stride == 0]]
    assert anchors == t[t % 13 % stride == 0].tolist()
    assert (reader.take(1, at_least=0).size, stats(buffer)["taken"]) == (0, 65)


def test_steps_that_wait_for_their_episodes_end_come_in_order_once_it_has(manager):
    buffer = manager.create("b", STEP, capacity=64, episodic=True)
    slow, quick, reader = buffer.writer(), buffer.writer(), buffer.reader(sr.Transitions(to_go=True))
    for start in range(0, 9, 3):
        play(slow, range(start, start + 4), end=None)
        play(quick, [100 + start, 0])
        assert reader.take(20, at_least=0)["obs"].tolist() == [100 + start]
    play(quick, [200, 0])
    play(slow, [9, 10])
    assert reader.take(4, timeout=0)["obs"].tolist() == [0, 1, 2, 3]
    assert reader.take(20, at_least=0)["obs"].tolist() == [4, 5, 6, 7, 8, 200, 9]


def test_an_episode_that_is_passed_over_counts_all_its_steps_as_missed(manager):
    buffer = manager.create("b", STEP, capacity=32, episodic=True, back_pressure="episodes")
    writer = buffer.writer()
    play(writer, range(6), end=None)
    writer.end_episode()
    play(writer, range(4))
    assert buffer.reader(sr.Episodes()).take(2, at_least=1)["obs"].tolist() == [[0, 1, 2]]
    assert (stats(buffer)["missed"], stats(buffer)["taken"]) == (5, 3)


def test_marks_survive_a_checkpoint(manager, tmp_path):
    buffer = manager.create("b", X, capacity=4, back_pressure="steps")
    buffer.writer().extend(x=np.arange(4))
    buffer.reader().take(1)
    buffer.save(tmp_path / "b")
    loaded = manager.load("c", tmp_path / "b")
    writer = loaded.writer(timeout=0)
    writer.add(x=4)
    with pytest.raises(sr.Timeout):
        writer.add(x=5)
    assert loaded.reader().take(4)["x"].tolist() == [1, 2, 3, 4]


def test_back_pressure_holds_writers_until_rows_are_taken(manager):
    buffer = manager.create("b", X, capacity=4, back_pressure="steps")
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    writer.extend(x=[0, 1, 2])
    with pytest.raises(sr.Timeout, match="back-pressure"):
        writer.extend(x=[3, 4])
    assert len(buffer) == 3
    reader.take(1)
    writer.extend(x=[3, 4])
    for call in writer.extend, partial(prepare, writer, "extend"):  # routing checks every buffer before it writes
        with pytest.raises(sr.NoSpace, match="capacity of 4"):
            call({"x": np.arange(5)})
    assert (reader.take(4)["x"].tolist(), stats(buffer)["missed"]) == ([1, 2, 3, 4], 0)


def test_a_paused_stream_does_not_jam_the_others(manager):
    buffer = manager.create("b", STEP, capacity=8, episodic=True, back_pressure="steps")
    paused, busy, reader = buffer.writer(timeout=0), buffer.writer(timeout=0), buffer.reader()
    play(paused, [100, 101], end=None)
    seen = []
    for obs in range(40):
        play(busy, [obs, obs + 1], end=None)
        seen += reader.take(2, at_least=0)["obs"].tolist()
    play(paused, [101, 102])
    busy.close()
    assert seen + sorted(reader.take(3, timeout=0)["obs"]) == [*range(40), 100, 101]
    assert stats(buffer)["missed"] == 0


def test_an_episode_that_cannot_fit_raises(manager):
    buffer = manager.create("b", STEP, capacity=6, episodic=True, back_pressure="episodes")
    writer, reader = buffer.writer(timeout=0), buffer.reader(sr.Episodes(include_cut=True))
    play(writer, [50, 51])
    play(writer, range(4), end=None)
    with pytest.raises(sr.Timeout):  # taking the first episode will make room
        play(writer, [3, 4, 5], end=None)
    assert reader.take(1)["obs"].tolist() == [[50]]
    play(writer, [3, 4, 5], end=None)
    with pytest.raises(sr.NoSpace, match="unfinished episodes"):
        play(writer, [5, 6], end=None)
    writer.close()  # there is always room to end what was begun
    assert reader.take(1)["next_obs"].tolist() == [[1, 2, 3, 4, 5]]


def test_windows_that_will_never_be_whole_are_passed_over(manager):
    buffer = manager.create("b", STEP, capacity=6, episodic=True, back_pressure="episodes")
    writer, reader = buffer.writer(timeout=0), buffer.reader(sr.Episodes())
    for start in range(0, 50, 10):
        play(writer, [start, start + 1, start + 2], end=None)
        writer.end_episode()
        play(writer, [start + 5, start + 6])
        assert reader.take(1)["obs"].tolist() == [[start + 5]]


@pytest.mark.parametrize(
    ("back_pressure", "window"),
    [
        ("steps", sr.Episodes()),
        ("episodes", None),
        ("steps", sr.Transitions(frame_stack=2)),
        ("steps", sr.Sequences(2, stride=2)),
    ],
)
def test_takes_that_back_pressure_cannot_protect(manager, back_pressure, window):
    buffer = manager.create("b", STEP, capacity=8, episodic=True, back_pressure=back_pressure)
    with pytest.raises(sr.InvalidInput, match=r"back.pressure"):
        buffer.reader(window).take(1, timeout=0)


def test_gaps_and_open_streams_count_towards_the_room_that_a_call_needs(manager):
    buffer = manager.create("b", STEP, capacity=8, episodic=True, back_pressure="steps")
    writer, zeros = buffer.writer(on_gap="cut", timeout=0), np.zeros(6)
    with pytest.raises(sr.NoSpace, match="Nothing was stored"):
        writer.extend(obs=zeros, next_obs=zeros + 1, action=zeros, reward=zeros, terminated=zeros, truncated=zeros)
    play(writer, range(8), end=None)
    assert buffer.reader().take(8, at_least=0).size == 6
    with pytest.raises(sr.NoSpace):
        play(writer, range(7, 15), end=None)


def test_steps_that_start_no_window_are_kept_for_the_windows_before_them(manager):
    buffer = manager.create("b", STEP, capacity=12, episodic=True, back_pressure="steps")
    writer, reader = buffer.writer(timeout=0), buffer.reader(sr.Sequences(3, full=True))
    for start in (0, 10):
        play(writer, range(start, start + 6))
    for call in (lambda: reader.take(7, timeout=0), lambda: play(writer, range(20, 26))):
        with pytest.raises(sr.Timeout):
            call()
    assert reader.take(6, timeout=0)["obs"][:, 0].tolist() == [0, 1, 2, 10, 11, 12]
    assert reader.take(1, at_least=0).size == 0
    assert len(play(writer, range(20, 31))) == 10


def test_a_taken_step_is_kept_while_an_earlier_window_needs_it(manager):
    buffer = manager.create("b", STEP, capacity=6, episodic=True, back_pressure="steps")
    writer, reader = buffer.writer(timeout=0), buffer.reader(sr.Transitions(3))
    ids = play(writer, range(4))
    reader._mark(reader._parts[1].plan, ids[1:], None)  # as when the first step's window came just too late
    with pytest.raises(sr.Timeout):
        reader.take(2, timeout=0)
    with pytest.raises(sr.Timeout):
        play(writer, range(10, 14))
    assert reader.take(1, timeout=0)["next_obs"] == 3


def between_finding_and_copying(reader, action):
    """Has `action` run once, in the middle of the reader's next take."""
    pipeline = reader._parts[1]

    def read(*arguments):
        del pipeline.read
        action()
        return pipeline.read(*arguments)

    pipeline.read = read


def test_a_take_that_is_lapped_as_it_copies_still_gets_its_rows(manager):
    buffer = manager.create("b", X, capacity=100)
    writer, reader = buffer.writer(), buffer.reader()
    writer.extend(x=np.arange(100))
    between_finding_and_copying(reader, lambda: writer.extend(x=np.arange(100, 200)))
    assert reader.take(60, timeout=0)["x"].tolist() == list(range(100, 160))


@pytest.mark.parametrize("back_pressure", [None, "steps"])
def test_a_take_that_times_out_leaves_its_rows_to_others(manager, back_pressure):
    buffer = manager.create("b", X, capacity=4, back_pressure=back_pressure)
    writer, slow, quick = buffer.writer(), buffer.reader(), buffer.reader()
    writer.extend(x=np.arange(4))
    between_finding_and_copying(slow, lambda: (quick.take(2), writer.extend(x=[4])))
    with pytest.raises(sr.Timeout):
        slow.take(4, timeout=0)
    assert quick.take(4, at_least=0)["x"].tolist() == [2, 3, 4]


def test_a_polling_taker_does_not_stall_a_rate_limit(manager):
    buffer = manager.create("b", X, capacity=100, rate_limit=sr.RateLimit(2, 10))
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    for x in range(50):
        assert reader.take(5, at_least=0).size == 0
        writer.add(x=x)
        assert reader.take(5, at_least=0)["x"] == x


@pytest.mark.parametrize("capacity", [10, 20])
def test_an_episode_that_spans_laps_survives_a_checkpoint(manager, tmp_path, capacity):
    buffer = manager.create("b", STEP, capacity=10, episodic=True, back_pressure="episodes")
    slow, fast, reader = buffer.writer(timeout=0), buffer.writer(timeout=0), buffer.reader(sr.Episodes())
    for obs in range(3):
        play(slow, [obs, obs + 1], end="terminated" if obs == 2 else None)
        for _ in range(3 if obs < 2 else 0):
            play(fast, [50, 51])
            reader.take(1, timeout=0)
    buffer.save(tmp_path / "b")
    loaded = manager.load("c", tmp_path / "b", capacity=capacity)
    assert loaded.reader(sr.Episodes()).take(5, at_least=0)["next_obs"].tolist() == [[1, 2, 3]]


STEPS_EACH = 120 * selfchecking.PERIOD


def write_all(line, buffer, index):
    rows = selfchecking.rows(index * selfchecking.WRITER_SPAN + np.arange(STEPS_EACH), 4, episodic=buffer.episodic)
    with buffer.writer(timeout=PATIENCE) as writer:
        for start in range(0, STEPS_EACH, 3):
            writer.extend({name: values[start : start + 3] for name, values in rows.items()})


def take_until_told(line, buffer, window, count):
    reader, numbers = buffer.reader(window), []
    while not line.has_message():
        try:
            batch = reader.take(count, at_least=1, timeout=0.05)
        except sr.Timeout:
            continue
        assert (batch["obs"] == selfchecking.rows(batch["number"], 4)["obs"]).all()
        numbers += batch["number"].tolist()
    return numbers


@pytest.mark.parametrize(
    ("back_pressure", "window"),
    [
        (None, None),
        ("steps", None),
        ("steps", sr.Transitions(3)),
        ("episodes", sr.Episodes(concatenate=True)),
        (None, sr.Episodes(concatenate=True)),
    ],
)
def test_each_row_goes_to_one_of_several_processes(manager, children, back_pressure, window):
    fields = selfchecking.fields(4, episodic=bool(window))
    buffer = manager.create("b", fields, capacity=64, episodic=bool(window), back_pressure=back_pressure)
    learners = [children.start(take_until_told, buffer, window, count) for count in (2, 7, 16)]
    for writer in [children.start(write_all, buffer, index) for index in range(3)]:
        writer.result()
    eventually(
        lambda: (
            stats(buffer)["taken"] + stats(buffer)["missed"] >= (3 * STEPS_EACH if back_pressure else 1)
            and stats(buffer)["taken"]
        )
    )
    for learner in learners:
        learner.send()
    numbers = [number for learner in learners for number in learner.result()]
    assert len(set(numbers)) == len(numbers) > 0
    if back_pressure:
        assert (len(numbers), stats(buffer)["missed"]) == (3 * STEPS_EACH, 0)


def write_flat_out(line, buffer):
    writer = buffer.writer()
    for start in range(0, 2**62, 64):
        writer.extend(x=start + np.arange(64))


def test_taking_keeps_up_with_a_writer_that_laps(manager, children):
    buffer = manager.create("b", X, capacity=4096)
    children.start(write_flat_out, buffer)
    reader = buffer.reader()
    batches = [reader.take(100, timeout=PATIENCE) for _ in range(200)]
    assert {batch.size for batch in batches} == {len(batch.info["hits"]) for batch in batches} == {100}
    assert len(np.unique([batch["x"] for batch in batches])) == 200 * 100


def test_hit_statistics_of_the_last_thousand_evicted(manager):
    buffer = manager.create("b", X, capacity=1500)
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    assert stats(buffer)["evicted_hits"] is None
    writer.extend(x=np.arange(1500))
    hits = np.bincount(reader.sample(5000)["x"], minlength=1500)
    assert sr.Inspector(buffer.address).rows().info["hits"].tolist() == hits.tolist()
    writer.extend(x=np.arange(1200))
    counts, last = stats(buffer), hits[200:1200]
    assert (counts["added"], counts["sampled"], counts["stored"], counts["evicted"]) == (2700, 5000, 1500, 1200)
    percentiles = {f"p{level}": np.percentile(last, level) for level in (0, 10, 50, 90, 100)}
    assert counts["evicted_hits"] == pytest.approx(
        {"rows": 1000, "mean": last.mean(), "std": last.std(), **percentiles}
    )


@pytest.mark.parametrize(
    "window",
    [
        None,
        sr.Sequences(3, time_major=True, first_only="action"),
        sr.Episodes(),
        sr.Episodes(time_major=True, position=True),
        sr.Episodes(concatenate=True, first_only="action"),
        sr.Neighbours(1),
    ],
)
def test_joining_and_choosing_rows_equal_reading_them(manager, window):
    buffer = manager.create("b", STEP, capacity=32, episodic=True)
    writer, reader = buffer.writer(), buffer.reader(window)
    ids = np.array([play(writer, 10 * length + np.arange(length + 1))[0] for length in (2, 1, 4)])
    joined = concatenate([reader.read(ids[:0]), reader.read(ids[:2]), reader.read(ids[2:])])
    chosen = np.array([True, False, True])
    for got, expected in (joined, reader.read(ids)), (select(joined, chosen), reader.read(ids[chosen])):
        np.testing.assert_equal((dict(got), got.ids, got.info), (dict(expected), expected.ids, expected.info))
