"""Hands each line of metrics to the user's function, in a thread, so that it can be slow or fail."""

import queue
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from shm_replay.launch.config.arguments import BoundTarget
from shm_replay.launch.config.targets import also_importing_from

MOST_WAITING = 10_000  # lines
_TICK = 0.02


class Hook:
    def __init__(self, bound: BoundTarget, note: Callable[[str], None]) -> None:
        self._bound, self._note = bound, note
        self._lines: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._sent = self._done = self._dropped = self._failed = 0
        self._failures: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._told: set[str] = set()
        self._is_given_up = False
        self._thread = threading.Thread(target=self._work, name="shm_replay metrics hook", daemon=True)
        self._thread.start()

    def send(self, line: dict[str, Any]) -> None:
        if self._sent - self._done < MOST_WAITING:
            self._sent += 1
            self._lines.put(line)
        else:
            self._dropped += 1

    def attend(self) -> None:
        """Tells of each place where it has failed, once."""
        while not self._failures.empty():
            failure = self._failures.get()
            if (place := failure.rpartition("\n")[0]) not in self._told:
                self._told.add(place)
                self._note(f"the metrics hook ({self._bound.target}) failed, and the run goes on:\n{failure}")

    def close(self, seconds: float, abandoned: Callable[[], bool]) -> None:
        self._lines.put(None)
        deadline = time.monotonic() + seconds
        self._thread.join(_TICK)
        while self._thread.is_alive() and time.monotonic() < deadline and not abandoned():
            self._thread.join(_TICK)
        self._is_given_up = True
        self.attend()
        total, target = self._sent + self._dropped, self._bound.target
        if self._failed > 1:
            self._note(f"the metrics hook ({target}) failed for {self._failed:,} of {total:,} lines.")
        if missed := total - self._done:
            self._note(
                f"the metrics hook ({target}) was too slow for {missed:,} of {total:,} lines. "
                "Raise metrics.seconds, or stop.grace, which is how long it has at the end."
            )

    def _work(self) -> None:
        with also_importing_from(self._bound.target.folder):
            while (line := self._lines.get()) is not None and not self._is_given_up:
                try:
                    self._bound.function(line, **self._bound.args)
                except BaseException as error:
                    frames = error.__traceback__ and error.__traceback__.tb_next
                    self._failures.put("".join(traceback.format_exception(type(error), error, frames)).rstrip())
                    self._failed += 1
                self._done += 1
