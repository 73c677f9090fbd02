"""Calling a function when this process ends normally, even if it is a forked worker, which may skip `atexit`."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

_LAST = -sys.maxsize  # finalizers below 0 run once the worker's own children have ended


class AtExit:
    """The function is called after the process's threads have ended, perhaps twice, and perhaps in a forked child."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function, self._pid = function, os.getpid()
        self._finalizers: list[Any] = []
        atexit.register(function)
        for library in ("multiprocessing", "multiprocess"):
            if util := sys.modules.get(f"{library}.util"):  # which every worker of that library has loaded
                self._watch_worker(library)
                # A worker drops its finalizers after it has unpickled its arguments, which may have brought us here.
                util.register_after_fork(self, lambda us, library=library: us._watch_worker(library))

    def _watch_worker(self, library: str) -> None:
        processes, util = sys.modules[library], sys.modules[f"{library}.util"]
        if self._pid != os.getpid() or processes.parent_process() is None:
            return
        if "--multiprocessing-fork" in sys.orig_argv and processes.get_start_method(allow_none=True) == "spawn":
            return  # it has its own interpreter, whose `atexit` keeps the order of the user's functions and ours
        atexit.unregister(self._function)  # since Python 3.12.4 a forked worker calls it, before its children end
        self._finalizers.append(util.Finalize(None, _after_threads, (self._function,), exitpriority=_LAST))
        if util.is_exiting():  # this is a thread that has outlived the worker's function
            _Last(self._function).start()

    def cancel(self) -> None:
        atexit.unregister(self._function)
        while self._finalizers:
            self._finalizers.pop().cancel()


def _threads_to_outlast() -> list[threading.Thread]:
    alive = (each for each in threading.enumerate() if each.is_alive() and each is not threading.current_thread())
    return [each for each in alive if not each.daemon and not isinstance(each, _Last)]


def _after_threads(function: Callable[[], None]) -> None:
    """A worker joins its threads only after its finalizers, and those of an executor end no sooner."""
    if _threads_to_outlast():
        _Last(function).start()
    else:
        function()


class _Last(threading.Thread):
    def __init__(self, function: Callable[[], None]) -> None:
        super().__init__(name="shm_replay at exit", daemon=False)
        self._function = function

    def run(self) -> None:
        while threads := _threads_to_outlast():
            threads[0].join()
        self._function()
