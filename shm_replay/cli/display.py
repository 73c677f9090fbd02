"""A run's progress, on standard error: a live table on a terminal, and plain lines anywhere else."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from shm_replay.cli.wording import number
from shm_replay.launch.supervise.meter import BufferProgress, Progress
from shm_replay.launch.supervise.supervisor import Display
from shm_replay.terminal import printable


@contextmanager
def open_display() -> Iterator[Display]:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    if not os.isatty(2) or not console.is_interactive:
        yield PlainLines()
        return
    table = LiveTable(console)
    try:
        yield table
    finally:
        table.close()


class PlainLines:
    period = 2.0
    capture: Sequence[int] = ()
    bars = False

    def progress(self, progress: Progress) -> None:
        buffers = [f"{each.name}: {_rates(each)}, fill {_fill(each)}" for each in progress.buffers]
        self._line([f"{progress.seconds:.0f} s", *buffers, _metrics(progress)])

    def summary(self, progress: Progress) -> None:
        buffers = [
            f"{each.name}: {each.steps:,} steps, {each.updates:,} updates, {_rates(each)}, fill {_fill(each)}"
            for each in progress.buffers
        ]
        self._line([f"ended after {progress.seconds:.1f} s", *buffers, _metrics(progress)])

    def note(self, text: str) -> None:
        self.output(printable(text, lines=True) + "\n")

    def output(self, text: str) -> None:
        # A closed pipe or terminal must not cost the workers their grace period.
        with suppress(OSError):
            data = text.encode(sys.stderr.encoding, errors="backslashreplace")
            while data:
                data = data[os.write(2, data) :]

    def _line(self, parts: list[str]) -> None:
        self.note(printable(" | ".join(filter(None, parts))))


class LiveTable:
    period = 0.5
    bars = True

    def __init__(self, console: Console) -> None:
        # What workers print has to go above the table, or the next refresh would erase it.
        self.capture: Sequence[int] = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
        self._console = console
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=False)

    def progress(self, progress: Progress) -> None:
        self._show(progress, f"running for {progress.seconds:.0f} s")

    def summary(self, progress: Progress) -> None:
        self._show(progress, f"ended after {progress.seconds:.1f} s")

    def note(self, text: str) -> None:
        self._print(Text(printable(text, lines=True)))

    def output(self, text: str) -> None:
        self._print(Text.from_ansi(text.replace("\r\n", "\n").removesuffix("\n")))

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()

    def _print(self, text: Text) -> None:
        with suppress(OSError):
            self._console.print(text, soft_wrap=True)

    def _show(self, progress: Progress, status: str) -> None:
        table = Table("buffer", box=None, pad_edge=False)
        for heading in ("steps", "steps/s", "updates", "updates/s", "fill"):
            table.add_column(heading, justify="right")
        for each in progress.buffers:
            counts = (each.steps, each.steps_per_second, each.updates, each.updates_per_second)
            table.add_row(Text(printable(each.name)), *(f"{count:,.0f}" for count in counts), _fill(each))
        footer = Text(printable(" | ".join(filter(None, [status, _metrics(progress)]))))
        with suppress(OSError):
            self._live.start()
            self._live.update(Group(table, footer), refresh=True)


def _rates(buffer: BufferProgress) -> str:
    return f"{buffer.steps_per_second:,.0f} steps/s, {buffer.updates_per_second:,.0f} updates/s"


def _fill(buffer: BufferProgress) -> str:
    return f"{buffer.stored / buffer.capacity:.0%}"


def _metrics(progress: Progress) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in progress.metrics.items())
