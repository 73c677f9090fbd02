"""Lambda returns, value drift and sequence priorities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shm_replay as sr
from shm_replay.recipes import LambdaReturns, ValueDrift, sequence_priority
from shm_replay.recipes.returns import scan_backward
from tests.rows import STEP, play

HALF = sr.Transitions(gamma=0.5)


@pytest.fixture
def buffer(manager):
    annotations = {"lambda_return": sr.Field("float32", pad=-1), "value": sr.Field("float32")}
    return manager.create("b", STEP, capacity=12, episodic=True, annotations=annotations)


def stored(buffer, name="lambda_return"):
    return sr.Inspector(buffer.address).rows(fields=name)[name].tolist()


def next_obs(batch):
    return batch["next_obs"]


@pytest.mark.parametrize(("lam", "expected"), [(0.5, [5.4375, 7.75, 3]), (0, [6, 12, 3]), (1, [2.75, 3.5, 3])])
def test_lambda_returns(buffer, lam, expected):
    play(buffer.writer(), [0, 10, 20, 999], rewards=[1, 2, 3])
    with LambdaReturns(buffer, next_obs, lam=lam, window=HALF, batch_size=2) as returns:
        assert returns.update() == 3
    assert stored(buffer) == expected


def test_only_new_episodes_until_all_are_recomputed(buffer):
    scale = [1]
    returns = LambdaReturns(buffer, lambda batch: scale[0] * batch["next_obs"], lam=0.5, window=HALF)
    a, b = buffer.writer(), buffer.writer()
    assert returns.update() == 0
    play(a, [0, 4], end=None)
    play(b, [0, 8], end="truncated")
    assert returns.update() == 1
    assert stored(buffer) == [-1, 5]
    scale[0] = 2
    play(a, [4, 0])
    assert (returns.update(), returns.update()) == (2, 0)
    assert stored(buffer) == [3.25, 5, 1]
    assert returns.recompute() == 3
    assert stored(buffer) == [3.25, 9, 1]


def test_an_episode_that_lost_its_start_is_still_annotated(buffer):
    play(buffer.writer(), range(21))
    assert LambdaReturns(buffer, next_obs, lam=1, window=sr.Transitions(gamma=1)).recompute() == 11
    assert stored(buffer) == list(range(11, 0, -1))


def test_bad_lambda_returns(buffer):
    play(buffer.writer(), range(3))
    for options, said in [({"annotation": "g"}, "annotations="), ({"window": sr.Transitions(3)}, "single steps")]:
        with pytest.raises(sr.InvalidInput, match=said):
            LambdaReturns(buffer, next_obs, **options)
    for value, said in [(lambda batch: [1, 2, 3], "shape"), (lambda batch: [1, np.nan], "finite")]:
        with pytest.raises(sr.InvalidInput, match=said):
            LambdaReturns(buffer, value).update()
    assert stored(buffer) == [-1, -1]


@given(st.lists(st.tuples(st.integers(-9, 9), st.sampled_from([0, 0.5, 1])), min_size=1, max_size=40))
def test_the_scan_equals_the_loop(pairs):
    expected = [0]
    for term, factor in reversed(pairs):
        expected.append(term + factor * expected[-1])
    np.testing.assert_allclose(scan_backward(*np.array(pairs).T), expected[:0:-1])


def test_value_drift(buffer):
    ids = play(buffer.writer(), range(6))
    values = np.zeros(5)
    with ValueDrift(buffer, lambda batch: values[batch["obs"]], bins=6) as drift:
        assert (drift.cache_new(), drift.cache_new()) == (5, 0)
        values -= [-3, -0.5, 0, 0.25, 2]
        drift.observe(buffer.reader().read(ids))
        assert drift.counts.tolist() == [1, 0, 1, 2, 0, 1]
        assert drift.sums.tolist() == [-3, 0, -0.5, 0.25, 0, 2]
        assert stored(buffer, "value") == values.tolist()
        with pytest.raises(sr.InvalidInput, match="single steps"):
            drift.observe(buffer.reader(sr.Sequences(2)).sample(1))


def test_value_drift_refuses_another_buffers_batch(manager, buffer):
    other = manager.create("other", STEP, capacity=12, episodic=True, annotations=buffer.annotations)
    for each in (buffer, other):
        play(each.writer(), range(3))
    with pytest.raises(sr.InvalidInput, match="/other"):
        ValueDrift(buffer, lambda batch: batch["obs"]).observe(other.reader().sample(2))
    assert not buffer.reader().take(2)["has_value"].any()


def test_a_step_without_a_cached_value_is_cached_and_not_counted(buffer):
    ids, drift = play(buffer.writer(), range(3)), ValueDrift(buffer, lambda batch: batch["obs"] + 0.1)
    drift.observe(buffer.reader().read(ids))
    assert (len(drift.counts), drift.counts.sum()) == (512, 0)
    drift.observe(buffer.reader().read(ids))
    assert drift.counts[256] == 2


def test_sequence_priority():
    errors, mask = np.array([[1, -3, np.nan], [5, 5, 5]]), np.array([[1, 1, 0], [0, 0, 0]])
    np.testing.assert_allclose(sequence_priority(errors, mask), [0.9 * 3 + 0.1 * 2, 0])
    np.testing.assert_allclose(sequence_priority(errors.T, mask.T, eta=0, time_major=True), [2, 0])
    with pytest.raises(sr.InvalidInput, match="burn-in"):
        sequence_priority(errors[:, 1:], mask)
