"""The results as a picture: a panel for each workload and job, with a bar for each contender."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results import BASELINE, OURS, Result, contenders_in
from benchmarks.timing import figure

_COLOURS = {OURS: "#d95f02", BASELINE: "#b8b8b8"}
_PEER_COLOUR = "#5b84b1"


def _panel(axes: Axes, result: Result, names: list[str]) -> None:
    times = result.times
    colours = [_COLOURS.get(name, _PEER_COLOUR) for name in times]
    bars = axes.barh([names.index(name) for name in times], list(times.values()), color=colours)
    axes.bar_label(bars, [figure(time) for time in times.values()], padding=3, fontsize=8)
    axes.set_title(f"{result.job}, {result.workload}", loc="left", fontsize=10)
    axes.set_xlim(0, 1.25 * max(times.values()))  # room for the longest bar's figure
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_xticks([])
    axes.set_yticks(range(len(names)), names, fontsize=9)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results: list[Result], caption: str, path: Path) -> None:
    workloads = list(dict.fromkeys(result.workload for result in results))
    jobs = list(dict.fromkeys(result.job for result in results))
    names = contenders_in(results)
    picture = Figure(figsize=(9, 0.7 + len(jobs) * (0.4 + 0.22 * len(names))), layout="constrained")
    grid = picture.subplots(len(jobs), len(workloads), sharey=True, squeeze=False)
    for result in results:
        _panel(grid[jobs.index(result.job), workloads.index(result.workload)], result, names)
    picture.suptitle(f"Microseconds a call; shorter is better. {BASELINE} has no priorities and is not shared.")
    picture.supxlabel(f"Each panel has its own scale. {caption}", fontsize=8, color="#555555")
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.savefig(path, dpi=100)
