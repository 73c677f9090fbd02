"""A table's rows as steps that a buffer will take: every check that `extend` makes, with the place in the file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shm_replay.datasets.columns import Routes, route, skipping
from shm_replay.datasets.table import PART, Advance, BadValue, Chunk, Table, decoded
from shm_replay.errors import InvalidInput
from shm_replay.replay import codec
from shm_replay.replay.priorities import highest_priority
from shm_replay.replay.ragged import Ragged
from shm_replay.replay.schema.fields import Field, item_bytes
from shm_replay.replay.schema.spec import BufferSpec, budget_for
from shm_replay.replay.schema.values import Array
from shm_replay.replay.write.form import Form, Prepared, row_of

_PRIORITY = Field("float64", finite=True)


@dataclass(frozen=True)
class CheckedSteps:
    numbers: Sequence[int] | Array
    rows: Prepared
    priorities: dict[str, Array]  # by tree


@dataclass
class Needs:
    """What a file takes up in a buffer."""

    steps: int = 0
    rows: int = 0
    variable_bytes: int = 0
    longest_row: int = 0  # its bytes of those


class StepReader:
    def __init__(self, table: Table, names: Mapping[int, str], spec: BufferSpec, subject: str) -> None:
        self._table, self._spec, self._subject = table, spec, subject
        self._routes: Routes = route(table, names, spec, subject)
        self._form = Form(spec.schema)

    def read(self, advance: Advance) -> Iterator[CheckedSteps]:
        for chunk in self._table.chunks(self._routes.columns, advance):
            try:
                arrays, priorities = self._convert(chunk, whole=True)
            except InvalidInput:
                for index in range(len(chunk)):  # to name the first bad row
                    self._convert(chunk.take(slice(index, index + 1)), whole=False)
                raise
            self._settle_endings(arrays, len(chunk))
            row = self._form.row([arrays[leaf.name] for leaf in self._spec.schema.leaves])
            yield CheckedSteps(
                chunk.numbers, self._form.prepare(row, self._subject, "extend", (len(chunk),)), priorities
            )

    def _convert(self, chunk: Chunk, *, whole: bool) -> tuple[dict[str, Array], dict[str, Array]]:
        """The values by the name of their leaf, and the priorities by tree. A column at a time, to say which."""
        arrays: dict[str, Array] = {}
        priorities = {}
        for column in self._routes.columns:
            leaf, place = self._routes.leaves.get(column), self._routes.places.get(column)
            field = leaf.field if leaf else _PRIORITY
            own = field if place is None else Field(field.dtype, finite=field.finite)
            try:
                array = decoded(self._table, chunk.cells[column], own, is_single=not whole)
                if not leaf:
                    self._check_priorities(array, column)
                    priorities.update(dict.fromkeys(self._routes.priorities[column], array))
                elif place is None:
                    arrays[leaf.name] = array
                else:
                    if leaf.name not in arrays:
                        arrays[leaf.name] = np.empty((len(chunk), *field.shape), field.dtype)
                    arrays[leaf.name].reshape(len(chunk), -1)[:, place] = array
            except BadValue as error:
                what = f'"{leaf.name}"' if leaf else "the priority"
                where = self._table.place(chunk.numbers_of(column)[0], column)
                raise InvalidInput(f"{where}: {what} {error}") from None
        return arrays, priorities

    def _settle_endings(self, arrays: dict[str, Array], count: int) -> None:
        """A step that is done because its time is up has not terminated."""
        if self._spec.episodic:
            arrays.setdefault("truncated", np.zeros(count, bool))
        if (done := self._routes.done) is None:
            return
        for limit in self._routes.time_limits:
            ended, is_up = arrays[done.name], arrays[limit.name].reshape(count, -1) != 0
            if is_up.size != ended.size:  # one flag for several agents, or the reverse
                is_up = np.repeat(is_up.all(axis=1), ended.size // count)
            is_up = is_up.reshape(ended.shape) & (ended != 0)
            arrays[done.name] = ended * ~is_up
            if self._spec.episodic and done.name == "terminated":
                arrays["truncated"] = arrays["truncated"] | is_up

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
        needs, last, last_number = Needs(), None, 0
        for steps in self.read(advance):
            count = len(steps.numbers)
            needs.steps += count
            self._count_bytes(needs, steps.rows, range(count), is_next=False)
            if not self._spec.schema.has_next:
                continue
            gaps = steps.rows.gaps(last)
            for index, column in gaps if refuse_gaps else ():
                # Another file or batch may well begin another episode.
                if steps.numbers[index] // PART == (steps.numbers[index - 1] if index else last_number) // PART:
                    raise self._gap(steps, index, column)
            # An episode's last step has a tail. One that is cut by a gap may be the last of the chunk before.
            row, cuts = row_of(steps.rows), [index - 1 for index, _ in gaps]
            if last is not None and cuts[:1] == [-1]:
                self._count_tails(needs, last, [cuts.pop(0)])
            self._count_tails(needs, steps.rows, [*np.flatnonzero(row["terminated"] | row["truncated"]), *cuts])
            last, last_number = steps.rows, steps.numbers[-1]
        if last is not None and not last.ends_episode:
            self._count_tails(needs, last, [-1])
        needs.rows += needs.steps
        return needs

    def _count_tails(self, needs: Needs, rows: Prepared, ends: Sequence[int]) -> None:
        needs.rows += len(ends)
        self._count_bytes(needs, rows, ends, is_next=True)

    def _gap(self, steps: CheckedSteps, index: int, column: int) -> InvalidInput:
        name = self._spec.schema.columns[column].name
        in_file = next(each for each, leaf in self._routes.leaves.items() if leaf.name == name)
        return InvalidInput(
            f'{self._table.place(steps.numbers[index], in_file)}: "{name}" differs from the previous '
            f'step\'s "next_{name}", though that step did not end its episode. If episodes were cut short '
            'without a flag, use on_gap="cut" (--on-gap cut). If the rows are shuffled or mix several '
            "environments, import them into a buffer that is not episodic."
        )

    def _count_bytes(self, needs: Needs, rows: Prepared, chosen: Sequence[int], *, is_next: bool) -> None:
        """The core's own function does the compressing, so that the sum is exact."""
        if not self._spec.variable_bytes or not len(chosen):
            return
        sizes = np.zeros(len(chosen), np.int64)
        for leaf, array in zip(self._spec.schema.leaves, rows.arrays(), strict=True):
            if leaf.field.compress and leaf.is_next == is_next:
                sizes += [codec.packed_size(array[index, ...], leaf.field.quality) for index in chosen]
            elif leaf.field.varies:
                if isinstance(array, Ragged):
                    each = array.lengths * item_bytes(leaf.field)
                else:
                    each = np.array([len(value.encode() if isinstance(value, str) else value) for value in array])
                sizes += each[list(chosen)] * (leaf.is_next == is_next)
        needs.variable_bytes += sum(map(budget_for, sizes.tolist()))
        needs.longest_row = max(needs.longest_row, int(sizes.max()))
