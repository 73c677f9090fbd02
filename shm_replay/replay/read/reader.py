"""A learner's handle on a buffer."""

from typing import Any

import numpy as np

from shm_replay.errors import InvalidInput, choices
from shm_replay.replay import options
from shm_replay.replay.priorities import conform_priority, no_priorities
from shm_replay.replay.read.handle import ReadHandle
from shm_replay.replay.schema.values import Target, conform, conform_ids


class Reader(ReadHandle):
    """Draws batches through one window, and writes priorities back. Get one from `Buffer.reader`."""

    def update_priorities(self, ids: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """Set priorities, and return how many ids still named their row. If an id repeats, the last wins."""
        if timeout is not None:
            timeout = options.seconds(timeout)
        applied = self._update(ids, priorities, timeout)
        if applied is None:
            verb = "update_priorities"
            if self._tree < 0:
                raise self._which_tree() if self._spec.trees else no_priorities(self._address, verb)
            ids = conform_ids(ids, self._address, verb)
            tree = list(self._spec.trees.values())[self._tree]
            priorities = conform_priority(priorities, tree, self._address, verb, ids.shape)
            applied = self._update(ids.reshape(-1), priorities.reshape(-1), timeout)
            assert applied is not None
        return applied

    def annotate(self, ids: Any, /, *, timeout: float | None = None, **values: Any) -> int:
        """Write annotations, one value per id, and return how many ids still named their row."""
        ids = conform_ids(ids, self._address, "annotate")
        annotations = self._spec.annotations
        for name in values or ["(none)"]:
            if name not in annotations:
                raise InvalidInput(
                    f'annotate() got "{name}", but {self._address} has no such annotation. Declare it in '
                    f"Manager.create(annotations=...). {choices(name, annotations, 'annotations')}"
                )
        stored = np.asarray(ids != -1)
        arrays = []
        for name, field in annotations.items():
            subject = f'annotation "{name}" of {self._address}'
            target = Target(subject, "annotate", field.dtype, field.shape, ids.shape, field.finite)
            arrays.append(conform(values[name], target, stored)[stored] if name in values else None)
        return self._annotate(ids[stored], tuple(arrays), options.seconds(timeout))
