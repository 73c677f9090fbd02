"""What `show`, `tail`, `check` and `plot` share: options, and rows as text or JSON."""

import contextlib
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import click
import numpy as np

from shm_replay.cli.columns import Column, Sizes, line, measure, total
from shm_replay.cli.text import printable
from shm_replay.replay.batch import Batch, leaves_by_name
from shm_replay.replay.printing import values_text
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.strict_json import to_json


def step_id(text: str) -> int:
    """A function, so that the help does not spell out the range of an int64."""
    with contextlib.suppress(ValueError):
        if -(2**63) <= int(text) < 2**63:
            return int(text)
    raise click.BadParameter(f"{text!r} is not an id. Ids are whole numbers of 64 bits, as tail prints them.")


def _names(_context: click.Context, _option: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [each.strip() for each in value.split(",")]


name_option = click.option("--name", help="Which buffer of a run or checkpoint that has several.")
fields_option = click.option("--fields", metavar="NAME,...", callback=_names, help="Only these fields.")
priority_option = click.option("--priority", metavar="TREE", help="Which of several named priority trees.")


def as_json(value: Any) -> str:
    """Finding a NaN is often the point of looking, so it must not become null."""
    return to_json(value, spell_out=True)


def records(batch: Batch) -> Iterator[dict[str, Any]]:
    leaves = leaves_by_name(batch)
    for row in range(batch.size):
        info = {name: values[row] for name, values in batch.info.items()}
        yield {"id": batch.ids[row], **info, "fields": {name: values[row] for name, values in leaves.items()}}


def _width() -> int:
    """A pipe or a file takes lines of any length."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else sys.maxsize


def paragraph(text: str, indent: str = "", hanging: str = "  ") -> str:
    width = max(_width(), 20)
    return textwrap.fill(
        printable(text), width, initial_indent=indent, subsequent_indent=hanging, break_on_hyphens=False
    )


class Table:
    """Prints rows as they come. No value is ever cut: in a terminal too narrow for columns, each row is a paragraph."""

    def __init__(self, headings: Sequence[str]) -> None:
        self._headings = [printable(each) for each in headings]
        self._columns = [Column(each, is_text=True) for each in self._headings]
        self._sizes: Sizes = {}

    def show(self, rows: Sequence[Sequence[str]]) -> None:
        rows = [[printable(cell) for cell in row] for row in rows]
        sizes = {at: max(size, self._sizes.get(at, 0)) for at, size in measure([self._headings, *rows]).items()}
        if total(sizes) > _width():
            lines = [paragraph("  ".join(map("{}={}".format, self._headings, row))) for row in rows]
        else:
            rows = rows if sizes == self._sizes else [self._headings, *rows]
            lines = [line(self._columns, sizes, row) for row in rows]
        self._sizes = sizes
        if lines:
            click.echo("\n".join(lines))


class RowPrinter:
    def __init__(self, spec: BufferSpec) -> None:
        self._info = [*(["episode", "step"] if spec.episodic else []), "writer"]
        self._info += [*(["priority"] if spec.trees else []), "hits"]
        self._table: Table | None = None

    def show(self, batch: Batch) -> None:
        leaves = leaves_by_name(batch)
        columns = [batch.ids, *(batch.info[name] for name in self._info), *leaves.values()]
        self._table = self._table or Table(["id", *self._info, *leaves])
        for start in range(0, batch.size, 256):
            rows = range(start, min(start + 256, batch.size))
            self._table.show([[values_text(np.asarray(column[row])) for column in columns] for row in rows])
