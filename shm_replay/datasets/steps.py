"""A table's rows as steps that a buffer will take: every check that `extend` makes, with the place in the file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shm_replay._core import native
from shm_replay.datasets.columns import Routes, route, skipping
from shm_replay.datasets.table import Advance, BadValue, Chunk, Table
from shm_replay.errors import InvalidInput
from shm_replay.replay import codec
from shm_replay.replay.priorities import highest_priority
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array, Target, conform

_PRIORITY = Field("float64", finite=True)
_CHUNK_BYTES = 128  # of the ring that holds compressed values


@dataclass(frozen=True)
class Steps:
    numbers: Sequence[int]
    arrays: dict[str, Array]  # by the name of the leaf
    priorities: dict[str, Array]  # by tree


@dataclass
class Needs:
    """What a file takes up in a buffer."""

    steps: int = 0
    rows: int = 0
    compressed_bytes: int = 0


class _Cell(Target):
    def refusal(self, expectation: str, got: object, remedy: str) -> InvalidInput:
        raise BadValue(f"{expectation}, but the file has {got}. {remedy}")


class StepReader:
    def __init__(self, table: Table, names: Mapping[int, str], spec: BufferSpec, subject: str) -> None:
        self._table, self._spec, self._subject = table, spec, subject
        self._routes: Routes = route(table, names, spec, subject)

    def read(self, advance: Advance) -> Iterator[Steps]:
        for chunk in self._table.chunks(self._routes.columns, advance):
            try:
                steps = self._convert(chunk, whole=True)
            except InvalidInput:
                for index in range(len(chunk)):  # to name the first bad row
                    self._convert(chunk.row(index), whole=False)
                raise
            yield steps

    def _convert(self, chunk: Chunk, *, whole: bool) -> Steps:
        steps = Steps(chunk.numbers, {}, {})
        for column in self._routes.columns:
            leaf = self._routes.leaves.get(column)
            field = leaf.field if leaf else _PRIORITY
            target = _Cell("", "", field.dtype, field.shape, (len(chunk),) if whole else (), field.finite)
            try:
                raw = self._table.decode(chunk.cells[column], field)
                array = conform(raw if whole else raw[0], target)
                if leaf:
                    steps.arrays[leaf.name] = array
                else:
                    self._check_priorities(array, column)
                    steps.priorities.update(dict.fromkeys(self._routes.priorities[column], array))
            except BadValue as error:
                what = f'"{leaf.name}"' if leaf else "the priority"
                raise InvalidInput(f"{self._table.place(chunk.numbers[0], column)}: {what} {error}") from None
        if self._spec.episodic:
            steps.arrays.setdefault("truncated", np.zeros(len(chunk), bool))
        return steps

    def _check_priorities(self, priorities: Array, column: int) -> None:
        trees = [self._spec.trees[name] for name in self._routes.priorities[column]]
        if priorities.min() < 0:
            raise BadValue(f"cannot be negative, but the file has {priorities.min():g}. Use the absolute error.")
        # Weights of 1 say nothing, and the standard columns must have some.
        if not trees and (priorities != 1).any():
            raise BadValue(
                f"is {priorities.flat[0]:g}, but {self._subject} is uniform. Create the buffer with "
                f"priority=sr.Prioritized(), or skip the column with {skipping(self._table.names[column])}."
            )
        if priorities.max() > (highest := min(map(highest_priority, trees), default=1)):
            raise BadValue(f"is at most {highest:.4g}, but the file has {priorities.max():g}. Clip it.")

    def check(self, advance: Advance, *, refuse_gaps: bool) -> Needs:
        """Read every row, and store none."""
        needs, last = Needs(), None
        for steps in self.read(advance):
            needs.steps += len(steps.numbers)
            needs.compressed_bytes += self._packed_bytes(steps.arrays, slice(None), is_next=False)
            if not self._spec.schema.has_next:
                continue
            # Whether a step is its episode's last depends on the one after it, so each chunk's last waits.
            both = steps if last is None else _joined(last, steps)
            ends = np.flatnonzero(self._ends(both, refuse_gaps))
            needs.rows += len(ends)
            needs.compressed_bytes += self._packed_bytes(both.arrays, ends, is_next=True)
            last = Steps(steps.numbers[-1:], {name: array[-1:] for name, array in steps.arrays.items()}, {})
        if last is not None:
            needs.rows += 1
            needs.compressed_bytes += self._packed_bytes(last.arrays, slice(None), is_next=True)
        needs.rows += needs.steps
        return needs

    def _ends(self, steps: Steps, refuse_gaps: bool) -> Array:
        """For all steps but the last, whether an episode ends there."""
        ends: Array = (steps.arrays["terminated"] | steps.arrays["truncated"])[:-1]
        gaps = {}
        for column, leaf in self._routes.leaves.items():
            if leaf.field.next and not leaf.is_next:
                now, following = (_bytes(steps.arrays[name]) for name in (leaf.name, f"next_{leaf.name}"))
                gaps[column] = (now[1:] != following[:-1]).any(axis=1) & ~ends
        anywhere: Array = np.any(list(gaps.values()), axis=0)
        if refuse_gaps and anywhere.any():
            index = int(anywhere.argmax())
            column = next(column for column, found in gaps.items() if found[index])
            name = self._routes.leaves[column].name
            raise InvalidInput(
                f'{self._table.place(steps.numbers[index + 1], column)}: "{name}" differs from the previous '
                f'step\'s "next_{name}", though that step did not end its episode. If episodes were cut short '
                'without a flag, use on_gap="cut" (--on-gap cut). If the rows are shuffled or mix several '
                "environments, import them into a buffer that is not episodic."
            )
        ends |= anywhere
        return ends

    def _packed_bytes(self, arrays: Mapping[str, Array], rows: Array | slice, *, is_next: bool) -> int:
        """The core's own function does the compressing, so that the sum is exact."""
        total = 0
        for leaf in self._spec.schema.leaves:
            if leaf.field.compress and leaf.is_next == is_next:
                for value in _bytes(arrays[leaf.name])[rows]:
                    length = len(codec.compress(value.data))
                    total += -(-length // native.CHUNK_PAYLOAD) * _CHUNK_BYTES
        return total


def _bytes(array: Array) -> Array:
    return array.reshape(len(array), -1).view(np.uint8)


def _joined(first: Steps, second: Steps) -> Steps:
    arrays = {name: np.concatenate([array, second.arrays[name]]) for name, array in first.arrays.items()}
    return Steps([*first.numbers, *second.numbers], arrays, {})
