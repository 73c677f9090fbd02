"""Mix-in of fresh and replayed rows, and mixtures of buffers."""

import pickle

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import Independent, MixIn, Mixture, one_hot
from tests.processes import PATIENCE
from tests.rows import EXACT, STEP, X, assert_frequencies, play


def filled(manager, values, name="b", **settings):
    buffer = manager.create(name, X, **{"capacity": 4096, **settings})
    buffer.writer().extend(x=np.array(values, int))
    return buffer


def sizes(batch):
    return [part.size for part in batch.parts]


def test_five_waiting_give_2_and_6_and_one_gives_1_and_3(manager):
    mix = MixIn(filled(manager, range(5)).reader(), replay_ratio=0.75)
    batches = [mix.sample(8, timeout=0) for _ in range(3)]
    assert [sizes(batch) for batch in batches] == [[2, 6], [2, 6], [1, 3]]
    assert [batch["x"][batch.source == 0].tolist() for batch in batches] == [[0, 1], [2, 3], [4]]
    assert [len(batch["x"]) for batch in batches] == [len(batch.info["hits"]) for batch in batches] == [8, 8, 4]


def test_ratio_0_is_fresh_only_and_1_is_replay_only(manager):
    reader = filled(manager, range(5)).reader()
    assert sizes(MixIn(reader, replay_ratio=1).sample(8, timeout=0)) == [0, 8]
    assert MixIn(reader, replay_ratio=0).sample(8, timeout=0)["x"].tolist() == [0, 1, 2, 3, 4]
    assert sizes(MixIn(reader, replay_ratio=1).sample(8, timeout=0)) == [0, 8]


@pytest.mark.parametrize(("size", "ratio"), [(1, 0.66), (1, 0.99), (2, 0.66), (8, 0)])
def test_with_none_waiting_it_waits_however_the_rounding_falls(manager, size, ratio):
    reader = filled(manager, range(5)).reader()
    reader.take(5)
    mix = MixIn(reader, replay_ratio=ratio, seed=0)
    for _ in range(30):
        with pytest.raises(sr.Timeout, match="not yet taken"):
            mix.sample(size, timeout=0)


@pytest.mark.parametrize(("size", "ratio"), [(1, 0.66), (2, 0.66), (3, 0.5), (7, 0.9), (1, 0.1)])
def test_the_long_run_share_is_the_ratio_at_every_size(manager, size, ratio):
    mix = MixIn(filled(manager, range(4096)).reader(), replay_ratio=ratio, seed=0)
    batches = [mix.sample(size, timeout=0) for _ in range(2000)]
    assert {batch.size for batch in batches} == {size}
    assert_frequencies(np.concatenate([batch.source for batch in batches]), [1 - ratio, ratio])
    fresh = np.concatenate([batch.parts[0]["x"] for batch in batches])
    np.testing.assert_array_equal(fresh, np.arange(len(fresh)))


def test_short_batches_keep_the_ratio(manager):
    buffer = filled(manager, [])
    writer, mix, sources = buffer.writer(), MixIn(buffer.reader(), replay_ratio=0.6, seed=0), []
    for x in range(2000):
        writer.add(x=x)
        sources.append(mix.sample(32, timeout=0).source)
    assert {len(source) for source in sources} == {2, 3}
    assert_frequencies(np.concatenate(sources), [0.4, 0.6])


def test_a_batch_may_want_more_fresh_rows_than_the_buffer_holds(manager):
    assert sizes(MixIn(filled(manager, range(4), capacity=4).reader(), replay_ratio=0.5).sample(100)) == [4, 4]


