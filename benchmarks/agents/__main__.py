"""The calls that agents make, beside plain numpy and each peer's own way: scripts/benchmark.sh agents"""

from benchmarks.agents.jobs import JOBS
from benchmarks.agents.racing import run
from benchmarks.options import parse, racing_parser


def main() -> None:
    parser = racing_parser(__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    run(parse(parser))


if __name__ == "__main__":
    main()
