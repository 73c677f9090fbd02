"""Pipelines run a plan in the core, and make batches of the arrays that it fills."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.replay.batch import Batch, BatchFormat
from shm_replay.replay.origin import origin_in
from shm_replay.replay.read.plan import Output, Plan, make_plan
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.paths import name_of, nest
from shm_replay.replay.schema.values import Array, Target, conform
from shm_replay.replay.store import Store
from shm_replay.replay.windows import Episodes, Transitions, Window


class Pipeline:
    """For windows of a fixed size, which the core draws and copies in one call."""

    def __init__(self, store: Store, plan: Plan, tree: int) -> None:
        self._store, self._outputs = store, plan.outputs
        self._origin = origin_in(store, tree)
        self._header = Output((), native.HEADER, native.AT_ANCHOR, Field("uint64", store.ring.row_layout()[0] // 8))
        self.core, self.walk = self._compile(plan), plan.walk
        pads = {name_of(output.path): output.field.pad for output in plan.outputs if output.where >= native.AT_EACH}
        self._batch_format = BatchFormat(pads, plan.walk.get("time_major", False))
        self._paths = [output.path for output in plan.outputs]
        self._names = [str(path[0]) for path in self._paths] if all(len(path) == 1 for path in self._paths) else None
        positions = 1 if plan.walk.get("ragged") else plan.walk.get("before", 0) + plan.walk.get("after", 1)
        self.row_bytes: int = sum(
            output.field.nbytes * (output.frames or 1) * (positions if output.where >= native.AT_EACH else 1)
            for output in (*plan.outputs, self._header)
        )

    def _compile(self, plan: Plan) -> native.Plan:
        outputs = [*plan.outputs, *plan.helpers, self._header]
        return native.Plan(self._store.ring, [output.for_core() for output in outputs], **plan.walk)

    def batch(self, arrays: list[Array]) -> Batch:
        """`arrays` are the outputs and the helpers, then the headers, ids and weights."""
        names = self._names
        fields = dict(zip(names, arrays, strict=False)) if names else nest(zip(self._paths, arrays, strict=False))
        return Batch(fields, arrays[-2], arrays[-1], [(arrays[-3], self._origin)], self._batch_format)

    def read(self, ids: NDArray[np.int64]) -> Batch:
        """The windows of these ids that are complete, with weights of 1."""
        while True:
            arrays, count, _ = self.core.fetch(ids, 0, int(ids[0]) % 2**64 if len(ids) else 0)
            if count == len(ids):
                weights = np.empty(count, np.float32)
                weights.fill(1)  # np.ones takes several times as long
                return self.batch([*arrays, weights])
            ids = arrays[-1][:count]  # again, so that the arrays are no larger than their rows, on any axis


class HindsightPipeline(Pipeline):
    """Relabels the first rows of each batch. Rows come in random order, so those are a random share."""

    def __init__(self, store: Store, plan: Plan, tree: int, window: Transitions) -> None:
        super().__init__(store, plan, tree)
        assert window.hindsight is not None
        self._hindsight, self._gamma = window.hindsight, window.gamma
        schema = store.spec.schema
        (desired,), (self._reward,) = (
            schema.select([self._hindsight.desired], ""),
            schema.select(window.reward, ""),
        )
        self._desired = desired.column

    def _rewards(self, achieved: Array, is_real: Array, goals: Array) -> Array:
        rows, steps = np.nonzero(is_real)
        field = self._reward.field
        target = Target(f'"{self._reward.name}"', "Hindsight.reward", np.dtype("float64"), field.shape, rows.shape)
        rewards = np.zeros(is_real.shape + field.shape)
        rewards[rows, steps] = conform(self._hindsight.reward(achieved[rows, steps], goals[rows]), target)
        return np.tensordot(rewards, self._gamma ** np.arange(is_real.shape[1]), axes=(1, 0))

    def batch(self, arrays: list[Array]) -> Batch:
        count = round(self._hindsight.share * len(arrays[-2]))
        goals, achieved, is_real = (array[:count] for array in arrays[-6:-3])
        for output, array in zip(self._outputs, arrays, strict=False):
            column = output.source.column if output.source and output.what in (native.FIELD, native.REWARD_SUM) else -1
            if output.path == ("relabelled",):
                array[count:] = False
            elif column == self._desired:
                array[:count] = goals if output.frames is None else goals[:, None]
            elif column == self._reward.column and count:
                array[:count] = self._rewards(achieved, is_real, goals)
        return super().batch(arrays)


class EpisodePipeline(Pipeline):
    """How long episodes are is only known once they are drawn, so they are measured first and then copied."""

    def __init__(self, store: Store, plan: Plan, tree: int, window: Episodes) -> None:
        super().__init__(store, plan, tree)
        self._window = window
        self._batch_format = BatchFormat(self._batch_format.pads, window.time_major, True, window.concatenate)
        self._copying = self.core
        self.core = self._compile(Plan([], plan.helpers, {**plan.walk, "ragged": False}))

    def copy(self, measured: list[Array]) -> list[Array]:
        """The steps, end to end, of those measured episodes that are still stored."""
        lengths, _, ids, weights = measured
        arrays, count, steps = self._copying.fetch(ids, int(lengths.sum()), 0)
        if count < len(ids):
            timed = [output.where == native.AT_EACH for output in self._outputs] + [False] * 3
            arrays = [array[: steps if is_timed else count] for array, is_timed in zip(arrays, timed, strict=True)]
            unique, first = np.unique(ids, return_index=True)
            weights = weights[first[np.searchsorted(unique, arrays[-1])]]
        return [*arrays, weights]

    def batch(self, arrays: list[Array]) -> Batch:
        if not self._window.concatenate:
            lengths = arrays[-4]
            is_real = np.arange(lengths.max(initial=0)) < lengths[:, None]
            for place, output in enumerate(self._outputs):
                if output.where == native.AT_EACH:
                    arrays[place] = self._padded(arrays[place], is_real, output.field.pad)
        return super().batch(arrays)

    def _padded(self, steps: Array, is_real: Array, pad: float) -> Array:
        time_major = self._window.time_major
        padded = native.empty((is_real.T if time_major else is_real).shape + steps.shape[1:], steps.dtype)
        by_episode = padded.swapaxes(0, 1) if time_major else padded
        by_episode[is_real] = steps
        by_episode[~is_real] = pad
        return padded

    def read(self, ids: NDArray[np.int64]) -> Batch:
        measured, count, _ = self.core.fetch(ids, 0, 0)
        return self.batch(self.copy([*(array[:count] for array in measured), np.ones(count, np.float32)]))


def make_pipeline(
    store: Store,
    window: Window | None = None,
    fields: str | Sequence[str] | None = None,
    *,
    tree: int = 0,
    only_complete: bool = True,
) -> Pipeline:
    """Without `only_complete`, a step whose next values are not stored yet is read if they are not asked for."""
    plan = make_plan(store.spec, window, fields, store.address)
    if not only_complete and window is None:
        plan.walk["needs_next"] = any(output.source and output.source.is_next for output in plan.outputs)
    if isinstance(window, Episodes):
        return EpisodePipeline(store, plan, tree, window)
    if isinstance(window, Transitions) and window.hindsight:
        return HindsightPipeline(store, plan, tree, window)
    return Pipeline(store, plan, tree)
