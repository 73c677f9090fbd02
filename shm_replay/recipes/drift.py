"""How far value estimates move between one draw of a step and the next."""

import numpy as np

from shm_replay.closing import Closing
from shm_replay.errors import InvalidInput
from shm_replay.recipes.steps import ValueFunction, float_annotation, values_of
from shm_replay.replay import options
from shm_replay.replay.batch import Batch
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import pipeline_of
from shm_replay.replay.read.listing import read_in_pieces
from shm_replay.replay.schema.values import Array
from shm_replay.replay.windows import Transitions


class ValueDrift(Closing):
    """Caches `value(batch)` for each step in an annotation, and makes a histogram of cached minus current.

    `counts` and `sums` have `bins` entries. `edges` are even on [-limit, limit]; a bin includes its left edge,
    and the outer two are open-ended. `window` is what `value` is given by `cache_new`.

    buffer: one that has the annotation.
    annotation: its name.
    limit: the edge of the histograms, either way.
    batch_size: how many steps `value` is given at a time.
    """

    def __init__(
        self,
        buffer: Buffer,
        value: ValueFunction,
        *,
        window: Transitions | None = None,
        annotation: str = "value",
        bins: int = 512,
        limit: float = 2.0,
        batch_size: int = 1024,
    ) -> None:
        self._field = float_annotation(buffer, annotation, "ValueDrift")
        self._value, self._annotation = value, annotation
        self._batch_size = options.whole(batch_size, "batch_size", 1)
        bins, limit = options.whole(bins, "bins", 3, 1 << 24), options.real(limit, "limit", 1e-30)
        self.edges = np.linspace(-limit, limit, bins - 1)
        self.counts = np.zeros(bins, np.int64)
        self.sums = np.zeros(bins)
        self._steps = buffer.reader(window, uniform=True)
        self._cache = buffer.reader(uniform=True, fields=f"has_{annotation}")

    def _refresh(self, batch: Batch) -> Array:
        current = values_of(self._value, batch, self._field, "the value for ValueDrift")
        self._steps.annotate(batch, timeout=None, **{self._annotation: current})
        return current.astype(self._field.dtype)  # as the cache rounds it, so that no change is exactly 0

    def cache_new(self) -> int:
        """Cache a value for each stored step that has none, and return how many those were."""
        known = self._cache.read(self._cache.ids())
        new = known.ids[~known[f"has_{self._annotation}"]]
        return sum(
            len(self._refresh(batch)) for batch in read_in_pieces(pipeline_of(self._steps), new, self._batch_size)
        )

    def observe(self, batch: Batch) -> None:
        """Count the drift of a sampled batch's cached steps, and refresh the cache of all its steps.

        batch: one of this buffer's, with the annotation.
        """
        has_value = batch.get(f"has_{self._annotation}")
        if has_value is None or self._annotation not in batch or has_value.ndim != 1:
            raise InvalidInput(
                f'ValueDrift needs a batch of single steps that holds "{self._annotation}" and '
                f'"has_{self._annotation}", but got {batch!r}.'
            )
        cached = batch[self._annotation].astype(np.float64)
        drift = (cached - self._refresh(batch))[has_value].reshape(-1)
        places = np.searchsorted(self.edges, drift, side="right")
        self.counts += np.bincount(places, minlength=len(self.counts))
        self.sums += np.bincount(places, drift, minlength=len(self.counts))

    def close(self) -> None:
        """Close its readers."""
        self._steps.close()
        self._cache.close()
