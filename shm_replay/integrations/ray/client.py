"""A sampler's connection to the gateway, and the buffers and weights that it has through it."""

import contextlib
import copy
import functools
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, RayError, RayTaskError

from shm_replay.errors import Closed, InvalidInput, ReplayError
from shm_replay.integrations.ray.messages import News, Removal, Report, Version
from shm_replay.integrations.ray.outbox import USUAL_DELAY, Outbox
from shm_replay.integrations.ray.remote_writer import RemoteBuffer
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.schema.paths import nest, walk
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import as_array
from shm_replay.replay.waiting import Waiter
from shm_replay.replay.weights import Snapshot, Weights, check_publishable
from shm_replay.shm.names import Identity

_HEARTBEAT = 0.2  # no faster, as with many samplers these calls are much of the gateway's work


def result_of(reference: Any, waiter: Waiter | None = None) -> Any:
    """What a call returned, or the very error that it raised."""
    while True:
        try:
            return ray.get(reference, timeout=USUAL_DELAY if waiter else None)
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, ReplayError) else error from None
        except GetTimeoutError:
            assert waiter is not None
            waiter.pause(lambda: "the gateway to answer", rest=False)


class GatewayClient:
    """`messages` gives those for the launcher since it was last called. `stop` is called when the run is stopping."""

    def __init__(
        self,
        gateway: Any,
        sampler: int,
        buffers: Mapping[Identity, BufferSpec],
        weights: Sequence[Identity],
        *,
        batch_rows: int,
        batch_seconds: float,
        messages: Callable[[], list[dict[str, Any]]],
        stop: Callable[[], None],
    ) -> None:
        self._gateway, self._sampler, self._messages, self._stop = gateway, sampler, messages, stop
        self.news = News()
        self.weights = {identity.name: RemoteWeights(identity, self) for identity in weights}
        self.buffers: dict[str, Buffer] = {}
        self._outboxes: dict[str, Outbox] = {}
        for identity, spec in buffers.items():
            self._open(identity, spec, batch_rows, batch_seconds)
        self._beat()  # so that the sampler knows from its start which weights there are
        self._closing = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, name="shm_replay heartbeat", daemon=True)
        self._heart.start()

    def _open(self, identity: Identity, spec: BufferSpec, rows: int, seconds: float) -> None:
        name = identity.name
        # Whoever limits how far samplers may run ahead does not want thousands of steps waiting on another machine.
        rows = spec.most_steps(rows)
        rows = min(rows, spec.capacity) if spec.back_pressure else rows
        deliver = functools.partial(self._call, "store", self._sampler, name)
        outbox = Outbox(identity.address, spec, deliver, lambda: self.news.held.get(name), rows=rows, seconds=seconds)
        self._outboxes[name] = outbox
        self.buffers[name] = RemoteBuffer(
            identity, spec, outbox, lambda: self.news.sizes[name], functools.partial(self._remove, name)
        )

    def _call(self, method: str, *arguments: Any, waiter: Waiter | None = None) -> Any:
        try:
            return result_of(getattr(self._gateway, method).remote(*arguments), waiter)
        except Closed:
            self._stop()  # before the next heartbeat would, so that whoever catches this already sees it
            raise

    def _remove(self, name: str, removal: Removal) -> int:
        removed, size = self._call(
            "remove", self._sampler, name, removal, waiter=Waiter(f'remove() on "{name}"', None, lambda: None)
        )
        self.news.sizes[name] = size
        return int(removed)

    def fetch(self, name: str, at_least: int, waiter: Waiter) -> Version:
        while True:
            number, reference, published = self._call("fetch", name, at_least, waiter=waiter)
            published += time.monotonic()
            try:
                return Version(number, result_of(reference, waiter), published)
            except ObjectLostError:  # with the gateway that had put them
                waiter.pause(lambda: "the next gateway")

    def publish(self, name: str, arrays: Mapping[str, Any], waiter: Waiter) -> int:
        version: int = self._call("publish", name, arrays, waiter.remaining(), waiter=waiter)
        return version

    @property
    def accepted(self) -> int:
        """The steps that the writers have taken."""
        return sum(outbox.accepted for outbox in self._outboxes.values())

    def _beat(self) -> None:
        report = Report(
            self._messages(),
            {name: outbox.accepted for name, outbox in self._outboxes.items()},
            {name: weights._local_copy.number for name, weights in self.weights.items() if weights._local_copy},
            next((name for name, weights in self.weights.items() if weights._is_awaited), None),
        )
        self.news = self._call("exchange", self._sampler, report)
        if self.news.stopping:
            self._stop()

    def _keep_beating(self) -> None:
        try:
            while not self._closing.wait(_HEARTBEAT):
                self._beat()
        except (RayError, ReplayError):  # the launcher is gone, or thinks that we are
            self._stop()

    def close(self) -> None:
        """Returns once every step is stored or given up, and the gateway has the last messages."""
        with contextlib.ExitStack() as last:
            last.callback(self._beat)
            last.callback(self._heart.join)
            last.callback(self._closing.set)
            for outbox in self._outboxes.values():
                outbox.finish()  # all at once, since a learner may need one's steps before it makes room in another
                last.callback(outbox.join)


