"""Sampling, add and extend on full buffers, beside plain numpy and the peers: scripts/benchmark.sh"""

import argparse
import contextlib
import dataclasses
import gc
import sys
from importlib import metadata
from pathlib import Path

from benchmarks import peers
from benchmarks.checking import check_filled, check_jobs, draw
from benchmarks.contenders import Maker, ours, ours_uniform, plain_numpy
from benchmarks.results import BASELINE, OURS, Result, print_results
from benchmarks.timing import machine, race
from benchmarks.workloads import WORKLOADS, Workload

CHART = Path(__file__).resolve().parents[1] / "docs" / "performance.png"
OURS_UNIFORM = f"{OURS} uniform"


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    make: Maker
    prioritized: bool = True
    package: str | None = None  # a peer's


ENTRIES = (
    Entry(OURS, ours),
    Entry(OURS_UNIFORM, ours_uniform, prioritized=False),
    Entry(BASELINE, plain_numpy, prioritized=False),
    Entry("cpprb", peers.cpprb, package="cpprb"),
    Entry("cpprb MP", peers.cpprb_mp, package="cpprb"),
    Entry("Tianshou", peers.tianshou, package="tianshou"),
    Entry("TorchRL", peers.torchrl, package="torchrl"),
    Entry("Stable-Baselines3", peers.stable_baselines, prioritized=False, package="stable-baselines3"),
)


@dataclasses.dataclass
class Benchmark:
    entries: list[Entry]
    rounds: int
    turn: float
    prioritized: list[Result] = dataclasses.field(default_factory=list)
    uniform: list[Result] = dataclasses.field(default_factory=list)
    left_out: dict[tuple[str, str], list[str]] = dataclasses.field(default_factory=dict)  # (peer, reason): workloads
    packages: set[str] = dataclasses.field(default_factory=set)  # of the peers that ran

    def measure(self, workload: Workload) -> None:
        with contextlib.ExitStack() as stack:
            contenders = {}
            for entry in filter(lambda entry: self._works(entry, workload), self.entries):
                contenders[entry] = contender = entry.make(workload, stack)
                contender.fill(workload)
                check_filled(contender, workload)
            jobs = {entry.name: contender.jobs(workload) for entry, contender in contenders.items()}

            def times(job: str, names: list[str]) -> dict[str, float]:
                return race({name: jobs[name][job] for name in names}, rounds=self.rounds, turn=self.turn)

            # Sampling comes first: the writes leave the same few rows everywhere.
            uniform = times("cycle", [entry.name for entry in contenders if not entry.prioritized])
            self.uniform.append(Result(workload.name, "sample", {OURS: uniform.pop(OURS_UNIFORM), **uniform}))
            names = [entry.name for entry in contenders if entry.prioritized or entry.name == BASELINE]
            self.prioritized += [Result(workload.name, job, times(job, names)) for job in ("cycle", "add", "extend")]
            for contender in contenders.values():
                draw(contender, workload)

    def report(self) -> None:
        versions = ", ".join(f"{package} {metadata.version(package)}" for package in sorted(self.packages))
        print(f"{machine()}. Peers: {versions or 'none'}. Medians of {self.rounds} interleaved rounds.\n")
        print_results("Prioritized replay (numpy has no priorities)", self.prioritized)
        print_results("Uniform sampling", self.uniform)
        for (name, reason), workloads in self.left_out.items():
            print(f"- {name} did not run ({', '.join(workloads)}): {reason}")

    def _works(self, entry: Entry, workload: Workload) -> bool:
        try:
            check_jobs(entry.make, workload, prioritized=entry.prioritized)
        except Exception as error:
            if entry.package is None:
                raise
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            self.left_out.setdefault((entry.name, reason), []).append(workload.name)
            return False
        if entry.package:
            self.packages.add(entry.package)
        return True


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--no-peers", action="store_true", help="only shm_replay and numpy")
    parser.add_argument("--quick", action="store_true", help="to try it: a twentieth of the rows, and short rounds")
    parser.add_argument("--chart", type=Path, help="by default docs/performance.png, unless the run is cut down")
    arguments = parser.parse_args()
    if not (arguments.chart or arguments.quick or arguments.no_peers) and set(arguments.workloads) == set(WORKLOADS):
        arguments.chart = CHART
    return arguments


def main() -> None:
    arguments = parse_arguments()
    entries = [entry for entry in ENTRIES if not (arguments.no_peers and entry.package)]
    benchmark = Benchmark(entries, rounds=3, turn=0.01) if arguments.quick else Benchmark(entries, rounds=9, turn=0.06)
    for name in arguments.workloads:
        capacity = WORKLOADS[name].capacity // (20 if arguments.quick else 1)
        print(f"Measuring {name}, {capacity:,} rows", file=sys.stderr)
        benchmark.measure(dataclasses.replace(WORKLOADS[name], capacity=capacity))
        gc.collect()  # some peers' buffers are in reference cycles, and the next workload needs the memory
    benchmark.report()
    if arguments.chart:
        from benchmarks import chart  # matplotlib is needed for nothing else

        chart.draw(benchmark.prioritized, machine(), arguments.chart)
        print(f"Wrote {arguments.chart}", file=sys.stderr)


if __name__ == "__main__":
    main()
