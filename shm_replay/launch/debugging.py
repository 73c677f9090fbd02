"""pdb in a worker. The terminal is the launcher's, so the worker borrows it from a breakpoint until `continue`."""

import os
import pdb
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any

from shm_replay.launch.link import SocketLink


class Loan:
    """terminal: a descriptor, which must not be used until the launcher says so."""

    def __init__(self, link: SocketLink, terminal: int | None) -> None:
        self._link, self._terminal, self._pid = link, terminal, os.getpid()
        self._turn = threading.Lock()
        self._held = threading.local()  # `undo`, in the thread that has the turn

    def begin(self) -> bool:
        """Waits for the turns of other threads and workers. If it is refused, the launcher says why."""
        if os.getpid() != self._pid:
            print("passing over a breakpoint: only a worker's own process can have the terminal.", file=sys.stderr)
            return False
        if hasattr(self._held, "undo"):
            return True
        with ExitStack() as undo:
            undo.enter_context(self._turn)
            # While the terminal changes hands, a Ctrl-C that comes here was meant for the launcher.
            _handle_ctrl_c(undo, lambda *_: os.kill(os.getppid(), signal.SIGINT))
            _flush()
            if not self._link.ask_about_terminal("borrow") or self._terminal is None:
                return False
            undo.callback(self._link.ask_about_terminal, "return")
            for descriptor in (0, 1, 2):
                undo.callback(os.close, before := os.dup(descriptor))
                undo.callback(os.dup2, before, descriptor)
                os.dup2(self._terminal, descriptor)
            undo.callback(_flush)
            _handle_ctrl_c(undo, signal.default_int_handler)
            self._held.undo = undo.pop_all()
        return True

    def end(self, *, quits: bool = False) -> None:
        if os.getpid() == self._pid and (undo := vars(self._held).pop("undo", None)):
            with undo:
                if quits:
                    self._link.ask_to_stop("its debugger was told to quit")
                    self._link.ask_about_terminal("quit")


def _handle_ctrl_c(undo: ExitStack, handler: Callable[[int, FrameType | None], Any]) -> None:
    if threading.current_thread() is threading.main_thread():
        undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, handler))


def _is_beyond_the_users_code(frame: FrameType) -> bool:
    module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
    return module == "shm_replay.launch.worker" or (module == "threading" and function in ("run", "_bootstrap_inner"))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


class _Nesting(threading.local):
    depth = 0  # of prompts


def serve_breakpoints(loan: Loan) -> None:
    """`breakpoint`, `pdb.set_trace` and `pdb.post_mortem` all make a pdb.Pdb, as debuggers built on it do."""
    nesting = _Nesting()

    class Debugger(pdb.Pdb):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            keywords.pop("mode", None)  # with which Python 3.14 would turn `quit` into a failure
            super().__init__(*arguments, **keywords)
            self.nosigint = True  # after `continue`, Ctrl-C is the launcher's
            if "libedit" in (getattr(sys.modules.get("readline"), "__doc__", None) or ""):
                self.use_rawinput = False  # libedit shows no prompt if there was no terminal when it was loaded

        def set_trace(self, frame: FrameType | None = None, **keywords: Any) -> None:
            if loan.begin():
                super().set_trace(frame or sys._getframe(1), **keywords)

        def interaction(self, frame: FrameType | None, traceback: Any) -> None:
            nesting.depth += 1
            try:
                if not (frame and _is_beyond_the_users_code(frame)) and loan.begin():
                    super().interaction(frame, traceback)
                else:
                    self.breaks.clear()
                    self.set_continue()
                if frame is None:  # after a death, any command that goes on is the last
                    self._leave()
            finally:
                nesting.depth -= 1

        def precmd(self, line: str) -> str:
            return super().precmd(line.replace("\x1a", ""))  # Ctrl-Z is turned off, and only GNU readline drops it

        def set_continue(self) -> None:
            super().set_continue()
            self._leave()

        def set_quit(self) -> None:
            super().set_quit()
            self._leave(quits=True)

        def _leave(self, *, quits: bool = False) -> None:
            if nesting.depth <= 1:  # else `debug` has opened this one inside another
                loan.end(quits=quits)

    pdb.Pdb = Debugger  # type: ignore[misc]


def examine(error: BaseException, description: str, loan: Loan) -> None:
    if loan.begin():
        print(description, file=sys.stderr)
        pdb.post_mortem(error.__traceback__)
