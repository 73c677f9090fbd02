"""The benchmark's check of the data: a buffer must not win by skipping work."""

import dataclasses

import numpy as np
import pytest

from benchmarks.checking import check_jobs
from benchmarks.contenders import ours, ours_uniform, plain_numpy
from benchmarks.results import Result
from benchmarks.rows import ENTRIES, Benchmark, Entry
from benchmarks.workloads import WORKLOADS

SMALL = dataclasses.replace(WORKLOADS["small"], capacity=1500)


def spoiled(change):
    """The numpy baseline, with each batch passed through `change`."""

    def make(workload, stack):
        right = plain_numpy(workload, stack)
        return dataclasses.replace(right, cycle=lambda priorities: change(right.cycle(priorities)))

    return make


def picking(places):
    return spoiled(lambda batch: {name: values[places] for name, values in batch.items()})


def mixing_up(name):
    return spoiled(lambda batch: batch | {name: np.roll(batch[name], 1, axis=0)})


def losing_adds(workload, stack):
    return dataclasses.replace(plain_numpy(workload, stack), add=lambda **row: None)


@pytest.mark.parametrize(("make", "prioritized"), [(ours, True), (ours_uniform, False), (plain_numpy, False)])
def test_right_buffers_pass(make, prioritized):
    check_jobs(make, SMALL, prioritized=prioritized)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        *((mixing_up(name), f"^{name} is not what was stored") for name in ("obs", "next_obs", "reward", "done")),
        (picking(slice(10)), "has 10 rows"),
        (picking(np.zeros(256, int)), "do not cover"),
        (losing_adds, "add did not"),
    ],
)
def test_wrong_buffers_fail(make, problem):
    with pytest.raises(AssertionError, match=problem):
        check_jobs(make, SMALL, prioritized=False)


def test_ignoring_priorities_fails():
    with pytest.raises(AssertionError, match="priorities"):
        check_jobs(plain_numpy, SMALL, prioritized=True)


def test_a_wrong_peer_is_listed_and_not_timed(capsys):
    entries = [entry for entry in ENTRIES if not entry.package]
    benchmark = Benchmark([*entries, Entry("careless", mixing_up("obs"), package="careless")], rounds=1, turn=0.001)
    benchmark.measure(SMALL)
    benchmark.report()
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "careless" in line)
    assert line == "- careless did not run (small): AssertionError: obs is not what was stored"


def test_the_cells_that_we_lose_are_flagged():
    result = Result("small", "add", {"shm_replay": 2.0, "numpy": 3.0, "peer": 1.0})
    assert [result.cell(name) for name in result.times] == ["2.00", "3.00", "**1.00**"]
