"""The figures of a race as a table, in which the cells that we lose stand out."""

from dataclasses import dataclass

from benchmarks.timing import figure, print_table

OURS, BASELINE = "shm_replay", "numpy"


@dataclass(frozen=True)
class Result:
    workload: str
    job: str
    times: dict[str, float]  # microseconds a call, by contender

    def cell(self, name: str) -> str:
        if name not in self.times:
            return "n/a"
        time = self.times[name]
        return f"**{figure(time)}**" if time < self.times[OURS] else figure(time)

    def ratios(self) -> list[str]:
        peers = [time for name, time in self.times.items() if name not in (OURS, BASELINE)]
        ours = self.times[OURS]
        return [f"{ours / self.times[BASELINE]:.2f}", f"{min(peers) / ours:.2f}" if peers else "n/a"]


def contenders_in(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.times))


def print_results(title: str, results: list[Result]) -> None:
    names = contenders_in(results)
    print(f"{title}, in microseconds a call. Bold is faster than {OURS}.\n")
    print_table(
        ["workload", "job", *names, f"{OURS} / {BASELINE}", f"fastest peer / {OURS}"],
        ([result.workload, result.job, *map(result.cell, names), *result.ratios()] for result in results),
    )
