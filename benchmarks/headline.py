"""The calls that agents make, then flat rows, and the chart of both: scripts/benchmark.sh"""

import argparse
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import rows
from benchmarks.agents import racing
from benchmarks.agents.jobs import JOBS
from benchmarks.options import parse, racing_parser
from benchmarks.processor import choose_kernels
from benchmarks.results import Result
from benchmarks.timing import machine
from benchmarks.workloads import WORKLOADS

CHART = Path(__file__).resolve().parents[1] / "docs" / "performance.png"


def _apart(run: Callable[[argparse.Namespace], list[Result]], arguments: argparse.Namespace) -> list[Result]:
    """In a process of its own, so that neither part inherits the other's memory or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=choose_kernels) as pool:
        return pool.submit(run, arguments).result()


def main() -> None:
    parser = racing_parser(__doc__)
    parser.add_argument("--chart", type=Path, help="by default docs/performance.png, unless another option is given")
    parser.set_defaults(jobs=list(JOBS), workloads=list(WORKLOADS))
    arguments = parse(parser)
    agents, flat = _apart(racing.run, arguments), _apart(rows.run, arguments)
    if path := arguments.chart or (None if arguments.quick or arguments.no_peers or arguments.avx2 else CHART):
        from benchmarks import chart  # matplotlib is needed for nothing else

        chart.draw(agents, flat, machine(), path)
        print(f"Wrote {path}", file=sys.stderr)


if __name__ == "__main__":
    main()
