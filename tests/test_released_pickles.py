"""What version 0.1.0 pickled must load, whole, for ever. Never make these files again."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.datasets import Description
from shm_replay.recipes import Combined, Mixture, RecurrentBatch, combine
from tests.rows import EXACT, X


def load(name):
    return pickle.loads((Path(__file__).with_name("fixtures") / f"{name}_0.1.0.pkl").read_bytes())


def plain(node):
    if isinstance(node, Mapping):
        return {name: plain(child) for name, child in node.items()}
    return [plain(child) for child in node] if isinstance(node, list) else node.tolist()


def facts_of(batch):
    """Each batch was pickled beside these, as that version gave them."""
    names = [name for name in ("ids", "weights", "info", "source", "lengths") if hasattr(batch, name)]
    return {"arrays": plain(batch), "size": batch.size} | {name: plain(getattr(batch, name)) for name in names}


@pytest.fixture(params=["values", "tensors"])
def batches(request):
    return load("values")["batches"] if request.param == "values" else load("tensors")


def test_batches_are_whole_and_pickle_again(batches):
    for batch, facts in batches.values():
        assert facts_of(batch) == facts_of(pickle.loads(pickle.dumps(batch))) == facts


def test_they_know_no_buffer_so_their_ids_are_used(manager, batches):
    readers = []
    for name in "ab":
        buffer = manager.create(name, X, capacity=8, priority=EXACT)
        buffer.writer().extend(x=[1, 2])
        readers.append(buffer.reader())
    (rows, _), (mixed, _) = batches["rows"], batches["mixture"]
    assert readers[0].update_priorities(rows, [7, 8]) == 2
    assert readers[0].read(rows.ids).info["priority"].tolist() == [7, 8]
    assert Mixture(readers).update_priorities(mixed, mixed.source + 20) == 8
    drawn = [reader.read(mixed.ids[mixed.source == place]) for place, reader in enumerate(readers)]
    assert [set(each.info["priority"]) for each in drawn] == [{20}, {21}]


def test_they_keep_their_kind_and_layout():
    batches = {name: batch for name, (batch, _) in load("values")["batches"].items()}
    assert [type(batches[name]) for name in ("rows", "mix_in", "recurrent")] == [sr.Batch, Combined, RecurrentBatch]
    assert [part["x"].tolist() for part in batches["features"].parts] == [[1, 2], [10, 20]]
    assert combine([batches["episodes"]] * 2)["obs"].tolist() == [[1, 5, 1, 5], [2, 0, 2, 0]]
    twice = combine([batches["recurrent"]] * 2)
    assert (twice["team"]["obs"].shape, twice.lengths.tolist()) == ((2, 3, 4, 1), [1, 2, 1, 2])


def test_settings_results_and_errors():
    loaded = load("values")
    assert loaded["values"] == {
        "field": sr.Field("uint8", (2, 3), next=True, pad=1, compress="lz4"),
        "prioritized": sr.Prioritized(alpha=0.5, epsilon=0.25, default="stored", starts="episode"),
        "rate_limit": sr.RateLimit(samples_per_insert=2, tolerance=64),
        "transitions": sr.Transitions(3, gamma=0.5, hindsight=sr.Hindsight(np.subtract, strategy="final", share=0.5)),
        "sequences": sr.Sequences(4, burn_in=2, first_only="obs"),
        "episodes": sr.Episodes(concatenate=True),
        "neighbours": sr.Neighbours(2, side="before"),
        "schedule": sr.LinearSchedule(0, 1, 4),
        "saved": sr.Saved(steps=1, overwritten=2, bytes=3),
        "description": Description(fields=X, capacity=2, priority=EXACT, episodic=False, steps=2),
    }
    snapshot = loaded["snapshot"]
    assert (type(snapshot), snapshot.version, plain(snapshot)) == (sr.Snapshot, 1, {"w": [0, 1, 2]})
    assert isinstance(snapshot.age, float)
    assert [type(error) for error in loaded["errors"]] == [getattr(sr, str(error)) for error in loaded["errors"]]


def test_a_batch_that_had_passed_through_jax():
    batch = load("from_jax")
    assert (batch["x"].tolist(), batch.weights.tolist(), hasattr(batch, "ids")) == ([2, 4], [2, 2], False)
