"""pdb in a worker. The terminal is the launcher's, so the worker borrows it from a breakpoint until `continue`."""

import os
import pdb
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any

from shm_replay.launch.link import SocketLink


class Loan:
    """terminal: a descriptor, which must not be used until the launcher says so."""

    def __init__(self, link: SocketLink, terminal: int | None) -> None:
        self._link, self._terminal, self._pid = link, terminal, os.getpid()
        self._undo: ExitStack | None = None

    def begin(self) -> bool:
        """Waits for other workers' turns. If it is refused, the launcher says why."""
        if os.getpid() != self._pid:
            print("passing over a breakpoint: only a worker's own process can have the terminal.", file=sys.stderr)
            return False
        if self._undo is None:
            _flush()
            if not self._link.borrow_terminal() or self._terminal is None:
                return False
            self._undo = self._take_over(self._terminal)
        return True

    def _take_over(self, terminal: int) -> ExitStack:
        undo = ExitStack()
        for descriptor in (0, 1, 2):
            undo.callback(os.close, before := os.dup(descriptor))
            undo.callback(os.dup2, before, descriptor)
            os.dup2(terminal, descriptor)
        undo.callback(_flush)
        if threading.current_thread() is threading.main_thread():
            # Ctrl-Z would stop only this process, and the shell would not get the terminal back.
            undo.callback(signal.signal, signal.SIGTSTP, signal.signal(signal.SIGTSTP, signal.SIG_IGN))
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        return undo

    def end(self, *, quits: bool = False) -> None:
        undo, self._undo = self._undo, None
        if undo is not None and os.getpid() == self._pid:
            undo.close()
            if quits:
                self._link.ask_to_stop("its debugger was told to quit")
            self._link.return_terminal(quits=quits)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def serve_breakpoints(loan: Loan) -> None:
    """`breakpoint`, `pdb.set_trace` and `pdb.post_mortem` all make a pdb.Pdb, as debuggers built on it do."""

    class Debugger(pdb.Pdb):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            keywords.pop("mode", None)  # with which Python 3.14 would turn `quit` into a failure
            super().__init__(*arguments, **keywords)
            self.nosigint = True  # after `continue`, Ctrl-C is the launcher's

        def set_trace(self, frame: FrameType | None = None, **keywords: Any) -> None:
            if loan.begin():
                super().set_trace(frame or sys._getframe(1), **keywords)

        def interaction(self, frame: FrameType | None, traceback: Any) -> None:
            if loan.begin():
                super().interaction(frame, traceback)
            else:
                self.breaks.clear()
                self.set_continue()
            if frame is None:  # after a death, any command that goes on is the last
                loan.end()

        def set_continue(self) -> None:
            super().set_continue()
            loan.end()

        def set_quit(self) -> None:
            super().set_quit()
            loan.end(quits=True)

    pdb.Pdb = Debugger  # type: ignore[misc]


def examine(error: BaseException, description: str, loan: Loan) -> None:
    if loan.begin():
        print(description, file=sys.stderr)
        pdb.post_mortem(error.__traceback__)