def test_a_timeout_loses_no_taken_row(manager):
    buffer = filled(manager, range(4), capacity=8, min_size=8, back_pressure="steps")
    writer, mix = buffer.writer(timeout=0), MixIn(buffer.reader(), replay_ratio=0.5)
    for size in (6, 8, 2):
        with pytest.raises(sr.Timeout, match="min_size"):
            mix.sample(size, timeout=0)
    writer.extend(x=np.arange(4, 12))  # evicts the four
    fresh = [mix.sample(size, timeout=0).parts[0]["x"].tolist() for size in (2, 2, 8, 12)]
    assert fresh == [[0], [1], [2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]


def test_rows_that_are_held_through_many_timeouts_do_not_grow(manager):
    def pickled_after(timeouts):
        buffer = filled(manager, range(4), f"b{timeouts}", min_size=5)
        mix = MixIn(buffer.reader(), replay_ratio=0.5)
        for size in [8, 2] * timeouts:
            with pytest.raises(sr.Timeout):
                mix.sample(size, timeout=0)
        buffer.writer().add(x=4)
        return len(pickle.dumps(mix.sample(8)))

    assert pickled_after(9) < 2 * pickled_after(1)


@pytest.mark.parametrize("bad", [{"batch_size": 0}, {"batch_size": 2**40}, {"beta": -1}, {"timeout": -1}])
def test_a_refused_call_takes_nothing(manager, bad):
    reader = filled(manager, range(4)).reader()
    with pytest.raises(sr.InvalidInput, match=next(iter(bad))):
        MixIn(reader).sample(**{"batch_size": 8, **bad})
    assert reader.take(4, timeout=0).size == 4


def test_priority_updates_reach_fresh_and_replayed_rows(manager):
    buffer = filled(manager, range(8), priority=EXACT)
    mix = MixIn(buffer.reader(seed=0), replay_ratio=0.5)
    batch = mix.sample(8)
    assert mix.update_priorities(batch.ids, batch["x"] + 2.0) == 8
    rows = sr.Inspector(buffer.address).rows()
    np.testing.assert_array_equal(rows.info["priority"], np.where(np.isin(rows.ids, batch.ids), rows["x"] + 2, 1))
    later = mix.sample(200, beta=1.0)
    np.testing.assert_allclose(later.parts[1].weights, rows.info["priority"].min() / later.parts[1].info["priority"])
    assert later.weights[:4].tolist() == [1] * 4


@pytest.mark.parametrize(
    "window",
    [
        sr.Transitions(2, frame_stack=2),
        sr.Sequences(3, burn_in=1, time_major=True, first_only="action"),
        sr.Episodes(),
        sr.Episodes(time_major=True),
        sr.Episodes(concatenate=True),
        sr.Neighbours(1),
    ],
)
def test_it_works_over_any_window(manager, window):
    buffer = manager.create("b", STEP, capacity=64, episodic=True)
    writer, reader = buffer.writer(), buffer.reader(window, seed=0)
    for length in (1, 2, 5, 3):
        play(writer, 10 * length + np.arange(length + 1))
    batch = MixIn(reader, replay_ratio=0.75).sample(8, timeout=0)
    assert sizes(batch) == [2, 6]
    np.testing.assert_equal(dict(batch), dict(reader.read(batch.ids)))


def test_nested_and_large_fields(manager):
    fields = {"obs": {"pixels": sr.Field("uint8", (200, 200)), "pair": (sr.Field("bool"), sr.Field("int64"))}}
    buffer = manager.create("b", fields, capacity=8)
    for x in range(8):
        buffer.writer().add(obs={"pixels": np.full((200, 200), x), "pair": (True, x)})
    reader = buffer.reader(fields=["obs/pixels", "obs/pair/1"])
    mix = MixIn(reader, replay_ratio=0.5)
    for batch in [mix.sample(4) for _ in range(4)]:
        np.testing.assert_equal(dict(batch), dict(reader.read(batch.ids)))


def test_what_mix_in_refuses(manager):
    buffer = filled(manager, range(4))
    for ratio in (-0.1, 1.1, float("nan"), "0.5"):
        with pytest.raises(sr.InvalidInput, match="replay_ratio must be a finite number from 0 to 1"):
            MixIn(buffer.reader(), replay_ratio=ratio)
    with pytest.raises(sr.InvalidInput, match=r"buffer\.reader"):
        MixIn(buffer)
    with pytest.raises(sr.InvalidInput, match="reservoir"):
        MixIn(filled(manager, range(4), "r", eviction="reservoir").reader())


ROWS_EACH = 1500


def write(line, buffer, index):
    with buffer.writer(timeout=PATIENCE) as writer:
        for start in range(index * ROWS_EACH, (index + 1) * ROWS_EACH, 5):
            writer.extend(x=start + np.arange(5))


def learn(line, buffer, size):
    mix, fresh, replayed = MixIn(buffer.reader(), replay_ratio=0.66, seed=size), [], 0
    while True:
        is_last_look = line.has_message()
        try:
            batch = mix.sample(size, timeout=0.05)
        except sr.Timeout as error:
            if is_last_look and "not yet taken" in str(error):
                return fresh, replayed
            continue
        assert batch.size <= size
        fresh += batch.parts[0]["x"].tolist()
        replayed += batch.parts[1].size


def test_several_processes_share_the_fresh_rows_and_keep_the_ratio(manager, children):
    buffer = manager.create("b", X, capacity=256, min_size=50, back_pressure="steps", priority=EXACT)
    learners = [children.start(learn, buffer, size) for size in (2, 5, 16)]
    for writer in [children.start(write, buffer, index) for index in range(3)]:
        writer.result()
    for learner in learners:
        learner.send()
    fresh, replayed = zip(*(learner.result() for learner in learners), strict=True)
    assert sorted(x for part in fresh for x in part) == list(range(3 * ROWS_EACH))
    assert sum(replayed) / (sum(replayed) + 3 * ROWS_EACH) == pytest.approx(0.66, abs=0.025)


def test_a_mixture_draws_in_its_shares(manager):
    readers = [filled(manager, [x] * 3, f"b{x}").reader() for x in range(3)]
    assert Mixture(readers[:2], shares=[1, 3]).sample(8)["x"].tolist() == [0] * 2 + [1] * 6
    assert sizes(Mixture(readers).sample(9)) == [3, 3, 3]
    for size in (1, 4):
        mixture = Mixture(readers, shares=np.array([0.1, 0.6, 0.3]), seed=0)
        batches = [mixture.sample(size) for _ in range(1500)]
        assert all(batch.size == size and (batch["x"] == batch.source).all() for batch in batches)
        assert_frequencies(np.concatenate([batch["x"] for batch in batches]), [0.1, 0.6, 0.3])


def test_a_mixture_waits_only_for_buffers_with_a_share(manager):
    readers = [filled(manager, [1], "full").reader(), filled(manager, [], "empty").reader()]
    assert sizes(Mixture(readers, shares=[1, 0]).sample(4, timeout=0)) == [4, 0]
    with pytest.raises(sr.Timeout, match="/empty"):
        Mixture(readers).sample(4, timeout=0.01)


def priorities_of(buffer):
    return sr.Inspector(buffer.address).rows().info["priority"].tolist()


def test_a_priority_update_reaches_the_right_buffer(manager):
    a, b = (filled(manager, [x, x + 1], f"b{x}", priority=EXACT) for x in (10, 20))
    mixture = Mixture([a.reader(seed=0), filled(manager, [30], "uniform").reader(), b.reader(seed=0)])
    earlier, _ = mixture.sample(90), mixture.sample(3)
    assert set(earlier.parts[0].ids) == set(earlier.parts[2].ids)  # so ids alone could not tell
    passed_on = pickle.loads(pickle.dumps(one_hot(earlier, 40, field="x", into="code")))
    assert mixture.update_priorities(passed_on, earlier["x"]) == 60
    assert (priorities_of(a), priorities_of(b)) == ([10, 11], [20, 21])

    for bad in (np.where(earlier.source == 2, -1, 5), np.ones(89)):
        with pytest.raises(sr.InvalidInput, match="priority"):
            mixture.update_priorities(earlier, bad)
    for foreign in (earlier.ids, Mixture([b.reader(), a.reader()]).sample(90)):
        with pytest.raises(sr.InvalidInput, match="a batch that it drew"):
            mixture.update_priorities(foreign, 5)
    assert priorities_of(a) == [10, 11]


def test_what_a_mixture_refuses(manager):
    reader = filled(manager, [1]).reader()
    for shares in ([1], [0, 0], [1, -1], 0.5, [1, float("nan")]):
        with pytest.raises(sr.InvalidInput, match="share"):
            Mixture([reader, reader], shares=shares)
    steps = manager.create("steps", STEP, capacity=8, episodic=True)
    for readers, message in [
        ([], "no readers"),
        ([reader, steps.reader()], "same fields"),
        ([reader, manager.create("f", {"x": sr.Field("float32")}, capacity=8).reader()], "float32"),
        ([steps.reader(sr.Sequences(2)), steps.reader(sr.Sequences(2, time_major=True))], "time axes"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            Mixture(readers)
    uniform = Mixture([reader])
    with pytest.raises(sr.InvalidInput, match="is uniform"):
        uniform.update_priorities(uniform.sample(2), 1)


@pytest.mark.parametrize("scheme", [MixIn, lambda reader: Mixture([reader])])
def test_a_closed_reader_is_not_mistaken_for_an_idle_policy(manager, scheme):
    readers = {name: filled(manager, range(50), name).reader() for name in "ab"}
    both = Independent({name: scheme(reader) for name, reader in readers.items()})
    assert [batch.size for batch in both.sample(8, timeout=0).values()] == [8, 8]
    readers["a"].close()
    with pytest.raises(sr.Closed):
        both.sample(8, timeout=0)


def test_a_mix_in_does_not_deliver_held_rows_that_were_removed(manager):
    live, late = (manager.create(name, {"x": sr.Field("int64")}, capacity=10) for name in ("live", "late"))
    ids = live.writer().extend(x=[1, 2, 3, 4])
    source = Mixture([MixIn(live.reader(), replay_ratio=0), late.reader()])
    with pytest.raises(sr.Timeout):
        source.sample(4, timeout=0)
    live.remove(ids[0])
    late.writer().add(x=9)
    assert source.sample(4, timeout=0)["x"].tolist() == [2, 3, 9, 9]
