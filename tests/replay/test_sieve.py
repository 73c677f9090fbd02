"""Rows that a window cannot draw are hidden from its reader, which changes nobody's odds or weights."""

import numpy as np
import pytest

import shm_replay as sr
from tests.rows import EXACT, STEP, X, assert_frequencies, play

HUGE = 1e15  # so that no draw that is not sieved could ever come to an end
WINDOWS = [
    sr.Transitions(),
    sr.Transitions(4, next_action=True, frame_stack=3),
    sr.Transitions(to_go=True),
    sr.Sequences(6, full=True),
    sr.Sequences(4, burn_in=3, full=True),
    sr.Sequences(5, stride=3),
    sr.Sequences(9, burn_in=2, cross_episodes=True),
    sr.Sequences(7, cross_episodes=True, to_go=True),
    sr.Episodes(),
    sr.Neighbours(3),
]


class Streams:
    """Several streams whose episodes end, pause and are cut at random."""

    def __init__(self, buffer, random):
        self._buffer, self._random = buffer, random
        self._writer, self._obs = buffer.writer(streams=3), np.zeros(3, int)

    def go_on(self):
        random = self._random
        for _ in range(random.choice([1, 1, 2, 15])):
            active, ends = random.random(3) < 0.7, random.random((2, 3)) < 0.04
            following = {"next_obs": self._obs + 1} if self._buffer.fields["obs"].next else {}
            self._writer.add(
                obs=self._obs,
                action=[0] * 3,
                reward=[1] * 3,
                terminated=ends[0],
                truncated=ends[1],
                active=active,
                priority=HUGE,
                **following,
            )
            self._obs += active
        if random.random() < 0.1:
            self._writer.end_episode(active=random.random(3) < 0.5)
        elif random.random() < 0.03:
            self._writer.close()
            self._writer = self._buffer.writer(streams=3)


def assert_exact(draw, drawable, least):
    """`drawable` is a batch of all that can be drawn. Rows too light to show are only required to be among them."""
    batch, masses = draw(1500, beta=1), drawable.info["priority"].astype(float)
    places = np.searchsorted(drawable.ids, batch.ids)
    assert (drawable.ids[places] == batch.ids).all()
    np.testing.assert_allclose(batch.weights, least / masses[places], rtol=1e-3)
    assert_frequencies(places, np.where(masses > masses.max() / 1e6, masses, 0))


@pytest.mark.slow
@pytest.mark.parametrize("has_next", [False, True])
@pytest.mark.parametrize("window", WINDOWS, ids=lambda window: str(WINDOWS.index(window)))
def test_odds_and_weights_stay_exact_as_hidden_rows_become_drawable(manager, window, has_next):
    if window.frame_stack and not has_next:
        window = sr.Transitions(4, next_action=True, frame_stack=3, stacked="obs")
    random = np.random.default_rng(WINDOWS.index(window) if window in WINDOWS else 0)
    fields = STEP | {"obs": sr.Field("int64", next=has_next)}
    buffer = manager.create("b", fields, capacity=150, episodic=True, priority=EXACT)
    streams, reader, view = Streams(buffer, random), buffer.reader(window, seed=0), sr.Inspector(buffer)
    for turn in range(120):
        streams.go_on()
        drawable = reader.read(reader.ids())
        if not drawable.size:
            with pytest.raises(sr.Timeout):
                reader.sample(4, timeout=0)
            continue
        for _ in range(2):  # first the rows that have just become drawable hold nearly all the mass, and then none do
            least = view.rows(fields=()).info["priority"].min()
            assert_exact(lambda size, beta: reader.sample(size, beta=beta, timeout=0), drawable, least)
            if turn % 20 == 0:
                assert_exact(lambda size, beta: view.sample(size, window, beta=beta, seed=0), drawable, least)
            reader.update_priorities(drawable, random.integers(2, 6, drawable.size))
            drawable = reader.read(drawable.ids)


@pytest.fixture
def learnt(manager):
    """Ten episodes of 50 steps, in which all that a full sequence of 41 can draw has been learnt down."""
    buffer = manager.create("b", STEP, capacity=600, episodic=True, priority=EXACT)
    writer, reader = buffer.writer(), buffer.reader(sr.Sequences(41, full=True), seed=0)
    for _ in range(10):
        play(writer, range(51), priority=HUGE)
    reader.update_priorities(reader.read(reader.ids()), 1)
    assert reader.sample(64, timeout=0)["obs"][:, 0].max() < 10
    return buffer, reader


def test_what_one_reader_hides_another_still_draws(learnt):
    buffer, _ = learnt
    assert_frequencies(buffer.reader(seed=0).sample(8000)["obs"], np.arange(50) >= 10)


def test_another_learners_updates_are_seen_however_many_they_are(learnt):
    buffer, reader = learnt
    drawable, other = reader.read(reader.ids()), buffer.reader()
    for repeats in 1, 50:  # within the tree's log of changes, and far beyond it
        for ids in drawable.ids[:3], drawable.ids[-3:]:
            for _ in range(repeats):
                other.update_priorities(drawable, 0)
            other.update_priorities(ids, 1)
            assert set(reader.sample(200, timeout=0).ids) == set(ids)


def test_the_same_calls_with_the_same_seed_draw_the_same_rows(learnt):
    buffer, _ = learnt
    first, second = (buffer.reader(sr.Sequences(41, full=True), seed=1) for _ in range(2))
    for size in 1, 300, 7:
        assert first.sample(size).ids.tolist() == second.sample(size).ids.tolist()


@pytest.mark.parametrize("priority", [None, EXACT])
@pytest.mark.parametrize("include_newest", [False, True])
def test_polls_that_found_nothing_do_not_change_what_a_seed_draws(manager, priority, include_newest):
    buffer = manager.create("b", STEP, capacity=5000, episodic=True, priority=priority)
    writer = buffer.writer()
    early, late = (buffer.reader(sr.Sequences(9, full=True), seed=3, include_newest=include_newest) for _ in range(2))
    for _ in range(3):
        for _ in range(100):
            play(writer, range(9))
        with pytest.raises(sr.Timeout):
            early.sample(8, timeout=0)
    play(writer, range(200))
    for _ in range(3):
        assert early.sample(8, timeout=0).ids.tolist() == late.sample(8, timeout=0).ids.tolist()


def test_slots_that_a_byte_budget_emptied_are_drawn_again_once_refilled(manager):
    fields = X | {"frame": sr.Field("uint8", 64, compress="lz4")}
    buffer = manager.create("b", fields, capacity=20_000, compressed_bytes=128 * 40)
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    for count in 19_990, 5, 30, 19_000, 1000:
        writer.extend(x=np.arange(count), frame=np.zeros((count, 64), "u1"))
        stored = reader.ids()
        assert len(stored) <= 40
        assert_frequencies(np.searchsorted(stored, reader.sample(2000, timeout=0).ids), np.ones(len(stored)))


@pytest.mark.parametrize("eviction", ["fifo", "reservoir"])
def test_a_batch_without_replacement_can_be_the_whole_buffer_again_and_again(manager, eviction):
    buffer = manager.create("b", X, capacity=3000, eviction=eviction)
    writer, reader = buffer.writer(), buffer.reader(replace=False, seed=0)
    for _ in range(3):
        writer.extend(x=np.arange(3000))
        assert sorted(reader.sample(3000, timeout=0).ids) == reader.ids().tolist()
