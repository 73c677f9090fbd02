"""The figures of a race as a table, in which the cells that we lose stand out."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata

from benchmarks.timing import figure, machine, print_table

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


@dataclass
class PeerLog:
    """Which peers ran, and why the others did not."""

    packages: set[str] = field(default_factory=set)
    left_out: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # (peer, reason): where

    @contextlib.contextmanager
    def trying(self, name: str, package: str | None, where: str) -> Iterator[None]:
        """A peer's failure is noted. That of a side without a package, ours or the baseline, is raised."""
        try:
            yield
        except Exception as error:
            if package is None:
                raise
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            self.left_out.setdefault((name, reason), []).append(where)
        else:
            if package:
                self.packages.add(package)

    def print_heading(self, rounds: int) -> None:
        versions = ", ".join(f"{package} {metadata.version(package)}" for package in sorted(self.packages))
        print(f"{machine()}. Peers: {versions or 'none'}. Medians of {rounds} interleaved rounds.\n")

    def absences(self) -> list[str]:
        return [f"- {name} did not run ({', '.join(where)}): {why}" for (name, why), where in self.left_out.items()]


def contenders_in(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.times))


def print_results(title: str, results: list[Result]) -> None:
    names = contenders_in(results)
    print(f"{title}, in microseconds a call. Bold is faster than {OURS}.\n")
    print_table(
        ["workload", "job", *names, f"{OURS} / {BASELINE}", f"fastest peer / {OURS}"],
        ([result.workload, result.job, *map(result.cell, names), *result.ratios()] for result in results),
    )
