"""Random writes, wraps and updates at tiny capacities, against the plain-list model."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shm_replay as sr
from shm_replay._core import native
from tests.backings import manager_for
from tests.effort import cases
from tests.model import PAD, Model
from tests.rows import X

PRIORITIES = st.sampled_from([0.0, 0.5, 1.0, 2.0, 4.0])
ON_DISK = st.sampled_from([False, False, True])
TREE = sr.Prioritized(alpha=0.5, epsilon=0)


def check_draws(reader, model, drawable, prioritized, least_among):
    """Draws until each row that can be drawn has been, which takes over 2,000 once in 10^20."""
    masses = {row_id: model.steps[row_id].priority ** 0.5 if prioritized else 1 for row_id in drawable}
    masses = {row_id: mass for row_id, mass in masses.items() if mass}
    if not masses:
        with pytest.raises(sr.Timeout):
            reader.sample(1, timeout=0)
        return None
    batch = reader.sample(64, beta=1, timeout=0)
    seen = set(batch.ids.tolist())
    for _ in range(100):
        if len(seen) < len(masses):
            seen |= set(reader.sample(64, timeout=0).ids.tolist())
    assert seen == set(masses)
    least = min(step.priority**0.5 for step in least_among if step.priority) if prioritized else 1
    np.testing.assert_allclose(batch.weights, [least / masses[row_id] for row_id in batch.ids], rtol=1e-5)
    return batch


@settings(max_examples=cases(200))
@given(capacity=st.integers(1, 40), prioritized=st.booleans(), on_disk=ON_DISK, data=st.data())
def test_rows(capacity, prioritized, on_disk, data):
    model, numbers = Model(capacity, has_next=False), itertools.count()
    with manager_for(on_disk) as manager:
        buffer = manager.create("b", X, capacity=capacity, priority=TREE if prioritized else None)
        writers, reader = [buffer.writer() for _ in range(2)], buffer.reader(seed=0)
        for action in data.draw(st.lists(st.sampled_from(["add", "extend", "update", "reopen", "check"]), max_size=25)):
            writer = data.draw(st.sampled_from(writers))
            if action in ("add", "extend"):
                values = [next(numbers) for _ in range(1 if action == "add" else data.draw(st.integers(0, 45)))]
                given_ = data.draw(st.none() | st.tuples(*[PRIORITIES] * len(values))) if prioritized else None
                if action == "add":
                    ids = [writer.add(x=values[0], priority=given_ and given_[0])]
                else:
                    ids = writer.extend(x=values, priority=given_).tolist()
                for row_id, value, priority in zip(ids, values, given_ or [model.highest] * len(ids), strict=True):
                    model.add([], row_id, value, 0, 0, None, priority)
            elif action == "update" and prioritized and model.steps:
                ids = data.draw(st.lists(st.sampled_from(list(model.steps)), max_size=6))
                priorities = [data.draw(PRIORITIES) for _ in ids]
                handle = data.draw(st.sampled_from([writer, reader]))
                assert handle.update_priorities(ids, priorities) == model.update(ids, priorities)
            elif action == "reopen":
                writers.pop(0).close()
                writers.append(buffer.writer())
            elif action == "check":
                check_draws(reader, model, [step.id for step in model.stored()], prioritized, model.stored())
            assert len(buffer) == len(model.stored())

        rows = sr.Inspector(buffer.address).rows()
        expected = [(step.id, step.obs, step.priority) for step in model.stored()]
        assert list(zip(rows.ids, rows["x"], rows.info["priority"], strict=True)) == expected
        if batch := check_draws(reader, model, rows.ids.tolist(), prioritized, model.stored()):
            assert batch["x"].tolist() == [model.steps[row_id].obs for row_id in batch.ids]


@st.composite
def windows(draw):
    frame_stack = draw(st.none() | st.integers(1, 3))
    shared = {
        "frame_stack": frame_stack,
        "stacked": frame_stack and "obs",
        "stack_padding": draw(st.sampled_from(["repeat", "zeros"])),
        "gamma": 0.5,
        "to_go": draw(st.sampled_from([False, False, True])),
        "position": draw(st.booleans()),
    }
    shared = {name: st.just(value) for name, value in shared.items()}
    flag, small, once = st.booleans(), st.integers(1, 3), st.sampled_from([(), ("action",)])
    sequences = {"burn_in": st.integers(0, 3), "stride": small, "full": flag, "cross_episodes": flag}
    return draw(
        st.builds(sr.Transitions, small, next_action=flag, **shared)
        | st.builds(sr.Sequences, small, time_major=flag, first_only=once, **sequences, **shared)
        | st.builds(sr.Episodes, include_cut=flag, time_major=flag, first_only=once, **shared)
        | st.builds(sr.Neighbours, st.integers(1, 2), side=st.sampled_from(["both", "before", "after"]), **shared)
    )


def rows_spanned(window, has_next):
    if isinstance(window, sr.Episodes):
        return 0
    if isinstance(window, sr.Transitions):
        steps = window.n_step + (has_next or window.next_action)
    elif isinstance(window, sr.Sequences):
        steps = window.burn_in + window.length + has_next
    else:
        steps = 1 + window.distance * (2 if window.side == "both" else 1) + has_next
    return steps + (window.frame_stack or 1) - 1


def assert_batch_is(batch, expected, window):
    for row, row_id in enumerate(batch.ids.tolist()):
        assert set(batch) == {name.split("/")[0] for name in expected[row_id]}
        for name, value in expected[row_id].items():
            timed = name not in getattr(window, "first_only", ())
            got = batch[name][:, row] if timed and getattr(window, "time_major", False) else batch[name][row]
            if isinstance(window, sr.Episodes) and timed:
                assert (
                    got[len(value) :]
                    == {"obs": PAD, "next_obs": PAD, "episode": -1, "step": -1, "step_ids": -1}.get(name, 0)
                ).all()
                got = got[: len(value)]
            assert got.tolist() == (np.float32(value).tolist() if got.dtype == np.float32 else value), name


class Player:
    """A writer and the model, given the same steps."""

    def __init__(self, buffer, model, streams, numbers):
        self.writer, self.model, self.numbers = buffer.writer(streams=streams, on_gap="cut"), model, numbers
        self.streams = [[] for _ in range(streams)]
        self.obs = [next(numbers) for _ in range(streams)]

    def play(self, rng, length, prioritized):
        shape = length, len(self.streams)
        active, ends = rng.random(shape) < 0.75, rng.choice(["", "", "", "", "terminated", "truncated"], shape)
        gaps, rewards, priorities = rng.random(shape) < 0.1, rng.integers(-4, 5, shape), rng.choice([0, 1, 4], shape)
        obs, next_obs = np.zeros(shape, int), np.zeros(shape, int)
        for at in zip(*np.nonzero(active), strict=True):
            obs[at] = next(self.numbers) if gaps[at] else self.obs[at[1]]
            next_obs[at] = next(self.numbers)
            self.obs[at[1]] = next(self.numbers) if ends[at] else next_obs[at]
        rows = {"obs": obs, "action": -obs, "reward": rewards}
        rows |= {"terminated": ends == "terminated", "truncated": ends == "truncated"}
        rows |= {"next_obs": next_obs} if self.model.has_next else {}
        ids = self.writer.extend(rows, active=active, priority=priorities if prioritized else None)
        assert ((ids == -1) == ~active).all()
        for at in zip(*np.nonzero(active), strict=True):
            stream = self.streams[at[1]]
            if self.model.has_next and stream and stream[-1].steps[-1].next_obs != obs[at]:
                self.model.finish(stream)
            values = (array[at].item() for array in (ids, obs, next_obs, rewards, ends, priorities))
            self.model.add(stream, *values)

    def cut(self, rng):
        chosen = rng.random(len(self.streams)) < 0.5
        self.writer.end_episode(active=chosen)
        for index in np.flatnonzero(chosen):
            self.model.finish(self.streams[index])

    def close(self):
        self.writer.close()
        for stream in self.streams:
            self.model.close(stream)


@settings(max_examples=cases(600))
@given(
    capacity=st.integers(2, 24),
    has_next=st.sampled_from([True, True, False]),
    prioritized=st.booleans(),
    budget=st.sampled_from([None, None, 1024, 8192]),
    chosen=st.lists(windows(), min_size=1, max_size=3),
    actions=st.lists(st.sampled_from(["play"] * 4 + ["cut", "reopen", "annotate", "check"]), min_size=3, max_size=20),
    seed=st.integers(0, 2**32),
    on_disk=ON_DISK,
)
def test_windows(capacity, has_next, prioritized, budget, chosen, actions, seed, on_disk):
    model, numbers, rng = Model(capacity, has_next), itertools.count(1), np.random.default_rng(seed)
    fields = {
        "obs": sr.Field("int64", next=has_next, pad=PAD, compress=budget and "lz4"),
        "action": sr.Field("int64"),
        "reward": sr.Field("float32"),
    }
    with manager_for(on_disk) as manager:
        buffer = manager.create(
            "b",
            fields,
            capacity=capacity,
            episodic=True,
            priority=TREE if prioritized else None,
            compressed_bytes=budget,
            annotations={"note": sr.Field("float32")},
        )
        readers = {}
        for window in chosen:
            if rows_spanned(window, has_next) <= capacity:
                readers[window] = buffer.reader(window, seed=seed)
            else:
                with pytest.raises(sr.InvalidInput, match="can never fit"):
                    buffer.reader(window)
        players = [Player(buffer, model, streams, numbers) for streams in (1, 2)]

        for action in [*actions, "check"]:
            player = players[rng.integers(2)]
            if action == "play":
                player.play(rng, rng.integers(1, 6), prioritized)
            elif action == "cut":
                player.cut(rng)
            elif action == "reopen":
                player.close()
                players[players.index(player)] = Player(buffer, model, len(player.streams), numbers)
            if budget:  # each of these values takes one chunk
                model.oldest_row = max(model.oldest_row, model.rows - budget // native.CHUNK_BYTES)
            if action == "annotate" and model.steps:
                step = model.steps[rng.choice(list(model.steps))]
                step.note = float(next(numbers))
                assert buffer.reader(uniform=True).annotate([step.id], note=[step.note]) == (step in model.stored())
            assert len(buffer) == len(model.stored())

            for window, reader in readers.items() if action == "check" else ():
                expected = model.windows(window)
                everything = reader.read(list(model.steps))
                assert everything.ids.tolist() == list(expected)
                assert_batch_is(everything, expected, window)
                if batch := check_draws(reader, model, expected, prioritized, model.stored()):
                    assert_batch_is(batch, expected, window)
