"""Publishers and readers of weights, killed and stopped at every step."""

import contextlib

import numpy as np
import pytest

import shm_replay as sr
from tests.faults.victim import SystemCalls, Victim, named, places, trace
from tests.processes import PATIENCE, Children

pytestmark = pytest.mark.slow

PUBLISHERS = 2
SLOTS = PUBLISHERS + 2


def arrays(value):
    return {"w": np.full((8, 8), value), "b": np.full(8, value)}


def value_of(snapshot):
    (value,) = np.unique(np.concatenate([snapshot["w"].ravel(), snapshot["b"]]))
    return value


def publish(sr, address):
    weights = sr.attach_weights(address)
    yield
    for value in (100, 101):
        yield weights.publish(arrays(value), timeout=PATIENCE), value


def read(sr, address):
    weights = sr.attach_weights(address)
    yield
    snapshot = weights.latest()
    yield snapshot.version, value_of(snapshot)


@contextlib.contextmanager
def published(versions):
    with sr.Manager() as manager, Children() as children:
        weights = manager.create_weights("w", publishers=PUBLISHERS)
        yield weights, children, {weights.publish(arrays(value)): value for value in range(versions)}


def check_latest(weights, known):
    """It is whole, and no older than any publish that has returned."""
    snapshot = weights.latest()
    if snapshot is None:
        assert not known
    else:
        assert snapshot.version >= max(known, default=1)
        assert value_of(snapshot) in ([known[snapshot.version]] if snapshot.version in known else [100, 101])


def lap(weights, known):
    versions = []
    for value in range(200, 200 + SLOTS + 1):
        versions.append(weights.publish(arrays(value), timeout=PATIENCE))
        known[versions[-1]] = value
        check_latest(weights, known)
    return versions


@pytest.mark.parametrize("how", ["kill", "stop"])
@pytest.mark.parametrize("script", [publish, read])
def test_the_newest_whole_version_stays(script, how):
    with published(SLOTS) as (weights, children, _):
        passes = trace(children, script, weights.address)
    for place in places(passes, first=2):
        with named(*place), published(SLOTS) as (weights, children, known):
            victim = Victim(children, how, place, script, weights.address)
            known.update(victim.reports)
            check_latest(weights, known)
            if how == "stop":
                lap(weights, known)
                for version, value in victim.finish():
                    assert known.setdefault(version, value) == value
                check_latest(weights, known)
            lap(weights, known)
            assert (np.diff(lap(weights, known)) == 1).all(), "a slot is passed over"


@pytest.mark.parametrize("has_dead_reader", [False, True])
def test_a_slow_reader_is_not_outrun_for_ever(has_dead_reader):
    with published(1) as (weights, children, known):
        if has_dead_reader:  # whose pin makes the slow one lose its first copy
            Victim(children, "kill", ("gather", 1), read, weights.address)
        wanted = weights.publish(arrays(7))
        victim = Victim(children, "stop", ("gather", 1), read, weights.address)
        for value in range(200, 220):
            known[newest := weights.publish(arrays(value))] = value
        assert victim.finish() == [(newest, 219) if has_dead_reader else (wanted, 7)]
        assert (np.diff(lap(weights, known)) == 1).all(), "the pin was not given back"


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_the_first_publish_which_lays_out_the_memory(how):
    with published(0) as (weights, children, _):
        passes = trace(children, publish, weights.address, among=SystemCalls)
    assert passes["after-posix_fallocate"]
    for place in places(passes, first=3):
        with named(*place), published(0) as (weights, children, known):
            victim = Victim(children, how, place, publish, weights.address, among=SystemCalls)
            check_latest(weights, known)
            if how == "stop":
                try:
                    known[weights.publish(arrays(1), timeout=0)] = 1
                except sr.Timeout as timeout:
                    assert "lay out the first version" in str(timeout)  # noqa: PT017
                known.update(victim.finish())
                check_latest(weights, known)
            lap(weights, known)
