"""`shm-replay show`: a buffer's settings and statistics, or chosen rows."""

import os
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

import shm_replay as sr
from shm_replay.cli import looking
from shm_replay.cli.source_argument import source_argument
from shm_replay.cli.wording import examples
from shm_replay.debug import scanning, searching
from shm_replay.debug.inspector import inspected
from shm_replay.replay.internal import options_of
from shm_replay.replay.printing import settings_rows
from shm_replay.replay.read.filters import filter_for
from shm_replay.replay.read.listing import all_ids, read_in_pieces
from shm_replay.terminal import number, pretty_bytes, text_columns

_STATES = {"alive": "alive", "dead": "its manager has died", "closed": "closed", "checkpoint": "a checkpoint"}
_COUNTS = (
    "added",
    "evicted",
    "removed",
    "sampled",
    "batches",
    "taken",
    "updated",
    "dropped",
    "cuts",
    "writers",
    "readers",
)

_EXAMPLES = examples(
    "shm-replay show cartpole/policy_0               # ranges, means and NaNs",
    "shm-replay show cartpole --highest 5            # what is drawn most",
    "shm-replay show cartpole --where reward=:0      # steps without a gain",
    "shm-replay show backup.npz --fields obs --json  # for a script",
)


@click.command("show", epilog=_EXAMPLES)
@source_argument
@click.option(
    "--id", "ids", type=looking.step_id, metavar="ID", multiple=True, help="Print this step; may be repeated."
)
@click.option(
    "--episode", type=looking.step_id, metavar="ID", help="Print this episode, or the one that has this step."
)
@click.option("--highest", type=click.IntRange(1), metavar="COUNT", help="Print the steps of highest priority.")
@looking.where_option
@looking.priority_option
@looking.fields_option
@looking.name_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON: one object, or one for each step.")
def command(
    source: str,
    ids: Sequence[int],
    episode: int | None,
    highest: int | None,
    where: dict[str, Any] | None,
    priority: str | None,
    fields: list[str] | None,
    name: str | None,
    as_json: bool,
) -> None:
    """Print a buffer's settings and statistics, or chosen steps.

    SOURCE is a live or dead run, as RUN or RUN/BUFFER, a checkpoint file, or a buffer's folder. It is only read.
    The tail command prints the ids of steps and episodes.
    """
    if (chosen := bool(ids) + (episode is not None) + (highest is not None)) > 1:
        raise click.UsageError("--id, --episode and --highest each choose the steps. Give one of them.")
    if where and highest:
        raise click.UsageError("--highest looks at all steps, so it cannot go with --where. Give one of them.")
    chosen += bool(where)
    if priority is not None and not chosen:
        raise click.UsageError(
            "--priority says whose priorities steps are printed with. Add --highest, --id or --episode."
        )
    with sr.Inspector(source, name=name) as view:
        if not chosen:
            return _summarize(view, fields, as_json)
        store = inspected(view)
        tree = scanning.choose_tree(store, priority) if highest or priority is not None else 0
        pipeline = scanning.step_pipeline(store, scanning.stored_names(store) if fields is None else fields, tree)
        passing = filter_for(store, where)
        if highest is not None:
            wanted = searching.highest_ids(store, highest, tree)
        elif episode is not None:
            wanted = searching.episode_ids(store, episode)
        else:
            wanted = searching.stored_ids(store, np.array(ids, np.int64)) if ids else all_ids(store, passing)
        printer = looking.RowPrinter(store.spec, as_json)
        for batch in read_in_pieces(pipeline, wanted, passing=passing):
            printer.show(batch)


def _summarize(view: sr.Inspector, fields: list[str] | None, as_json: bool) -> None:
    store, stats = inspected(view), view.stats()
    described = view.describe(fields=fields, progress=os.isatty(2) and stats["bytes"] > 2**28)
    if as_json:
        report = {"buffer": store.address, "settings": store.spec.to_json(), "stats": stats, "fields": described}
        return click.echo(looking.as_json(report))
    size = f"{stats['stored']:,} steps, capacity {stats['capacity']:,}, {pretty_bytes(stats['bytes'])}"
    click.echo(looking.paragraph(f"{store.address} ({_STATES[stats['manager']]}): {size}"))
    click.echo(looking.paragraph(", ".join(f"{name} {value}" for name, value in settings_rows(store.spec))))
    counts = [f"{name} {stats[name]:,}" for name in _COUNTS if stats[name] or name != "removed"]
    for name, backlog in stats.get("consumers", {}).items():
        counts.append(f"{name} has {backlog['waiting']:,} waiting and {backlog['unacknowledged']:,} unacknowledged")
    click.echo(looking.paragraph(", ".join(counts)) + "\n")
    options = {leaf.name: options_of(leaf.field) for leaf in store.spec.schema.columns}
    options |= {name: {"annotation": True} for name in store.spec.annotations}
    columns = text_columns("field", "type", "min", "mean", "max", "std", "nan", "inf")
    looking.show_table(columns, [_field_row(name, each, options.get(name, {})) for name, each in described.items()])


def _field_row(name: str, figures: dict[str, Any], options: dict[str, Any]) -> list[str]:
    words = [option if value is True else f"{option}={value}" for option, value in options.items()]
    if (lengths := figures.get("lengths")) and lengths["min"] is not None:
        words.append(f"of {lengths['min']:,} to {lengths['max']:,}")
    kind = " ".join([f"{figures['dtype']}{figures['shape'] or ''}", *words])
    values = (figures[key] for key in ("min", "mean", "max", "std", "nan", "inf"))
    return [name, kind, *("-" if value is None else number(value) for value in values)]