class RemoteWeights(Weights):
    """Each heartbeat brings the newest version's number, so asking costs nothing until there is a newer one."""

    def __init__(self, identity: Identity, client: GatewayClient) -> None:
        self._identity, self._client, self._pid = identity, client, os.getpid()
        self._local_copy: Version | None = None  # read-only, in this node's object store
        self._own_version = 0
        self._is_awaited = False

    @property
    def version(self) -> int:
        return max(
            self._client.news.versions[self.name], self._own_version, self._local_copy.number if self._local_copy else 0
        )

    def publish(self, arrays: Mapping[str, Any], *, timeout: float | None = None) -> int:
        check_publishable(arrays)
        # As numpy arrays, since the gateway may lack the library or the device that they are from.
        plain = nest((path, as_array(value) if hasattr(value, "shape") else value) for path, value in walk(arrays))
        self._own_version = self._client.publish(self.name, plain, self._new_waiter(options.seconds(timeout)))
        return self._own_version

    def latest(self, *, newer_than: int = 0) -> Snapshot | None:
        if type(newer_than) is not int:
            newer_than = options.whole(newer_than, "newer_than", 0)
        return self._newest(self._new_waiter(None)) if self.version > max(newer_than, 0) else None

    def wait(self, *, newer_than: int = 0, timeout: float | None = None) -> Snapshot:
        newer_than, waiter = options.whole(newer_than, "newer_than", 0), self._new_waiter(options.seconds(timeout))
        self._is_awaited = True
        try:
            while self.version <= newer_than:
                waiter.pause(lambda: f"a version after {newer_than}" if newer_than else "the first version")
        finally:
            self._is_awaited = False
        return self._newest(waiter)

    def _newest(self, waiter: Waiter) -> Snapshot:
        version, heard = self._local_copy, self.version
        if version is None or version.number < heard:
            version = self._local_copy = self._client.fetch(self.name, heard, waiter)
        return Snapshot(copy.deepcopy(version.arrays), version.number, version.published)

    def _new_waiter(self, timeout: float | None) -> Waiter:
        if os.getpid() != self._pid:
            raise Closed(f"on Ray, only the sampler's own process can use the weights {self.address}, not a child.")
        return Waiter(f"a user of the weights {self.address}", timeout, lambda: None)

    def _map(self) -> None:
        return None

    def __reduce__(self) -> NoReturn:
        raise InvalidInput(f"on Ray, the weights {self.address} cannot be pickled. Send a Snapshot's arrays instead.")

    def __repr__(self) -> str:
        return f"<Weights {self.address}, through Ray>"
