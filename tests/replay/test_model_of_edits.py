"""Random removals, clears, rewrites and filters, through every window, against the plain-list model."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shm_replay as sr
from shm_replay._core import native
from tests.backings import manager_for
from tests.effort import cases
from tests.model import PAD, Model
from tests.replay.test_model import ON_DISK, TREE, assert_batch_is, check_draws, rows_spanned, windows

FILTERS = [
    None,
    {"reward": (0, None)},
    {"reward": 2},
    {"note": (None, 1)},
    {"has_note": False},
    {"has_note": True, "reward": (-3, 1)},
    {"truncated": True},
    {"terminated": False, "action": (-40, -5)},
]
ACTIONS = ["play"] * 6 + ["cut", "remove", "remove", "rewrite", "rewrite", "take", "check", "check", "clear"]


@st.composite
def richer_windows(draw):
    window = draw(windows())
    changes = {"reward": draw(st.sampled_from(["reward", "reward", "note"]))}
    if isinstance(window, sr.Sequences | sr.Episodes):
        changes |= {"step_ids": draw(st.booleans()), "next_action": draw(st.booleans())}
    elif isinstance(window, sr.Transitions):
        changes["episode_first"] = draw(st.sampled_from([False, False, True]))
    return dataclasses.replace(window, **changes)


class Filtered:
    """A reader whose every draw has this filter."""

    def __init__(self, reader, where):
        self.sample = lambda *arguments, **options: reader.sample(*arguments, where=where, **options)


class Game:
    """A buffer and its model, which are given the same calls."""

    def __init__(self, manager, seed, capacity, has_next=False, episodic=True, budget=None, end_odds=0.3, **settings):
        fields = {
            "obs": sr.Field("int64", next=has_next, pad=PAD, compress=budget and "lz4"),
            "action": sr.Field("int64"),
            "reward": sr.Field("float32", mutable=True),
        }
        fields |= {} if episodic else dict.fromkeys(["terminated", "truncated"], sr.Field("bool"))
        settings |= {"episodic": episodic, "compressed_bytes": budget, "annotations": {"note": sr.Field("float32")}}
        self.buffer = manager.create("b", fields, capacity=capacity, seed=seed, **settings)
        self.is_prioritized, self.end_odds = bool(settings.get("priority")), end_odds
        # Otherwise the buffer chooses what goes, and the test only checks that it may.
        self.evicts_in_turn = not settings.get("back_pressure") and settings.get("eviction", "fifo") == "fifo"
        rows = min(capacity, (budget or math.inf) // native.CHUNK_BYTES) if budget else capacity
        self.model = Model(rows, has_next, capacity) if self.evicts_in_turn else Model(math.inf, has_next)
        self.rng, self.numbers = np.random.default_rng(seed), itertools.count(1)
        self.writers, self.streams = [self.buffer.writer(timeout=0) for _ in range(2)], [[], []]
        self.editor = self.buffer.reader(uniform=True)

    def one(self, choices):
        return choices[self.rng.integers(len(choices))]

    def some_ids(self, most):
        """Mostly of recent steps, some of which are gone."""
        known = list(self.model.steps)[-2 * self.buffer.capacity :] or [-1]
        return [self.one(known) for _ in range(self.rng.integers(1, most + 1))]

    def _follow_evictions(self):
        kept = set(self.editor.ids().tolist())
        for step in () if self.evicts_in_turn else self.model.stored():
            step.is_displaced = step.id not in kept

    def add(self, index):
        """False if it was held back."""
        stream = self.streams[index] if self.buffer.episodic else []
        obs = stream[-1].steps[-1].next_obs if stream and not stream[-1].end else next(self.numbers)
        end = self.one(["terminated", "truncated"]) if self.rng.random() < self.end_odds else None
        next_obs, reward, priority = next(self.numbers), int(self.rng.integers(-4, 5)), self.one([1, 4, None])
        row = {"obs": obs, "action": -obs, "reward": reward, "terminated": end == "terminated"}
        row |= {"truncated": end == "truncated"} | ({"next_obs": next_obs} if self.model.has_next else {})
        try:
            row_id = self.writers[index].add(row, priority=priority if self.is_prioritized else None)
        except (sr.Timeout, sr.NoSpace):
            return False
        if row_id != -1:
            self.model.add(stream, row_id, obs, next_obs, reward, end, priority or self.model.highest)
        self.model.highest = max(self.model.highest, priority or 1)
        self._follow_evictions()
        return True

    def play(self, most=6):
        index = self.one([0, 1])
        for _ in range(self.rng.integers(1, most)):
            self.add(index)

    def cut(self):
        index = self.one([0, 1])
        try:
            self.writers[index].end_episode()
        except (sr.Timeout, sr.NoSpace):
            return
        self.model.finish(self.streams[index])
        self._follow_evictions()

    def remove(self, filters=FILTERS):
        where = self.one([None, None, self.one(filters)])
        ids = self.one([None, self.some_ids(8)]) if where else self.some_ids(2)
        episodes, was_full = self.buffer.episodic and self.rng.random() < 0.3, self.buffer.full
        assert self.buffer.remove(ids, where=where, episodes=episodes) == self.model.remove(ids, where, episodes)
        assert self.buffer.full == was_full

    def clear(self):
        self.buffer.clear()
        self.model.clear()
        assert not self.buffer.full

    def rewrite(self, most=None):
        ids, name = self.some_ids(most or 2 * self.buffer.capacity), self.one(["reward", "note", "note"])
        values = self.rng.integers(-4, 5, len(ids)).tolist()
        landed = [pair for pair in zip(ids, values, strict=True) if pair[0] != -1]
        landed = [(step, value) for row_id, value in landed if self.model.holds(step := self.model.steps[row_id])]
        for step, value in landed:
            setattr(step, name, value)
        assert self.editor.annotate(ids, **{name: values}) == len(landed)

    def check_lists(self, where):
        matching = sorted(step.id for step in self.model.stored() if self.model.matches(step, where))
        assert len(self.buffer) == len(self.model.stored())
        assert self.editor.ids(where=where).tolist() == matching
        with sr.Inspector(self.buffer) as view:
            assert view.rows(where=where, fields="action").ids.tolist() == matching
            assert view.stats()["removed"] == sum(step.is_removed for step in self.model.steps.values())

    def check_reads(self, reader, window, where, newest):
        model = self.model
        expected = model.windows(window)
        everything = reader.read(list(model.steps))
        assert everything.ids.tolist() == list(expected)
        assert_batch_is(everything, expected, window)
        is_episode_first = getattr(window, "episode_first", False)

        def is_eligible(step):
            first = step.episode.steps[0] if is_episode_first else step
            is_whole = not is_episode_first or model.is_whole(step.episode, window)
            return is_whole and model.matches(step, where) and first.row >= model.rows - (newest or math.inf)

        eligible = [row_id for row_id in expected if is_eligible(model.steps[row_id])]
        is_prioritized = self.is_prioritized and not is_episode_first
        if batch := check_draws(Filtered(reader, where), model, eligible, is_prioritized, model.stored()):
            assert_batch_is(batch, expected, window)

    def take(self, reader, window, where):
        batch, expected = reader.take(self.buffer.capacity, at_least=0, where=where), {}
        while taken := self.model.take(window, where=where):
            expected[taken[0].id] = taken[1]
        assert batch.ids.tolist() == sorted(expected)
        assert_batch_is(batch, expected, window)


def fits(window, capacity, has_next):
    return rows_spanned(window, has_next) + bool(getattr(window, "next_action", False)) <= capacity


def is_taken_step_by_step(window):
    """Otherwise the model would have to know which steps a window stands for once some of them are gone."""
    return getattr(window, "stride", 1) == 1 and not (
        window.reward == ("note",) and not isinstance(window, sr.Episodes)
    )


@settings(max_examples=cases(400))
@given(
    capacity=st.integers(4, 24),
    has_next=st.booleans(),
    prioritized=st.booleans(),
    budget=st.sampled_from([None, None, 1024]),
    chosen=st.lists(richer_windows(), min_size=1, max_size=2),
    newest=st.none() | st.integers(1, 12),
    filters=st.lists(st.sampled_from(FILTERS), min_size=1, max_size=2),
    actions=st.lists(st.sampled_from(ACTIONS), min_size=8, max_size=30),
    seed=st.integers(0, 2**32),
    on_disk=ON_DISK,
)
def test_windows(capacity, has_next, prioritized, budget, chosen, newest, filters, actions, seed, on_disk):
    with manager_for(on_disk) as manager:
        game = Game(manager, seed, capacity, has_next, budget=budget, priority=TREE if prioritized else None)
        chosen = [window for window in chosen if fits(window, capacity, has_next)]
        readers = [(game.buffer.reader(window, seed=seed, newest=newest), window) for window in chosen]
        for action in [*actions, "check"]:
            where = game.one(filters)
            for reader, window in readers if action == "check" else ():
                game.check_reads(reader, window, where, newest)
            if action == "take" and readers and is_taken_step_by_step(chosen[0]):
                game.take(*readers[0], where)
            if action not in ("check", "take"):
                getattr(game, action)()
            game.check_lists(where)


@settings(max_examples=cases(150))
@given(
    capacity=st.integers(1, 24),
    eviction=st.sampled_from(["fifo", "reservoir"]),
    prioritized=st.booleans(),
    where=st.sampled_from(FILTERS),
    actions=st.lists(
        st.sampled_from([each for each in ACTIONS if each not in ("cut", "take")]), min_size=8, max_size=30
    ),
    seed=st.integers(0, 2**32),
    on_disk=ON_DISK,
)
def test_single_rows(capacity, eviction, prioritized, where, actions, seed, on_disk):
    with manager_for(on_disk) as manager:
        priority = TREE if prioritized else None
        game = Game(manager, seed, capacity, episodic=False, eviction=eviction, priority=priority)
        reader, model = game.buffer.reader(seed=seed), game.model
        for action in [*actions, "check"]:
            if action != "check":
                getattr(game, action)()
            game.check_lists(where)
            eligible = {step.id: step for step in model.stored() if model.matches(step, where)}
            if batch := check_draws(Filtered(reader, where), model, eligible, prioritized, model.stored()):
                assert batch["reward"].tolist() == [eligible[row_id].reward for row_id in batch.ids]


@st.composite
def takers(draw):
    shared = {"gamma": 0.5, "to_go": draw(st.sampled_from([False, False, True]))}
    small, flag = st.integers(1, 3), st.booleans()
    return draw(
        st.builds(sr.Transitions, small, **{name: st.just(value) for name, value in shared.items()})
        | st.builds(sr.Sequences, small, step_ids=flag, next_action=flag)
        | st.builds(sr.Episodes, include_cut=st.just(True), step_ids=flag, reward=st.sampled_from(["reward", "note"]))
    )


@settings(max_examples=cases(250))
@given(
    capacity=st.integers(10, 30),
    has_next=st.booleans(),
    window=takers(),
    filters=st.lists(st.sampled_from(FILTERS), min_size=1, max_size=2),
    actions=st.lists(st.sampled_from([*ACTIONS, "take", "take", "play", "play"]), min_size=10, max_size=40),
    seed=st.integers(0, 2**32),
    on_disk=ON_DISK,
)
def test_back_pressure(capacity, has_next, window, filters, actions, seed, on_disk):
    with manager_for(on_disk) as manager:
        kind = "episodes" if isinstance(window, sr.Episodes) else "steps"
        game = Game(manager, seed, capacity, has_next, back_pressure=kind)
        reader, model = game.buffer.reader(window), game.model
        for action in actions:
            owed = {row_id for row_id in model.windows(window) if not model.steps[row_id].is_taken}
            where = game.one(filters)
            if action == "take":
                game.take(reader, window, where)
            elif action != "check":
                getattr(game, action)()
            if action in ("play", "cut"):
                assert owed <= model.windows(window).keys(), "back-pressure has lost a window"
            game.check_lists(where)

        # What a filter or a missing annotation has left holds the writers only until it is removed.
        game.buffer.remove(where={"has_note": False}), model.remove(where={"has_note": False})
        game.end_odds = 1
        for _ in range(3 * capacity):
            game.buffer.remove(where={"has_note": False}), model.remove(where={"has_note": False})
            game.take(reader, window, None)
            assert game.add(0) or game.add(1), "the writers are held for nothing"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "window",
    [
        sr.Transitions(2, gamma=0.5, to_go=True),
        sr.Transitions(gamma=0.5, to_go=True, reward="note"),
        sr.Transitions(gamma=0.5, episode_first=True),
        sr.Transitions(gamma=0.5, episode_first=True, reward="note"),
    ],
    ids=["to go", "a learned reward to go", "episode first", "episode first with a learned reward"],
)
def test_long_episodes_whose_outlines_go_out_of_date(manager, window, seed):
    game = Game(manager, seed, 300, has_next=bool(seed % 2), end_odds=0)
    reader = game.buffer.reader(window, seed=seed)
    for _ in range(3):
        for _ in range(game.rng.integers(70, 100)):
            game.add(0)
        game.end_odds = 1
        game.add(0)
        game.end_odds = 0
        for step in (fresh := [step for step in game.model.stored() if step.note is None]):
            step.note = 1
        game.editor.annotate([step.id for step in fresh], note=np.ones(len(fresh)))
        for edit in (lambda: None, lambda: game.rewrite(3), lambda: game.remove([None])):
            edit()
            expected = game.model.windows(window)
            batch = reader.read(list(game.model.steps))
            assert batch.ids.tolist() == list(expected)
            for name in (name for name in batch if name.endswith("_to_go")):
                np.testing.assert_allclose(batch[name], [each[name] for each in expected.values()], atol=1e-6)
            whole = {step.id for step in game.model.stored() if game.model.is_whole(step.episode, window)}
            if window.episode_first and whole:
                assert set(reader.sample(2000, timeout=0).ids.tolist()) <= whole
            elif window.episode_first:
                with pytest.raises(sr.Timeout):
                    reader.sample(1, timeout=0)
