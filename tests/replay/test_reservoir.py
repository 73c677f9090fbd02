import numpy as np
import pytest
from scipy import stats

import shm_replay as sr
from tests import selfchecking
from tests.rows import EXACT, X, assert_frequencies


def reservoir(manager, name, capacity, fields=X, **settings):
    return manager.create(name, fields, capacity=capacity, eviction="reservoir", **settings)


def stored(buffer):
    return sr.Inspector(buffer.address).rows()["x"]


@pytest.mark.slow
def test_each_row_is_equally_likely_to_stay():
    kept = []
    for seed in range(400):
        with sr.Manager() as manager:
            buffer = reservoir(manager, "b", 3, seed=seed)
            buffer.writer().extend(x=np.arange(8))
            kept.append(stored(buffer))
    assert_frequencies(kept, np.ones(8))


def test_ids_counts_and_draws(manager):
    buffer = reservoir(manager, "b", 50, priority=EXACT, seed=1)
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    first = writer.extend(x=np.arange(20), priority=np.arange(20))
    assert_frequencies(reader.sample(20_000)["x"], np.arange(20))
    ids = np.concatenate([first, writer.extend(x=np.arange(20, 500), priority=np.arange(20, 500))])
    assert (ids[:50] > 0).all()
    assert (np.diff(ids[ids != -1]) > 0).all()
    rows = sr.Inspector(buffer.address).rows()
    assert (len(buffer), rows.ids.tolist()) == (50, ids[rows["x"]].tolist())
    assert sr.Inspector(buffer.address).tail(3).ids.tolist() == ids[ids != -1][-3:].tolist()
    assert_frequencies(reader.sample(50_000)["x"], np.arange(500) * np.isin(ids, rows.ids))
    assert reader.update_priorities(ids, 1) == 50
    counts = sr.Inspector(buffer.address).stats()
    assert (counts["added"], counts["declined"], counts["evicted"]) == (500, (ids == -1).sum(), (ids != -1).sum() - 50)


def test_a_seed_repeats_the_lottery(manager):
    buffers = [reservoir(manager, name, 20, seed=seed) for name, seed in zip("abcd", (5, 5, None, None), strict=True)]
    for buffer in buffers:
        buffer.writer().extend(x=np.arange(1000))
    assert len({tuple(stored(buffer)) for buffer in buffers}) == 3


def offer(line, buffer, start, count):
    line.receive()
    with buffer.writer() as writer:
        for numbers in np.split(start + np.arange(count), count // 10):
            writer.extend(selfchecking.rows(numbers, 8))


def test_uniform_across_processes(manager, children):
    buffer = reservoir(manager, "b", 4000, selfchecking.fields(8))
    counts = [10_000, 30_000, 60_000, 100_000]
    writers = [children.start(offer, buffer, sum(counts[:index]), count) for index, count in enumerate(counts)]
    for writer in writers:
        writer.send()
    for writer in writers:
        writer.result()
    rows = sr.Inspector(buffer.address).rows()
    assert (len(buffer), rows.size, selfchecking.count_torn(rows)) == (4000, 4000, 0)
    assert_frequencies(rows["number"] // 5000, np.ones(40))


def test_a_checkpoint_goes_on_with_the_same_lottery(manager, tmp_path):
    for added in (5, 300):
        buffer = reservoir(manager, f"a{added}", 20)
        buffer.writer().extend(x=np.arange(added))
        buffer.save(tmp_path / "b")
        loaded = manager.load(f"b{added}", tmp_path / "b")
        assert stored(loaded).tolist() == stored(buffer).tolist()
        for each in buffer, loaded:
            each.writer().extend(x=np.arange(added, 600))
        assert sorted(stored(loaded)) == sorted(stored(buffer))


@pytest.mark.parametrize("capacity", [1000, 4000])
def test_a_checkpoint_in_another_capacity_is_still_a_fair_sample(manager, tmp_path, capacity):
    buffer = reservoir(manager, "a", 3000, annotations={"twice": sr.Field("int64")})
    buffer.writer().extend(x=np.arange(4000))
    rows = sr.Inspector(buffer.address).rows()
    buffer.reader().annotate(rows.ids, twice=2 * rows["x"])
    buffer.save(tmp_path / "b")
    loaded = manager.load("b", tmp_path / "b", capacity=capacity)
    rows = sr.Inspector(loaded.address).rows()
    assert len(set(rows["x"])) == len(loaded) == min(capacity, 3000)
    assert (rows["twice"] == 2 * rows["x"]).all()
    assert_frequencies(rows["x"] // 500, np.ones(8))
    loaded.writer().extend(x=np.arange(4000, 8000))
    share = 0.5 if capacity == 1000 else 4 / 7
    assert stats.binomtest(int((stored(loaded) >= 4000).sum()), capacity, share).pvalue > 1e-9


def test_what_a_reservoir_refuses(manager):
    for fields, settings in [
        (X, {"episodic": True}),
        (X, {"back_pressure": "steps"}),
        (X, {"consumers": ["a"]}),
    ]:
        with pytest.raises(sr.InvalidInput, match="reservoir"):
            reservoir(manager, "b", 8, fields, **settings)
    with pytest.raises(sr.InvalidInput, match="reservoir"):
        reservoir(manager, "b", 8).reader().take(1)
