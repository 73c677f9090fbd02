"""Kill and stop samplers, learners, editors and inspectors at random, and report any harm. See docs/guarantees.md.

Run it with the Python that shm_replay is installed in: .venv/bin/python scripts/soak.py
"""

import faulthandler
import statistics
import sys
import time
from pathlib import Path

import click

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for the tests' self-checking rows

from soaking.director import Director, Report
from soaking.queueing import Queue, QueueDirector
from soaking.workers import Arena

import shm_replay as sr

COUNT = click.IntRange(0)
SECONDS = click.FloatRange(0)


def show(report: Report, seconds: float) -> None:
    lines = {name.replace("_", " "): f"{value:,}" for name, value in vars(report).items() if isinstance(value, int)}
    if report.recoveries:
        lines["median recovery"] = f"{statistics.median(report.recoveries):.3f} s"
        lines["longest recovery"] = f"{max(report.recoveries):.3f} s"
    for name, value in {**lines, "time": f"{seconds:.0f} s"}.items():
        click.echo(f"{name:<18}{value:>16}")
    if report.halted:
        click.echo(f"halted: {report.halted}")


def lost_by_opening_again(manager: sr.Manager, folder: str) -> int:
    before = sr.Inspector(folder).rows(fields="number")
    manager.remove("soak")
    view = sr.Inspector(manager.open("soak", folder))
    has_damage = any(finding["level"] == "damage" for finding in view.check(watch=0))
    return before.size - (0 if has_damage else view.rows(ids=before.ids, fields="number").size)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--kills", type=COUNT, default=1000, help="Kills of samplers and inspectors.")
@click.option("--stops", type=COUNT, default=200, help="Stops of samplers and inspectors.")
@click.option("--learner-kills", type=COUNT, default=1000, help="Kills of learners and editors.")
@click.option("--learner-stops", type=COUNT, default=100, help="Stops of learners and editors.")
@click.option("--queue", is_flag=True, help="Soak a queue of values of any length, with two consumers.")
@click.option("--folder", help="Keep the buffer in this new folder, and at the end open that again.")
@click.option("--capacity", type=click.IntRange(64), help="Rows in the buffer.  [default: a million; 256 in a queue]")
@click.option("--width", type=click.IntRange(1), default=2, help="The int64 values in an observation.")
@click.option("--episodic/--flat", default=True, help="Write episodes and draw n-step windows, or single rows.")
@click.option("--seconds", type=SECONDS, default=1800, help="Fail if the faults take longer than this.")
@click.option("--patience", type=SECONDS, default=10, help="Seconds without progress that count as a hang.")
@click.option("--max-recovery", type=SECONDS, default=1, help="Fail if a recovery takes more seconds than this.")
@click.option("--seed", default=0, help="For the order of faults and the choice of victims.")
def main(
    queue: bool,
    folder: str | None,
    capacity: int | None,
    width: int,
    episodic: bool,
    seconds: float,
    patience: float,
    max_recovery: float,
    seed: int,
    **faults: int,
) -> None:
    started = time.monotonic()
    # Should this process itself hang in the core, no Python code would run to end it.
    faulthandler.dump_traceback_later(seconds + 10 * patience + 60, exit=True)
    with sr.Manager() as manager:
        if queue:
            director: Director = QueueDirector(Queue.create(manager, capacity or 256, folder), patience, seed)
        else:
            director = Director(Arena.create(manager, capacity or 1_000_000, width, episodic, folder), patience, seed)
        report = director.run(dict(sorted(faults.items())), seconds)
        if folder:
            report.lost_rows += lost_by_opening_again(manager, folder)
    faulthandler.cancel_dump_traceback_later()
    show(report, time.monotonic() - started)
    sys.exit(0 if report.is_clean(max_recovery) else 1)


if __name__ == "__main__":
    main()
