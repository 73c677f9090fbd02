"""Lends the terminal to the workers that are at a breakpoint, one at a time."""

import os
import signal
import termios
import threading
from contextlib import suppress
from typing import Any

from shm_replay.launch.process import WorkerProcess
from shm_replay.launch.supervise.display import Display


class Lender:
    def __init__(self, display: Display) -> None:
        self._display = display
        self.terminal = _open_terminal()
        self._waiting: list[WorkerProcess] = []
        self._holder: WorkerProcess | None = None
        self._modes: Any = None
        self._told: set[str] = set()
        self.is_closed = False  # the user wants the run to end

    @property
    def is_wanted(self) -> bool:
        return bool(self._holder or self._waiting)

    def why_not(self) -> str | None:
        if self.terminal is None:
            return "the launcher's standard input is no terminal. Start the run from one to use a debugger"
        if threading.current_thread() is not threading.main_thread():
            return "only a run that is started in the main thread can have the terminal"
        if self._foreground() not in (None, os.getpgrp()):
            return "the run is in the background. Bring it back with fg"
        return None

    def hear(self, worker: WorkerProcess, message: str) -> None:
        if message == "borrow":
            self._waiting.append(worker)
            return
        self.is_closed |= message == "quit"
        if message == "return":
            self.forget(worker)
        worker.answer(self._holder is worker)

    def forget(self, worker: object) -> None:
        self._waiting = [each for each in self._waiting if each is not worker]
        if worker is self._holder:
            self._take_back()

    def attend(self) -> None:
        if self._holder is not None and self._foreground() == os.getpgrp():  # as after a stop and `fg`
            self._hand_over(self._holder)
        while self._waiting and self._holder is None:
            worker, reason = self._waiting.pop(0), self.why_not()
            if not (reason or self.is_closed):
                self._lend(worker)
            elif reason and (note := f"{worker.job} ({worker.job.target}) goes on") not in self._told:
                self._told.add(note)
                self._display.note(f"{note} without its debugger: {reason}.")
            worker.answer(self._holder is worker)

    def close(self) -> None:
        if self._holder is not None:
            self._take_back()
        if self.terminal is not None:
            os.close(self.terminal)

    def _lend(self, worker: WorkerProcess) -> None:
        assert self.terminal is not None
        self._display.pause(
            f"{worker.job} ({worker.job.target}) has the terminal. `continue` goes on, and `quit` stops the run."
        )
        self._holder = worker
        with suppress(termios.error):
            self._modes = termios.tcgetattr(self.terminal)
        self._hand_over(worker)

    def _hand_over(self, worker: WorkerProcess) -> None:
        assert self.terminal is not None
        with suppress(termios.error):
            modes = termios.tcgetattr(self.terminal)
            modes[-1][termios.VSUSP] = b"\0"  # Ctrl-Z would stop only the worker, and no shell would hear of that
            termios.tcsetattr(self.terminal, termios.TCSANOW, modes)
        with suppress(OSError):  # a terminal that controls nobody can be read by anyone
            os.tcsetpgrp(self.terminal, worker.pid)
        worker.signal_group(signal.SIGCONT)  # it may have tried to read while it was in the background

    def _take_back(self) -> None:
        assert self.terminal is not None
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # or asking would stop us
        with suppress(OSError):
            os.tcsetpgrp(self.terminal, os.getpgrp())
        with suppress(termios.error, TypeError):  # a debugger that was killed leaves the echo off
            termios.tcsetattr(self.terminal, termios.TCSANOW, self._modes)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self._holder = None
        self._display.resume()

    def _foreground(self) -> int | None:
        try:
            return os.tcgetpgrp(self.terminal or 0) or None
        except OSError:
            return None


def _open_terminal() -> int | None:
    return os.dup(0) if os.isatty(0) else None
