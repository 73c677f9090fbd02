"""`shm-replay check`: look for damage and for the usual mistakes."""

import os
from typing import Any

import click

import shm_replay as sr
from shm_replay.cli import looking
from shm_replay.cli.source_argument import source_argument
from shm_replay.cli.wording import examples
from shm_replay.debug.findings import Finding, counted
from shm_replay.debug.inspector import inspected
from shm_replay.replay import options
from shm_replay.replay.opening import buffers_of

_EXAMPLES = examples(
    "shm-replay check cartpole             # every buffer of a run",
    "shm-replay check cartpole --watch 30  # with slow environments",
    "shm-replay check backup.npz --json    # for a script",
)


@click.command("check", epilog=_EXAMPLES)
@source_argument
@click.option("--name", help="Only this buffer of a run or checkpoint.")
@click.option("--watch", metavar="SECONDS", default=5.0, show_default=True, help="How long a sampler may add nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_context
def command(context: click.Context, source: str, name: str | None, watch: float, as_json: bool) -> None:
    """Look for damage and for the usual mistakes in the data.

    SOURCE is a live or dead run, as RUN or RUN/BUFFER, a checkpoint file, or a buffer's folder. It is only read.

    The status is 1 if there is damage, and 0 if there are only warnings.
    """
    options.real(watch, "--watch", 0)
    try:
        names = [name] if name is not None else buffers_of(source)
    except sr.Damaged as error:
        reports = [_unreadable(source, error)]
    else:
        reports = [_check(source, each, watch) for each in names] or [_check(source, None, watch)]
    is_damaged = any(finding["level"] == "damage" for report in reports for finding in report["findings"])
    if as_json:
        click.echo(looking.as_json({"damaged": is_damaged, "buffers": reports}))
    for report in () if as_json else reports:
        _print(report["buffer"], report["findings"])
    context.exit(int(is_damaged))


def _unreadable(buffer: str, error: sr.Damaged) -> dict[str, Any]:
    cause = "It was cut short or written over, or another version or program made it."
    return {"buffer": buffer, "findings": [Finding(level="damage", kind="unreadable", message=str(error), cause=cause)]}


def _check(source: str, name: str | None, watch: float) -> dict[str, Any]:
    try:
        with sr.Inspector(source, name=name) as view:
            progress = os.isatty(2) and view.stats()["bytes"] + inspected(view).disk_bytes > 2**28
            return {"buffer": inspected(view).address, "findings": view.check(watch=watch, progress=progress)}
    except sr.Damaged as error:
        return _unreadable(source if source.endswith(f"/{name}") else f"{source}/{name}", error)


def _print(buffer: str, findings: list[Finding]) -> None:
    levels = [finding["level"] for finding in findings]
    verdict = "DAMAGED" if "damage" in levels else "no damage"
    click.echo(looking.paragraph(f"{buffer}: {verdict}, {counted(levels.count('warning'), 'warning')}"))
    for finding in findings:
        click.echo(looking.paragraph(f"{finding['level']} {finding['kind']}: {finding['message']}", "  ", "    "))
        click.echo(looking.paragraph(f"Likely cause: {finding['cause']}", "    ", "    "))
