"""A Ragged behaves as an array of its values would, over numpy and over tensors."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shm_replay as sr
from shm_replay.integrations.torch import to_tensors
from shm_replay.recipes import Mixture, combine

LIBRARIES = pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor], ids=["numpy", "torch"])
INDEXES = [1, -1, (1, 2), slice(None, None, -1), (slice(None), 0), np.array([1, 1, 0]), np.eye(2, 3, dtype=bool)]


def as_lists(ragged):
    return [as_lists(each) for each in ragged] if isinstance(ragged, sr.Ragged) else ragged.tolist()


@LIBRARIES
@given(lengths=st.lists(st.sampled_from([0, 1, 3, 200]), min_size=6, max_size=6))
def test_indexing_and_padding(convert, lengths):
    values = np.arange(2 * sum(lengths)).reshape(-1, 2)
    plain = np.fromiter((each.tolist() for each in np.split(values, np.cumsum(lengths)[:-1])), object).reshape(2, 3)
    ragged = pickle.loads(pickle.dumps(sr.Ragged(convert(values), np.reshape(lengths, (2, 3)), pad=-1)))
    assert (ragged.shape, ragged.offsets.tolist()) == ((2, 3), [0, *np.cumsum(lengths)])
    for index in INDEXES:
        assert as_lists(ragged[index]) == (plain[index] if type(plain[index]) is list else plain[index].tolist())
    for side, length in [("right", None), ("left", None), ("left", 201)]:
        padded, mask = ragged.padded(length, side), ragged.mask(length, side)
        for place in np.ndindex(2, 3):
            padding = [[-1, -1]] * ((length or max(lengths)) - len(plain[place]))
            assert padded[place].tolist() == (plain[place] + padding if side == "right" else padding + plain[place])
        assert (mask == (padded[..., 0] >= 0)).all()


@pytest.mark.parametrize("lengths", [[1, 1], [4, -1], [1.5, 1.5]])
def test_lengths_must_fit(lengths):
    with pytest.raises(sr.InvalidInput, match="add up"):
        sr.Ragged([1, 2, 3], lengths)


@pytest.mark.parametrize("pad", [-1, 0.5])
def test_the_pad_must_fit(pad):
    with pytest.raises(sr.InvalidInput, match="pad"):
        sr.Ragged(np.ones(2, np.uint8), [0, 2], pad)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({sr.Field("int8", (None,)): [1], sr.Field("int8", (None,), pad=-1): [1]}, "the same pad"),
        ({sr.Field("text"): "a", sr.Field("bytes"): b"a"}, "differs between"),
    ],
)
def test_unlike_fields_are_not_joined(manager, values, words):
    readers = []
    for name, (field, value) in zip("ab", values.items(), strict=True):
        buffer = manager.create(name, {"x": field}, capacity=2)
        buffer.writer().add(x=value)
        readers.append(buffer.reader())
    with pytest.raises(sr.InvalidInput, match=words):
        Mixture(readers).sample(2)
    with pytest.raises(sr.InvalidInput, match=words):
        combine([reader.sample(1) for reader in readers])


def test_nothing_is_cut_short_or_padded_unasked():
    ragged = sr.Ragged([1, 2, 3], [2, 1])
    with pytest.raises(sr.InvalidInput, match="longest value"):
        ragged.padded(1)
    with pytest.raises(TypeError, match="padded"):
        np.asarray(ragged)


def test_tensors_share_a_batchs_memory_and_can_be_added_again(manager):
    fields = {"x": sr.Field("bfloat16", (None,)), "y": sr.Field("bfloat16", 2), "word": sr.Field("text")}
    buffer = manager.create("b", fields, capacity=4)
    buffer.writer().extend(x=[[1.5, 2**100], []], y=[[1, 2], [3, 257]], word=["a", ""])
    batch = buffer.reader().take(2)
    tensors = to_tensors(batch)
    assert tensors["x"].values.data_ptr() == batch["x"].values.ctypes.data
    assert tensors["x"].dtype == tensors["y"].dtype == torch.bfloat16
    buffer.writer().extend(tensors)
    again = to_tensors(buffer.reader().take(2))
    assert as_lists(again["x"]) == [[1.5, 2**100], []]
    assert (again["y"].tolist(), again["word"].tolist()) == ([[1, 2], [3, 256]], ["a", ""])


def test_weights_keep_bfloat16(manager):
    weights, tensor = manager.create_weights("w"), torch.tensor([1.5, 2.0**100], dtype=torch.bfloat16)
    weights.publish({"w": tensor})
    assert torch.equal(to_tensors(weights.latest())["w"], tensor)
