"""Flags each call that costs over 4 times more than its output explains: python -m benchmarks.cliffs

Every call runs at each size and episode length, fresh and after the drawable rows' priorities have fallen to 1e-4,
while another process adds 10,000 steps a second. Its mean processor time is compared with its own in the first case,
scaled up by the steps that it returned, or by the rows or the episode's length if the docs state it to be linear.
That is the raw ratio. The judged ratio also allows, for each step of a batch, what a random row costs numpy more at
that size. The warm-up takes a third of a turn, or up to 0.5 µs for each stored row while the ratio is over 4.
"""

import argparse
import logging
import re
import sys
from collections.abc import Iterator, Sequence

from benchmarks.cliffs.calls import CALLS
from benchmarks.cliffs.exempt import linear_in
from benchmarks.cliffs.judging import LIMIT, Verdict, judge, miss_seconds
from benchmarks.cliffs.stage import Call
from benchmarks.timing import figure, machine, print_table

HEAD = ["call", "linear in", "first case, µs", "worst case", "µs", "raw ratio", "ratio", "warm-up, s", "slowest, ms"]


def line(shown: Verdict, first: Verdict, all_cases: Sequence[Verdict]) -> list[str]:
    """The warm-up and the slowest call are the longest in any of `all_cases`."""
    start = [shown.call.name, linear_in(shown.call.name) or ""]
    costs = [verdict.cost for verdict in all_cases if verdict.cost]
    if not shown.cost:
        return [*start, "", str(shown.case), f"**{shown.error}**", "", "", "", ""]
    ratio = f"**{figure(shown.ratio)}**" if shown.flagged else figure(shown.ratio)
    times = [figure(first.cost.seconds * 1e6), str(shown.case), figure(shown.cost.seconds * 1e6)]
    longest = [max(cost.warm_up for cost in costs), max(cost.slowest for cost in costs) * 1e3]
    return [*start, *times, figure(shown.raw), ratio, *map(figure, longest)]


def main(arguments: Sequence[str] | None = None, calls: Sequence[Call] = CALLS) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", default="", metavar="REGEX", help="only those whose name has a match")
    parser.add_argument("--rows", nargs="+", type=lambda text: int(float(text)), default=[100_000, 10_000_000])
    parser.add_argument("--lengths", nargs="+", type=int, default=[100, 27_000], help="of episodes")
    parser.add_argument("--turn", type=float, default=0.09, help="seconds for which a call is measured in a case")
    parser.add_argument("--every-case", action="store_true", help="print every case, and not only a call's worst")
    options = parser.parse_args(arguments)
    if not (chosen := [call for call in calls if re.search(options.calls, call.name)]):
        parser.error(f"no call matches {options.calls!r}. They are: {'; '.join(call.name for call in calls)}")
    if min(options.rows) < 3.5 * max(options.lengths):
        parser.error("the fewest rows must be at least 3.5 times the longest episode.")

    misses = miss_seconds(sorted(options.rows), options.turn)
    allowed = ", ".join(f"{seconds * 1e9:.1f} ns at {rows:,} rows" for rows, seconds in misses.items())
    print(f"{machine()}\nAllowed for cache misses, for each step of a batch: {allowed}.\n", flush=True)
    flagged: list[str] = []

    def lines() -> Iterator[list[str]]:
        for cases in judge(chosen, misses, sorted(options.lengths), options.turn):
            worst = max(cases, key=lambda verdict: (verdict.flagged, verdict.ratio))
            flagged.extend([worst.call.name] * worst.flagged)
            yield from (
                (line(each, cases[0], [each]) for each in cases)
                if options.every_case
                else [line(worst, cases[0], cases)]
            )

    print_table(HEAD, lines())
    print(f"{len(flagged)} of {len(chosen)} calls cost over {LIMIT} times what is explained.", *flagged, sep="\n- ")
    return int(bool(flagged))


if __name__ == "__main__":
    logging.getLogger("shm_replay").setLevel(logging.ERROR)  # an export warns of the live writer
    sys.exit(main())
