"""`shm-replay tail`: a buffer's newest steps, and with -f those that follow."""

import click

import shm_replay as sr
from shm_replay.cli import looking
from shm_replay.cli.source_argument import source_argument
from shm_replay.cli.wording import examples
from shm_replay.debug import scanning
from shm_replay.debug.inspector import inspected

_EXAMPLES = examples(
    "shm-replay tail cartpole                     # the newest ten",
    "shm-replay tail cartpole -f --fields reward  # as they come",
    "shm-replay tail backup.npz -n 100 --json     # with every value",
)


@click.command("tail", epilog=_EXAMPLES)
@source_argument
@click.option("-n", "--count", type=click.IntRange(0), default=10, show_default=True, help="How many steps.")
@click.option("-f", "--follow", is_flag=True, help="Go on with new steps until the run ends.")
@looking.fields_option
@looking.name_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each step, with all its values.")
def command(source: str, count: int, follow: bool, fields: list[str] | None, name: str | None, as_json: bool) -> None:
    """Print a buffer's newest steps, oldest first.

    SOURCE is a live or dead run, as RUN or RUN/BUFFER, a checkpoint file, or a buffer's folder. It is only read.
    """
    with sr.Inspector(source, name=name) as view:
        store = inspected(view)
        fields = scanning.stored_names(store) if fields is None else fields
        printer = looking.RowPrinter(store.spec, as_json)
        if not follow:
            for batch in scanning.newest_batches(store, count, fields):
                printer.show(batch)
            return
        for batch, missed in view.follow(fields=fields, last=count):
            if missed:
                click.echo(looking.as_json({"missed": missed}) if as_json else f"... {missed:,} missed")
            printer.show(batch)
        click.echo(looking.paragraph(f"No more steps can come to {store.address}."), err=True)
