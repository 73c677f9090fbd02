"""`shm-replay ls`: the runs in shared memory, and their buffers."""

import click

from shm_replay.cli.reports import json_option, write, write_json
from shm_replay.cli.wording import examples, output_width
from shm_replay.debug.runs import Report, outline, outline_all
from shm_replay.terminal import Column, flow, pretty_bytes, table

_COLUMNS = (
    Column("name", is_text=True),
    Column("state", is_text=True),
    Column("pid", 3),
    Column("stored", 1),
    Column("capacity", 2),
    Column("fill"),
    Column("memory"),
    Column("writers", 4),
    Column("readers", 4),
)

_EXAMPLES = examples(
    "shm-replay ls                  # all of your runs",
    "shm-replay ls cartpole --json  # one run, for a script",
    "shm-replay ls backup.npz       # what a checkpoint holds",
)


@click.command("ls", epilog=_EXAMPLES)
@click.argument("sources", metavar="[RUN|CHECKPOINT|FOLDER]...", nargs=-1)
@json_option
def command(sources: tuple[str, ...], as_json: bool) -> None:
    """List runs and their buffers.

    RUN is the name that a config or an sr.Manager gave a run, CHECKPOINT a file that holds one, and FOLDER that of a
    buffer on disk. With none, all of your runs are listed, alive or dead.
    """
    runs = [outline(source) for source in dict.fromkeys(sources)] if sources else outline_all()
    if as_json:
        write_json({"runs": runs})
        return
    width = output_width()
    lines = table(_COLUMNS, [row for run in runs for row in _rows(run)], width) if runs else ["There are no runs."]
    notes = [problem for run in runs for problem in run["problems"]]
    notes += [_about_folder(run, buffer) for run in runs for buffer in run["buffers"] if "folder" in buffer]
    if any(run["state"] == "dead" for run in runs):
        notes.append("A dead run keeps its memory until `shm-replay clean` removes it.")
    lines += [line for note in notes for line in flow(note.split(" "), width, " ")]
    write("\n".join(lines) + "\n")


def _about_folder(run: Report, buffer: Report) -> str:
    size = pretty_bytes(buffer["disk_bytes"])
    if run["state"] != "folder":
        return f"{run['name']}/{buffer['name']} has {size} of disk in {buffer['folder']}"
    return f"{run['name']} has {size} of disk" + (
        f", and is in use as {buffer['used_by']}" if buffer["used_by"] else ""
    )


def _rows(run: Report) -> list[list[str]]:
    state = run["state"] + (" (!)" if run["problems"] else "")
    rows = [[run["name"], state, str(run["pid"] or ""), "", "", "", pretty_bytes(run["bytes"]), "", ""]]
    for buffer in run["buffers"]:
        name = f"  {buffer['name']}" if run["state"] in ("checkpoint", "folder") else f"{run['name']}/{buffer['name']}"
        sizes = [f"{buffer['stored']:,}", f"{buffer['capacity']:,}", f"{buffer['fill']:.0%}"]
        rows.append(
            [name, "", "", *sizes, pretty_bytes(buffer["bytes"]), str(buffer["writers"]), str(buffer["readers"])]
        )
    return rows
