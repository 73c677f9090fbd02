"""The signals that the launcher gets. Handlers only take note, and the supervisor acts at its next tick."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_ECHO = 0.25  # wrappers such as timeout(1) deliver one interrupt twice; a person is slower than this


class Signals:
    def __init__(self) -> None:
        self.first: int | None = None
        self.interrupts = 0  # presses of Ctrl-C
        self._interrupted = -_ECHO
        self._exits = False

    @contextmanager
    def caught(self, suspend: Callable[[], None]) -> Iterator[None]:
        handlers: dict[int, Callable[[int, FrameType | None], None]] = {
            signal.SIGINT: self._record,
            signal.SIGTERM: self._record,
            signal.SIGTSTP: lambda *_: suspend(),
        }
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            handlers[signal.SIGHUP] = self._record
        before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """For long work before the workers start, which has nothing to wind down: a signal ends it at once."""
        self._exits = True
        try:
            yield
        finally:
            self._exits = False

    def _record(self, number: int, frame: FrameType | None) -> None:
        self.first = self.first or number
        if number == signal.SIGINT and time.monotonic() - self._interrupted > _ECHO:
            self._interrupted = time.monotonic()
            self.interrupts += 1
        if self._exits:
            self._exits = False  # or an echo would cut the cleaning up short
            raise SystemExit(128 + number)
