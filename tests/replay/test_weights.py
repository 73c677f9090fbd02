import time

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
