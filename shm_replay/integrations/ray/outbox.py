"""A sampler's calls on one buffer, on their way to the gateway.

One parcel is in flight while the next one fills. That keeps the order, and bounds the bytes.
"""

import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable

from shm_replay.errors import Closed, ReplayError
from shm_replay.integrations.ray.messages import MOST_BYTES, Parcel, keep_freed_memory, length_of
from shm_replay.integrations.ray.packing import Call, Parts, pack
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.waiting import Waiter

_POLL = 0.05
USUAL_DELAY = 2.0  # a writer's timeout is for the rate limit, so an ordinary round trip does not count


class Outbox:
    """`deliver` returns once a parcel is stored. `held` says what the gateway is holding it for, if anything."""

    def __init__(
        self,
        address: str,
        spec: BufferSpec,
        deliver: Callable[[Parcel], None],
        held: Callable[[], str | None],
        *,
        rows: int,
        seconds: float,
    ) -> None:
        self._address, self._spec, self._deliver, self._held, self._seconds = address, spec, deliver, held, seconds
        self.row_bytes = sum(leaf.field.nbytes for leaf in spec.schema.leaves) + 4 * len(spec.trees) + 1
        self.most_rows = max(min(rows, MOST_BYTES // self.row_bytes), 1)
        self.writer_numbers = itertools.count()
        self._sender = threading.Thread(target=self._send_all, name=f"shm_replay outbox {address}", daemon=True)
        self.lock = threading.RLock()  # guards all below. A writer that is collected takes it, in whichever thread.
        self._changed = threading.Condition(self.lock)
        self._calls: deque[tuple[Call, int]] = deque()  # each with its size, in rows
        self._rows = 0
        self._due = 0.0
        self._finishing = False
        self._begun = self._stored = 0  # calls
        self._failure: BaseException | None = None
        self.is_open = True  # whether a call can be put without a word with `make_room`
        self.accepted = 0  # steps
        keep_freed_memory()
        os.register_at_fork(after_in_child=self._disown)
        self._sender.start()

    def size_of(self, parts: Parts) -> int:
        """In rows, or in as many as would take its share of a parcel's bytes."""
        count = len(parts[-1])
        size = count * self.row_bytes + sum(len(part[0]) for part in parts if type(part) is tuple)
        return max(count, size * self.most_rows // MOST_BYTES)

    def make_room(self, timeout: float | None) -> None:
        """With the lock held. Raises what stopped the sender, if something did."""
        waiter, started = Waiter(f"a writer of {self._address}", timeout, lambda: None), time.monotonic()
        while self._failure is None and not self.is_open:
            if self._finishing:  # or a thread that goes on writing would keep the sender busy for ever
                raise self._finished()
            self._await_sender(waiter, started)
        if self._failure is not None:
            raise self._failure.with_traceback(None)

    def put(self, call: Call, rows: int = 0) -> None:
        """With the lock held."""
        calls = self._calls
        self._rows += rows
        calls.append((call, rows))
        if len(calls) == 1:
            self._due = time.monotonic() + self._seconds
            self._changed.notify_all()
        if self._rows >= self.most_rows:
            self.is_open = False
            self._changed.notify_all()

    def flush(self, timeout: float | None) -> None:
        """Returns once all that was put before is stored."""
        with self.lock:
            waiter, started = Waiter(f"a sampler of {self._address}", timeout, lambda: None), time.monotonic()
            goal = self._begun + len(self._calls)
            while self._failure is None and self._stored < goal:
                self._due = 0
                self._changed.notify_all()
                self._await_sender(waiter, started)
            if self._failure is not None:
                raise self._failure.with_traceback(None)

    def _await_sender(self, waiter: Waiter, started: float) -> None:
        if self._held() or time.monotonic() - started > USUAL_DELAY:
            waiter.pause(lambda: self._held() or "the gateway to store its earlier steps", rest=False)
        remaining = waiter.remaining()
        self._changed.wait(min(_POLL, remaining) if remaining else _POLL)

    def finish(self) -> None:
        """Send what is left at once. Later calls are refused."""
        with self.lock:
            self._finishing, self.is_open = True, False
            self._changed.notify_all()

    def join(self) -> None:
        """After `finish`. Raises the gateway's error, unless that was only that the run is stopping."""
        self._sender.join()
        if not isinstance(self._failure, Closed | None):
            raise self._failure

    def _send_all(self) -> None:
        position = 0
        try:
            while calls := self._take():
                orders = pack(calls, self._spec)
                del calls
                self._deliver(Parcel(position, orders))
                position += sum(map(length_of, orders))
                del orders
        except Exception as error:
            cause = f"steps could not be sent to {self._address}: {type(error).__name__}: {error}"
            self._fail(error if isinstance(error, ReplayError) else ReplayError(cause))

    def _take(self) -> list[Call]:
        with self.lock:
            self._stored = self._begun
            self._changed.notify_all()
            while self.is_open:
                # A signal or the collector can come between a call and its notice, so this looks now and then.
                left = self._due - time.monotonic() if self._calls else max(self._seconds, _POLL)
                if left <= 0:
                    break
                self._changed.wait(min(left, 60))
            if not self._calls:
                self._fail(self._finished())
                return []
            taken: list[Call] = []
            rows = 0
            while self._calls and (not rows or rows + self._calls[0][1] <= self.most_rows):
                call, size = self._calls.popleft()
                taken.append(call)
                rows += size
            self._begun += len(taken)
            self._rows = self._rows - rows if self._calls else 0  # which forgets a put that a signal cut short
            self.is_open = self._rows < self.most_rows and not self._finishing
            self._changed.notify_all()
            return taken

    def _finished(self) -> Closed:
        return Closed(f"the sampler has returned, so {self._address} takes no more of its steps.")

    def _fail(self, error: BaseException) -> None:
        with self.lock:
            self._failure, self.is_open = error, False
            self._calls.clear()
            self._changed.notify_all()

    def _disown(self) -> None:
        """A forked child has no sender, and the lock may be held by a thread that it does not have."""
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._fail(Closed(f"on Ray, only the sampler's own process can write to {self._address}, not a forked child."))
