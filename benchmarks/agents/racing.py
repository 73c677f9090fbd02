"""Each job on every side that can do it: checked, timed in turns, and checked again."""

import argparse
import contextlib
import functools
import gc
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np

from benchmarks.agents import checks
from benchmarks.agents.jobs import JOBS, Adding, Drawing, Recording, stepping_into
from benchmarks.agents.ways import Recorder
from benchmarks.contenders import Rows
from benchmarks.results import BASELINE, OURS, PeerLog, Result, print_results
from benchmarks.timing import Job, figure, race


@dataclass(frozen=True)
class Side:
    name: str
    module: str  # in this package; see ways.py
    package: str | None = None  # a peer's


SIDES = (
    Side(OURS, "with_shm_replay"),
    Side(BASELINE, "with_numpy"),
    Side("cpprb", "with_cpprb", "cpprb"),
    Side("Tianshou", "with_tianshou", "tianshou"),
    Side("TorchRL", "with_torchrl", "torchrl"),
    Side("Stable-Baselines3", "with_sb3", "stable-baselines3"),
    Side("flashbax", "with_flashbax", "flashbax"),
)


@dataclass(frozen=True)
class Runner:
    """A way that has passed its first check."""

    call: Job
    check_afterwards: Callable[[], None] = lambda: None


def _drawing(job: Drawing, side: ModuleType, stack: contextlib.ExitStack) -> dict[str, Runner]:
    priorities, runners = np.random.default_rng(0).random(job.size, np.float32) + 0.5, {}
    for way, drawer in side.drawers(job, stack).items():
        checks.check_draws(job, drawer)
        runners[way] = Runner(drawer.cycle(priorities), functools.partial(checks.check_priorities, job, drawer))
    return runners


def _adding(job: Adding, side: ModuleType, stack: contextlib.ExitStack) -> dict[str, Runner]:
    adder = side.adder(job.row(1), stack)
    checks.check_adds(job, adder)
    return {"add": Runner(adder.add(job.row(1)))}


def _recording(job: Recording, side: ModuleType, stack: contextlib.ExitStack) -> dict[str, Runner]:
    if hasattr(side, "recorder"):
        recorder = side.recorder(job, stack)
    else:
        examples: list[Rows] = []
        stepping_into(job.environment(), examples.append)()
        adder = side.adder(examples[0], stack)
        recorder = Recorder(stepping_into(job.environment(), lambda row: adder.add(row)()), adder.first)
    checks.check_recording(job, recorder)
    return {"step": Runner(recorder.step)}


_PREPARE = {Drawing: _drawing, Adding: _adding, Recording: _recording}


@dataclass
class AgentsBenchmark:
    sides: list[Side]
    rounds: int
    turn: float
    results: list[Result] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)  # the times of the sides that had several ways
    peers: PeerLog = field(default_factory=PeerLog)

    def measure(self, job: Drawing | Adding | Recording) -> None:
        with contextlib.ExitStack() as stack:
            runners: dict[Side, dict[str, Runner]] = {}
            for side in self.sides:
                with self.peers.trying(side.name, side.package, job.name):
                    module = importlib.import_module(f"benchmarks.agents.{side.module}")
                    runners[side] = _PREPARE[type(job)](job, module, stack)
            calls = {f"{side.name}: {way}": each.call for side in runners for way, each in runners[side].items()}
            times, best = race(calls, rounds=self.rounds, turn=self.turn), {}
            for side, ways in runners.items():
                with self.peers.trying(side.name, side.package, job.name):
                    for runner in ways.values():
                        runner.check_afterwards()
                    own = {way: times[f"{side.name}: {way}"] for way in ways}
                    if own:
                        best[side.name] = min(own.values())
                    if len(own) > 1:
                        listed = "; ".join(f"{way}, {figure(time)}" for way, time in own.items())
                        self.choices.append(f"- {side.name} has the faster of its ways for {job.name}: {listed}")
        self.results.append(Result(job.label, job.name, best))

    def report(self) -> None:
        self.peers.print_heading(self.rounds)
        print_results("The calls that agents make (numpy and Stable-Baselines3 have no priorities)", self.results)
        print(*self.choices, *self.peers.absences(), "", sep="\n", flush=True)


def run(arguments: argparse.Namespace) -> list[Result]:
    sides = [side for side in SIDES if not (arguments.no_peers and side.package)]
    benchmark = AgentsBenchmark(sides, *((3, 0.01) if arguments.quick else (9, 0.06)))
    for name in arguments.jobs:
        job = JOBS[name]
        print(f"Measuring {job.name}", file=sys.stderr)
        benchmark.measure(job.shrunk(20) if arguments.quick and isinstance(job, Drawing) else job)
        gc.collect()  # some peers' buffers are in reference cycles, and the next job needs the memory
    benchmark.report()
    return benchmark.results
