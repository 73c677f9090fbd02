"""The benchmarks' own checks: a buffer must not win by skipping work, nor a cliff go unnoticed."""

import contextlib
import dataclasses
import io
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks import disk, editing, long_episodes, rollouts, threads, waking
from benchmarks.agents import checks, with_numpy, with_shm_replay
from benchmarks.agents.jobs import JOBS
from benchmarks.agents.racing import SIDES, AgentsBenchmark, Side
from benchmarks.agents.ways import Recorder
from benchmarks.checking import check_jobs
from benchmarks.cliffs import __main__ as cliffs
from benchmarks.cliffs.calls import CALLS
from benchmarks.cliffs.exempt import LINEAR, UNRELATED
from benchmarks.cliffs.measuring import Steps
from benchmarks.cliffs.setups import prioritized
from benchmarks.cliffs.stage import Call
from benchmarks.contenders import ours, ours_uniform, plain_numpy
from benchmarks.processor import choose_kernels
from benchmarks.results import Result
from benchmarks.rows import ENTRIES, Benchmark, Entry
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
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


def run_module(*arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True, timeout=240).stdout


def test_the_headline_runs_without_peers_and_draws_its_chart(tmp_path):
    printed = run_module("benchmarks.headline", "--quick", "--no-peers", "--chart", tmp_path / "chart.png")
    timed = re.findall(r"^\| [^|]+ \| ([^|]+) \| \d.* \| n/a \|$", printed, re.M)
    assert timed == [job.name for job in JOBS.values()] + ["cycle", "add", "extend"] * 3 + ["sample"] * 3
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_avx512_can_be_turned_off():
    if choose_kernels() != "avx512":
        pytest.skip("this processor has no AVX-512")
    printed = run_module("benchmarks.agents", "--quick", "--no-peers", "--avx2", "--jobs", "transitions")
    assert re.search(r"family \d+, model \d+.* avx2 kernels, numpy up to (X86_V3|AVX2),", printed), printed


def test_a_missing_peer_is_listed_and_the_others_are_timed(capsys):
    benchmark = AgentsBenchmark([*SIDES[:2], Side("absent", "with_absent", "absent")], rounds=1, turn=0.001)
    benchmark.measure(JOBS["list"])
    benchmark.report()
    assert list(benchmark.results[0].times) == ["shm_replay", "numpy"]
    assert "- absent did not run (add a list and an int32): ModuleNotFoundError" in capsys.readouterr().out


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.mark.parametrize(
    ("job", "name"),
    [(job, name) for job in ("n-step", "sequences") for name in ("obs", "next_obs", "reward", "done")]
    + [("sequences", "mask")],
)
def test_windows_with_a_wrong_field_fail(job, name, stack):
    job = JOBS[job].shrunk(100)
    (right,) = with_shm_replay.drawers(job, stack).values()
    checks.check_draws(job, right)

    def unpack(batch):
        rows = right.unpack(batch)
        return rows | {name: np.roll(rows[name], 1, axis=0)}

    with pytest.raises(AssertionError, match=f"^{name} is not what was stored"):
        checks.check_draws(job, dataclasses.replace(right, unpack=unpack))


def test_windows_that_ignore_priorities_or_most_rows_fail(stack):
    job = JOBS["n-step"].shrunk(100)
    (uniform,) = with_numpy.drawers(job, stack).values()
    with pytest.raises(AssertionError, match="priorities"):
        checks.check_priorities(job, dataclasses.replace(uniform, prioritized=True))
    with pytest.raises(AssertionError, match="do not cover"):
        checks.check_draws(job, dataclasses.replace(uniform, unpack=lambda _: job.transitions(np.arange(job.size))))


def test_adds_and_steps_that_are_not_stored_fail(stack):
    job, recording = JOBS["nested"], JOBS["record"]
    losing = dataclasses.replace(with_numpy.adder(job.row(1), stack), add=lambda row: lambda: None)
    with pytest.raises(AssertionError, match="obs_a is not what was stored"):
        checks.check_adds(job, losing)
    right = with_shm_replay.recorder(recording, stack)
    with pytest.raises(AssertionError, match="next_obs is not what was stored"):
        checks.check_recording(
            recording, Recorder(right.step, lambda n: right.first(n) | {"next_obs": right.first(n)["obs"]})
        )


def test_threads_and_given_arrays_are_compared_on_every_kind_of_image():
    rows = threads.measure(20, rounds=1, turn=0.001)  # it raises if their batches differ
    assert [row[1] for row in rows] == ["256", "32"] * 3 + ["16"]


