"""A run's progress, on standard error: a live table on a terminal, and plain lines anywhere else."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from shm_replay.launch.supervise.meter import BufferProgress, Progress
from shm_replay.terminal import number, printable

_MOST_HELD = 4 << 20  # characters


class Display:
    """Where the supervisor says what happens. Any text may hold a user's words."""

    period: float  # seconds between calls of progress
    capture: Sequence[tuple[int, ...]] = ()  # the workers' descriptors that must go through `output`, by pipe
    bars = False  # whether long work before the start may draw a progress bar

    def __init__(self) -> None:
        self._held: list[tuple[str, int]] | None = None
        self._held_size = 0

    def progress(self, progress: Progress) -> None:
        raise NotImplementedError

    def summary(self, progress: Progress) -> None:
        raise NotImplementedError

    def note(self, text: str) -> None:
        self.output(printable(text, lines=True) + "\n", 2)

    def output(self, text: str, descriptor: int) -> None:
        if self._held is None:
            # A closed pipe or terminal must not cost the workers their grace period.
            with suppress(OSError, ValueError):
                self._write(text, descriptor)
            return
        self._held_size += len(text)
        if self._held_size <= _MOST_HELD:
            self._held.append((text, descriptor))

    def pause(self, why: str) -> None:
        """Leave the terminal to another, and keep what there is to say until `resume`."""
        self.close()
        self.note(why)
        self._held, self._held_size = [], 0

    def resume(self) -> None:
        held, self._held = self._held or [], None
        for text, descriptor in held:
            self.output(text, descriptor)
        if self._held_size > _MOST_HELD:
            self.note(f"left out the rest of the {self._held_size:,} characters that were printed meanwhile.")

    def close(self) -> None:
        """Stop redrawing, until the next progress."""

    def _write(self, text: str, descriptor: int) -> None:
        raise NotImplementedError


@contextmanager
def open_display() -> Iterator[Display]:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, force_jupyter=False)
    is_live = os.isatty(2) and console.is_interactive and sys.stderr is sys.__stderr__
    display = LiveTable(console) if is_live else PlainLines()
    try:
        yield display
    finally:
        display.close()


class PlainLines(Display):
    period = 2.0

    def __init__(self) -> None:
        super().__init__()
        # A notebook shows what is written to Python's streams, and the workers have only the descriptors.
        streams = {1: (sys.stdout, sys.__stdout__), 2: (sys.stderr, sys.__stderr__)}
        self._replaced = {descriptor: now for descriptor, (now, first) in streams.items() if now is not first}
        self.capture = [(descriptor,) for descriptor in self._replaced]

    def progress(self, progress: Progress) -> None:
        buffers = [f"{each.name}: {_rates(each)}, fill {_fill(each)}" for each in progress.buffers]
        self._line([f"{progress.seconds:.0f} s", *buffers, _metrics(progress)])

    def summary(self, progress: Progress) -> None:
        buffers = [
            f"{each.name}: {each.steps:,} steps, {each.updates:,} updates, {_rates(each)}, fill {_fill(each)}"
            for each in progress.buffers
        ]
        self._line([f"ended after {progress.seconds:.1f} s", *buffers, _metrics(progress)])

    def _write(self, text: str, descriptor: int) -> None:
        if stream := self._replaced.get(descriptor):
            print(text, end="", file=stream, flush=True)
            return
        data = text.encode(sys.stderr.encoding, errors="backslashreplace")
        while data:  # unbuffered, or what a closed pipe has refused would fail again at exit
            data = data[os.write(descriptor, data) :]

    def _line(self, parts: list[str]) -> None:
        self.note(printable(" | ".join(filter(None, parts))))


class LiveTable(Display):
    period = 0.5
    bars = True

    def __init__(self, console: Console) -> None:
        super().__init__()
        # What workers print has to go above the table, or the next refresh would erase it.
        self.capture = [tuple(descriptor for descriptor in (1, 2) if os.isatty(descriptor))]
        self._console = console
        self._live: Live | None = None

    def progress(self, progress: Progress) -> None:
        self._show(progress, f"running for {progress.seconds:.0f} s")

    def summary(self, progress: Progress) -> None:
        self._show(progress, f"ended after {progress.seconds:.1f} s")

    def close(self) -> None:
        live, self._live = self._live, None
        if live:
            with suppress(OSError):
                live.stop()

    def _write(self, text: str, descriptor: int) -> None:
        self._console.print(Text.from_ansi(text.replace("\r\n", "\n").removesuffix("\n")), soft_wrap=True)

    def _show(self, progress: Progress, status: str) -> None:
        table = Table("buffer", box=None, pad_edge=False)
        for heading in ("steps", "steps/s", "updates", "updates/s", "fill"):
            table.add_column(heading, justify="right")
        for each in progress.buffers:
            counts = (each.steps, each.steps_per_second, each.updates, each.updates_per_second)
            table.add_row(Text(printable(each.name)), *(f"{count:,.0f}" for count in counts), _fill(each))
        footer = Text(printable(" | ".join(filter(None, [status, _metrics(progress)]))))
        self._live = self._live or Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        with suppress(OSError):
            self._live.start()
            self._live.update(Group(table, footer), refresh=True)


def _rates(buffer: BufferProgress) -> str:
    return f"{buffer.steps_per_second:,.0f} steps/s, {buffer.updates_per_second:,.0f} updates/s"


def _fill(buffer: BufferProgress) -> str:
    return f"{buffer.stored / buffer.capacity:.0%}"


def _metrics(progress: Progress) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in progress.metrics.items())
