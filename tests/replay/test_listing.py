"""The lister gives what a look at every slot gives, and looks at few more slots than it lists."""

import signal
import threading
import types

import numpy as np
import pytest

import shm_replay as sr
from shm_replay._core import native
from shm_replay.replay.internal import store_of
from shm_replay.replay.read import listing
from shm_replay.replay.read.interrupting import interruptibly
from tests.processes import PATIENCE
from tests.rows import STEP, X, play

CAPACITY = 20_000


def fill(buffer, rows):
    with buffer.writer() as writer:
        if buffer.episodic:
            for start in range(0, rows, 1000):
                play(writer, range(min(rows - start, 1000)))
        else:
            writer.extend(x=np.zeros(rows, "int64"))


def waste(buffer, tickets):
    """As a killed writer does. The rows in these slots outlive their lap."""
    native.skip_tickets(store_of(buffer).ring, tickets)


def changed(manager, tmp_path, fields, history, **settings):
    buffer = manager.create("b", fields, capacity=CAPACITY, **settings)
    for number, (what, amount) in enumerate(history):
        if what == "load":
            buffer.save(tmp_path / "saved.npz")
            buffer = manager.load(f"b{number}", tmp_path / "saved.npz", capacity=amount)
        else:
            what(buffer, amount)
    return buffer


LAPPED, LOAD = (fill, 27_000), ("load", CAPACITY)
HISTORIES = {
    "empty": [],
    "filling": [(fill, 5000)],
    "lapped": [LAPPED],
    "strays": [LAPPED, (waste, 40), (fill, 3), (waste, 9)],
    "loaded": [LAPPED, LOAD],
    "loaded while filling": [(fill, 5000), LOAD, (fill, 4)],
    "loaded with strays": [LAPPED, (waste, 40), (fill, 3), (waste, 50), LOAD],
    "strays after a load": [LAPPED, LOAD, (fill, 2), (waste, 70), (fill, 2)],
    "loaded again and again": [LAPPED, LOAD, LOAD, (fill, 3), (waste, 30), LOAD, (fill, 2), LOAD],
    "shrunk": [LAPPED, (waste, 20), (fill, 3), ("load", 9000)],
    "grown": [LAPPED, ("load", 30_000), (fill, 3)],
}


@pytest.fixture
def looks(monkeypatch):
    """How many slots each call into the core looked at."""
    sizes = []

    def counting(scan):
        return lambda *given: sizes.append(next(len(each) for each in given if np.ndim(each))) or scan(*given)

    scans = {name: counting(getattr(native, name)) for name in ("scan_slots", "scan_steps")}
    monkeypatch.setattr(listing, "native", types.SimpleNamespace(**vars(native) | scans))
    monkeypatch.setattr(listing, "PIECE_SLOTS", 1000)
    return sizes


def assert_lists(buffer, looks, *, most_looks):
    store = store_of(buffer)
    slots = store.slots()
    is_step = ~store.layout().has_flag("step", slots["step"], "tail") if buffer.episodic else True
    stored = sorted(slots["id"][(slots["id"] > 0) & (slots["id"] <= native.VALUE_BITS) & is_step].tolist())
    assert len(stored) == len(buffer)
    assert listing.all_ids(store).tolist() == stored
    assert sorted(each for piece in listing.id_pieces(store) for each in piece.tolist()) == stored
    for count in (1, 2, 5, 10, 60, 2100, 15_000, 10**9):
        looks.clear()
        assert listing.newest_ids(store, count).tolist() == stored[-count:]
        assert max(looks, default=0) <= 1000
        assert sum(looks) <= most_looks(count)
    if stored:
        assert listing.newest_ids(store, 10, stored[-7]).tolist() == stored[-17:-7]


@pytest.mark.parametrize("episodic", [False, True])
@pytest.mark.parametrize("history", HISTORIES)
def test_the_newest_rows_cost_what_they_are(manager, tmp_path, looks, history, episodic):
    buffer = changed(manager, tmp_path, STEP if episodic else X, HISTORIES[history], episodic=episodic)
    assert_lists(buffer, looks, most_looks=lambda count: 8 * count + 600)


@pytest.mark.parametrize("history", ["filling", "lapped", "loaded", "shrunk"])
def test_only_a_full_reservoir_is_searched(manager, tmp_path, looks, history):
    steps = [step for step in HISTORIES[history] if step[0] is not waste]
    buffer = changed(manager, tmp_path, X, steps, eviction="reservoir")
    assert_lists(buffer, looks, most_looks=lambda count: CAPACITY if buffer.full else 8 * count + 100)


@pytest.mark.parametrize("history", ["lapped", "loaded", "strays after a load"])
def test_slots_that_a_budget_emptied_are_passed_over(manager, tmp_path, looks, history):
    fields = {"x": sr.Field("int64", compress="lz4")}
    buffer = changed(manager, tmp_path, fields, HISTORIES[history], compressed_bytes=100 * native.CHUNK_BYTES)
    assert_lists(buffer, looks, most_looks=lambda _: 1000)
    assert buffer.save(tmp_path / "again.npz").steps == len(buffer) == 100


def test_a_row_far_behind_the_others_is_found_under_a_budget(manager, tmp_path, looks):
    history = [(fill, 1), (waste, 15_000), (fill, 50)]
    buffer = changed(manager, tmp_path, {"x": sr.Field("int64", compress="lz4")}, history)
    assert_lists(buffer, looks, most_looks=lambda _: 2 * CAPACITY)
    assert buffer.save(tmp_path / "saved.npz").steps == 51


def test_an_episode_is_found_from_any_of_its_steps(manager, monkeypatch):
    monkeypatch.setattr(listing, "PIECE_SLOTS", 4)
    buffer = manager.create("b", STEP, capacity=40, episodic=True)
    first, second, third = (play(buffer.writer(), range(length)) for length in (18, 14, 13))
    for episode in (first[5:], second, third):  # the oldest steps are evicted
        for step in episode.tolist():
            assert listing.episode_of(store_of(buffer), step).tolist() == episode.tolist()
    for other in (-1, 0, first[0], third[-1] + 1, 2**62):
        assert not len(listing.episode_of(store_of(buffer), int(other)))


def test_a_long_sort_does_not_hold_up_ctrl_c():
    may_end = threading.Event()

    def work():
        signal.raise_signal(signal.SIGINT)
        assert may_end.wait(PATIENCE)

    with pytest.raises(KeyboardInterrupt):
        interruptibly(work, 10**7)
    may_end.set()
    assert interruptibly(threading.get_ident, 10**7) != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        interruptibly(lambda: 1 / 0, 10**7)
