"""The signals that the launcher gets. Handlers only take note, and the supervisor acts at its next tick."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_ECHO = 0.25  # wrappers such as timeout(1) deliver one interrupt twice; a person is slower than this


class Interrupted(BaseException):
    """See `Signals.interrupting`."""


def _may_handle(number: int) -> bool:
    """A handler that was not set from Python could not be put back."""
    return threading.current_thread() is threading.main_thread() and signal.getsignal(number) is not None


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Around all of a launch, in which a target's file may set handlers too. At first there is nothing to save."""
    before = {number: signal.getsignal(number) for number in signal.valid_signals() if _may_handle(number)}
    if signal.SIGUSR1 in before:
        signal.signal(signal.SIGUSR1, lambda *_: None)
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)


class Signals:
    def __init__(self) -> None:
        self.first: int | None = None  # that asks for the end
        self.interrupts = 0  # presses of Ctrl-C
        self.wants_checkpoint = False
        self._interrupted = -_ECHO
        self._exits = False

    @contextmanager
    def caught(self, suspend: Callable[[], None]) -> Iterator[None]:
        handlers: dict[int, Callable[[int, FrameType | None], None]] = {
            signal.SIGINT: self._record,
            signal.SIGTERM: self._record,
            signal.SIGTSTP: lambda *_: suspend(),
            signal.SIGUSR1: lambda *_: setattr(self, "wants_checkpoint", True),
        }
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            handlers[signal.SIGHUP] = self._record
        with handlers_kept():
            for number in filter(_may_handle, handlers):
                signal.signal(number, handlers[number])
            yield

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
            raise Interrupted
