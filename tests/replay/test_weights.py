import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shm_replay as sr
from tests.processes import PATIENCE


def test_the_newest_version_and_its_age(manager):
    weights = manager.create_weights("policy")
    sampler = sr.attach_weights(weights.address)
    assert (sampler.latest(), sampler.version) == (None, 0)
    for value in range(1, 8):
        before = time.monotonic()
        assert weights.publish({"w": np.full((2, 3), value, "float16"), "head": {"b": value}}) == value
    snapshot = sampler.latest()
    assert 0 < snapshot.age <= time.monotonic() - before
    assert (snapshot.version, sampler.version, list(snapshot)) == (7, 7, ["w", "head"])
    assert snapshot["w"].dtype == np.float16
    assert snapshot["w"].tolist() == [[7] * 3] * 2
    assert snapshot["head"]["b"] == 7
    assert sampler.latest(newer_than=7) is None
    with pytest.raises(sr.Timeout, match="after 7"):
        sampler.wait(newer_than=7, timeout=0.01)


def test_a_refused_version_leaves_the_last(manager):
    weights = manager.create_weights("policy", example={"w": np.zeros(3)})
    assert weights.latest() is None
    weights.publish({"w": np.ones(3)})
    for arrays, said in [({"w": np.ones(4)}, r"\(3,\), but publish"), ({"v": np.ones(3)}, "names"), ([1], "mapping")]:
        with pytest.raises(sr.InvalidInput, match=said):
            weights.publish(arrays)
    assert weights.version == 1


def test_weights_too_large_are_refused_and_smaller_ones_still_fit(manager):
    weights = manager.create_weights("policy", publishers=64)
    with pytest.raises(sr.NoSpace, match="bytes"):
        weights.publish({"w": np.broadcast_to(np.uint8(0), (2**34 - 8,))})
    assert weights.publish({"w": [1.0]}) == 1


def publish_until_killed(line, weights, start):
    for value in range(start, 2**62, 2):
        weights.publish({"a": np.full(20_000, value), "b": np.full(3, value)})


def test_samplers_see_only_whole_versions_whatever_happens_to_publishers(manager, children):
    weights = manager.create_weights("policy", publishers=2)
    newest = 0
    for _ in range(5):
        publishers = [children.start(publish_until_killed, weights, start) for start in (0, 1)]
        for turn in range(100):
            snapshot = weights.wait(newer_than=newest, timeout=PATIENCE)
            assert set(snapshot["a"][::97]) == {snapshot["a"][-1]} == set(snapshot["b"])
            newest = snapshot.version
            if turn == 50:
                publishers[0].stop()
        for publisher in publishers:
            publisher.kill()
        assert weights.latest().version >= newest


def wait_for_weights(line, weights):
    line.send()
    with pytest.raises(sr.Closed, match="manager"):
        weights.wait(timeout=PATIENCE)


def test_waiting_ends_with_the_manager(manager, children):
    child = children.start(wait_for_weights, manager.create_weights("policy"), method="spawn")
    child.receive()
    manager.close()
    child.result()


@pytest.mark.slow
def test_a_model_of_100_000_arrays_with_long_names_is_published_saved_and_loaded(manager, tmp_path):
    names = [f"layers.{number}.".ljust(1000 if number < 3000 else 0, "w") for number in range(100_000)]
    weights = manager.create_weights("w")
    weights.publish({name: np.full(2, number, "i4") for number, name in enumerate(names)})
    with ThreadPoolExecutor(1) as pool:  # whose stack may be small
        pool.submit(weights.publish, {name: np.full(2, -number, "i4") for number, name in enumerate(names)}).result()
    manager.save(tmp_path / "run.npz")
    with sr.Manager() as other:
        for snapshot in (weights.latest(), other.load_weights("w", tmp_path / "run.npz").latest()):
            assert list(snapshot) == names
            assert np.array_equal(np.stack(list(snapshot.values()))[:, 1], -np.arange(100_000))
    with pytest.raises(sr.InvalidInput, match="these differ") as refusal:
        weights.publish({"other": np.zeros(1)})
    assert len(str(refusal.value)) < 1000


@pytest.mark.slow
def test_more_arrays_or_a_longer_name_are_refused(manager):
    weights, array = manager.create_weights("w"), np.zeros(1)
    with pytest.raises(sr.InvalidInput, match="at most 100,000 arrays"):
        weights.publish(dict.fromkeys(map(str, range(100_001)), array))
    with pytest.raises(sr.InvalidInput, match="1,000 characters"):
        weights.publish({"w" * 1001: array})
