"""The Prefetcher and ReplayDataset."""

import copy
import functools
import gc
import itertools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import shm_replay as sr
from shm_replay import recipes
from shm_replay.integrations.torch import ModuleWeights, Prefetcher, ReplayDataset, TensorBatch, _prefetcher, to_tensors
from tests.integrations.torch_rows import DEVICES, FIELDS, ROWS, assert_whole, create, fill, needs_gpu
from tests.processes import PATIENCE, eventually
from tests.recipes import episodes
from tests.recipes.sources import NESTINGS, Own, assert_written_back, numbered


@pytest.fixture
def buffer(manager):
    return create(manager)


def sampled(buffer):
    return sr.Inspector(buffer.address).stats()["sampled"]


def prefetching_threads():
    return [thread for thread in threading.enumerate() if thread.name == "shm_replay prefetcher"]


# Prefetching


@pytest.mark.parametrize("device", DEVICES)
def test_prefetched_batches_are_the_readers_and_stay_whole(buffer, device):
    ids = fill(buffer)
    with Prefetcher(buffer.reader(seed=3), 32, device=device, timeout=PATIENCE) as batches:
        kept = list(itertools.islice(batches, 50))
    plain = buffer.reader(seed=3)
    for batch in kept:
        assert batch["x"].device.type == batch.weights.device.type == device
        assert batch.ids.tolist() == plain.sample(32).ids.tolist()
        assert_whole(batch, ids)


@needs_gpu
def test_device_memory_is_not_reused_under_the_learners_pending_kernels(buffer):
    fill(buffer)
    same = []
    with Prefetcher(buffer.reader(), 256, device="cuda", timeout=PATIENCE) as batches:
        for batch in itertools.islice(batches, 50):
            torch.cuda._sleep(20_000_000)  # the kernels below run long after the batch is dropped
            same.append((batch["obs/pixels"] == batch["x"][:, None, None]).all())
    assert torch.stack(same).all()


def test_it_draws_ahead_while_the_learner_is_busy_but_no_further(buffer):
    fill(buffer)
    with Prefetcher(buffer.reader(), 10, ahead=3, timeout=PATIENCE) as batches:
        eventually(lambda: sampled(buffer) >= 30)
        next(batches)
        eventually(lambda: sampled(buffer) >= 40)
    assert sampled(buffer) == 40
    with pytest.raises(sr.Closed, match="is closed"):
        next(batches)


def test_beta_follows_its_schedule_and_the_transform_is_applied(buffer):
    reader = buffer.reader()
    reader.update_priorities(fill(buffer, 2), [1, 4])
    schedule = sr.LinearSchedule(0, 1, 2)
    with Prefetcher(reader, 64, beta=schedule, transform=recipes.scale_frames, timeout=PATIENCE) as batches:
        drawn = list(itertools.islice(batches, 4))
    assert [batch.weights.min().item() for batch in drawn] == pytest.approx([1, 0.5, 0.25, 0.25])
    assert drawn[0]["obs/pixels"].max().item() == pytest.approx(1 / 255)


