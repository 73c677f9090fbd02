"""The launcher's handle on a process that it started, and on that process's own children."""

import json
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import multiprocess
from multiprocess import resource_tracker

from shm_replay.launch import worker
from shm_replay.launch.config.jobs import Job

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")
_MOST_PER_READ = 1 << 20  # so that a worker that never stops printing cannot keep the launcher reading
_LONGEST_LINE = 1 << 16


class ChildProcess:
    def __init__(
        self,
        name: str,
        entry: Callable[..., None],
        arguments: tuple[Any, ...],
        *,
        capture: Sequence[int],
        threads: int | None = None,
    ) -> None:
        """Call `entry` with the arguments and then those of `worker.settle_in`.

        What it writes to the descriptors in `capture` comes out of `output` instead.
        """
        self._unread_messages = b""
        self._unread_output = b""
        self._ended = False
        spawn = multiprocess.get_context("spawn")
        self._channel, channel = socket.socketpair()
        lifeline, self._lifeline = spawn.Pipe(duplex=False)
        self._output, output = spawn.Pipe(duplex=False)
        self._channel.setblocking(False)
        os.set_blocking(self._output.fileno(), False)
        with channel, lifeline, output, _signals_blocked(), _threads(threads):
            arguments = (*arguments, channel, lifeline, output, tuple(capture))
            self._process = spawn.Process(target=entry, args=arguments, name=name)
            self._process.start()
        self.pid: int = self._process.pid

    def exit_code(self) -> int | None:
        """None while it runs; a signal's number, negated, if that ended it."""
        code: int | None = self._process.exitcode
        return code

    def cause_of_death(self) -> str:
        code = self._process.exitcode
        if code > 0:
            return f"exited with status {code}"
        if -code == signal.SIGKILL:
            return "was killed by SIGKILL. If nobody sent that, the machine may have run out of memory."
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}"

    def messages(self) -> list[dict[str, Any]]:
        *lines, self._unread_messages = (self._unread_messages + _drain(self._channel.fileno())).split(b"\n")
        return [json.loads(line) for line in lines]

    def output(self, *, last: bool) -> str:
        """Whole lines of captured output, and the unfinished one too if it is the last or is very long."""
        data = self._unread_output + _drain(self._output.fileno())
        end = len(data) if last or len(data) > _LONGEST_LINE else data.rfind(b"\n") + 1
        self._unread_output = data[end:]
        return data[:end].decode(errors="replace")

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def end(self) -> None:
        """Kill whatever is left of the worker and its children."""
        if self._ended:
            return
        self._ended = True
        self._process.kill()  # it may not lead a group yet
        self.signal_group(signal.SIGKILL)
        self._process.join()
        for handle in (self._channel, self._lifeline, self._output):
            handle.close()


class WorkerProcess(ChildProcess):
    def __init__(self, job: Job, *, capture: Sequence[int]) -> None:
        self.job, self.started = job, time.monotonic()
        super().__init__(str(job), worker.main, (job,), capture=capture, threads=job.threads)

    def __str__(self) -> str:
        return f"{self.job} (pid {self.pid})"

    def ask_to_stop(self) -> None:
        with suppress(OSError):
            self._channel.send(b"!")


def _drain(descriptor: int) -> bytes:
    data = b""
    with suppress(BlockingIOError, ConnectionResetError):
        while len(data) < _MOST_PER_READ and (chunk := os.read(descriptor, 1 << 16)):
            data += chunk
    return data


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Else a Ctrl-C would kill, with a traceback, a worker that is still importing."""
    resource_tracker.ensure_running()  # spawn starts this helper on first use, and doing so unblocks them
    before = signal.pthread_sigmask(signal.SIG_BLOCK, worker.TERMINAL_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    """BLAS reads these when numpy is imported, which is before any code of ours runs in the worker."""
    before = {name: os.environ.get(name) for name in THREAD_VARIABLES}
    default = (before["OMP_NUM_THREADS"] or "1").partition(",")[0]
    os.environ.update({name: str(count or value or default) for name, value in before.items()})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
