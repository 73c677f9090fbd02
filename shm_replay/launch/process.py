"""The launcher's handle on a process that it started, and on that process's own children."""

import json
import marshal
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from shm_replay.launch import link, worker
from shm_replay.launch.config.jobs import Job
from shm_replay.shm.backing import nameless_file

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")
_MOST_PER_READ = 1 << 20  # so that a worker that never stops printing cannot keep the launcher reading
_LONGEST_LINE = 1 << 16
# Not multiprocessing's spawn, which could only give a child its own variables by changing the caller's, and which
# insists on importing the caller's main file. Nothing is imported from a file before sys.path is right.
_START = """\
import marshal, sys
with open(int(sys.argv[1]), "rb") as orders:
    sys.path[:], sys.argv[:] = marshal.load(orders)
    entry, arguments = __import__("pickle").load(orders)
entry(*arguments)"""


class ChildProcess:
    def __init__(
        self,
        name: str,
        entry: Callable[..., None],
        arguments: tuple[Any, ...],
        *,
        capture: Sequence[tuple[int, ...]],
        environment: Mapping[str, str | None],
        descriptors: Sequence[int] = (),
    ) -> None:
        """Call `entry` with the arguments and then those of `worker.settle_in`, in a process group of its own.

        What it writes to the descriptors in `capture` comes out of `output` instead. It inherits `descriptors`.
        """
        self._unread_messages = b""
        with ExitStack() as theirs, ExitStack() as ours:
            self._channel, channel = socket.socketpair()
            ours.enter_context(self._channel).setblocking(False)
            theirs.enter_context(channel)
            plumbing = channel.fileno(), _pipe(theirs, ours)[0]
            self._outputs: dict[int, tuple[int, bytes]] = {}  # by pipe: its first descriptor, and what is unread
            streams: dict[int, int] = {}
            for group in capture:
                reading, writing = _pipe(ours, theirs)
                os.set_blocking(reading, False)
                self._outputs[reading] = group[0], b""
                streams |= dict.fromkeys(group, writing)
            orders = theirs.enter_context(nameless_file("orders"))
            marshal.dump((list(map(str, sys.path)), list(map(str, sys.argv))), orders)
            pickle.dump((entry, (*arguments, *plumbing)), orders)
            orders.seek(0)
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            with _signals_blocked():
                self._process = subprocess.Popen(
                    [sys.executable, *flags, "-c", _START, str(orders.fileno()), f"shm_replay {name}"],
                    stdin=subprocess.DEVNULL,
                    stdout=streams.get(1),
                    stderr=streams.get(2),
                    env={key: value for key, value in {**os.environ, **environment}.items() if value is not None},
                    pass_fds=[orders.fileno(), *plumbing, *descriptors],
                    process_group=0,
                )
            self._ours: ExitStack | None = ours.pop_all()
        self.pid = self._process.pid

    def exit_code(self) -> int | None:
        """None while it runs; a signal's number, negated, if that ended it."""
        return self._process.poll()

    def cause_of_death(self) -> str:
        code = self._process.returncode
        if code > 0:
            return f"exited with status {code}"
        if -code == signal.SIGKILL:
            return "was killed by SIGKILL. If nobody sent that, the machine may have run out of memory."
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}"

    def messages(self) -> list[dict[str, Any]]:
        *lines, self._unread_messages = (self._unread_messages + _drain(self._channel.fileno())).split(b"\n")
        return [json.loads(line) for line in lines]

    def output(self, *, last: bool) -> Iterator[tuple[str, int]]:
        """By descriptor, whole lines of captured output, and the unfinished one too if it is the last or very long."""
        for pipe, (descriptor, unread) in self._outputs.items():
            data = unread + _drain(pipe)
            end = len(data) if last or len(data) > _LONGEST_LINE else data.rfind(b"\n") + 1
            self._outputs[pipe] = descriptor, data[end:]
            if end:
                yield data[:end].decode(errors="replace"), descriptor

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def end(self) -> None:
        """Kill whatever is left of the worker and its children."""
        ours, self._ours = self._ours, None
        if ours is not None:
            with ours:
                self._process.kill()  # it may have left its group
                self.signal_group(signal.SIGKILL)
                self._process.wait()


class WorkerProcess(ChildProcess):
    def __init__(self, job: Job, *, capture: Sequence[tuple[int, ...]], terminal: int | None) -> None:
        self.job, self.started = job, time.monotonic()
        super().__init__(
            str(job),
            worker.main,
            (job, terminal),
            capture=capture,
            environment={**thread_variables(job.threads), **job.environment},
            descriptors=[] if terminal is None else [terminal],
        )

    def __str__(self) -> str:
        return f"{self.job} (pid {self.pid})"

    def ask_to_stop(self) -> None:
        self._say(link.STOP)

    def answer(self, has_terminal: bool) -> None:
        self._say(link.YES if has_terminal else link.NO)

    def _say(self, word: bytes) -> None:
        with suppress(OSError):
            self._channel.send(word, socket.MSG_NOSIGNAL)


def thread_variables(count: int | None) -> dict[str, str]:
    """BLAS reads these when numpy is imported, which is before any code of ours runs in the worker."""
    default = (os.environ.get("OMP_NUM_THREADS") or "1").partition(",")[0]
    return {name: str(count or os.environ.get(name) or default) for name in THREAD_VARIABLES}


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Each stack closes its end."""
    reading, writing = os.pipe()
    reader.callback(os.close, reading)
    writer.callback(os.close, writing)
    return reading, writing


def _drain(descriptor: int) -> bytes:
    data = b""
    with suppress(BlockingIOError, ConnectionResetError):
        while len(data) < _MOST_PER_READ and (chunk := os.read(descriptor, 1 << 16)):
            data += chunk
    return data


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Else a scheduler's signal to all of a job's processes would kill a worker that is still importing."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, worker.LAUNCHERS_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
