"""The actor on the buffers' node. It stores what samplers send, hands out weights, and passes messages on.

It runs in one thread, and gives way only at an `await`. When it dies, Ray starts another and repeats the calls that
were under way, so each call here is harmless when repeated, and all that must last is in the ledger.
"""

import asyncio
import contextlib
import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray

from shm_replay.errors import Closed, NotFound
from shm_replay.integrations.ray.inbox import Inbox
from shm_replay.integrations.ray.ledger import Ledger
from shm_replay.integrations.ray.messages import News, Parcel, Removal, Report, Version, keep_freed_memory
from shm_replay.replay.buffer import Buffer, attach
from shm_replay.replay.store import AWAITED
from shm_replay.replay.weights import Weights, attach_weights
from shm_replay.shm.run import token_of

_FIRST_PAUSE, _LONGEST_PAUSE = 1e-3, 10e-3
_MOST_MESSAGES = 50_000  # nobody collects them during Ctrl-Z. The oldest go, and all but metrics come again.


@dataclass
class Digest:
    """What the launcher needs to know, since it last asked."""

    pid: int
    messages: list[tuple[int, dict[str, Any]]]  # each with its sampler
    stored: dict[int, int]  # all the steps of each sampler that has ended


@dataclass
class _Guest:
    inboxes: dict[str, Inbox] = field(default_factory=dict)
    turns: dict[str, asyncio.Lock] = field(default_factory=dict)  # a repeated call may overtake the first
    held: dict[str, str] = field(default_factory=dict)


class Gateway:
    """A sampler is known by a number, which a restart does not keep."""

    def __init__(self, run: str, token: str, buffers: Sequence[str], weights: Sequence[str]) -> None:
        self._run, self._token, self._names = run, token, (buffers, weights)
        self._buffers: dict[str, Buffer] = {}
        self._weights: dict[str, Weights] = {}
        self._guests: dict[int, _Guest] = {}
        self._messages: deque[tuple[int, dict[str, Any]]] = deque(maxlen=_MOST_MESSAGES)
        self._versions: dict[str, Version] = {}
        self._news = News()
        self._briefed = asyncio.Event()
        keep_freed_memory()

    def _attach(self) -> None:
        """Not in the constructor, since Ray would answer its error by starting another gateway."""
        try:
            is_ours = token_of(self._run) == self._token
        except NotFound:
            is_ours = False
        if not is_ours:
            raise NotFound(
                f'Ray\'s node on this machine cannot see the run "{self._run}". Start that node as the same user as '
                "the launcher, and in the same container."
            )
        self._ledger = Ledger(self._run, self._token)
        self._buffers = {name: attach(f"{self._run}/{name}") for name in self._names[0]}
        self._weights = {name: attach_weights(f"{self._run}/{name}") for name in self._names[1]}

    async def brief(self, living: Sequence[int], ended: Sequence[int], stopping: bool) -> Digest:
        """For the launcher, many times a second. Whoever is not among the living has their episodes cut."""
        if not self._briefed.is_set():
            self._attach()
        for sampler in self._guests.keys() - living:
            for inbox in self._guests[sampler].inboxes.values():
                inbox.close()
        self._guests = {sampler: self._guests.get(sampler) or _Guest() for sampler in living}
        # Samplers hear of versions only from here, so those that ask at about the same time share one.
        sizes = {name: (len(buffer), buffer.full) for name, buffer in self._buffers.items()}
        self._news = News(stopping, sizes, {name: weights.version for name, weights in self._weights.items()})
        self._briefed.set()
        stored = {each: sum(self._ledger.read(self._entry(each, name))[1] for name in self._buffers) for each in ended}
        messages = list(self._messages)
        self._messages.clear()
        return Digest(os.getpid(), messages, stored)

    def _entry(self, sampler: int, buffer: str) -> int:
        return sampler * len(self._buffers) + self._names[0].index(buffer)

    def _guest(self, sampler: int) -> _Guest:
        if sampler not in self._guests:
            raise Closed("the launcher has given this sampler up.")
        return self._guests[sampler]

    async def store(self, sampler: int, name: str, parcel: Parcel) -> None:
        await self._briefed.wait()
        guest = self._guest(sampler)
        async with guest.turns.setdefault(name, asyncio.Lock()):
            self._guest(sampler)  # it may have ended meanwhile
            if name not in guest.inboxes:
                guest.inboxes[name] = Inbox(self._buffers[name], self._ledger, self._entry(sampler, name))
            pause = _FIRST_PAUSE
            with contextlib.closing(guest.inboxes[name].store(parcel)) as holds:
                for hold in holds:
                    guest.held[name] = AWAITED[hold]
                    if self._news.stopping:
                        raise Closed(f"a writer of {self._run}/{name} stopped waiting: the run is stopping.")
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
                    self._guest(sampler)
            guest.held.pop(name, None)

    async def remove(self, sampler: int, name: str, removal: Removal) -> tuple[int, tuple[int, bool]]:
        """Returns how many steps went, and the buffer's size. In a thread, as it may go over every row."""
        await self._briefed.wait()
        buffer, inbox = self._buffers[name], self._guest(sampler).inboxes.get(name)
        if inbox:
            removal = inbox.with_real_ids(removal)
        removed = await asyncio.to_thread(removal.carry_out, buffer)
        size = self._news.sizes[name] = len(buffer), buffer.full
        return removed, size

    async def exchange(self, sampler: int, report: Report) -> News:
        await self._briefed.wait()
        held, news = self._guest(sampler).held, self._news
        waits = [{"for": awaited, "in": name} for name, awaited in held.items()]
        waits += [{"for": "weights", "in": report.awaited_weights}] if report.awaited_weights else []
        status = {
            "accepted": sum(report.accepted.values()),
            "buffers": [name for name, steps in report.accepted.items() if steps],
            "waiting": waits[0] if waits else None,
            "weight_lag": max((max(news.versions[name] - at, 0) for name, at in report.fetched.items()), default=None),
        }
        self._messages += [(sampler, message) for message in [*report.messages, {"status": status}]]
        return News(news.stopping, news.sizes, news.versions, dict(held))

    async def fetch(self, name: str, at_least: int) -> Version:
        """Each version is put into Ray's object store once, and Ray copies it once to each node that asks."""
        await self._briefed.wait()
        if name not in self._versions or self._versions[name].number < at_least:
            snapshot = self._weights[name].latest()
            assert snapshot is not None  # the sampler has heard of one
            self._versions[name] = Version(snapshot.version, ray.put(dict(snapshot)), time.monotonic() - snapshot.age)
        number, arrays, published = self._versions[name]
        return Version(number, arrays, published - time.monotonic())

    async def publish(self, name: str, arrays: Mapping[str, Any], timeout: float | None) -> int:
        await self._briefed.wait()
        return self._weights[name].publish(arrays, timeout=timeout)
