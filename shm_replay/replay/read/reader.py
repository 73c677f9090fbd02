"""A learner's handle on a buffer."""

from functools import cached_property
from typing import Any

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.replay import options
from shm_replay.replay.batch import Batch, batch_behind
from shm_replay.replay.origin import Origin, origin_in
from shm_replay.replay.read.handle import ReadHandle
from shm_replay.replay.schema.values import conform_ids
from shm_replay.replay.store import Store
from shm_replay.replay.windows import Window


class Reader(ReadHandle):
    """Draws batches through one window, and writes priorities back. Get one from `Buffer.reader`."""

    def __init__(self, store: Store, window: Window | None, *, seed: int | None, **settings: Any) -> None:
        super().__init__(store, window, seed=seed, **settings)
        self._opened_with = window, settings

    @cached_property
    def _origin(self) -> Origin:
        store, _ = self._parts or self._closed()
        return origin_in(store, self._tree)

    def _reopened(self, seed: int) -> "Reader":
        store, _ = self._parts or self._closed()
        window, settings = self._opened_with
        return Reader(store, window, seed=seed, **settings)

    def update_priorities(self, ids: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """Set priorities, and return how many ids still named their row. If an id repeats, the last wins.

        ids: a batch of this buffer, or ids.
        """
        if timeout is not None:
            timeout = options.seconds(timeout)
        applied = self._update(ids, priorities, timeout)
        if applied is None:
            ids = conform_ids(self._ids_in(ids, "update_priorities"), self._address, "update_priorities")
            applied = self._update(ids, priorities, timeout)
        if applied is None:
            priorities = self._origin.conform_priorities(priorities, ids.shape)
            applied = self._update(ids.reshape(-1), priorities.reshape(-1), timeout)
            assert applied is not None
        return applied

    def annotate(self, ids: Any, /, *, timeout: float | None = None, **values: Any) -> int:
        """Write annotations, one value for each id or row of a batch, and return how many still named their row."""
        ids = conform_ids(ids if type(ids) is np.ndarray else self._ids_in(ids, "annotate"), self._address, "annotate")
        arrays = self._origin.conform_annotations(values, np.asarray(ids != -1))
        return self._annotate(ids.ravel(), tuple(map(arrays.get, self._spec.annotations)), options.seconds(timeout))

    def _ids_in(self, given: Any, verb: str) -> Any:
        if (batch := given if type(given) is Batch and hasattr(given, "ids") else batch_behind(given)) is None:
            return given
        own = self._origin.buffer
        for _, origin in batch._headers:
            if origin.buffer is not own and origin.buffer not in (None, own):
                other = f"another run's {origin.address}" if origin.address == self._address else origin.address
                raise InvalidInput(
                    f"{verb}() on {self._address} got a batch with rows of {other}, whose ids would name other rows "
                    "here. Give a batch to the source that drew it, or give each reader its own of batch.parts."
                )
        return given.ids
