"""A learner's handle on a buffer."""

from functools import cached_property
from typing import Any

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.replay import options
from shm_replay.replay.batch import STEP_IDS
from shm_replay.replay.batch_ids import are_for_steps, ids_in, is_for_steps
from shm_replay.replay.origin import Origin, origin_in
from shm_replay.replay.read.handle import ReadHandle
from shm_replay.replay.schema.values import conform_ids, snapshot
from shm_replay.replay.store import Store
from shm_replay.replay.windows import Window


class Reader(ReadHandle):
    """Draws batches through one window, and writes priorities back. Get one from `Buffer.reader`."""

    def __init__(self, store: Store, window: Window | None, *, seed: int | None, **settings: Any) -> None:
        super().__init__(store, window, seed=seed, **settings)
        self._identity = store.identity
        self._opened_with = window, settings | {"where": snapshot(where) if (where := settings.get("where")) else None}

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

        ids: a batch of this buffer, or ids of any shape, of which -1 is passed over. With a batch that has
            `step_ids`, there may be a priority for each of those.
        priorities: one for each id, or one number for all.
        timeout: for the learners' lock.
        """
        if timeout is not None:
            timeout = options.seconds(timeout)
        applied = self._update(ids, priorities, timeout)
        if applied is None:
            own = ids_in(ids, self._identity, "update_priorities")
            own = ids[STEP_IDS] if own is not ids and is_for_steps(ids, priorities) else own
            ids = conform_ids(own, self._address, "update_priorities")
            applied = self._update(ids, priorities, timeout)
        if applied is None:
            priorities = self._origin.conform_priorities(priorities, ids.shape, np.asarray(ids != -1))
            applied = self._update(ids.reshape(-1), priorities.reshape(-1), timeout)
            assert applied is not None
        return applied

    def acknowledge(self, ids: Any) -> int:
        """Be done with rows that this reader took, and return how many it still held. Never waits.

        ids: the batch, or some of its ids.
        """
        _, pipeline = self._parts or self._closed()
        if not self._acknowledges:
            raise InvalidInput(
                f"this reader of {self._address} is done with rows as it takes them. "
                "To have them come back unless they are acknowledged, open it with acknowledge=True."
            )
        ids = conform_ids(ids_in(ids, self._identity, "acknowledge"), self._address, "acknowledge")
        return self._acknowledge(pipeline.plan, ids.reshape(-1))

    def annotate(self, ids: Any, /, *, timeout: float | None = None, **values: Any) -> int:
        """Write annotations and mutable fields, one value for each id, and return how many still named their row.

        ids: as for `update_priorities`.
        timeout: for the learners' lock.
        values: by the name of the annotation or field.
        """
        values = self._origin.by_name(values)
        if type(ids) is not np.ndarray:
            own = ids_in(ids, self._identity, "annotate")
            ids = ids[STEP_IDS] if own is not ids and are_for_steps(ids, self._origin, values) else own
        ids = conform_ids(ids, self._address, "annotate")
        arrays = self._origin.conform_annotations(values, np.asarray(ids != -1))
        return self._annotate(ids.ravel(), tuple(map(arrays.get, self._spec.rewritable)), options.seconds(timeout))
