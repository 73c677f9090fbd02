"""The launcher's handle on the samplers that run on Ray. It does not import Ray; the driver's process does."""

import contextlib
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

from shm_replay.errors import ReplayError
from shm_replay.launch import worker
from shm_replay.launch.config.cluster_plan import ClusterPlan
from shm_replay.launch.config.jobs import Job
from shm_replay.launch.process import ChildProcess, thread_variables

_TICK = 0.05
_TIME_TO_CLOSE = 10.0


class RemoteWorker:
    """To the supervisor, the same as a WorkerProcess."""

    pid = None  # on this machine

    def __init__(self, job: Job, number: int, send: Callable[[str, object], None]) -> None:
        self.job, self.started = job, time.monotonic()
        self.is_placed = self.has_ended = False
        self.death: str | None = None
        self._number, self._send = number, send
        self._unread: list[dict[str, Any]] = []
        self._place = "on Ray"

    def __str__(self) -> str:
        return f"{self.job} ({self._place})"

    def hear(self, message: dict[str, Any]) -> None:
        if "placed" in message:
            self.is_placed, self._place = True, "pid {pid} on {host}".format_map(message["placed"])
            self._unread.append({"status": message["placed"]})
        elif "ended" in message:
            self.has_ended, self.death = True, message["ended"]
            self._unread += [{"lost": message["lost"]}] if message["lost"] else []
        else:
            self._unread.append(message)

    def exit_code(self) -> int | None:
        return int(self.death is not None) if self.has_ended else None

    def cause_of_death(self) -> str:
        return self.death or ""

    def messages(self) -> list[dict[str, Any]]:
        messages, self._unread = self._unread, []
        return messages

    def output(self, *, last: bool) -> Iterator[tuple[str, int]]:
        return iter(())  # Ray forwards it through the driver

    def ask_to_stop(self) -> None:
        self._send("stop", None)

    def signal_group(self, number: int) -> None:
        """Ctrl-Z does not reach other machines."""

    def end(self) -> None:
        if not self.has_ended:
            self._send("kill", self._number)


class Cluster:
    """`specs` are the buffers' settings. `capture` and `output` are as for a worker. `gateway` is told each new pid."""

    def __init__(
        self,
        plan: ClusterPlan,
        token: str,
        specs: Mapping[str, Any],
        *,
        capture: Sequence[tuple[int, ...]],
        output: Callable[[str, int], None],
        note: Callable[[str], None],
        gateway: Callable[[int], None],
    ) -> None:
        self._plan, self._token, self._specs = plan, token, specs
        self._capture, self._output, self._note, self._gateway = capture, output, note, gateway
        self._numbers = itertools.count()
        self._workers: dict[int, RemoteWorker] = {}
        self._driver: ChildProcess | None = None
        self._commands: Any = None
        self._connect_by: float | None = None
        self._has_gateway = self._released = False

    def start(self, job: Job) -> RemoteWorker:
        """The first ones hold their places, but do not run until `release`."""
        if self._driver is None:
            self._start_driver()
        number = next(self._numbers)
        self._workers[number] = RemoteWorker(job, number, self._send)
        self._send("start", (number, job))
        return self._workers[number]

    def wait_until_placed(self) -> None:
        """The driver, or else `attend`, ends each one that takes too long."""
        workers = list(self._workers.values())
        while not (self._has_gateway and all(each.is_placed for each in workers)):
            time.sleep(_TICK)
            self.attend()
            for each in workers:
                if each.has_ended:
                    raise ReplayError(f"{each.job} ({each.job.target}) {each.death}")

    def release(self) -> None:
        self._released = True
        self._send("release", None)

    def attend(self) -> None:
        if (driver := self._driver) is None:
            return
        code, failure = driver.exit_code(), None
        for text, descriptor in driver.output(last=code is not None):
            self._output(text, descriptor)
        for message in driver.messages():
            if "sampler" in message:
                self._pass_on(message)
            elif "connected" in message:
                self._connect_by = None
                self._note(f"connected to Ray at {message['connected']}")
            elif "gateway" in message:
                self._has_gateway = True
                self._gateway(message["gateway"])
            else:
                failure = message["failure"]
        if self._connect_by is not None and time.monotonic() > self._connect_by:
            failure = failure or (
                f"could not reach Ray at {self._plan.address or 'its default address'} within "
                f"{self._plan.timeout:g} s. Check with `ray status` that the cluster is up and this machine is one of "
                "its nodes, or raise ray.timeout."
            )
        if failure or code is not None:
            self._lose_driver(failure or f"the process that talks to Ray {driver.cause_of_death()}")

    def close(self) -> None:
        """Returns once the driver has left Ray, or has been killed. Either way Ray ends its actors."""
        if (driver := self._driver) is None:
            return
        self._send("close", None)
        deadline = time.monotonic() + (_TIME_TO_CLOSE if self._connect_by is None else 0)
        while driver.exit_code() is None and time.monotonic() < deadline:
            time.sleep(_TICK)
            for message in driver.messages():
                if "sampler" in message:
                    self._pass_on(message)
            for text, descriptor in driver.output(last=driver.exit_code() is not None):
                self._output(text, descriptor)
        driver.end()
        self._commands.close()
        self._driver = None

    def _pass_on(self, message: dict[str, Any]) -> None:
        number = message.pop("sampler")
        remote = self._workers.pop(number) if "ended" in message else self._workers[number]
        remote.hear(message)
        if lost := message.get("lost"):  # here, since the supervisor no longer hears one that it has killed
            self._note(f"{remote.job} ended with {lost:,} steps that had not been stored")

    def _start_driver(self) -> None:
        commands, self._commands = Pipe(duplex=False)
        with commands:
            self._driver = ChildProcess(
                "ray driver",
                _drive,
                (self._plan, self._token, self._specs, commands.fileno()),
                capture=self._capture,
                environment=thread_variables(None),
                descriptors=[commands.fileno()],
            )
        self._connect_by = time.monotonic() + self._plan.timeout
        if self._released:
            self.release()

    def _lose_driver(self, why: str) -> None:
        """Its samplers go with it. If they may be restarted, that starts another."""
        self.close()
        while self._workers:
            self._workers.popitem()[1].hear({"ended": f"failed: {why}", "lost": 0})

    def _send(self, command: str, argument: object) -> None:
        with contextlib.suppress(OSError):  # the driver is gone, as `attend` will find
            self._commands.send((command, argument))


def _drive(plan: ClusterPlan, token: str, specs: Any, descriptor: int, *plumbing: int) -> None:
    """The driver's entry."""
    channel, commands = worker.settle_in(*plumbing), Connection(descriptor, writable=False)
    os.set_inheritable(descriptor, False)
    received: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:  # so that the launcher never waits to send
        with contextlib.suppress(EOFError):
            while True:
                received.put(commands.recv())

    threading.Thread(target=listen, daemon=True).start()
    worker.take_signals(lambda _: None)  # a signal to all of a job's processes is the launcher's to act on
    # Ray reads these as it is imported. It would drop samplers' lines that differ only in numbers, and colour a file.
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")
    # Under `uv run` it would start workers through uv too, and refuse a folder without the project's pyproject.toml.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    from shm_replay.launch.remote.driver import Driver

    Driver(plan, token, specs, received, channel).run()
