"""Waiting: with a timeout, without the GIL, open to Ctrl-C, and saying what for.

A waiter that may write to a ring listens to one of its bells (ring/bell.h in the core), and is woken. Any other polls.
"""

import logging
import time
from collections.abc import Callable
from contextvars import ContextVar

from shm_replay._core import native
from shm_replay.errors import Closed, Timeout

log = logging.getLogger("shm_replay")

LOG_EVERY = 10.0
_FIRST_PAUSE = 50e-6
_LONGEST_PAUSE = 5e-3
_FIRST_NAP = 150e-6
_LONGEST_NAP = 0.05  # what a lost wake-up can cost
_LONGEST_REST = 0.25
_GRACE = 0.1  # for tries that others spoil, so that a poll can outlast a little bad luck

_interruption: str | None = None
# A thread that works for another sets this. It is told what each wait is for, and returns why to end it, or None.
watcher: ContextVar[Callable[[Callable[[], str]], str | None]] = ContextVar("watcher", default=lambda _: None)


def interrupt_waits(reason: str) -> None:
    """End every wait of this process in Closed, now and from now on. Calls that need not wait still work."""
    global _interruption
    _interruption = reason


class Waiter:
    """One call's wait. `is_hopeless` returns why the wait cannot end well, or None."""

    def __init__(self, subject: str, timeout: float | None, is_hopeless: Callable[[], str | None]) -> None:
        self._subject, self._timeout, self._is_hopeless = subject, timeout, is_hopeless
        self._started = self._woke = self._logged = time.monotonic()
        self._pause, self._nap, self._retries = _FIRST_PAUSE, _FIRST_NAP, 0
        self._heard: tuple[int, int, int, bool] | None = None

    def remaining(self) -> float | None:
        return None if self._timeout is None else max(self._timeout - (time.monotonic() - self._started), 0)

    def _check_clock(self, awaited: Callable[[], str], grace: float) -> float:
        now = time.monotonic()
        if self._timeout is not None and now - self._started >= self._timeout + grace:
            raise Timeout(f"{self._subject} waited {round(self._timeout, 3):g} s for {awaited()}.")
        if now - self._logged >= LOG_EVERY:
            self._logged = now
            log.warning("%s has waited %.0f s for %s", self._subject, now - self._started, awaited())
        return now

    def retry(self, awaited: Callable[[], str]) -> None:
        """Before another try at what was there, but changed under us. Raises once the time is up."""
        self._retries += 1
        if self._retries > 1:
            self._check_clock(awaited, _GRACE)
        if self._retries % 64 == 0:
            self._check_hope(awaited)

    def _check_hope(self, awaited: Callable[[], str]) -> None:
        if reason := _interruption or watcher.get()(awaited) or self._is_hopeless():
            raise Closed(f"{self._subject} stopped waiting for {awaited()}: {reason}.")

    def _within_timeout(self, seconds: float) -> float:
        remaining = self.remaining()
        return seconds if remaining is None else min(seconds, remaining)

    def _rest_after_try(self, awaited: Callable[[], str]) -> float:
        """A try that took long is followed by as long a rest, so that a waiter leaves the core to the samplers."""
        self._check_hope(awaited)
        return min(self._check_clock(awaited, 0) - self._woke, _LONGEST_REST)

    def pause(self, awaited: Callable[[], str], *, rest: bool = True, longest: float = _LONGEST_PAUSE) -> None:
        """Sleep briefly, or raise if the wait is over. `awaited` says for what, and is seldom called."""
        earned = self._rest_after_try(awaited)
        time.sleep(self._within_timeout(max(self._pause, earned) if rest else _FIRST_PAUSE))
        self._pause = min(2 * self._pause, longest)
        self._woke = time.monotonic()

    def listen(self, awaited: Callable[[], str], ring: native.Ring, counted: int, amount: int) -> None:
        """As `pause`, but until a bell has counted what the last try lacked."""
        earned = self._rest_after_try(awaited)
        if self._heard is None or self._heard[0] != counted:  # something may have come unheard since that try
            self._heard = ring.listen(counted)
        else:
            if self._heard[-1]:  # it was rung in vain, and each ring costs a writer a call to the kernel
                time.sleep(self._within_timeout(earned))
            nap, self._nap = max(self._nap, earned), min(16 * self._nap, _LONGEST_NAP)
            self._heard = ring.sleep(self._heard, amount, self._within_timeout(nap))
        self._woke = time.monotonic()
