"""Sources nest, and each takes its batches back."""

import copy
import pickle
import time

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.recipes import (
    Independent,
    Lockstep,
    MixIn,
    Mixture,
    Normalizer,
    RecurrentBatch,
    RecurrentReader,
    RecurrentWriter,
    combine,
    copy_with_returns,
    joint_dataset,
    one_hot,
)
from shm_replay.replay.joining import select
from tests.recipes import episodes
from tests.recipes.sources import NESTINGS, Own, assert_written_back, numbered, stored
from tests.rows import EXACT, STEP, X, play

every_nesting = pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)


@pytest.fixture
def buffers(manager):
    return [numbered(manager, number) for number in range(3)]


@pytest.fixture
def readers(buffers):
    return [buffer.reader(seed=0) for buffer in buffers]


def coded(batch):
    return one_hot(batch, 3000, field="x", into="code")


def pickled(batch):
    return pickle.loads(pickle.dumps(batch))


@every_nesting
def test_a_batch_stands_for_its_ids(buffers, readers, nest):
    source = nest(*readers)
    assert isinstance(source, sr.Source)
    for passed_on, size in [(copy.copy, 1), (coded, 24), (pickled, 7), (copy.deepcopy, 12)]:
        batch = passed_on(source.sample(size, timeout=0))
        assert batch.size == len(batch.info["hits"]) == size
        assert_written_back(source, batch, batch["x"], buffers)
    assert not source.closed
    readers[0].close()
    assert source.closed


@every_nesting
def test_another_source_of_the_same_shape_takes_it_too(buffers, readers, nest):
    """As a learner's does, whose batches come from other processes."""
    batch = pickled(nest(*readers).sample(12))
    assert_written_back(nest(*(buffer.reader() for buffer in buffers)), batch, batch["x"], buffers)


