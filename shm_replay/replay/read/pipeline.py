"""Pipelines run a plan in the core, and make batches of the arrays that it fills."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.replay.batch import Batch, BatchFormat
from shm_replay.replay.origin import origin_in
from shm_replay.replay.out import arrays_in, shape_unknown
from shm_replay.replay.ragged import ragged_of, rearranged
from shm_replay.replay.read.hindsight import Relabeller
from shm_replay.replay.read.interrupting import interruptibly
from shm_replay.replay.read.plan import Draft, Output, draft_plan
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.paths import name_of, nest
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store
from shm_replay.replay.windows import Episodes, Transitions, Window
from shm_replay.shm.shortages import shortage

MAX_BATCH_ROWS = 1 << 24
_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Pipeline:
    """Every read of one window's fields, whoever picks the rows."""

    _finish: Callable[[list[Any]], None] | None = None  # changes the list before it becomes a batch

    def __init__(self, store: Store, draft: Draft, tree: int, threads: int) -> None:
        self._outputs, self._origin, self.walk = draft.outputs, origin_in(store, tree), draft.walk
        header = Output((), native.HEADER, native.AT_ANCHOR, Field("uint64", store.ring.row_layout()[0] // 8))
        outputs = [output.for_core() for output in (*draft.outputs, *draft.helpers, header)]
        self.plan = native.Plan(store.ring, outputs, **draft.walk, threads=threads)
        pads = {name_of(output.path): output.field.pad for output in draft.outputs if output.where >= native.AT_EACH}
        has_step_ids = any(output.what == native.ID for output in draft.outputs)
        self._batch_format = BatchFormat(pads, draft.walk.get("time_major", False), has_step_ids=has_step_ids)
        self._paths = [output.path for output in draft.outputs]
        self._names = [str(path[0]) for path in self._paths] if all(len(path) == 1 for path in self._paths) else None
        every = list(enumerate((*draft.outputs, *draft.helpers)))
        self._ragged = [(place, each.field.pad) for place, each in every if each.field._varying == native.ARRAYS]
        self.varies = any(output.field.varies for output in draft.outputs)
        positions = draft.walk.get("before", 0) + draft.walk.get("after", 1)
        self.row_bytes: int = sum(
            output.field.nbytes * (output.frames or 1) * (positions if output.where >= native.AT_EACH else 1)
            for output in (*draft.outputs, header)
        )
        self.most_rows = min(MAX_BATCH_ROWS, _MEMORY // self.row_bytes)
        self._store, self._confirm = store if self.varies else None, store.confirm

    @property
    def usual_row_bytes(self) -> int:
        """For the size of a piece. With values of any length, as if the stored steps had used up the budget."""
        if (store := self._store) is None:
            return self.row_bytes
        return self.row_bytes + (store.spec.variable_bytes or 0) // max(store.ring.steps(), 1)

    def batch(self, arrays: list[Any]) -> Batch:
        """`arrays` are the outputs and the helpers, then the headers, ids and weights."""
        if self._confirm:
            self._confirm()
        for place, pad in self._ragged:
            values, lengths = arrays[place]
            arrays[place] = ragged_of(values, lengths, pad)
        if self._finish:
            self._finish(arrays)
        names = self._names
        fields = native.named(names, arrays) if names else nest(zip(self._paths, arrays, strict=False))
        return Batch(fields, arrays[-2], arrays[-1], [(arrays[-3], self._origin)], self._batch_format)

    def arrays_to_fill(self, out: Any) -> list[Any]:
        """For the core, which checks them."""
        if self.varies:
            raise shape_unknown("some of these fields have values of any length")
        if (names := self._names) and type(out) is dict and len(out) == len(names):
            arrays = [out.get(name) for name in names]
            if set(map(type, arrays)) == {np.ndarray}:
                return arrays
        return arrays_in(out, self._leaf_names)

    @functools.cached_property
    def _leaf_names(self) -> list[str]:
        return list(map(name_of, self._paths))

    def read(self, ids: NDArray[np.int64], passing: native.Filter | None = None) -> Batch:
        """The windows of these ids that are complete and pass the filter, with weights of 1."""
        try:
            return self.batch(self.plan.read(ids, passing))
        except MemoryError as error:
            raise shortage(f"read {len(ids):,} rows of {self._origin.address}") from error

    def read_row(self, row_id: int) -> dict[str, Any] | None:
        """One row's fields, without an axis for the batch, or None if it is gone. It may be huge, as weights are."""
        try:
            arrays = interruptibly(lambda: self.plan.read(row_id, None), self.row_bytes // 256)
        except MemoryError as error:
            raise shortage(f"read {self._origin.address}") from error
        if not len(arrays[-1]):
            return None
        values = [array[0, ...] for array in arrays[:-3]]
        return native.named(self._names, values) if self._names else nest(zip(self._paths, values, strict=True))


class HindsightPipeline(Pipeline):
    """The core chooses the rows and their goals, and this has them put in."""

    def __init__(self, store: Store, draft: Draft, tree: int, threads: int, window: Transitions) -> None:
        super().__init__(store, draft, tree, threads)
        self._finish = Relabeller(store.spec, draft, window).relabel


class EpisodePipeline(Pipeline):
    """The core puts episodes end to end, as the longest is only known once all are drawn."""

    def __init__(self, store: Store, draft: Draft, tree: int, threads: int, window: Episodes) -> None:
        super().__init__(store, draft, tree, threads)
        if not window.concatenate:
            self._finish = functools.partial(_pad_episodes, draft.outputs, window.time_major)
        self._batch_format = replace(
            self._batch_format, time_major=window.time_major, episodes=True, concatenated=window.concatenate
        )

    def arrays_to_fill(self, out: Any) -> NoReturn:
        raise shape_unknown("that of Episodes depends on their lengths")


def _pad_episodes(outputs: list[Output], time_major: bool, arrays: list[Any]) -> None:
    lengths = arrays[-4]
    is_real = np.arange(lengths.max(initial=0)) < lengths[:, None]

    def padded(pad: Any, steps: Array) -> Array:
        shape = (is_real.T if time_major else is_real).shape + steps.shape[1:]
        array = (np.empty if steps.dtype == object else native.empty)(shape, steps.dtype)
        by_episode = array.swapaxes(0, 1) if time_major else array
        by_episode[is_real] = steps
        by_episode[~is_real] = pad
        return array

    for place, output in enumerate(outputs):
        if output.where == native.AT_REST:
            arrays[place] = rearranged(padded, [arrays[place]], output.field.pad)


def make_pipeline(
    store: Store,
    window: Window | None = None,
    fields: str | Sequence[str] | None = None,
    *,
    tree: int = 0,
    threads: int = 1,
    only_complete: bool = True,
) -> Pipeline:
    """Without `only_complete`, a step whose next values are not stored yet is read if they are not asked for."""
    draft = draft_plan(store.spec, window, fields, store.address)
    if not only_complete and window is None:
        draft.walk["needs_next"] = any(output.source and output.source.is_next for output in draft.outputs)
    if isinstance(window, Episodes):
        return EpisodePipeline(store, draft, tree, threads, window)
    if isinstance(window, Transitions) and window.hindsight:
        return HindsightPipeline(store, draft, tree, threads, window)
    return Pipeline(store, draft, tree, threads)


def header_pipeline(store: Store) -> Pipeline:
    """Reads any stored step, for its `info` alone."""
    return make_pipeline(store, None, (), only_complete=False)
