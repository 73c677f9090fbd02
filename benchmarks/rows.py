"""Sampling, add and extend on full buffers, beside plain numpy and cpprb: python -m benchmarks.rows"""

import argparse
import contextlib

from benchmarks.contenders import CONTENDERS
from benchmarks.timing import figure, machine, print_table, race
from benchmarks.workloads import WORKLOADS, Workload


def measure(workload: Workload, names: list[str]) -> dict[str, dict[str, float]]:
    """Microseconds a call, by job and contender."""
    with contextlib.ExitStack() as stack:
        jobs = {}
        for name in names:
            contender = CONTENDERS[name](workload, stack)
            contender.fill(workload)
            jobs[name] = contender.jobs(workload)
        times = {job: race({name: jobs[name][job] for name in names}) for job in ("cycle", "add", "extend")}
        for name in names:
            workload.check(jobs[name]["cycle"]())
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--no-peers", action="store_true", help="only shm_replay and numpy")
    arguments = parser.parse_args()
    names = list(CONTENDERS)[: 2 if arguments.no_peers else None]
    rows = [
        [workload, job, *map(figure, times.values()), f"{times['shm_replay'] / times['numpy']:.2f}"]
        for workload in arguments.workloads
        for job, times in measure(WORKLOADS[workload], names).items()
    ]
    print(f"Microseconds a call. {machine()}\n")
    print_table(["workload", "job", *names, "shm_replay / numpy"], rows)


if __name__ == "__main__":
    main()
