"""Tensors out of batches, and into writers."""

import gc
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch

import shm_replay as sr
from shm_replay import recipes
from shm_replay.integrations.gymnasium import fields, record
from shm_replay.integrations.torch import Prefetcher, to_tensors
from tests.integrations.torch_rows import DEVICES, FIELDS, assert_whole, create, fill, needs_gpu
from tests.recipes import episodes


@pytest.fixture
def buffer(manager):
    return create(manager)


def test_tensors_share_the_batchs_memory_and_keep_its_nesting(buffer):
    ids = fill(buffer)
    batch = buffer.reader().sample(32)
    tensors = to_tensors(batch)
    assert_whole(tensors, ids)
    assert tensors["obs/pixels"].data_ptr() == batch["obs"]["pixels"].ctypes.data
    assert tensors.weights.data_ptr() == batch.weights.ctypes.data
    assert to_tensors(batch, "cpu")["x"].data_ptr() == batch["x"].ctypes.data
    assert [part.dtype for part in tensors["obs"]["pair"]] == [torch.bool, torch.float16]
    assert (tensors.size, tensors.ids.dtype, tensors.weights.dtype) == (32, torch.int64, torch.float32)
    assert tensors.info["priority"].tolist() == [1] * 32
    with pytest.raises(KeyError, match=r"Use batch\.weights"):
        tensors["weights"]
    assert ("obs/pixels" in tensors, tensors.get("obs/pixels") is tensors["obs/pixels"]) == (True, True)
    assert_whole(tensors.copy(), ids)
    with pytest.raises(sr.InvalidInput, match="Call it before to_tensors"):
        recipes.scale_frames(tensors)
    again = pickle.loads(pickle.dumps(tensors))
    assert_whole(again, ids)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint32", "uint64", "float64", "complex64"])
def test_every_type_of_field_becomes_that_type_of_tensor(manager, dtype):
    buffer = manager.create("b", {"x": sr.Field(dtype)}, capacity=4)
    buffer.writer().add(x=1)
    tensor = to_tensors(buffer.reader().sample(2))["x"]
    assert (str(tensor.dtype), tensor.tolist()) == (f"torch.{dtype}", [1, 1])


def test_memory_is_recycled_only_once_the_last_view_of_a_tensor_is_gone(buffer):
    fill(buffer)
    reader = buffer.reader(seed=0)
    view = to_tensors(reader.sample(32))["obs/pixels"][:, 0]
    address, values = view.data_ptr(), view.clone()
    gc.collect()
    assert all(reader.sample(32)["obs/pixels"].ctypes.data != address for _ in range(100))
    assert torch.equal(view, values)
    del view
    assert reader.sample(32)["obs/pixels"].ctypes.data == address  # so the check above could have failed


def test_arrays_that_pytorch_cannot_share_are_copied():
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    tensors = to_tensors({"frozen": frozen, "back": np.arange(3)[::-1], "big": np.arange(3, dtype=">i4"), "n": 3})
    tensors["frozen"] += 1
    assert frozen.tolist() == [0, 1, 2]
    assert (tensors["back"].tolist(), tensors["big"].tolist(), tensors["n"]) == ([2, 1, 0], [0, 1, 2], 3)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_gpu)])
def test_fields_and_weights_move_to_the_device_but_ids_stay(buffer, device):
    fill(buffer)
    batch = buffer.reader().sample(4)
    for moved in (to_tensors(batch, device), to_tensors(batch).to(device)):
        assert {moved["obs/pair/0"].device.type, moved["x"].device.type, moved.weights.device.type} == {device}
        assert moved.ids.tolist() == batch.ids.tolist()


def test_a_device_that_is_not_there_is_refused(buffer):
    with pytest.raises(sr.InvalidInput, match="cannot use the device 'cuda:99'"):
        Prefetcher(buffer.reader(), 4, device="cuda:99")
    with pytest.raises(sr.InvalidInput, match="cannot use the device 'gpu'"):
        to_tensors({}, "gpu")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_priorities_go_back_as_tensors(buffer, device, dtype):
    ids = torch.as_tensor(fill(buffer)[:3], device=device)
    errors = torch.tensor([[2], [3], [4]], dtype=dtype, device=device, requires_grad=True) * 1
    reader = buffer.reader()
    assert reader.update_priorities(ids, errors) == 3
    assert reader.read(ids).info["priority"].tolist() == [2, 3, 4]
    assert buffer.writer().update_priorities(ids, errors * 2) == 3
    assert reader.read(ids).info["priority"].tolist() == [4, 6, 8]


def test_a_mixture_takes_its_batch_back_as_tensors(manager, buffer):
    other = manager.create("other", FIELDS, capacity=10, priority=sr.Prioritized())
    ids = [fill(each, 1) for each in (buffer, other)]
    readers = [buffer.reader(), other.reader()]
    mixture = recipes.Mixture(readers)
    batch = to_tensors(mixture.sample(2))
    assert batch.source.tolist() == [0, 1]
    assert mixture.update_priorities(batch, torch.tensor([5.0, 7.0])) == 2
    assert [reader.read(own).info["priority"].item() for reader, own in zip(readers, ids, strict=True)] == [5, 7]


def test_other_kinds_of_batch(manager, buffer):
    fill(buffer)
    reader = buffer.reader()
    bodies = to_tensors(recipes.combine([reader.sample(3), reader.sample(3)], by="list"))
    assert [body.shape for body in bodies["x"]] == [(3,), (3,)]
    assert bodies.info["hits"].shape == bodies.ids.shape == (3, 2)
    by_policy = to_tensors(recipes.Independent({"red": reader}).sample(5), "meta")
    assert (by_policy["red"].size, by_policy["red"].weights.device.type) == (5, "meta")


def test_recurrent_episodes_keep_their_layout_and_lengths(manager):
    buffer = episodes.create(manager)
    batch = recipes.RecurrentReader(buffer).read(recipes.RecurrentWriter(buffer).extend(episodes.episodes([4, 2])))
    tensors = to_tensors(batch)
    assert tensors["team"]["obs"].tolist() == batch["team"]["obs"].tolist()
    assert (tensors.lengths.tolist(), tensors.size, tensors.info["hits"].tolist()) == ([4, 2], 2, [0, 0])
    assert tensors.to("meta").lengths.is_meta


def test_a_copy_rule_sees_tensors_as_they_are_stored(manager):
    ring, pool = (manager.create(name, {"value": sr.Field("float32")}, capacity=9) for name in ("ring", "pool"))
    rule = recipes.Copy("p", pool, where=lambda row: np.isin(row["value"], [np.float32(0.1)]))
    values = torch.tensor([[0.1], [0.2]], dtype=torch.float64, requires_grad=True)
    with recipes.Routing({"p": ring}, copies=[rule]) as routing:
        routing.add(value=values[0])
        routing.extend(value=values)
    assert sr.Inspector(pool).rows()["value"].tolist() == [np.float32(0.1)] * 2


def test_a_recorder_takes_tensors_that_have_a_gradient(manager):
    env, weight = gym.make("CartPole-v1"), torch.ones(1, requires_grad=True)
    buffer = manager.create("b", fields(env) | {"value": sr.Field("float32")}, capacity=9, episodic=True)
    with record(env, buffer, extras=lambda _: {"value": 2 * weight}) as recorder:
        recorder.reset(seed=0)
        recorder.step(0)
    assert sr.Inspector(buffer).rows()["value"].tolist() == [2]
