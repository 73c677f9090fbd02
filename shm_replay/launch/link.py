"""What a worker and the launcher tell each other.

The worker's messages each have one of the keys "metrics", "stop", "terminal", "failure" and "returned". The launcher
says stop, and answers a request for the terminal. A thread does the talking, so that the worker's own code never
waits for it.
"""

import json
import queue
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, SupportsFloat

from shm_replay.errors import InvalidInput
from shm_replay.replay.waiting import interrupt_waits

MAX_METRICS = 256
MAX_METRIC_NAME = 100
STOP, YES, NO = b"!", b"y", b"n"
_PERIOD = 0.1


class Link:
    def __init__(self) -> None:
        self.stopping = False
        self.reason: str | None = None  # why this worker asked to stop
        self._names: set[str] = set()
        self._pending: dict[str, tuple[float, int, float]] = {}  # each name's sum, count and last, not yet sent
        self._pending_lock = threading.RLock()  # never held while sending; a signal handler may report too

    def ask_to_stop(self, reason: str) -> None:
        """Takes no lock, so a signal handler may call it."""
        if self.reason is None:
            self.reason = reason
        self.begin_stopping()

    def begin_stopping(self) -> None:
        self.stopping = True  # first, so that whoever catches Closed already sees it
        interrupt_waits("the run is stopping")

    def report(self, metrics: Mapping[str, SupportsFloat]) -> None:
        values = {name: _number(name, value) for name, value in metrics.items()}
        with self._pending_lock:
            if not self._names.issuperset(values):
                self._admit(values)
            for name, value in values.items():
                total, count, _ = self._pending.get(name, (0.0, 0, 0.0))
                self._pending[name] = total + value, count + 1, value

    def take_messages(self) -> list[dict[str, Any]]:
        """The metrics since the last call. A request to stop comes each time, so that losing one does no harm."""
        with self._pending_lock:
            metrics, self._pending = self._pending, {}
        messages: list[dict[str, Any]] = [{"metrics": metrics}] if metrics else []
        return messages if self.reason is None else [*messages, {"stop": self.reason}]

    def _admit(self, values: Mapping[str, float]) -> None:
        for name in values:
            if not isinstance(name, str) or not 0 < len(name) <= MAX_METRIC_NAME:
                raise InvalidInput(
                    f"a metric's name must be text of 1 to {MAX_METRIC_NAME} characters, but got {name!r:.120}."
                )
        if len(self._names.union(values)) > MAX_METRICS:
            raise InvalidInput(
                f"a worker may report {MAX_METRICS} different metrics. Keep step numbers out of their names."
            )
        self._names.update(values)


class SocketLink(Link):
    """On the launcher's machine. Messages are lines of JSON, and the launcher's are one byte each."""

    def __init__(self, channel: socket.socket) -> None:
        super().__init__()
        self._channel = channel
        self._sending = threading.Lock()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="shm_replay stop", daemon=True).start()
        self._closed = threading.Event()
        threading.Thread(target=self._talk, name="shm_replay metrics", daemon=True).start()

    def close(self, *, failure: str | None = None) -> None:
        """Send what is left, and the traceback that ended the worker if there is one."""
        self._closed.set()
        self._flush({"returned": True} if failure is None else {"failure": failure})

    def ask_about_terminal(self, request: Literal["borrow", "return", "quit"]) -> bool:
        """Returns once the launcher has acted on it, with whether this worker has the terminal now."""
        self._flush({"terminal": request})
        return self._answers.get()

    def _listen(self) -> None:
        with suppress(OSError):
            while word := self._channel.recv(1):
                if word == STOP:
                    self.begin_stopping()
                else:
                    self._answers.put(word == YES)
        self.begin_stopping()

    def _talk(self) -> None:
        while not self._closed.wait(_PERIOD):
            self._flush()

    def _flush(self, *first: dict[str, Any]) -> None:
        # An OSError means that the launcher is gone, and the lifeline is about to end this process.
        with self._sending, suppress(OSError):
            for message in [*first, *self.take_messages()]:
                self._channel.sendall(json.dumps(message).encode() + b"\n")


def _number(name: object, value: Any) -> float:
    try:
        if not isinstance(value, str | bytes):
            return float(value.item() if hasattr(value, "item") else value)  # arrays and tensors of one element
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    raise InvalidInput(f"metric {name!r} must be one number, but got {value!r:.80}. Report an array's mean, say.")
