"""`shm-replay remove`: take steps or episodes out of a live buffer."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import click
import numpy as np

import shm_replay as sr
from shm_replay.cli import looking
from shm_replay.cli.changing import buffer_in
from shm_replay.cli.reports import json_option, write_json
from shm_replay.cli.wording import examples
from shm_replay.debug import searching
from shm_replay.debug.findings import counted
from shm_replay.debug.inspector import inspected
from shm_replay.errors import InvalidInput
from shm_replay.replay.opening import is_file, is_folder
from shm_replay.replay.removing import Choice
from shm_replay.replay.store import Store
from shm_replay.terminal import printable

_EXAMPLES = examples(
    "shm-replay remove robot/arm --episode 5210 --dry-run",
    "shm-replay remove robot/arm --where collision=true --episodes",
    "shm-replay remove robot/arm --where version=:6",
)


@click.command("remove", epilog=_EXAMPLES)
@click.argument("source")
@click.option("--id", "ids", type=looking.step_id, metavar="ID", multiple=True, help="This step; may be repeated.")
@click.option(
    "--episode",
    "named_episodes",
    type=looking.step_id,
    metavar="ID",
    multiple=True,
    help="This episode, or the one that has this step; may be repeated.",
)
@looking.where_option
@click.option("--episodes", is_flag=True, help="With each chosen step, all that is stored of its episode.")
@click.option("--all", "everything", is_flag=True, help="Every row, as buffer.clear() does.")
@looking.name_option
@click.option("--dry-run", is_flag=True, help="Say how many steps would go; remove nothing.")
@json_option
def command(
    source: str,
    ids: Sequence[int],
    named_episodes: Sequence[int],
    where: dict[str, Any] | None,
    episodes: bool,
    everything: bool,
    name: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove steps or episodes from a buffer, while its run goes on or in its folder.

    SOURCE is RUN, RUN/BUFFER or a buffer's folder. If you give both ids and --where, only those of the named steps
    go that match. Nothing brings a step back, so look first: `shm-replay show` takes --id, --episode and --where too.
    """
    if bool(ids or named_episodes or where) == everything or (everything and episodes):
        raise click.UsageError("Choose the steps with --id, --episode or --where, or else give --all alone.")
    if is_file(source) and not is_folder(source):
        raise InvalidInput(
            f"{source} names a file, but remove changes a run. Load it, remove there, and save it again."
        )
    with sr.Inspector(source, name=name) as view:
        store = inspected(view)
        named = _named_steps(store, ids, named_episodes)
        count = store.ring.steps() if everything else Choice(store, named, where, episodes).count() if dry_run else 0
    if not dry_run:
        with buffer_in(source, os.isatty(2)) if is_folder(source) else nullcontext(sr.attach(store.address)) as buffer:
            if everything:
                buffer.clear()
            else:
                count = buffer.remove(named, where=where, episodes=episodes)
    if as_json:
        return write_json({"buffer": store.address, "steps": count, "dry_run": dry_run})
    click.echo(printable(f"{'Would remove' if dry_run else 'Removed'} {counted(count, 'step')} of {store.address}."))


def _named_steps(store: Store, ids: Sequence[int], episodes: Sequence[int]) -> Any:
    """An id that names nothing is likely a slip, and is refused."""
    steps = searching.stored_ids(store, np.array(ids, np.int64))
    return (
        np.concatenate([steps, *(searching.episode_ids(store, each) for each in episodes)]) if ids or episodes else None
    )
