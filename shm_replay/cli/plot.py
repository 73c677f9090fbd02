"""`shm-replay plot`: a picture of a buffer, or of one episode."""

import warnings

import click

import shm_replay as sr
from shm_replay.checkpoint.atomic import replacing
from shm_replay.cli import looking
from shm_replay.cli.text import printable
from shm_replay.debug import plots, scanning


@click.command("plot", epilog=looking.SOURCE_HELP)
@click.argument("source")
@click.argument("file", metavar="FILE.png")
@click.option("--episode", type=click.IntRange(-(2**63), 2**63 - 1), metavar="ID", help="Plot this episode.")
@click.option("--field", help="The reward, if it has another name; with --episode, the field to show.")
@looking.priority_option
@looking.name_option
def command(
    source: str, file: str, episode: int | None, field: str | None, priority: str | None, name: str | None
) -> None:
    """Plot priorities, ages, rewards and returns, or one episode.

    An episode is shown as frames if it has images, and else as curves. Needs matplotlib.
    """
    if not file.lower().endswith(".png"):
        raise sr.InvalidInput(f"plot writes a PNG, but got the name {file}. End it in .png.")
    with sr.Inspector(source, name=name) as view, replacing(file) as target, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script is drawn as boxes
        store = view._store
        if episode is None:
            figure = plots.overview(store, field, scanning.choose_tree(store, priority))
        else:
            figure = plots.episode(store, episode, field)
        figure.savefig(target, format="png")
    click.echo(printable(f"Wrote {file}."))
