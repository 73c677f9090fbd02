"""What PyTorch does to the containers that it is given."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch.distributed.utils import _recursive_to
from torch.nn.parallel import scatter_gather
from torch.utils import _pytree as pytree
from torch.utils.data._utils.pin_memory import pin_memory

import shm_replay as sr
from shm_replay import recipes
from shm_replay.integrations.torch import TensorBatch, to_tensors
from tests.integrations.torch_rows import assert_whole, create, fill
from tests.recipes import episodes


@pytest.fixture
def reader(manager):
    buffer = create(manager)
    fill(buffer)
    return buffer.reader(seed=0)


@pytest.fixture(params=["plain", "mixed"])
def source(request, reader):
    return reader if request.param == "plain" else recipes.Mixture([reader, reader])


def test_a_tree_map_reaches_every_tensor_and_the_result_goes_back(source):
    batch = to_tensors(source.sample(8))
    copied = pytree.tree_map(torch.clone, batch)
    assert type(copied) is TensorBatch
    assert list(copied) == ["x", "obs"]
    assert_whole(copied, np.arange(200) + int(batch.ids[0] - batch["x"][0]))
    assert copied.weights is not batch.weights
    assert copied.weights.tolist() == batch.weights.tolist()
    assert source.update_priorities(copied, copied["x"] + 1.0) == 8
    assert copied.info["priority"].tolist() == [1] * 8
    assert pytree.tree_structure(to_tensors(source.sample(3))) == pytree.tree_structure(copied)
    paths = [pytree.keystr(path) for path, _ in pytree.tree_leaves_with_path(batch)]
    assert {"['obs']['pair'][1]", ".weights", ".ids"} <= set(paths)


def test_some_of_a_batchs_rows_update_only_their_own_priorities(reader):
    whole = to_tensors(reader.read(reader.ids()[:8]))
    part = pytree.tree_map(lambda tensor: tensor[2:5], whole)
    assert (part.size, reader.update_priorities(part, torch.full((3,), 7.0))) == (3, 3)
    assert reader.read(whole.ids).info["priority"].tolist() == [1, 1, 7, 7, 7, 1, 1, 1]
    with pytest.raises(AttributeError, match="have been rearranged"):
        _ = part.info


def test_rearranged_rows_never_update_another_buffer(manager):
    readers = []
    for name in "ab":
        each = manager.create(name, {"x": sr.Field("int64")}, capacity=9, priority=sr.Prioritized())
        each.writer().add(x=0)  # so that only `source` tells a row of one from a row of the other
        readers.append(each.reader())
    mixture = recipes.Mixture(readers)
    for rearrange in (lambda tensor: tensor.flip(0), lambda tensor: tensor[:4]):
        batch = pytree.tree_map(rearrange, to_tensors(mixture.sample(8)))
        with pytest.raises(sr.InvalidInput, match="rearranged"):
            mixture.update_priorities(batch, batch["x"] + 2)
    with pytest.raises(ValueError, match="mismatch"):
        pytree.tree_map(lambda *both: torch.cat(both), *(to_tensors(reader.sample(2)) for reader in readers))


def test_a_compiled_function_takes_every_batch_without_compiling_again(reader):
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    def loss(batch):
        return (batch.weights * batch["x"]).sum()

    for _ in range(3):
        batch = to_tensors(reader.sample(8, beta=0))
        assert loss(batch) == batch["x"].sum()
    assert len(graphs) == 1


def test_distributed_data_parallel_moves_the_weights_and_leaves_the_ids(source):
    batch = to_tensors(source.sample(8))
    [(moved,)] = _recursive_to((batch,), torch.device("meta"), False)
    assert (list(moved), moved["obs"]["pair"][1].is_meta, moved.weights.is_meta) == (["x", "obs"], True, True)
    assert moved.ids.tolist() == batch.ids.tolist()
    assert source.update_priorities(moved, torch.ones(8)) == 8
    assert [name for name, _ in batch.items()] == ["x", "obs"]


def test_a_recurrent_batch_keeps_its_lengths(manager):
    recurrent = episodes.create(manager)
    recipes.RecurrentWriter(recurrent).extend(episodes.episodes([3]))
    batch = to_tensors(recipes.RecurrentReader(recurrent).sample(2))
    assert pytree.tree_map(torch.clone, batch).lengths.tolist() == [3, 3]
    assert _recursive_to((batch,), torch.device("meta"), False)[0][0].lengths.is_meta


def test_data_parallel_splits_the_weights_and_ids_with_the_rows(reader, monkeypatch):
    if torch.cuda.device_count() < 2:  # only the copy to each device is replaced
        monkeypatch.setattr(scatter_gather.Scatter, "apply", lambda devices, _, dim, whole: whole.chunk(2, dim))
    batch = to_tensors(reader.sample(8))
    halves = [half for (half,) in scatter_gather.scatter((batch,), [0, 1])]
    for half, rows in zip(halves, (slice(4), slice(4, 8)), strict=True):
        assert (list(half), half.size, half.ids.device.type) == (["x", "obs"], 4, "cpu")
        assert half["x"].tolist() == batch["x"][rows].tolist()
        assert (half.ids.tolist(), half.weights.tolist()) == (batch.ids[rows].tolist(), batch.weights[rows].tolist())


def test_data_parallel_splits_only_the_fields_of_a_time_major_batch(manager, monkeypatch):
    monkeypatch.setattr(scatter_gather.Scatter, "apply", lambda devices, _, dim, whole: whole.chunk(2, dim))
    steps = manager.create("steps", {"x": sr.Field("int64")}, capacity=9, episodic=True)
    steps.writer().extend(x=range(6), terminated=np.arange(6) == 5, truncated=np.zeros(6))
    batch = to_tensors(steps.reader(sr.Sequences(3, time_major=True)).sample(4))
    for (half,) in scatter_gather.scatter((batch,), [0, 1], dim=1):
        assert (half["x"].shape, hasattr(half, "weights")) == ((3, 2), False)


def test_a_loader_pins_the_fields_and_the_weights(reader, monkeypatch):
    if not torch.cuda.is_available():  # shared memory is the one other kind that a tensor can be in
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor.clone().share_memory_())
        monkeypatch.setattr(torch.Tensor, "is_pinned", torch.Tensor.is_shared)
    batch = to_tensors(reader.sample(8))
    pinned = pin_memory(batch)
    assert all(tensor.is_pinned() for tensor in pytree.tree_leaves([dict(pinned), pinned.weights]))
    assert not batch.weights.is_pinned()
    assert pinned.ids.tolist() == batch.ids.tolist()


def test_a_tensordict_gives_fields_and_rows(manager):
    parts = {"obs": {"image": torch.rand(5, 2, 3), "step": torch.arange(5)}, "done": torch.arange(5) > 2}
    rows = TensorDict(parts, batch_size=[5])
    fields = sr.fields_like(rows[0])
    assert fields == {
        "obs": {"image": sr.Field(torch.float32, (2, 3)), "step": sr.Field(torch.int64)},
        "done": sr.Field(torch.bool),
    }
    buffer = manager.create("rows", fields, capacity=9)
    writer = buffer.writer()
    ids = [writer.add(rows[0]), *writer.extend(rows[1:])]
    assert (TensorDict(dict(to_tensors(buffer.reader().read(ids))), batch_size=[5]) == rows).all()


def test_a_torch_dtype_is_its_numpy_namesake_or_is_refused():
    assert [sr.Field(dtype).dtype for dtype in (torch.half, torch.uint8, torch.cfloat)] == ["f2", "u1", "c8"]
    assert sr.Field(torch.bfloat16) == sr.Field("bfloat16")
    with pytest.raises(sr.InvalidInput, match="cannot be a field's dtype"):
        sr.Field(torch.float8_e5m2)
