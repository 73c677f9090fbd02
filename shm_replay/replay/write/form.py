"""Checking and converting rows, for every way of writing: `prepare` gives them exactly as they will be stored.

The core reads the usual rows itself (bind/nesting.c and values.c), and calls `flatten` and `convert` for the rest.
"""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay.schema.fields import Schema, item_form
from shm_replay.replay.schema.paths import nest
from shm_replay.replay.schema.values import Array, Shape, Target, conform
from shm_replay.replay.schema.varying import conform_varying, from_bytes
from shm_replay.shm.shortages import shortage

Prepared: TypeAlias = native.Prepared

_OPTIONS = {"priority": native.PRIORITY_OPTION, "active": native.ACTIVE_OPTION}


class Form(native.Form):
    """Prepares the rows of one schema. It needs no buffer."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        inputs = [
            (leaf.column, leaf.is_next, leaf.field.finite, leaf.field._varying, *item_form(leaf.field))
            for leaf in schema.leaves
        ]
        super().__init__(inputs, schema.places, {name: part for part, name in enumerate(schema.places)} | _OPTIONS)
        self._names = [name for name, place in schema.places.items() if isinstance(place, int)]

    def row(self, values: Sequence[Any]) -> dict[str, Any]:
        """One value for each leaf, nested as the fields are."""
        if len(self._names) == len(values):
            return dict(zip(self._names, values, strict=True))
        return nest((leaf.path, value) for leaf, value in zip(self.schema.leaves, values, strict=True))

    def flatten(self, subject: str, verb: str, row: Any, keywords: dict[str, Any]) -> list[Any]:
        fields = {name: value for name, value in keywords.items() if name not in _OPTIONS}
        if row is not None:
            if not isinstance(row, Mapping):
                raise InvalidInput(
                    f"{verb}() takes the fields of {subject} by name or in a mapping, "
                    f"but got {'values by position' if row is ... else reprlib.repr(row)}."
                )
            if twice := fields.keys() & row.keys():
                raise InvalidInput(f"{verb}() got {quoted(sorted(twice))} both in the row and by name. Drop one.")
            fields.update(row)
        return self.schema.flatten(fields, subject, verb)

    def convert(self, subject: str, verb: str, place: int, value: Any, leading: Shape, active: Array | None) -> Any:
        if place == native.ACTIVE_OPTION:
            return conform(value, Target(f"active of {subject}", verb, np.dtype(bool), (), leading))
        leaf = self.schema.leaves[place]
        name, field = f'field "{leaf.name}" of {subject}', leaf.field
        try:
            target = Target(name, verb, field.dtype, field.shape, leading, field.finite)
            return conform_varying(value, field, target, active) if field.varies else conform(value, target, active)
        except MemoryError as error:
            raise shortage(f"convert {name} for {verb}()") from error

    def varying_value(self, place: int, pair: tuple[bytes, bytes], leading: Shape) -> Any:
        """For `Prepared.arrays`."""
        return from_bytes(self.schema.leaves[place].field, pair[0], np.frombuffer(pair[1], np.int64).reshape(leading))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.schema,)


def row_of(prepared: Prepared) -> dict[str, Any]:
    """Read-only views, nested as the fields are."""
    form: Form = prepared.form
    return form.row(prepared.arrays())
