"""Buffers and checks that many tests share."""

import os

import numpy as np
from scipy import stats

import shm_replay as sr

X = {"x": sr.Field("int64")}
STEP = {"obs": sr.Field("int64", next=True), "action": sr.Field("int64"), "reward": sr.Field("float32")}
EXACT = sr.Prioritized(alpha=1, epsilon=0)


def files_of(run):
    return [name for name in os.listdir("/dev/shm") if f".{run}:" in f"{name}:"]


def assert_frequencies(drawn, shares):
    """`drawn` are indexes into `shares`. A right sampler fails this once in a billion."""
    shares = np.asarray(shares, float)
    counts = np.bincount(np.ravel(drawn), minlength=len(shares))
    assert len(counts) == len(shares)
    assert not counts[shares == 0].any()
    expected = shares[shares > 0] / shares.sum() * counts.sum()
    assert len(expected) == 1 or stats.chisquare(counts[shares > 0], expected).pvalue > 1e-9, (counts, expected)


def play(writer, observations, *, rewards=None, end="terminated", **extra):
    """One episode through these observations. Each action is its observation's negative."""
    observations = np.asarray(observations)
    steps = len(observations) - 1
    last = np.arange(steps) == steps - 1
    return writer.extend(
        obs=observations[:-1],
        next_obs=observations[1:],
        action=-observations[:-1],
        reward=np.ones(steps) if rewards is None else rewards,
        terminated=last & (end == "terminated"),
        truncated=last & (end == "truncated"),
        **extra,
    )
