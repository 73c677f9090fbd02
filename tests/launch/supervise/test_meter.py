"""Rates from the buffers' counters."""

import pytest

import shm_replay as sr
from shm_replay.launch.supervise.meter import Meter


@pytest.mark.parametrize("whole_run", [False, True])
def test_steps_from_before_a_resume_count_in_totals_but_not_in_rates(manager, whole_run):
    with manager.create("main", {"x": sr.Field("int64")}, capacity=10).writer() as writer:
        writer.extend(x=[1, 2, 3])
    [buffer] = Meter(manager.name, ["main"]).read(whole_run=whole_run).buffers
    assert (buffer.steps, buffer.steps_per_second) == (3, 0)
