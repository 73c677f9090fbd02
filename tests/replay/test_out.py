"""sample(out=...) fills the caller's arrays, or refuses them before it draws."""

import numpy as np
import pytest
import torch

import shm_replay as sr
from shm_replay.integrations.torch import to_tensors
from shm_replay.recipes import MixIn, Mixture
from shm_replay.replay.batch import leaves_by_name, leaves_of
from shm_replay.replay.schema.paths import nest
from tests.rows import EXACT, STEP, play

SIZE = 6
NESTED = {
    "obs": {"a": sr.Field("float32", 3, next=True), "b": (sr.Field("uint8", (2, 2), next=True),)},
    "reward": sr.Field("float16"),
}


@pytest.fixture
def buffer(manager):
    buffer = manager.create("b", STEP, capacity=100, episodic=True, priority=EXACT)
    with buffer.writer() as writer:
        for first in (0, 20, 40):
            play(writer, range(first, first + 10))
    return buffer


def like(batch, convert=np.asarray):
    return nest((path, convert(np.full_like(array, 77))) for path, array in leaves_of(batch).items())


def assert_filled(batch, out, expected):
    assert (batch.ids.tolist(), batch.weights.tolist()) == (expected.ids.tolist(), expected.weights.tolist())
    assert leaves_by_name(batch).keys() == leaves_by_name(expected).keys()
    for name, given in leaves_by_name(out).items():
        assert type(batch[name]) is np.ndarray
        assert np.shares_memory(batch[name], np.asarray(given))
        assert np.array_equal(batch[name], expected[name])


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    "window",
    [None, sr.Transitions(3, frame_stack=2, to_go=True), sr.Sequences(4, burn_in=1, time_major=True), sr.Neighbours(2)],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_it_draws_what_it_would_have_into_the_given_memory(buffer, window, convert, mixed):
    def source():
        return (
            Mixture([buffer.reader(window, seed=seed) for seed in (1, 2)], seed=3)
            if mixed
            else buffer.reader(window, seed=1)
        )

    plain, filling, out = source(), source(), like(source().sample(SIZE), convert)
    for _ in range(3):
        batch = filling.sample(SIZE, out=out)
        assert_filled(batch, out, plain.sample(SIZE))
        assert filling.update_priorities(batch, np.arange(SIZE) + 1) == SIZE


def test_an_earlier_batch_its_tensors_or_a_memory_map_will_do(manager, tmp_path):
    buffer = manager.create("b", NESTED, capacity=20, episodic=True)
    obs = {"a": np.arange(30).reshape(10, 3), "b": (np.arange(40).reshape(10, 2, 2),)}
    for step in range(9):
        now, then = ({"a": obs["a"][at], "b": (obs["b"][0][at],)} for at in (step, step + 1))
        buffer.writer().add(obs=now, next_obs=then, reward=step, terminated=True, truncated=False)
    earlier = buffer.reader().sample(SIZE)
    mapped = dict(earlier) | {"reward": np.memmap(tmp_path / "reward", "float16", "w+", shape=SIZE)}
    for seed, out in enumerate([earlier, to_tensors(earlier), mapped]):
        assert_filled(buffer.reader(seed=seed).sample(SIZE, out=out), out, buffer.reader(seed=seed).sample(SIZE))


def read_only(array):
    array.flags.writeable = False
    return array


WRONG = {
    "is a list": (lambda out: list(out.values()), "must be a mapping"),
    "is empty": (lambda out: {}, "no array for"),
    "lacks one": (lambda out: {name: out[name] for name in out if name != "reward"}, 'no array for "reward"'),
    "has another": (lambda out: out | {"weights": np.ones(SIZE)}, 'has "weights"'),
    "misspells one": (lambda out: {name.replace("action", "act"): out[name] for name in out}, 'no array for "action"'),
    "type": (lambda out: out | {"reward": np.ones(SIZE)}, r'"reward"\] must be float32\[6\], but got float64'),
    "byte order": (lambda out: out | {"obs": np.ones(SIZE, ">i8")}, "must be int64"),
    "rows": (lambda out: out | {"obs": np.ones(SIZE + 1, int)}, r"but got int64\[7\]"),
    "axes": (lambda out: out | {"obs": np.ones((SIZE, 1), int)}, r"but got int64\[6, 1\]"),
    "strides": (lambda out: out | {"obs": np.ones(2 * SIZE, int)[::2]}, "C-contiguous"),
    "alignment": (lambda out: out | {"obs": np.ones(8 * SIZE + 1, "u1")[1:].view(int)}, "aligned"),
    "read-only": (lambda out: out | {"obs": read_only(out["obs"].copy())}, "writable"),
    "twice": (lambda out: out | {"next_obs": out["obs"]}, "share memory"),
    "overlap": (lambda out: out | {"truncated": out["obs"].view(bool)[-SIZE:]}, "share memory"),
    "no array": (lambda out: out | {"obs": [0] * SIZE}, "a numpy array or a CPU tensor"),
    "gradient": (lambda out: out | {"reward": torch.ones(SIZE, requires_grad=True)}, "without a gradient"),
    "device": (lambda out: out | {"reward": torch.ones(SIZE, device="meta")}, "CPU tensor"),
    "expanded": (lambda out: out | {"reward": torch.ones(1).expand(SIZE)}, "C-contiguous"),
}


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(("spoil", "message"), WRONG.values(), ids=WRONG)
def test_a_wrong_one_is_refused_before_anything_is_drawn(buffer, spoil, message, mixed):
    source, twin = (Mixture([buffer.reader(seed=1)] * 2, seed=0) if mixed else buffer.reader(seed=1) for _ in range(2))
    out = like(buffer.reader().read(buffer.reader().ids()[:SIZE]))
    with pytest.raises(sr.InvalidInput, match=message):
        source.sample(SIZE, out=spoil(out))
    assert all(np.array_equal(array, np.full_like(array, 77)) for array in out.values())
    assert sr.Inspector(buffer).stats()["sampled"] == 0
    assert source.sample(SIZE).ids.tolist() == twin.sample(SIZE).ids.tolist()


def test_it_is_refused_where_the_shape_is_not_known(buffer):
    mix_in = MixIn(buffer.reader())
    episodes = [buffer.reader(sr.Episodes(concatenate=concatenate)) for concatenate in (False, True)]
    for source in (*episodes, mix_in, Mixture([mix_in, buffer.reader()]), Mixture(episodes[:1])):
        with pytest.raises(sr.InvalidInput, match="known beforehand"):
            source.sample(2, out=like(source.sample(2)))
