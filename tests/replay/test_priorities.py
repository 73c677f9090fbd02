"""Draws are exact, whoever wrote the row or its priority."""

import numpy as np
import pytest

import shm_replay as sr
from tests.rows import EXACT, X, assert_frequencies


def filled(manager, priorities, tree=EXACT, capacity=None):
    buffer = manager.create("b", X, capacity=capacity or len(priorities), priority=tree)
    return buffer, buffer.writer().extend(x=np.arange(len(priorities)), priority=priorities)


def stored_priorities(buffer):
    return sr.Inspector(buffer.address).rows().info["priority"].tolist()


def test_probabilities_and_weights(manager):
    buffer, _ = filled(manager, [1, 4, 9, 16], sr.Prioritized(alpha=0.5, epsilon=0))
    batch = buffer.reader(seed=0).sample(100_000, beta=1)
    assert_frequencies(batch["x"], [0.1, 0.2, 0.3, 0.4])
    assert batch.weights.dtype == np.float32
    np.testing.assert_allclose(batch.weights, np.array([1, 1 / 2, 1 / 3, 1 / 4])[batch["x"]], rtol=1e-6)


def test_defaults(manager):
    buffer, _ = filled(manager, [0, 2], sr.Prioritized())
    batch = buffer.reader(seed=0).sample(100)
    np.testing.assert_allclose(batch.weights[batch["x"] == 1], ((2 + 1e-6) / 1e-6) ** (0.6 * -0.4), rtol=1e-5)


def test_weights_by_the_batch(manager):
    buffer, _ = filled(manager, [1e-12, 2, 4])
    assert set(buffer.reader(seed=0, normalize="batch").sample(100, beta=1).weights) == {1, 0.5}
    assert buffer.reader(seed=0).sample(100, beta=1).weights.max() == pytest.approx(5e-13)


