"""A child that runs a script on the test build, and kills or stops itself at a chosen place.

A script is a generator function that takes the test build's `shm_replay`. It prepares, yields once, and from then on
can be struck. All that it yields after that reaches the test, so the test knows which calls had returned.
"""

import contextlib
import ctypes
import functools
import importlib
import io
import os
import re
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from shm_replay.shm.liveness import is_stopped
from tests.faults.build import build_package
from tests.processes import eventually

HOW = {"kill": signal.SIGKILL, "stop": signal.SIGSTOP}
MORE_PASSES = int(os.environ.get("SHM_REPLAY_PASSES", 0))  # for a longer run than CI's


def _take_modules():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "shm_replay"}


@functools.cache
def _faulty_modules():
    """A second copy of the package, imported here so that forked victims start at once. Survivors use the first."""
    flags = ["-DSHM_REPLAY_FAULTS", "-O1", "-g0"]  # builds several times as fast as -O3
    folder = str(build_package("faults", flags, [Path(__file__).with_name("fault_point.c")]))
    shipped = _take_modules()
    sys.path.insert(0, folder)
    try:
        importlib.import_module("shm_replay")
        return _take_modules()
    finally:
        sys.path.remove(folder)
        _take_modules()
        sys.modules.update(shipped)


class CorePoints:
    """The places are the FAULT_POINTs of the C core."""

    def __init__(self, place, how, trace_fd):
        core = ctypes.CDLL(sys.modules["shm_replay._core.native"].__file__)
        core.fault_trace(trace_fd)
        if place:
            core.fault_arm(place[0].encode(), ctypes.c_long(place[1]), int(HOW[how]))

    def advance(self, script):
        return next(script)


class SystemCalls:
    """The places are just before and just after each call from Python to the operating system."""

    # The rest of `os` changes nothing that another process could see.
    CALLS = re.compile(
        "open|close|p?writev?|flush|f?truncate|posix_fallocate|f(data)?sync|flock|rename|replace|link|unlink.*|remove"
        "|mkdir|rmdir|hold|map|format|mark_closed"
    )

    def __init__(self, place, how, trace_fd):
        self._place, self._how, self._trace_fd = place, how, trace_fd
        self._passes = Counter()

    def _notice(self, frame, event, function):
        if event not in ("c_call", "c_return") or not self.CALLS.fullmatch(function.__name__):
            return
        owner = getattr(function, "__self__", None)
        if isinstance(owner, str | bytes | list | set | io.BytesIO) or "importlib" in frame.f_code.co_filename:
            return
        point = f"{'before' if event == 'c_call' else 'after'}-{function.__name__}"
        self._passes[point] += 1
        if self._trace_fd >= 0:
            os.write(self._trace_fd, f"{point}\n".encode())
        if (point, self._passes[point]) == self._place:
            signal.raise_signal(HOW[self._how])

    def advance(self, script):
        sys.setprofile(self._notice)
        try:
            return next(script)
        finally:
            sys.setprofile(None)


def _run(line, modules, script, arguments, among, *trap):
    _take_modules()
    sys.modules.update(modules)
    running = script(modules["shm_replay"], *arguments)
    next(running)
    armed = among(*trap)
    with contextlib.suppress(StopIteration):
        while True:
            line.send(armed.advance(running))


def trace(children, script, *arguments, among=CorePoints):
    """How often an undisturbed run of the script passes each point."""
    with tempfile.TemporaryFile("r+") as file:
        child = children.start(_run, _faulty_modules(), script, arguments, among, None, None, file.fileno())
        _reports_until_exit(child)
        assert child.join() == 0
        file.seek(0)
        return Counter(file.read().split())


def places(passes, first=1):
    """Every point, at its first few passes and its last. A place is (point, nth)."""
    return [
        (point, nth)
        for point, count in passes.items()
        for nth in range(1, count + 1)
        if nth <= max(first, MORE_PASSES) or nth == count
    ]


@contextlib.contextmanager
def named(*case):
    """Says which of a loop's many cases failed."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"the case: {case}")
        raise


def _reports_until_exit(child):
    reports = []
    with contextlib.suppress(EOFError):
        while True:
            reports.append(child.receive())
    return [report for report in reports if report is not None]


class Victim:
    """Returns once the child is dead or stopped. `reports` is what its script had yielded."""

    def __init__(self, children, how, place, script, *arguments, among=CorePoints):
        self._child = child = children.start(_run, _faulty_modules(), script, arguments, among, place, how, -1)
        self.pid, self.reports = child.pid, []
        if how == "kill":
            self.reports = _reports_until_exit(child)
            assert child.join() == -signal.SIGKILL, "the script never got there"
        else:
            eventually(self._is_stopped, "the victim to stop")

    def _is_stopped(self):
        stopped = is_stopped(self.pid)
        while self._child.has_message():  # EOFError if the script never got there
            if (report := self._child.receive()) is not None:
                self.reports.append(report)
        return stopped

    def finish(self):
        """Resumes a stopped victim, and returns its further reports. Its own checks must pass."""
        self._child.resume()
        reports = _reports_until_exit(self._child)
        assert self._child.join() == 0
        return reports

    def kill(self):
        self._child.kill()
