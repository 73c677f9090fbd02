"""Sampling, add and extend on full buffers, beside plain numpy and the peers: scripts/benchmark.sh rows"""

import argparse
import contextlib
import dataclasses
import gc
import sys

from benchmarks import peers
from benchmarks.checking import check_filled, check_jobs, draw
from benchmarks.contenders import Maker, ours, ours_uniform, plain_numpy
from benchmarks.options import parse, racing_parser
from benchmarks.results import BASELINE, OURS, PeerLog, Result, print_results
from benchmarks.timing import race
from benchmarks.workloads import WORKLOADS, Workload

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
    peers: PeerLog = dataclasses.field(default_factory=PeerLog)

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
        self.peers.print_heading(self.rounds)
        print_results("Prioritized replay (numpy has no priorities)", self.prioritized)
        print_results("Uniform sampling", self.uniform)
        print(*self.peers.absences(), sep="\n", flush=True)

    def _works(self, entry: Entry, workload: Workload) -> bool:
        with self.peers.trying(entry.name, entry.package, workload.name):
            check_jobs(entry.make, workload, prioritized=entry.prioritized)
            return True
        return False


def run(arguments: argparse.Namespace) -> list[Result]:
    entries = [entry for entry in ENTRIES if not (arguments.no_peers and entry.package)]
    benchmark = Benchmark(entries, rounds=3, turn=0.01) if arguments.quick else Benchmark(entries, rounds=9, turn=0.06)
    for name in arguments.workloads:
        capacity = WORKLOADS[name].capacity // (20 if arguments.quick else 1)
        print(f"Measuring {name}, {capacity:,} rows", file=sys.stderr)
        benchmark.measure(dataclasses.replace(WORKLOADS[name], capacity=capacity))
        gc.collect()  # some peers' buffers are in reference cycles, and the next workload needs the memory
    benchmark.report()
    return benchmark.prioritized


def main() -> None:
    parser = racing_parser(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    run(parse(parser))


if __name__ == "__main__":
    main()
