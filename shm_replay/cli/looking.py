"""What `show`, `tail`, `check` and `plot` share: options, and rows as text or JSON."""

import contextlib
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import click

from shm_replay.replay.batch import Batch, leaves_by_name
from shm_replay.replay.printing import values_text
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.strict_json import to_json
from shm_replay.terminal import Column, printable, table, text_columns, total_width, widened


def step_id(text: str) -> int:
    """A function, so that the help does not spell out the range of an int64."""
    with contextlib.suppress(ValueError):
        if -(2**63) <= int(text) < 2**63:
            return int(text)
    raise click.BadParameter(f"{text!r} is not an id. Ids are whole numbers of 64 bits, as tail prints them.")


def split_names(_context: click.Context, _option: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [each.strip() for each in value.split(",")]


def _number(text: str, whole: str) -> float | None:
    if (word := text.strip().lower()) in ("true", "false", ""):
        return word == "true" if word else None
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word)
    raise click.BadParameter(f"{text!r} in {whole!r} is neither a number nor true or false.")


def read_where(_context: click.Context, _option: click.Parameter, tests: Sequence[str]) -> dict[str, Any] | None:
    where: dict[str, Any] = {}
    for test in tests:
        name, _, wanted = (part.strip() for part in test.rpartition("="))
        if not name or name.endswith(("<", ">", "!", "=")) or not wanted or wanted.count(":") > 1:
            raise click.BadParameter(f"expected NAME=VALUE or NAME=LOW:HIGH, such as version=:6, but got {test!r}.")
        if name in where:
            raise click.BadParameter(f'"{name}" is tested twice. Give it one value or range.')
        ends = tuple(_number(end, test) for end in wanted.split(":"))
        where[name] = ends if len(ends) > 1 else ends[0]
    return where or None


where_option = click.option(
    "--where",
    metavar="NAME=VALUE",
    multiple=True,
    callback=read_where,
    help="Steps with this value, or with NAME=LOW:HIGH in that range, whose ends may be left out; may be repeated.",
)
name_option = click.option("--name", help="Which buffer, if the source has several.")
fields_option = click.option("--fields", metavar="NAME,...", callback=split_names, help="Only these fields.")
priority_option = click.option("--priority", metavar="TREE", help="Which of several named priority trees.")


def as_json(value: Any) -> str:
    """Finding a NaN is often the point of looking, so it must not become null."""
    return to_json(value, spell_out=True)


def _width() -> int:
    """A pipe or a file takes lines of any length."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else sys.maxsize


def paragraph(text: str, indent: str = "", hanging: str = "  ") -> str:
    width = max(_width(), 20)
    return textwrap.fill(
        printable(text), width, initial_indent=indent, subsequent_indent=hanging, break_on_hyphens=False
    )


def show_table(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> list[Column]:
    """No value is ever cut: in a terminal too narrow for columns, each row is a paragraph.

    Returns the columns for further rows, which get headings again only if they need more room.
    """
    wider = widened(columns, rows)
    if total_width(column.width for column in wider) > _width():
        headings = [column.heading for column in columns]
        lines = [paragraph("  ".join(map("{}={}".format, headings, row))) for row in rows]
    else:
        lines = table(wider, rows)[wider == columns :]
    if lines:
        click.echo("\n".join(lines))
    return wider


class RowPrinter:
    def __init__(self, spec: BufferSpec, in_json: bool) -> None:
        self.show = self._show_json if in_json else self._show_table
        self._info = [*(["episode", "step"] if spec.episodic else []), "writer"]
        self._info += [*(["priority"] if spec.trees else []), "hits"]
        self._columns: list[Column] = []

    def _show_json(self, batch: Batch) -> None:
        leaves = leaves_by_name(batch)
        for row in range(batch.size):
            info, fields = ({name: values[row] for name, values in each.items()} for each in (batch.info, leaves))
            click.echo(as_json({"id": batch.ids[row], **info, "fields": fields}))

    def _show_table(self, batch: Batch) -> None:
        leaves = leaves_by_name(batch)
        columns = [batch.ids, *(batch.info[name] for name in self._info), *leaves.values()]
        self._columns = self._columns or text_columns("id", *self._info, *leaves)
        for start in range(0, batch.size, 256):
            rows = range(start, min(start + 256, batch.size))
            cells = [[values_text(column[row]) for column in columns] for row in rows]
            self._columns = show_table(self._columns, cells)
