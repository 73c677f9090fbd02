"""A set of weights, as a sampler on another machine sees it."""

import copy
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from shm_replay.errors import Closed, InvalidInput
from shm_replay.integrations.ray._messages import Version
from shm_replay.replay import options
from shm_replay.replay.schema.paths import nest, walk
from shm_replay.replay.schema.values import as_array
from shm_replay.replay.waiting import Waiter
from shm_replay.replay.weights import Snapshot, Weights, check_publishable
from shm_replay.shm.names import Identity

if TYPE_CHECKING:
    from shm_replay.integrations.ray._client import GatewayClient


class RemoteWeights(Weights):
    """Each heartbeat brings the newest version's number, so asking costs nothing until there is a newer one."""

    def __init__(self, identity: Identity, client: "GatewayClient") -> None:
        self._identity, self._client, self._pid = identity, client, os.getpid()
        self._copy: Version | None = None  # read-only, in this node's object store
        self._own_version = 0
        self._is_awaited = False

    @property
    def version(self) -> int:
        return max(self._client.news.versions[self.name], self._own_version, self._copy.number if self._copy else 0)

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
        version, heard = self._copy, self.version
        if version is None or version.number < heard:
            version = self._copy = self._client.fetch(self.name, heard, waiter)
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
