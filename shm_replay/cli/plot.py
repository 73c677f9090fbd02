"""`shm-replay plot`: a picture of a buffer, or of one episode."""

import warnings

import click

import shm_replay as sr
from shm_replay.cli import looking
from shm_replay.cli.source_argument import source_argument
from shm_replay.cli.wording import examples
from shm_replay.debug import plots, scanning
from shm_replay.debug.inspector import inspected
from shm_replay.replay.checkpoint.atomic import replacing
from shm_replay.terminal import printable

_EXAMPLES = examples(
    "shm-replay plot cartpole overview.png",
    "shm-replay plot cartpole/policy_0 episode.png --episode 1024 --field obs",
    "shm-replay plot backup.npz overview.png --name policy_0",
)


@click.command("plot", epilog=_EXAMPLES)
@source_argument
@click.argument("file", metavar="FILE.png")
@click.option("--episode", type=looking.step_id, metavar="ID", help="Plot this episode.")
@click.option("--field", help="The reward, if it has another name; with --episode, the field to show.")
@looking.priority_option
@looking.name_option
def command(
    source: str, file: str, episode: int | None, field: str | None, priority: str | None, name: str | None
) -> None:
    """Plot priorities, ages, rewards and returns, or one episode.

    SOURCE is a live or dead run, as RUN or RUN/BUFFER, a checkpoint file, or a buffer's folder. It is only read.
    The picture goes to FILE.png. Needs matplotlib.

    An episode is shown as frames if it has images, and else as curves. The tail command prints the ids of episodes.
    """
    if not file.lower().endswith(".png"):
        raise sr.InvalidInput(f"plot writes a PNG, but got the name {file}. End it in .png.")
    with sr.Inspector(source, name=name) as view, replacing(file) as target, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script is drawn as boxes
        store = inspected(view)
        if episode is None:
            figure = plots.overview(store, field, scanning.choose_tree(store, priority))
        else:
            figure = plots.episode(store, episode, field)
        figure.savefig(target, format="png")
    click.echo(printable(f"Wrote {file}."))
