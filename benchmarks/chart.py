"""The results as a picture: a panel for each workload and job, with a bar for each contender."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from benchmarks.results import BASELINE, OURS, Result, contenders_in
from benchmarks.timing import figure

_COLOURS = {OURS: "#d95f02", BASELINE: "#b8b8b8"}
_PEER_COLOUR = "#5b84b1"
_COLUMNS = 3


def _panel(axes: Axes, result: Result, names: list[str]) -> None:
    times = result.times
    colours = [_COLOURS.get(name, _PEER_COLOUR) for name in times]
    bars = axes.barh([names.index(name) for name in times], list(times.values()), color=colours)
    axes.bar_label(bars, [figure(time) for time in times.values()], padding=3, fontsize=8)
    axes.set_title(f"{result.job}\n{result.workload}", loc="left", fontsize=9)
    axes.set_xlim(0, 1.3 * max(times.values()))  # room for the longest bar's figure
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_xticks([])
    axes.set_yticks(range(len(names)), names, fontsize=9)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _section(part: SubFigure, title: str, results: list[Result]) -> None:
    names = contenders_in(results)
    grid = part.subplots(-(-len(results) // _COLUMNS), _COLUMNS, sharey=True)
    for axes, result in zip(grid.flat, results, strict=True):
        _panel(axes, result, names)
    part.suptitle(title, fontweight="bold", fontsize=11)


def draw(agents: list[Result], flat: list[Result], caption: str, path: Path) -> None:
    jobs = list(dict.fromkeys(result.job for result in flat))
    sections = {
        "The calls that agents make; draws include the update of their priorities": agents,
        "Flat rows of ready-made arrays": sorted(flat, key=lambda result: jobs.index(result.job)),
    }
    heights = [0.4 + len(each) / _COLUMNS * (0.5 + 0.17 * len(contenders_in(each))) for each in sections.values()]
    picture = Figure(figsize=(9, 0.8 + sum(heights)), layout="constrained")
    for part, (title, results) in zip(picture.subfigures(2, height_ratios=heights), sections.items(), strict=True):
        _section(part, title, results)
    picture.suptitle(f"Microseconds a call; shorter is better. {BASELINE} and Stable-Baselines3 have no priorities.")
    picture.supxlabel(f"Each panel has its own scale.\n{caption}", fontsize=8, color="#555555")
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.savefig(path, dpi=100)
