"""`shm-replay top`: a live view of a run's buffers and processes."""

import os
import time

import click

from shm_replay.cli.reports import json_option, write, write_json
from shm_replay.cli.screen import Screen, is_screen
from shm_replay.cli.top_page import page
from shm_replay.cli.wording import examples, output_width
from shm_replay.debug.monitor import Monitor, report_checkpoint
from shm_replay.debug.runs import Report, RunView, names_a_file, outline_all
from shm_replay.errors import Damaged, InvalidInput, NotFound, choices, quoted
from shm_replay.replay import options
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.shm.folder import holds_buffer

_FIRST_INTERVAL = 0.25  # so that a screen is not blank for long

_EXAMPLES = examples(
    "shm-replay top                         # the only live run",
    "shm-replay top cartpole/policy_0       # one buffer, and who uses it",
    "shm-replay top cartpole --once --json  # one report, for a script",
)


@click.command("top", epilog=_EXAMPLES)
@click.argument("source", metavar="[RUN[/BUFFER]|CHECKPOINT]", required=False)
@click.option("--interval", type=float, default=1.0, metavar="SECONDS", help="Between two reports.  [default: 1]")
@click.option("--once", is_flag=True, help="Print one report, with the rates over one interval.")
@json_option
def command(source: str | None, interval: float, once: bool, as_json: bool) -> None:
    """Watch a run's rates, priorities and processes.

    It goes on until the run ends or you press q. RUN may be left out if there is only one, or only one that is alive.
    The run is only read. A dead run or a CHECKPOINT file gives one report, with totals in place of rates.
    """
    interval = options.real(interval, "--interval", 0.01, 3600)
    source = _only_run() if source is None else source
    if names_a_file(source):
        if holds_buffer(source):
            raise InvalidInput(f"{source} is a buffer's folder, and top watches runs. Try `shm-replay ls` or `show`.")
        with Archive(source) as archive:
            _print(report_checkpoint(archive), as_json)
        return
    name, _, buffer = source.partition("/")
    view = RunView(name)
    if buffer and buffer not in view.members["buffer"]:
        raise NotFound(
            f'the run "{name}" has no buffer "{buffer}". {choices(buffer, view.members["buffer"], "buffers")}'
        )
    monitor = Monitor(view)
    report = monitor.report()
    if report["state"] != "alive":
        if view.token is None:
            raise Damaged(" ".join(view.problems))
        _print(_narrowed(report, buffer), as_json)
        return
    screen = Screen() if is_screen() and not (once or as_json) else None
    while report["state"] == "alive":
        if screen is None:
            time.sleep(interval)
        elif not screen.pause(interval if report["interval"] else min(interval, _FIRST_INTERVAL)):
            return
        report = _narrowed(monitor.report(), buffer)
        if screen is None:
            _print(report, as_json, spaced=not once)
        else:
            _draw(screen, report)
        if once:
            return


def _only_run() -> str:
    runs = outline_all()
    names = [run["name"] for run in runs if run["state"] == "alive"] or [run["name"] for run in runs]
    if not names:
        raise NotFound("there are no runs. Start one with `shm-replay run CONFIG`, or name a checkpoint file.")
    if len(names) > 1:
        raise InvalidInput(f"there are several runs: {quoted(names)}. Name one, as in `shm-replay top {names[0]}`.")
    return str(names[0])


def _narrowed(report: Report, buffer: str) -> Report:
    if not buffer:
        return report
    return report | {
        "buffers": [each for each in report["buffers"] if each["name"] == buffer],
        "processes": [each for each in report["processes"] if buffer in each["buffers"]],
    }


def _print(report: Report, as_json: bool, *, spaced: bool = False) -> None:
    if as_json:
        write_json(report)
    else:
        write("\n".join(page(report, width=output_width(), styled=_is_styled())) + "\n" * (1 + spaced))


def _draw(screen: Screen, report: Report) -> None:
    screen.draw(lambda width, height: page(report, width=width, height=height, styled=_is_styled()))


def _is_styled() -> bool:
    return is_screen() and not os.environ.get("NO_COLOR")