def test_a_transform_that_returns_a_plain_dict_keeps_the_ids(buffer):
    ids, pair = fill(buffer), namedtuple("pair", "x double")

    def transform(batch):
        return {"both": pair(batch["x"], 2 * batch["x"])}

    with Prefetcher(buffer.reader(), 8, device="cpu", transform=transform, timeout=PATIENCE) as batches:
        batch = next(batches)
    assert list(batch) == ["both"]
    assert (batch.ids.tolist(), batch.weights.tolist()) == (ids[batch["both"].double // 2].tolist(), [1] * 8)


def test_an_interrupt_that_drops_a_batch_does_not_stall_it(buffer):
    fill(buffer)
    with Prefetcher(buffer.reader(), 4, ahead=1, timeout=PATIENCE) as batches:
        batches._thread._ready.get(timeout=PATIENCE)  # all that next() has done when Ctrl-C comes at the worst time
        assert next(batches).size == 4


@pytest.mark.parametrize("mixed", [False, True])
def test_each_batch_is_gathered_into_blocks_of_its_own_that_were_asked_for_as_pinned(buffer, monkeypatch, mixed):
    ids, blocks, empty = fill(buffer), [], torch.empty

    def unpinned(*arguments, pin_memory=False, **keywords):
        block = empty(*arguments, **keywords)
        blocks.extend([block] * pin_memory)
        return block

    monkeypatch.setattr(torch, "empty", unpinned)
    monkeypatch.setattr(_prefetcher, "_needs_pinning", lambda _: True)
    source = recipes.Mixture([buffer.reader(), buffer.reader()]) if mixed else buffer.reader()
    with Prefetcher(source, 16, timeout=PATIENCE) as prefetcher:
        batches = [next(prefetcher) for _ in range(5)]
    for batch in batches:
        assert_whole(batch, ids)
    places = {batch[name].data_ptr() for batch in batches for name in ("x", "obs/pixels", "obs/pair/0", "obs/pair/1")}
    assert len(places) == 5 * 4
    assert places <= {block.data_ptr() for block in blocks}


def test_a_source_that_cannot_fill_pinned_memory_is_not_asked_to(buffer, monkeypatch):
    class Older(recipes.Mixture):
        def sample(self, batch_size, *, beta=0.4, timeout=None):
            return super().sample(batch_size, beta=beta, timeout=timeout)

    ids = fill(buffer)
    monkeypatch.setattr(_prefetcher, "_needs_pinning", lambda _: True)
    for source in (Older([buffer.reader()]), recipes.MixIn(buffer.reader()), Own(buffer.reader())):
        with Prefetcher(source, 16, timeout=PATIENCE) as prefetcher:
            assert_whole(next(prefetcher), ids)


@needs_gpu
def test_batches_for_a_gpu_are_pinned_as_they_are_drawn(buffer):
    def check(batch):
        assert torch.from_numpy(batch["obs/pixels"]).is_pinned()
        return batch

    ids = fill(buffer)
    with Prefetcher(buffer.reader(), 16, device="cuda", transform=check, timeout=PATIENCE) as prefetcher:
        assert_whole(next(prefetcher), ids)


def test_dropping_it_does_not_wait_for_a_transform(buffer):
    fill(buffer)
    lock, entered = threading.Lock(), threading.Event()

    def transform(batch):
        entered.set()
        with lock:
            return batch

    with lock:  # as when the garbage collector runs under a lock
        batches = Prefetcher(buffer.reader(), 4, transform=transform)
        assert entered.wait(PATIENCE)
        del batches
    eventually(lambda: not prefetching_threads())


def test_a_forked_child_does_not_get_the_parents_batches(buffer, children):
    fill(buffer)

    def ask(_):
        with pytest.raises(sr.Closed, match="does not cross a fork"):
            next(batches)

    with Prefetcher(buffer.reader(), 4) as batches:
        eventually(lambda: sampled(buffer) == 8)
        children.start(ask).result()


def test_a_timeout_says_what_for_and_loses_nothing(manager):
    buffer = manager.create("b", FIELDS, capacity=1000, min_size=100)
    with Prefetcher(buffer.reader(), 4, timeout=0) as batches:

        def outcome():
            try:
                return next(batches)
            except sr.Timeout as timeout:
                return str(timeout)

        eventually(lambda: "min_size: 0 of 100" in outcome())
        fill(buffer)
        eventually(lambda: isinstance(outcome(), TensorBatch))


def test_a_waiting_thread_does_not_hold_up_priority_updates(manager):
    limit = sr.RateLimit(samples_per_insert=1, tolerance=8)
    buffer = manager.create("b", FIELDS, capacity=1000, priority=sr.Prioritized(), rate_limit=limit)
    fill(buffer, 1)
    reader = buffer.reader()
    with Prefetcher(reader, 8, timeout=PATIENCE) as batches:
        batch = next(batches)
        eventually(lambda: "rate limit" in batches._thread.awaited())
        assert reader.update_priorities(batch.ids, torch.ones(8), timeout=PATIENCE) == 8


def test_the_threads_error_is_raised_after_the_batches_before_it(buffer):
    fill(buffer)
    divisors = iter([1, 1, 0])
    batches = Prefetcher(buffer.reader(), 4, beta=lambda _: 1 / next(divisors), ahead=8, timeout=PATIENCE)
    assert [next(batches).size, next(batches).size] == [4, 4]
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            next(batches)
    gone = weakref.ref(batches)
    del batches
    gc.collect()
    assert gone() is None


def test_closing_the_run_ends_the_wait():
    with sr.Manager() as manager:
        batches = Prefetcher(manager.create("b", FIELDS, capacity=10).reader(), 4, timeout=PATIENCE)
    with pytest.raises(sr.Closed):
        next(batches)


@pytest.mark.parametrize("rows", [0, ROWS], ids=["waiting for rows", "waiting for room"])
def test_dropping_it_stops_the_thread(buffer, rows):
    fill(buffer, rows)
    reader = buffer.reader()
    batches = Prefetcher(reader, 4)
    assert prefetching_threads()
    del batches
    eventually(lambda: not prefetching_threads())
    assert not reader.closed


def test_a_program_can_exit_without_closing_it():
    program = """
import shm_replay as sr
from shm_replay.integrations.gymnasium import fields, record
from shm_replay.integrations.torch import Prefetcher
buffer = sr.Manager().create("b", {"x": sr.Field("uint8", 100_000)}, capacity=10)
waiting = Prefetcher(buffer.reader(), 4)
buffer.writer().add(x=[0] * 100_000)
busy = Prefetcher(buffer.reader(), 64, ahead=50)
print(next(busy).size)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "64\n", "")


# The dataset


def drawn_ids(loader, count):
    return [tuple(batch.ids.tolist()) for batch in itertools.islice(loader, count)]


@pytest.mark.filterwarnings("ignore:.*fork.*:Warning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True},
        pytest.param({"num_workers": 2, "pin_memory": True}, marks=needs_gpu),
    ],
    ids=["no workers", "fork", "spawn", "pinned"],
)
def test_workers_and_passes_draw_different_streams(buffer, options):
    ids = fill(buffer)
    timeout = PATIENCE if options else 0
    loader = DataLoader(ReplayDataset(buffer, 16, seed=1), batch_size=None, timeout=timeout, **options)
    drawn = drawn_ids(loader, 6) + drawn_ids(loader, 6)
    assert len(set(drawn)) == 12
    batch = next(iter(loader))
    assert_whole(batch, ids)
    assert batch.weights.tolist() == batch.info["priority"].tolist() == [1] * 16
    assert buffer.reader().update_priorities(batch.ids, batch.weights) == 16


@pytest.mark.filterwarnings("ignore:.*fork.*:Warning")
def test_a_seed_repeats_the_streams_and_beta_counts_all_workers_batches(buffer):
    buffer.reader().update_priorities(fill(buffer, 2), [1, 4])

    def loader(seed):
        dataset = ReplayDataset(buffer, 64, seed=seed, beta=sr.LinearSchedule(0, 1, 2), fields=["x"])
        return DataLoader(dataset, batch_size=None, num_workers=2, timeout=PATIENCE, multiprocessing_context="fork")

    assert drawn_ids(loader(1), 4) == drawn_ids(loader(1), 4) != drawn_ids(loader(2), 4)
    drawn = list(itertools.islice(loader(1), 4))
    assert [batch.weights.min().item() for batch in drawn] == pytest.approx([1, 0.5, 0.25, 0.25])
    assert list(drawn[0]) == ["x"]


def _train_as_rank(_, rank, store, buffer, weights):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    module = nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
    if rank == 0:
        ModuleWeights(weights, module).publish()
    torch.distributed.barrier()
    return drawn_ids(ReplayDataset(buffer, 16, seed=1), 2), module.module.weight.tolist()


def test_distributed_ranks_draw_different_streams_and_publish_the_plain_module(manager, buffer, children, tmp_path):
    fill(buffer)
    weights = manager.create_weights("w")
    ranks = [children.start(_train_as_rank, n, tmp_path / "store", buffer, weights, method="spawn") for n in (0, 1)]
    (first, weight), (second, _) = (rank.result() for rank in ranks)
    assert len({*first, *second}) == 4
    plain = nn.Linear(2, 1)
    assert ModuleWeights(weights, plain).pull()
    assert plain.weight.tolist() == weight


def test_mistakes_are_refused_with_the_remedy(buffer):
    fill(buffer)
    with pytest.raises(sr.InvalidInput, match='no field "y"'):
        ReplayDataset(buffer, 4, fields=["y"])
    with pytest.raises(sr.InvalidInput, match="takes a Buffer"):
        ReplayDataset(buffer.address, 4)
    with pytest.raises(sr.InvalidInput, match=r"buffer\.reader\(\)"):
        Prefetcher(buffer, 4)
    with pytest.raises(sr.InvalidInput, match="batch_size"):
        Prefetcher(buffer.reader(), 0)
    with pytest.raises(sr.InvalidInput, match="batch_size=None"):
        next(iter(DataLoader(ReplayDataset(buffer, 4))))


# Any source


@pytest.fixture
def three(manager):
    return [numbered(manager, number) for number in range(3)]


def nested(buffers, nesting="three deep", seed=None):
    return NESTINGS[nesting](*(buffer.reader(seed=seed) for buffer in buffers))


def forked(dataset, workers=2):
    return DataLoader(dataset, batch_size=None, num_workers=workers, timeout=PATIENCE, multiprocessing_context="fork")


def assert_parts_add_up(batch):
    if hasattr(batch, "parts"):
        assert all(type(part) is TensorBatch for part in batch.parts)
        assert torch.equal(torch.cat([part["x"] for part in batch.parts]), batch["x"])
        assert torch.equal(torch.cat([part.ids for part in batch.parts]), batch.ids)
        for part in batch.parts:
            assert_parts_add_up(part)


def test_tensors_keep_their_parts(three):
    source = nested(three)
    drawn = source.sample(12)
    tensors = to_tensors(drawn)
    assert tensors.parts[1].parts[0]["x"].data_ptr() == drawn.parts[1].parts[0]["x"].ctypes.data
    for batch in (tensors.to("cpu"), tensors.copy(), copy.deepcopy(tensors), pickle.loads(pickle.dumps(tensors))):
        assert [part.size for part in batch.parts[0].parts] == [3, 3]
        assert_parts_add_up(batch)
        assert_written_back(source, batch, batch["x"], three)
    for moved in (tensors.to("meta"), to_tensors(drawn, "meta")):
        fresh = moved.parts[1].parts[0]
        assert (fresh["x"].is_meta, fresh.weights.is_meta, fresh.ids.is_cpu) == (True, True, True)
    assert not hasattr(to_tensors(three[0].reader().sample(1)), "parts")
    with pytest.raises(sr.InvalidInput, match="/b1"):
        three[0].reader().update_priorities(tensors, 5)


@pytest.mark.parametrize("nesting", NESTINGS)
def test_any_source_is_prefetched_and_takes_the_transformed_batch_back(three, nesting):
    source = nested(three, nesting)
    with Prefetcher(source, 12, device="cpu", transform=lambda batch: {"x": batch["x"]}, timeout=PATIENCE) as batches:
        batch = next(batches)
    assert_parts_add_up(batch)
    assert_written_back(source, batch, batch["x"], three)


def test_mixed_recurrent_episodes_keep_their_lengths(manager):
    buffer = episodes.create(manager, priority=sr.Prioritized())
    recipes.RecurrentWriter(buffer).extend(episodes.episodes([4, 2]))
    source = recipes.MixIn(recipes.RecurrentReader(buffer), replay_ratio=0.5)
    batch = next(iter(DataLoader(ReplayDataset(source, 4, seed=0), batch_size=None)))
    assert batch.lengths[:2].tolist() == batch.parts[0].lengths.tolist() == [4, 2]
    assert source.update_priorities(batch, batch.lengths) == 4


@pytest.mark.filterwarnings("ignore:.*fork.*:Warning")
@pytest.mark.parametrize(
    "given",
    [
        lambda buffers: nested(buffers, "own throughout", seed=0),
        lambda buffers: lambda: nested(buffers, "own throughout"),
        lambda buffers: lambda number: nested(buffers, "own throughout", number),
    ],
    ids=["ready", "function", "function of a seed"],
)
def test_workers_draw_their_own_streams_from_any_source(three, given):
    drawn = list(itertools.islice(forked(ReplayDataset(given(three), 24)), 4))
    assert len({tuple(batch.parts[1].ids.tolist()) for batch in drawn}) == 4
    fresh = torch.cat([batch.parts[0].parts[0].parts[0]["x"] for batch in drawn]).tolist()
    assert len(set(fresh)) == len(fresh) >= 8
    assert_parts_add_up(drawn[0])
    assert_written_back(nested(three, "own throughout"), drawn[0], drawn[0]["x"], three)


@pytest.mark.filterwarnings("ignore:.*fork.*:Warning")
def test_a_seed_repeats_a_sources_streams(three):
    def mixture():
        return recipes.Mixture([recipes.MixIn(three[0].reader(), replay_ratio=1), three[1].reader()])

    ready = mixture()
    first, again = (drawn_ids(forked(ReplayDataset(given, 9, seed=1)), 4) for given in (ready, mixture))
    assert first == again
    assert len(set(first)) == 4
    for given in (ready, functools.partial(nested, three, "mixture")):
        one, same, other = (drawn_ids(ReplayDataset(given, 9, seed=seed), 2) for seed in (1, 1, 2))
        assert one == same != other


@pytest.mark.filterwarnings("ignore:.*fork.*:Warning")
def test_workers_draw_apart_from_a_source_that_has_a_seed_of_its_own(manager, three):
    agents = {"red_0": "red"}
    buffer = manager.create("all", recipes.Lockstep.fields({"red": {"x": sr.Field("int64")}}, agents), capacity=64)
    lockstep = recipes.Lockstep(buffer, agents, seed=0)
    lockstep.extend({"red_0": {"x": np.arange(64)}})
    for given in (lockstep, lambda: three[0].reader(seed=0)):
        assert len(set(drawn_ids(forked(ReplayDataset(given, 16)), 4))) == 4


@pytest.mark.filterwarnings("ignore:.*fork.*:Warning")
def test_rows_that_a_mix_in_holds_go_to_no_worker(manager):
    buffer = numbered(manager, 0, rows=4, min_size=8)
    mix = recipes.MixIn(buffer.reader(), replay_ratio=0.5)
    with pytest.raises(sr.Timeout):
        mix.sample(8, timeout=0)
    buffer.writer().extend(x=np.arange(4, 200))
    drawn = itertools.islice(forked(ReplayDataset(mix, 8, seed=0)), 2)
    assert min(batch.parts[0]["x"].min() for batch in drawn) >= 4
    assert mix.sample(8, timeout=0).parts[0]["x"].tolist() == [0, 1, 2, 3]


def test_a_dataset_of_a_source_says_what_it_cannot_do(three):
    reader = three[0].reader()
    for refused, message in [
        (lambda: pickle.dumps(ReplayDataset(reader, 4)), "a function that makes it"),
        (lambda: ReplayDataset(reader, 4, sr.Transitions()), '"window", which only a Buffer takes'),
        (lambda: ReplayDataset(three[0].reader, 4, uniform=True), '"uniform", which only a Buffer takes'),
        (lambda: ReplayDataset(recipes.Mixture([Own(reader)]), 4, seed=0), "makes the source from a seed"),
        (lambda: next(iter(ReplayDataset(lambda: three[0], 4))), "must return a source"),
    ]:
        with pytest.raises(sr.InvalidInput, match=message):
            refused()
