"""`shm-replay clean`: remove the shared memory of runs whose manager has died."""

import click

from shm_replay.cli.reports import json_option, write_json
from shm_replay.cli.wording import examples
from shm_replay.errors import NameInUse, quoted
from shm_replay.shm import run
from shm_replay.terminal import pretty_bytes, printable

_EXAMPLES = examples(
    "shm-replay clean --dry-run  # what would go",
    "shm-replay clean            # all of your dead runs",
    "shm-replay clean cartpole   # only this one",
)


@click.command("clean", epilog=_EXAMPLES)
@click.argument("names", metavar="[RUN]...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Say what would be removed; remove nothing.")
@json_option
def command(names: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Free the shared memory of dead runs.

    A run is dead if its manager was killed, or left it with --keep-on-failure. Without a RUN, all of yours that are
    dead go. A live run is never touched. To keep a dead run's data, use `shm-replay save` first.
    """
    removed, alive = run.remove_dead_runs(names or None, dry_run=dry_run)
    if as_json:
        runs = [{"name": name, "bytes": nbytes} for name, nbytes in removed.items()]
        write_json({"removed": runs, "alive": alive, "dry_run": dry_run})
    else:
        for name, nbytes in removed.items():
            click.echo(printable(f"{'Would remove' if dry_run else 'Removed'} {name} ({pretty_bytes(nbytes)})."))
    if names and alive:
        raise NameInUse(f"still alive, and so left alone: {quoted(alive)}. Stop a run before cleaning it.")
    if as_json:
        return
    if not removed:
        click.echo("There are no dead runs.")
    if alive:
        click.echo(printable(f"Alive, and left alone: {', '.join(alive)}."))