@every_nesting
@pytest.mark.parametrize("has_drawn", [False, True])
def test_a_refused_write_back_changes_nothing(manager, buffers, readers, nest, has_drawn):
    source, other = nest(*readers), numbered(manager, 3).reader()
    batch = (source if has_drawn else nest(*readers)).sample(12)
    last = batch["x"][-1] // 1000
    foreign = nest(*[other if place == last else reader for place, reader in enumerate(readers)]).sample(12)
    before, is_last = stored(buffers), np.arange(12) == 11
    for refused, message in [
        (lambda: source.update_priorities(foreign, 5), "/b3"),
        (lambda: source.update_priorities(pickled(foreign), 5), "/b3"),
        (lambda: source.annotate(foreign, note=np.ones(12)), "/b3"),
        (lambda: source.update_priorities(batch, np.where(is_last, -1, 5)), "negative"),
        (lambda: source.update_priorities(batch, np.where(is_last, 1e30, 5)), "at most"),
        (lambda: source.update_priorities(batch, np.ones(11)), "shape"),
        (lambda: source.annotate(batch, note=np.where(is_last, 0.5, 1)), "int64"),
        (lambda: source.annotate(batch, nose=np.ones(12)), "no such annotation"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            refused()
    assert stored(buffers) == before


def test_a_batch_of_an_earlier_run_of_the_name_is_another_buffers():
    with sr.Manager() as manager:
        name, old = manager.name, numbered(manager, 0).reader().sample(4)
    with sr.Manager(name) as manager, pytest.raises(sr.InvalidInput, match="another run's"):
        numbered(manager, 0).reader().update_priorities(old, 5)


def test_a_users_source_needs_a_timeout_only_if_it_is_given_one(buffers, readers):
    own = Own(readers[1])
    own.update_priorities = lambda batch, errors: readers[1].update_priorities(batch, errors)
    own.annotate = lambda batch, *, note: readers[1].annotate(batch, note=note)
    mixture = Mixture([readers[0], MixIn(own)])
    batch = mixture.sample(8)
    assert_written_back(mixture, batch, batch["x"], buffers)


@every_nesting
def test_ids_that_are_struck_out_are_passed_over(buffers, readers, nest):
    source = nest(*readers)
    batch, before = source.sample(12), stored(buffers)
    batch.ids[:] = np.where(np.arange(12) == 5, batch.ids, -1)
    assert source.update_priorities(batch, 7) == source.annotate(batch, note=np.where(batch.ids < 0, np.nan, 3)) == 1
    assert stored(buffers) == before | {batch["x"][5]: (7, 3)}


def test_info_is_read_from_a_pickle_after_the_run_has_gone():
    with sr.Manager() as manager:
        buffer = manager.create("b", STEP, capacity=8, episodic=True, priority=sr.Prioritized(default="stored"))
        play(buffer.writer(), [1, 2, 3])
        data = pickle.dumps(buffer.reader().take(2))
    info = pickle.loads(data).info
    assert [info[name].tolist() for name in ("priority", "step", "hits")] == [[1, 1], [0, 1], [0, 0]]


def test_ids_still_go_by_position_and_keyword(readers):
    for source in (readers[0], MixIn(readers[0])):
        batch = source.sample(4)
        assert source.update_priorities(ids=batch.ids, priorities=2) == source.annotate(batch.ids, note=[1] * 4) == 4
    mixture = Mixture(readers)
    batch = mixture.sample(6)
    batch.ids[0] = -1
    assert mixture.update_priorities(batch=batch, priorities=2) == 5


def test_a_reader_takes_a_joined_batch_only_if_all_of_it_is_its_buffers(buffers, readers):
    a, b, _ = readers
    for by in ("rows", "features"):
        batch = combine([a.sample(3), MixIn(a).sample(3)], by=by)
        assert_written_back(a, batch, batch["x"], buffers)
    for mixed in (Mixture([a, b]).sample(4), Mixture([a, b], shares=[1, 0]).sample(4), combine([a.take(1), b.take(1)])):
        with pytest.raises(sr.InvalidInput, match=r"/b1.*batch\.parts"):
            a.update_priorities(mixed, 5)
        assert a.update_priorities(mixed.parts[0], 5) == mixed.parts[0].size


def test_a_mixture_takes_whatever_was_made_of_its_sources_batches(buffers, readers):
    a, b, c = readers
    mixture = Mixture([Mixture([a, MixIn(b)]), c])
    for batch in (
        b.sample(3),
        mixture.sample(8).parts[0].parts[1],
        combine([mixture.sample(4), c.sample(2), mixture.sample(5)]),
        combine([combine([a.sample(4), c.sample(4)], by="features"), mixture.sample(4)], by="features"),
    ):
        assert_written_back(mixture, batch, batch["x"], buffers)


def test_two_readers_of_one_buffer_update_their_own_trees(manager):
    buffer = numbered(manager, 0, rows=1, priority={"p": EXACT, "q": EXACT, "r": EXACT})
    p, q, r = (buffer.reader(priority=name) for name in "pqr")

    def priorities():
        return [stored([buffer], priority=name)[0][0] for name in "pqr"]

    mixture = Mixture([p, q])
    batch = mixture.sample(2)
    assert (mixture.update_priorities(batch, [2, 3]), priorities()) == (2, [2, 3, 1])
    assert (mixture.update_priorities(batch.parts[1], 4), priorities()) == (1, [2, 4, 1])
    assert (r.update_priorities(batch, 5), priorities()) == (2, [2, 4, 5])
    with pytest.raises(sr.InvalidInput, match="several of its sources"):
        mixture.update_priorities(r.sample(1), 6)
    treeless = Mixture([p, buffer.reader(uniform=True)])
    with pytest.raises(sr.InvalidInput, match=r"reader\(priority="):
        treeless.update_priorities(treeless.sample(2), 6)
    assert priorities() == [2, 4, 5]


@pytest.mark.parametrize("wrap", [Own, MixIn, lambda reader: Mixture([reader])])
def test_uniform_parts_are_passed_over_at_any_depth(manager, wrap):
    uniform = wrap(numbered(manager, 1, priority=None).reader())
    mixture = Mixture([numbered(manager, 0).reader(), uniform])
    assert mixture.update_priorities(mixture.sample(4), [2, 2, np.nan, np.nan]) == 2
    alone = Mixture([uniform])
    with pytest.raises(sr.InvalidInput, match="is uniform"):
        alone.update_priorities(alone.sample(2), 1)


def test_parts_nest_and_a_short_mix_in_shortens_the_batch(manager):
    short = MixIn(numbered(manager, 0, rows=1).reader(), replay_ratio=0.5)
    batch = Mixture([short, numbered(manager, 1).reader()]).sample(8)
    assert batch.source.tolist() == (batch["x"] // 1000).tolist() == [0, 0, 1, 1, 1, 1]
    assert batch.parts[0].source.tolist() == [0, 1]


class Failing(Own):
    def __init__(self, inner, error):
        super().__init__(inner)
        errors, sample = [error] * 3, self.sample

        def fail_at_first(size, **options):
            if errors:
                raise errors.pop()
            return sample(size, **options)

        self.sample = fail_at_first


@pytest.mark.parametrize("error", [sr.Timeout, KeyboardInterrupt])
@pytest.mark.parametrize(
    "wrap", [lambda mix: mix, lambda mix: Mixture([Own(mix), mix]), lambda mix: Own(mix, copy.copy)]
)
def test_no_fresh_row_is_lost_when_a_later_part_fails(readers, wrap, error):
    mix = MixIn(readers[0], replay_ratio=0)
    mixture = Mixture([wrap(mix), Failing(readers[1], error())])
    for size in (8, 16, 4):
        with pytest.raises(error):
            mixture.sample(size)
    assert mixture.sample(4).parts[0]["x"].tolist() == [0, 1]
    assert mix.sample(10)["x"].tolist() == list(range(2, 12))


def test_nor_when_another_policy_fails(readers):
    mix = MixIn(readers[0], replay_ratio=0)
    sources = {"a": mix, "b": Failing(readers[1], sr.InvalidInput())}
    for failing in (lambda: Independent(sources).sample(4), lambda: joint_dataset(sources, 4, field="x")):
        with pytest.raises(sr.InvalidInput):
            failing()
    assert mix.sample(5)["x"].tolist() == [0, 1, 2, 3, 4]


def test_a_mix_in_of_a_users_source_waits_for_a_fresh_row_and_drops_none(manager):
    mix = MixIn(Own(numbered(manager, 0, rows=5).reader()), replay_ratio=0.9, seed=0)
    fresh = []
    while len(fresh) < 5:
        fresh += mix.sample(1, timeout=0).parts[0]["x"].tolist()
    assert fresh == [0, 1, 2, 3, 4]
    for size in (1, 1, 10_000):
        with pytest.raises(sr.Timeout, match="not yet taken"):
            mix.sample(size, timeout=0)


def test_one_timeout_covers_the_whole_call(readers):
    timeouts = []

    class Slow(Own):
        def __init__(self, reader):
            super().__init__(reader)
            self.sample = lambda size, beta, timeout: (
                timeouts.append(timeout) or time.sleep(0.01) or reader.sample(size)
            )

    a, b, c = map(Slow, readers)
    Mixture([a, Mixture([MixIn(b, replay_ratio=1), c])]).sample(8, timeout=100)
    assert timeouts[1] <= 99.99
    assert timeouts[2] <= 99.98


def test_what_does_not_nest_is_refused_with_the_reason(manager, readers):
    a, b, _ = readers
    bare, reservoir = manager.create("bare", X, capacity=4), episodes.create(manager, eviction="reservoir")
    for make, message in [
        (lambda: MixIn(Mixture([a])), "no take"),
        (lambda: MixIn(MixIn(a)), "no take"),
        (lambda: MixIn(RecurrentReader(reservoir)), "reservoir"),
        (lambda: Mixture([Independent({"a": a})]), "no update_priorities"),
        (lambda: Mixture([Mixture([MixIn(a)]), MixIn(bare.reader())]), "same fields"),
        (lambda: Mixture([a, RecurrentReader(reservoir)]), "same fields"),
        (lambda: Mixture([a, Own(b, coded)]).sample(2), "same fields"),
        (lambda: Mixture([Own(a, dict)]).sample(2), "one id for each row"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            make()
    assert Mixture([Own(a, coded), MixIn(Own(b, coded))]).sample(4)["code"].shape == (4, 3000)


@every_nesting
def test_any_source_serves_a_policy(readers, nest):
    sources = {"one": nest(*readers), "other": readers[2]}
    assert [batch.size for batch in Independent(sources).sample(6, timeout=0).values()] == [6, 6]
    dataset = joint_dataset(sources, 6, field="x", timeout=0)
    assert (dataset["policy"].tolist(), set(dataset["obs"][6:] // 1000)) == ([0] * 6 + [1] * 6, {2})


def test_forked_children_round_apart_and_leave_the_held_rows_to_the_parent(manager, children):
    buffer = numbered(manager, 0, rows=4, min_size=8)
    mix = MixIn(buffer.reader(), replay_ratio=0.5, seed=0)
    mixture = Mixture([numbered(manager, number).reader() for number in (1, 2)], seed=0)
    with pytest.raises(sr.Timeout):
        mix.sample(8, timeout=0)
    buffer.writer().extend(x=np.arange(4, 12))

    def draw(_):
        return mix.sample(8, timeout=0).parts[0]["x"].tolist(), tuple(mixture.sample(1).source[0] for _ in range(64))

    fresh, roundings = zip(children.start(draw).result(), children.start(draw).result(), draw(None), strict=True)
    assert fresh == ([4, 5, 6, 7], [8, 9, 10, 11], [0, 1, 2, 3])
    assert len(set(roundings)) == 3


def test_lockstep_is_a_source(manager):
    agents, sources = {"red_0": "red", "blue_0": "blue"}, []
    for number in range(2):
        fields = Lockstep.fields({"red": X, "blue": X}, agents)
        sources.append(Lockstep(manager.create(f"b{number}", fields, capacity=64, priority=EXACT), agents, seed=0))
        sources[-1].extend({agent: {"x": 100 * number + np.arange(64)} for agent in agents})
    mixture = Mixture([MixIn(sources[0]), sources[1]])
    batch = mixture.sample(8)
    assert mixture.update_priorities(batch, batch["red/x"][:, 0] + 2) == 8
    for source, part in zip(sources, batch.parts, strict=True):
        assert source.reader.read(part.ids).info["priority"].tolist() == (part["blue/x"][:, 0] + 2).tolist()
    assert joint_dataset(dict(zip(["red", "blue"], sources, strict=True)), 3, field="x")["obs"].shape == (6,)


# Joining


def test_bodies_of_unequal_size_join_by_rows(readers):
    batch = combine([reader.read(reader.ids()[:size]) for reader, size in zip(readers, (2, 0, 1), strict=True)])
    assert (batch["x"].tolist(), batch.source.tolist()) == ([0, 1, 2000], [0, 0, 2])


@pytest.mark.parametrize("by", ["features", "list"])
def test_batches_side_by_side_join_by_rows(readers, by):
    pairs = [combine([reader.take(size) for reader in readers[:2]], by=by) for size in (1, 2)]
    batch = combine(pairs)
    assert np.column_stack(batch["x"] if by == "list" else [batch["x"]]).tolist() == [[0, 1000], [1, 1001], [2, 1002]]
    assert (batch.source.tolist(), batch.info["hits"].shape) == ([[0, 0], [1, 1], [1, 1]], (3, 2))
    with pytest.raises(sr.InvalidInput, match="as many bodies"):
        combine([pairs[0], readers[0].sample(1)])


@pytest.mark.parametrize("window", [sr.Episodes(), sr.Episodes(time_major=True), sr.Episodes(concatenate=True)])
def test_nested_episodes_are_padded_to_the_longest_of_all(manager, window):
    buffer = manager.create("b", STEP, capacity=64, episodic=True)
    for length in (1, 2, 5, 3):
        play(buffer.writer(), 10 * length + np.arange(length + 1))
    reader = buffer.reader(window, seed=0)
    batch = Mixture([MixIn(Own(reader)), Mixture([reader, Own(reader)])]).sample(8)
    np.testing.assert_equal(dict(batch), dict(reader.read(batch.ids)))


# Recurrent batches


def recurrent(manager, name, lengths, **options):
    buffer = episodes.create(manager, name=name, priority=EXACT)
    RecurrentWriter(buffer).extend(episodes.episodes(lengths, seed=len(lengths)))
    return RecurrentReader(buffer, **options)


def assert_same_episodes(batch, expected):
    np.testing.assert_equal((dict(batch), batch.ids, batch.lengths), (dict(expected), expected.ids, expected.lengths))


@pytest.mark.parametrize("contiguous", [False, True])
def test_recurrent_readers_mix(manager, contiguous):
    a, b = (recurrent(manager, *each, contiguous=contiguous) for each in [("a", [1, 4, 2]), ("b", [3, 2])])
    mixture = Mixture([MixIn(a, replay_ratio=0.5), b])
    batch = pickled(mixture.sample(8))
    assert (batch["team"]["obs"].shape, batch["team/dones_env"].shape) == ((3, 5, 8, 2), (4, 8, 1))
    assert isinstance(batch.parts[1], RecurrentBatch)
    assert mixture.update_priorities(batch, batch.lengths + 1) == 8
    for place, reader in enumerate((a, b)):
        again = reader.read(batch.parts[place].ids)
        assert_same_episodes(select(batch, batch.source == place), again)
        assert again.info["priority"].tolist() == (again.lengths + 1).tolist()
    b.close()
    assert (a.closed, b.closed, mixture.closed) == (False, True, True)


def test_recurrent_batches_combine(manager):
    a, b = recurrent(manager, "a", [1, 4, 2]).take(2), recurrent(manager, "b", [3, 2]).take(2)
    assert combine([a, b]).lengths.tolist() == [1, 4, 3, 2]
    features = combine([a, b], by="features")
    assert features.lengths.tolist() == [[1, 3], [4, 2]]
    np.testing.assert_equal(features["duo/obs"], np.concatenate([a["duo/obs"], b["duo/obs"]], -1))


def test_recurrent_batches_go_through_the_helpers(manager):
    reader = recurrent(manager, "a", [1, 4, 2])
    batch, buffer = reader.take(3), sr.attach(f"{manager.name}/a")
    obs = np.moveaxis(batch["team"]["obs"], 2, 0)
    normalizer = Normalizer(buffer, [manager.create_weights("w")], feed=0, field="team/obs")
    normalizer.update(obs)
    normal = normalizer.normalize_batch(batch)
    np.testing.assert_equal(np.moveaxis(normal["team"]["obs"], 2, 0), normalizer.normalize(obs))
    assert (type(normal), normal.lengths.tolist(), reader.update_priorities(normal, 2)) == (
        RecurrentBatch,
        [1, 4, 2],
        3,
    )

    steps = [obs[episode, :, time] for episode, length in enumerate([1, 4, 2]) for time in range(length)]
    np.testing.assert_equal(joint_dataset({"team": batch})["obs"], steps)

    batch["team"]["acts"] = batch["team"]["acts"].argmax(-1)
    encoded = one_hot(batch, 4, field="team/acts", into="code")
    assert combine([encoded, encoded])["code"].shape == (3, 4, 6, 4)


def test_recurrent_episodes_are_copied_with_each_agents_returns(manager):
    batch = recurrent(manager, "a", [1, 4, 2]).take(3)
    fields = {"team": {"obs": sr.Field("float32", (3, 2))}, "returns": sr.Field("float32", (3, 1))}
    old = manager.create("old", fields, capacity=8)
    rows = old.reader().read(copy_with_returns(batch, old.writer(), gamma=1, reward="team/rewards"))
    steps = [(row, time, length) for row, length in enumerate([1, 4, 2]) for time in range(length)]
    np.testing.assert_equal(rows["team/obs"], [batch["team/obs"][:, time, row] for row, time, _ in steps])
    expected = [batch["team/rewards"][:, time:length, row].sum(1) for row, time, length in steps]
    np.testing.assert_allclose(rows["returns"], expected, atol=1e-5)