@pytest.mark.parametrize("capacity", [1, 2, 15, 16, 17, 64, 65, 257, 4097])
def test_every_slot_is_drawn_at_every_size_of_tree(manager, capacity):
    shares = np.random.default_rng(capacity).integers(1, 5, capacity + capacity // 2)
    buffer, _ = filled(manager, shares.copy(), capacity=capacity)
    shares[: capacity // 2] = 0
    drawn = buffer.reader(seed=1).sample(200 * capacity)["x"]
    assert set(drawn) == set(np.flatnonzero(shares))
    if capacity > 1:
        assert_frequencies(drawn, shares)


def test_light_rows_among_a_million(manager):
    buffer, ids = filled(manager, np.zeros(2**20 + 5))
    reader = buffer.reader(seed=0)
    chosen = np.array([0, 77, 2**19, 2**20 + 4])
    reader.update_priorities(ids[chosen], [1e-9, 2e-9, 3e-9, 4e-9])
    assert_frequencies(np.searchsorted(chosen, reader.sample(50_000)["x"]), [1, 2, 3, 4])


def test_a_new_row_gets_the_highest_priority_seen(manager):
    buffer, ids = filled(manager, [16], sr.Prioritized(alpha=0.5), capacity=8)
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    writer.add(x=1)
    assert_frequencies(reader.sample(20_000)["x"], [1, 1])
    reader.update_priorities(ids, [50])
    reader.update_priorities(ids, [2])
    writer.add(x=2)
    assert stored_priorities(buffer) == [2, 16, 50]


def test_the_default_is_at_least_one_and_is_read_at_add(manager):
    buffer, _ = filled(manager, [0.25], capacity=8)
    writer = buffer.writer()
    writer.add(x=1)
    writer.add(x=2, priority=9)
    assert_frequencies(buffer.reader(seed=0).sample(20_000)["x"], [0.25, 1, 9])


def test_the_default_can_follow_the_highest_stored(manager):
    buffer, ids = filled(manager, [100] + [3] * 40, sr.Prioritized(default="stored"), capacity=50)
    writer, reader = buffer.writer(), buffer.reader()
    spiked = writer.add(x=0)
    reader.update_priorities([ids[0], spiked], [2, 2])
    writer.add(x=0)
    assert stored_priorities(buffer)[-2:] == [2, 3]
    reader.update_priorities(reader.ids(), 0.1)
    writer.add(x=0)
    assert stored_priorities(buffer)[-1] == 1


@pytest.mark.parametrize("kind", ["flat", "episodic", "strided"])
def test_a_spike_ends_though_some_row_that_inherited_it_is_never_updated(manager, kind):
    episodic = kind != "flat"
    buffer = manager.create("b", X, capacity=40, episodic=episodic, priority=sr.Prioritized(default="stored"))
    writer, reader = buffer.writer(), buffer.reader(sr.Sequences(2, stride=2) if kind == "strided" else None)
    endings = {"terminated": False, "truncated": False} if episodic else {}
    given = [writer.add(x=0, priority=1e6, **endings), writer.add(x=0, **endings)]
    assert stored_priorities(buffer) == [1e6, 1e6]
    for _ in range(3 * buffer.capacity):
        given.append(writer.add(x=0, **endings))
        reader.update_priorities(reader.read(given[-3:-1]), 0.5)  # the learner is always one step behind
    assert stored_priorities(buffer)[-1] == 1
    reader.update_priorities(given[-2:-1], 7)
    reader.update_priorities(given[-4:-3], 0.5)
    writer.add(x=0, **endings)
    assert stored_priorities(buffer)[-1] == 7


def test_zero_mass_is_never_drawn(manager):
    buffer, ids = filled(manager, [0, 1, 0])
    reader = buffer.reader(seed=0)
    assert set(reader.sample(10_000)["x"]) == {1}
    reader.update_priorities(ids, [0, 0, -0.0])
    with pytest.raises(sr.Timeout, match="positive mass"):
        reader.sample(1, timeout=0)


def test_extreme_masses(manager):
    buffer, ids = filled(manager, [1e-60, 2.0**80])
    reader = buffer.reader(seed=0)
    batch = reader.sample(1000, beta=0.25)
    assert set(batch["x"]) == {1}
    np.testing.assert_allclose(batch.weights, 2.0**-40, rtol=1e-5)
    reader.update_priorities(ids[1:], [1e-40])
    assert_frequencies(reader.sample(10_000)["x"], [1, 1])  # both were raised to the least mass


def test_the_last_of_a_repeated_id_wins(manager):
    buffer, ids = filled(manager, [1, 1])
    reader = buffer.reader(seed=0)
    assert reader.update_priorities(ids[[0, 1, 0]], [9, 1, 3]) == 3
    assert_frequencies(reader.sample(20_000)["x"], [3, 1])


def test_the_later_of_a_writers_and_a_learners_priority_wins(manager):
    buffer, ids = filled(manager, [1, 1])
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    assert writer.update_priorities(ids, [5, 5]) == 2
    reader.update_priorities(ids, [2, 2])
    assert writer.update_priorities([ids[0], -1], [6, np.nan]) == 1
    assert_frequencies(reader.sample(20_000)["x"], [6, 2])


@pytest.mark.parametrize("role", ["reader", "writer"])
def test_a_late_update_is_dropped_and_counted(manager, role):
    buffer, ids = filled(manager, [1, 1, 1, 1])
    reader = buffer.reader(seed=0)
    reader.sample(4)
    writer = buffer.writer()
    writer.extend(x=[4, 5], priority=1)
    assert (reader if role == "reader" else writer).update_priorities(ids, [99, 99, 2, 3]) == 2
    assert_frequencies(reader.sample(20_000)["x"], [0, 0, 2, 3, 1, 1])
    assert sr.Inspector(buffer.address).stats()["dropped"] == 2
    writer.add(x=6)
    assert stored_priorities(buffer)[-1] == 3


def test_made_up_ids_change_nothing(manager):
    buffer, _ = filled(manager, [1, 2], capacity=4)
    assert buffer.reader().update_priorities([0, 1, 2, 3, 7, -1, -5, 2**63 - 1], 9) == 0
    assert stored_priorities(buffer) == [1, 2]


@pytest.mark.parametrize("bad", [-1.0, float("nan"), float("inf"), 2.0**81, 1e300, "high"])
def test_bad_priorities_change_nothing(manager, bad):
    buffer, ids = filled(manager, [1, 2], capacity=8)
    writer, reader = buffer.writer(), buffer.reader()
    for call in (
        lambda: writer.add(x=0, priority=bad),
        lambda: writer.extend(x=[0, 0], priority=np.array([50, bad])),
        lambda: writer.update_priorities(ids, [50, bad]),
        lambda: reader.update_priorities(ids, np.array([50, bad])),
    ):
        with pytest.raises(sr.InvalidInput, match="priority"):
            call()
    writer.add(x=0)
    assert stored_priorities(buffer) == [1, 2, 2]


def test_bad_updates(manager):
    buffer, ids = filled(manager, [1, 2])
    with pytest.raises(sr.InvalidInput, match=r"\(2,\) was expected"):
        buffer.reader().update_priorities(ids, np.ones(3))
    with pytest.raises(sr.InvalidInput, match="int64"):
        buffer.reader().update_priorities(ids.astype(float), np.ones(2))
    assert buffer.reader().update_priorities(ids, np.ones((2, 1))) == 2
    uniform = manager.create("u", X, capacity=2)
    for handle in uniform.reader(), uniform.writer():
        with pytest.raises(sr.InvalidInput, match="uniform"):
            handle.update_priorities(ids, np.ones(2))


def test_no_drift_after_many_huge_updates(manager):
    buffer, ids = filled(manager, np.ones(300))
    reader, rng = buffer.reader(seed=0), np.random.default_rng(0)
    for _ in range(2000):
        reader.update_priorities(rng.choice(ids, 50), 10 ** rng.uniform(-20, 20, 50))
    shares = np.arange(300) % 3 * 1e-15
    reader.update_priorities(ids, shares)
    assert_frequencies(reader.sample(100_000)["x"], shares)


def test_named_trees(manager):
    buffer = manager.create("b", X, capacity=2, priority={"a": EXACT, "b": sr.Prioritized(2, 0)})
    ids = buffer.writer().extend(x=[0, 1], priority={"b": [1, 2]})
    a, b = buffer.reader(priority="a", seed=0), buffer.reader(priority="b", seed=0)
    assert_frequencies(a.sample(20_000)["x"], [1, 1])
    a.update_priorities(ids, [3, 1])
    assert_frequencies(a.sample(20_000)["x"], [3, 1])
    assert_frequencies((batch := b.sample(20_000))["x"], [1, 4])
    assert (batch.info["priority"] == batch["x"] + 1).all()
    for choice in {}, {"priority": "c"}:
        with pytest.raises(sr.InvalidInput, match='"a", "b"'):
            buffer.reader(**choice)


def test_uniform_draws(manager):
    buffer = manager.create("b", X, capacity=50)
    buffer.writer().extend(x=np.arange(30))
    batch = buffer.reader(seed=0).sample(50_000)
    assert_frequencies(batch["x"], np.ones(30))
    assert (batch.weights == 1).all()


def test_uniform_draws_from_a_prioritized_buffer(manager):
    buffer, _ = filled(manager, [0, 1, 100])
    assert_frequencies(buffer.reader(seed=0, uniform=True).sample(10_000)["x"], [1, 1, 1])


def test_without_replacement(manager):
    buffer = manager.create("b", X, capacity=3000)
    writer, reader = buffer.writer(), buffer.reader(seed=0, replace=False)
    writer.extend(x=np.arange(10))
    with pytest.raises(sr.Timeout, match="different rows"):
        reader.sample(11, timeout=0)
    draws = np.array([reader.sample(7)["x"] for _ in range(3000)])
    assert all(len(set(draw)) == 7 for draw in draws)
    assert_frequencies(draws[:, -1], np.ones(10))
    writer.extend(x=np.arange(10, 3000))
    assert sorted(reader.sample(3000)["x"]) == list(range(3000))
    with pytest.raises(sr.InvalidInput, match="capacity"):
        reader.sample(3001)
    with pytest.raises(sr.InvalidInput, match="uniform=True"):
        manager.create("p", X, capacity=4, priority=EXACT).reader(replace=False)


def test_include_the_newest(manager):
    buffer, ids = filled(manager, [1, 1, 1, 1, 4], capacity=4)
    reader = buffer.reader(seed=0, include_newest=True)
    batch = reader.sample(10_000, beta=1)
    assert (batch.ids[-1], batch["x"][-1], batch.weights[-1]) == (ids[-1], 4, 0.25)
    assert_frequencies(batch["x"][:-1], [0, 1, 1, 1, 4])
    alone = reader.sample(1, beta=1)
    assert (alone.ids, alone.weights) == (ids[-1], 0.25)


@pytest.mark.parametrize("tree", [None, EXACT])
def test_seeds_repeat_however_long_the_wait_was(manager, tree):
    buffer = manager.create("b", X, capacity=100, priority=tree, min_size=0)
    early = buffer.reader(seed=7)
    with pytest.raises(sr.Timeout):
        early.sample(8, timeout=0.01)
    buffer.writer().extend(x=np.arange(100))
    readers = early, buffer.reader(seed=7), buffer.reader(seed=8), buffer.reader(), buffer.reader()
    draws = [(*reader.sample(20)["x"], *reader.sample(20)["x"]) for reader in readers]
    assert draws[0] == draws[1]
    assert len(set(draws)) == 4


def test_linear_schedule():
    beta = sr.LinearSchedule(0.4, 1.0, 100)
    assert [beta(step) for step in (0, 50, 100, 500)] == pytest.approx([0.4, 0.7, 1, 1])


def write_third(line, address, part):
    with sr.attach(address).writer() as writer:
        for x in range(part, 30, 3):
            writer.add(x=x, priority=x + 1)


def double_the_even(line, address):
    reader = sr.attach(address).reader()
    rows = reader.read(reader.ids())
    even = rows["x"] % 2 == 0
    return reader.update_priorities(rows.ids[even], 2 * rows.info["priority"][even])


def draw(line, address, seed):
    reader = sr.attach(address).reader(seed=seed)
    batches = [reader.sample(256, beta=0.5) for _ in range(200)]
    return np.concatenate([b["x"] for b in batches]), np.concatenate([b.weights for b in batches])


def test_frequencies_and_weights_across_processes(manager, children):
    buffer = manager.create("b", X, capacity=32, priority=sr.Prioritized(0.7, 0.5))
    for writer in [children.start(write_third, buffer.address, part) for part in range(3)]:
        writer.result()
    assert children.start(double_the_even, buffer.address).result() == 15
    masses = ((np.arange(30) + 1) * np.tile([2, 1], 15) + 0.5) ** 0.7
    for learner in [children.start(draw, buffer.address, seed) for seed in range(3)]:
        drawn, weights = learner.result()
        assert_frequencies(drawn, masses)
        np.testing.assert_allclose(weights, (masses[drawn] / masses.min()) ** -0.5, rtol=1e-5)
    rows = sr.Inspector(buffer.address).rows()
    assert rows.info["hits"].sum() == 3 * 200 * 256
    assert len(set(zip(rows.info["writer"], rows["x"] % 3, strict=True))) == 3
