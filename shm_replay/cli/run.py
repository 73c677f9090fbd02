"""`shm-replay run`: train as a config describes."""

import os
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shm_replay.cli.reports import write_json
from shm_replay.cli.wording import examples
from shm_replay.errors import NameInUse
from shm_replay.terminal import pretty_bytes, printable

if TYPE_CHECKING:
    from shm_replay.launch.config.run_plan import RunPlan

_EXAMPLES = examples(
    "shm-replay run my_agent/config.yaml",
    "shm-replay run config.yaml --dry-run",
    "shm-replay run config.yaml --set seed=1 --set samplers.0.count=4",
    "shm-replay run config.yaml --set checkpoint.seconds=60",
    "shm-replay run config.yaml --set checkpoint.seconds=60 --resume",
    "shm-replay run config.yaml --pdb",
)


@click.command("run", epilog=_EXAMPLES)
@click.argument("config", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    help="Override a setting, as in buffers.policy_0.capacity=2e5 or samplers.0.count=4. May be repeated.",
)
@click.option("--resume", is_flag=True, help="Continue from the run's checkpoint and its buffers' folders.")
@click.option("--auto-resume", is_flag=True, help="Resume if there is a checkpoint or a folder with rows; else start.")
@click.option("--dry-run", is_flag=True, help="Check the config and print its settings and memory; start nothing.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run: print the report as one line of JSON.")
@click.option("--keep-on-failure", is_flag=True, help="If the run fails, leave its buffers in memory to be looked at.")
@click.option("--pdb", "post_mortem", is_flag=True, help="When a worker raises, open the debugger there.")
def command(
    config: Path,
    overrides: tuple[str, ...],
    resume: bool,
    auto_resume: bool,
    dry_run: bool,
    as_json: bool,
    keep_on_failure: bool,
    post_mortem: bool,
) -> None:
    """Start a config's buffers, samplers and learners.

    CONFIG is a YAML file, such as the one that `shm-replay init` writes. The run ends at its limit of time or steps,
    when a worker says so or fails, or on Ctrl-C. Its shared memory is then removed. SIGUSR1 writes a checkpoint, and
    a breakpoint() in a worker gets the terminal.
    """
    from shm_replay.launch.supervise.signals import handlers_kept

    if as_json and not dry_run:
        raise click.UsageError("--json goes with --dry-run. For a run's progress as JSON, read its metrics.jsonl.")
    if resume and auto_resume:
        raise click.UsageError("--resume insists on a checkpoint, and --auto-resume does not. Give one of them.")
    with handlers_kept():
        from shm_replay.launch.config.resume import check_start
        from shm_replay.launch.config.run_plan import load_plan
        from shm_replay.launch.supervise.display import open_display
        from shm_replay.launch.supervise.supervisor import supervise

        with redirect_stdout(sys.stderr) if as_json else nullcontext():  # targets may print as they are imported
            plan = load_plan(config, overrides)
        if dry_run:
            _write_plan(plan) if as_json else _print_plan(plan)
        resume = check_start(plan, resume="auto" if auto_resume else resume, progress=os.isatty(2))
        if dry_run:
            return plan.check_room()
        try:
            with open_display() as display:
                ending = supervise(
                    plan, display, resume=resume, keep_on_failure=keep_on_failure, post_mortem=post_mortem
                )
        except NameInUse as error:
            raise NameInUse(f"{error}\nTo run this config beside it, add --set name=ANOTHER.") from None
    raise SystemExit(1 if ending.failure else 128 + ending.signal if ending.signal else 0)


def _write_plan(plan: "RunPlan") -> None:
    buffers = [
        {"name": buffer.name, "bytes": buffer.nbytes}
        | ({"folder": str(buffer.folder), "disk_bytes": buffer.disk_bytes} if buffer.folder else {})
        for buffer in plan.buffers
    ]
    write_json({"settings": plan.resolved(), "buffers": buffers, "bytes": plan.nbytes, "notes": plan.notes})


def _print_plan(plan: "RunPlan") -> None:
    import yaml

    from shm_replay.launch.config.scalars import read_scalar

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

        def represent_text(self, text: str) -> yaml.ScalarNode:
            # PyYAML would leave "1e6" bare, and that reads back as a number.
            return self.represent_scalar("tag:yaml.org,2002:str", text, None if read_scalar(text) == text else "'")

    Dumper.add_representer(str, Dumper.represent_text)
    click.echo(
        yaml.dump(
            plan.resolved(),
            Dumper=Dumper,
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=None,
            width=110,
        ),
        nl=False,
    )
    for note in plan.notes:
        click.echo(f"# {printable(note)}")
    for buffer in plan.buffers:
        on_disk = f", and {pretty_bytes(buffer.disk_bytes)} of disk in {buffer.folder}" if buffer.folder else ""
        click.echo(printable(f"# buffer {buffer.name}: {pretty_bytes(buffer.nbytes)}{on_disk}"))
    click.echo(f"# shared memory needed: {pretty_bytes(plan.nbytes)} ({plan.nbytes:,} bytes), plus weights")
