"""The observation normaliser that all processes share."""

import itertools

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import Normalizer
from tests.processes import eventually

OBS = {"obs": sr.Field("float32", (2,), next=True)}


def shared(manager, feeders=2, fields=OBS):
    buffer = manager.create("b", fields, capacity=16, episodic=True)
    return buffer, [manager.create_weights(f"moments_{index}") for index in range(feeders)]


def test_the_worked_example_and_stored_rows_stay_raw(manager):
    buffer, sets = shared(manager)
    reading = Normalizer(buffer, sets)
    assert (reading.count, reading.normalize([4, 50]).tolist()) == (0, [4, 10])
    Normalizer(buffer, sets, feed=0).update([1, 5])
    assert reading.std.tolist() == [1, 1]
    Normalizer(buffer, sets, feed=1).update([[2, 5], [3, 5]])
    assert (reading.count, reading.mean.tolist(), reading.std.tolist()) == (3, [2, 5], [1, 0])
    assert reading.normalize([4, 5]).tolist() == [2, 0]

    buffer.writer().add(obs=[4, 5], next_obs=[-50, 6], terminated=True, truncated=False)
    raw = buffer.reader().sample(1)
    batch = reading.normalize_batch(raw)
    assert (batch["obs"].tolist(), batch["next_obs"].tolist()) == ([[2, 0]], [[-10, 10]])
    assert (batch["obs"].dtype, batch.ids) == (np.float32, raw.ids)
    assert raw["obs"].tolist() == buffer.reader().sample(1)["obs"].tolist() == [[4, 5]]
    stacked = buffer.reader(sr.Sequences(1, frame_stack=2)).sample(1)
    assert Normalizer(buffer, sets, clip=1.5).normalize_batch(stacked)["obs"].tolist() == [[[[1.5, 0]] * 2]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_gives_0_and_a_large_mean_costs_no_accuracy(manager, dtype):
    buffer, sets = shared(manager, 1, {"obs": sr.Field(dtype, (2,))})
    values = np.stack([np.full(300, 1e9 + 0.1), 1e6 + np.random.default_rng(0).normal(size=300)], axis=1)
    normalizer = Normalizer(buffer, sets, feed=0)
    for part in np.array_split(values, 23):
        normalizer.update(part)
    assert normalizer.normalize(values)[:, 0].tolist() == [0] * 300
    assert normalizer.std[1] == pytest.approx(values[:, 1].astype(dtype).astype(float).std(ddof=1), rel=1e-8)


def test_nested_observations(manager):
    buffer, sets = shared(manager, fields={"obs": {"a": sr.Field("uint8"), "b": (sr.Field("float32", (1,)),)}})
    whole = Normalizer(buffer, sets[:1], feed=0)
    whole.update({"a": [1, 2, 3], "b": ([[10], [20], [30]],)})
    np.testing.assert_equal(whole.normalize({"a": 0, "b": ([40],)}), {"a": -2, "b": ([2],)})
    with pytest.raises(sr.InvalidInput, match='no "obs/b/0"'):
        whole.update({"a": 1})
    with pytest.raises(sr.InvalidInput, match="same leading axes"):
        whole.update({"a": [1, 2], "b": ([1],)})
    part = Normalizer(buffer, sets[1:], feed=0, field="obs/a")
    part.update([1, 2, 3])
    np.testing.assert_equal(part.normalize_batch({"obs": {"a": 4, "b": 4}}), {"obs": {"a": 2, "b": 4}})


def test_refused_updates_count_nothing(manager):
    buffer, sets = shared(manager)
    first = Normalizer(buffer, sets, feed=0)
    first.update([1, 2])
    for bad, message in [([1, np.nan], "finite"), ([1, 2, 3], r"shape \(2,\)"), (1, "shape"), ("ab", "numbers")]:
        with pytest.raises(sr.InvalidInput, match=message):
            first.update(bad)
    first.update(np.empty((0, 2)))
    with pytest.raises(sr.InvalidInput, match="only reads"):
        Normalizer(buffer, sets).update([1, 2])
    Normalizer(buffer, sets, feed=0).update([1, 2])
    with pytest.raises(sr.InvalidInput, match="its own feed"):
        first.update([1, 2])
    assert first.count == 2


def test_what_opening_refuses(manager):
    buffer, sets = shared(manager)
    for weights in ([], sets[0], [sets[0]] * 2, ["moments_0"]):
        with pytest.raises(sr.InvalidInput, match="different sets of weights"):
            Normalizer(buffer, weights)
    for arguments in ({"feed": 2}, {"field": "ob"}, {"clip": -1}):
        with pytest.raises(sr.InvalidInput, match=next(iter(arguments))):
            Normalizer(buffer, sets, **arguments)
    sets[1].publish({"w": np.zeros(2)})
    with pytest.raises(sr.InvalidInput, match="does not hold the moments"):
        Normalizer(buffer, sets).normalize([1, 2])


def test_moments_survive_a_checkpoint(manager, tmp_path):
    buffer, sets = shared(manager)
    Normalizer(buffer, sets, feed=0).update([[1, 5], [2, 5]])
    manager.save(tmp_path / "run")
    with sr.Manager() as later:
        buffers, weights = later.load_run(tmp_path / "run")
        resumed = Normalizer(buffers["b"], weights.values(), feed=0)
        resumed.update([3, 5])
        assert resumed.normalize([4, 5]).tolist() == [2, 0]


def count_up(line, buffer, sets, index):
    """Feeds 0, 1, 2, ..., from where its set stands, so any whole version has known moments."""
    normalizer = Normalizer(buffer, sets, feed=index)
    for number in itertools.count(Normalizer(buffer, [sets[index]]).count):
        normalizer.update([number, index])


def test_killed_and_stopped_feeders_leave_whole_moments(manager, children):
    buffer, sets = shared(manager, 3)
    each = [Normalizer(buffer, [weights]) for weights in sets]

    def advance(index):
        goal = each[index].count + 20
        eventually(lambda: each[index].count >= goal, "a feeder to go on")

    stopped = children.start(count_up, buffer, sets, 0)
    advance(0)
    stopped.stop()
    for _ in range(4):
        feeders = {index: children.start(count_up, buffer, sets, index) for index in (1, 2)}
        for index, feeder in feeders.items():
            advance(index)
            feeder.kill()
    seen = np.array([[number, index] for index, own in enumerate(each) for number in range(own.count)])
    merged = Normalizer(buffer, sets)
    assert merged.count == len(seen)
    np.testing.assert_allclose([merged.mean, merged.std], [seen.mean(axis=0), seen.std(axis=0, ddof=1)])
