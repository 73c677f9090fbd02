"""What the tests of debugging readers share."""

import contextlib
import mmap

import numpy as np
from click.testing import CliRunner

import shm_replay as sr
from shm_replay.cli import main


def call(*arguments, status=0, env=None):
    result = CliRunner().invoke(main, [str(each) for each in arguments], env={"COLUMNS": None, **(env or {})})
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exc_info
    assert result.exit_code == status, result.output
    return result


def kinds(buffer, level=None, *, watch=0):
    return {each["kind"] for each in sr.Inspector(buffer).check(watch=watch) if level in (None, each["level"])}


@contextlib.contextmanager
def memory_of(buffer):
    with open(f"/dev/shm/{buffer._identity.segment}", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        yield memory


FIELDS = {"obs": sr.Field("float32", 3, next=True), "action": sr.Field("int64"), "reward": sr.Field("float32")}


def steps(count, *, length=20, seed=0):
    """Healthy episodes of this length."""
    rng = np.random.default_rng(seed)
    obs = rng.normal(size=(count + 1, 3)).astype("float32")
    return {
        "obs": obs[:-1].copy(),
        "next_obs": obs[1:].copy(),
        "action": rng.integers(4, size=count),
        "reward": rng.normal(size=count),
        "terminated": np.arange(count) % length == length - 1,
        "truncated": np.zeros(count, bool),
    }


def filled(manager, rows=None, *, name="b", capacity=2000, priority=None):
    buffer = manager.create(name, FIELDS, capacity=capacity, priority=sr.Prioritized(), episodic=True)
    with buffer.writer() as writer:
        return buffer, writer.extend(**(rows or steps(400)), priority=priority)