@pytest.mark.parametrize("name", waking.WAITS)
def test_every_sleeper_waits_and_is_woken(name):
    assert waking.measure(name, count=3, seconds=0.02)[0] == name  # it raises if a sleeper does not


def test_the_windows_of_long_episodes_pass_their_checks():
    rows = long_episodes.measure((10, 270), 1080, rounds=1, turn=0.001)
    assert [row[0] for row in rows] == list(long_episodes.WINDOWS)


def test_filters_and_writing_back_pass_their_checks():
    assert len(editing.measure(200, rounds=1, turn=0.001)) == 11  # it raises if a row is wrong
    assert len(editing.removing(1000)) == 2


def test_the_benchmark_of_rollouts_runs():
    assert len(rollouts.measure(100, rounds=2, turn=0.001)) == 5  # it raises if tokens are wrong or lost


def test_the_benchmarks_of_folders_and_jpeg_run(tmp_path):
    tables = [
        disk.batches(tmp_path, 300, 1, None),  # these raise if an image is wrong, or rows are lost
        disk.opening(tmp_path, 2000),
        disk.larger_than_memory(tmp_path, 2e7),
        disk.jpeg(next(disk.pieces(8))["camera"], 1),
    ]
    assert [len(rows) for _, rows in tables] == [3, 2, 1, 5]


def test_every_public_name_is_measured_for_cliffs_or_cannot_have_one():
    lines = (ROOT / "tests/public.txt").read_text()
    public = set(re.findall(r"^shm_replay\.(?:(?:recipes|datasets|launch|integrations)\.)?([\w.]+)", lines, re.M))
    measured = {name for call in CALLS for name in call.public.split()} - {"shm-replay"}
    unrelated = "|".join(pattern for patterns in UNRELATED.values() for pattern in patterns)
    assert measured <= public
    assert not {name for name in public - measured if not re.fullmatch(unrelated, name)}
    assert len({call.name for call in CALLS}) == len(CALLS)


def test_the_docs_list_the_calls_that_may_be_linear():
    section = (ROOT / "docs/performance.md").read_text().split("\n## Cliffs\n")[1].split("\n## ")[0]
    axes = {"An episode's length": "length", "The rows stored": "rows", "A full reservoir's rows": "reservoir"}
    listed = {
        axes[axis]: re.findall("`(.+?)`", cell) for axis, cell in re.findall(r"^\| (.+) \| (`.+) \|", section, re.M)
    }
    assert listed == LINEAR
    assert all(any(word in call.name for call in CALLS) for words in LINEAR.values() for word in words)


def run_cliffs(arguments, calls):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return cliffs.main([*arguments.split(), "--turn", "0.0001"], calls), printed.getvalue()


def test_every_call_of_the_cliffs_runs():
    _, printed = run_cliffs("--rows 4000 --lengths 100", CALLS)
    assert all(re.search(rf"^\| {re.escape(call.name)} \| \w* \| \d", printed, re.M) for call in CALLS), printed


def test_cliffs_are_flagged(monkeypatch):
    """These calls only move a clock of the test's own, so nothing depends on the machine's speed."""
    clock, setup = [0.0], prioritized()
    monkeypatch.setattr(time, "process_time", lambda: clock.append(clock.pop() + 1e-7) or clock[0])

    def costing(name, cost, steps=lambda case: 1, detail=""):
        def job(case):
            clock[0] += cost(case) * 1e-3
            return Steps(steps(case))

        return Call(name, detail, setup, lambda stage: lambda: job(stage.case))

    calls = [
        costing("steady", lambda case: 1),
        costing("explained", lambda case: case.rows / 1000, lambda case: case.rows),
        costing("linear", lambda case: case.length / 10, detail="hindsight with to_go"),
        costing("capacity", lambda case: case.rows / 1000),
        costing("length", lambda case: case.length / 10),
        costing("fallen", lambda case: 5 if case.fallen else 1),
        costing("squared", lambda case: (case.length / 10) ** 2, detail="hindsight with to_go"),
    ]
    status, printed = run_cliffs("--rows 1000 5000 --lengths 10 50", calls)
    assert (status, re.findall("^- (.*)", printed, re.M)) == (
        1,
        ["capacity", "length", "fallen", "squared, hindsight with to_go"],
    )
    assert run_cliffs("--rows 1000 5000 --lengths 10 50", calls[:3])[0] == 0
