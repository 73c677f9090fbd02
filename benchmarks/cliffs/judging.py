"""Each call's cost in each case, beside what its output explains."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks.cliffs.exempt import linear_in
from benchmarks.cliffs.measuring import Cost, gather_seconds, measure, time_limit
from benchmarks.cliffs.setups import Case, Setup
from benchmarks.cliffs.stage import Call, Stage, staged

LIMIT = 4
WARM_UP_SECONDS_A_ROW = 0.5e-6
GIVE_UP_SECONDS, GIVE_UP_SECONDS_A_ROW = 20, 5e-6


class Verdict(NamedTuple):
    call: Call
    case: Case
    cost: Cost | None
    raw: float = 1.0  # its cost, over what its output explains
    ratio: float = 1.0  # over what its output and cache misses explain
    error: str = ""

    @property
    def flagged(self) -> bool:
        return bool(self.error) or self.ratio > LIMIT


def _ratio(first: Verdict, case: Case, cost: Cost, miss: float = 0.0) -> float:
    """A cost over what the same call's in the first case explains. miss: seconds for each step that was gathered."""
    growth = [1.0, cost.steps / max(first.cost.steps, 1)]
    if axis := linear_in(first.call.name):
        growth.append(getattr(case, axis) / getattr(first.case, axis))
    return cost.seconds / (first.cost.seconds * max(growth) + miss * cost.steps * cost.gathered)


def miss_seconds(sizes: Sequence[int], turn: float) -> dict[int, float]:
    """How much longer a random row takes to copy at each size than at the first."""
    seconds = {rows: gather_seconds(rows, turn) for rows in sizes}
    return {rows: max(each - seconds[sizes[0]], 0) for rows, each in seconds.items()}


def _judge(call: Call, stage: Stage, first: Verdict | None, miss: float, turn: float) -> Verdict:
    case = stage.case

    def acceptable(cost: Cost) -> bool:
        return not first or _ratio(first, case, cost, miss) <= LIMIT

    try:
        with stage.handles, time_limit(GIVE_UP_SECONDS + GIVE_UP_SECONDS_A_ROW * case.rows):
            cost = measure(call.make(stage), turn, acceptable, case.rows * WARM_UP_SECONDS_A_ROW)
    except TimeoutError as error:
        return Verdict(call, case, None, error=str(error))
    if not first:
        return Verdict(call, case, cost)
    return Verdict(call, case, cost, _ratio(first, case, cost), _ratio(first, case, cost, miss))


def _stages(setup: Setup, sizes: Sequence[int], lengths: Sequence[int]) -> Iterator[Stage]:
    for rows in sizes:
        for length in lengths if setup.episodic else lengths[:1]:
            with staged(setup, Case(rows, length), sizes[0]) as stage:
                yield stage
                if setup.falls and "priority" in setup.options:
                    stage.fall()
                    yield stage


def judge(
    calls: Sequence[Call], misses: Mapping[int, float], lengths: Sequence[int], turn: float
) -> Iterator[list[Verdict]]:
    """Each call's verdicts, at the sizes in `misses`. The first is the yardstick, and an error is the last."""
    for setup in dict.fromkeys(call.setup for call in calls):
        verdicts: dict[Call, list[Verdict]] = {call: [] for call in calls if call.setup is setup}
        with contextlib.closing(_stages(setup, list(misses), lengths)) as stages:
            for stage in stages:
                for call, earlier in verdicts.items():
                    if not (earlier and earlier[-1].error):
                        earlier.append(
                            _judge(call, stage, earlier[0] if earlier else None, misses[stage.case.rows], turn)
                        )
        yield from verdicts.values()
