"""What the recipes that go over all stored steps share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shm_replay.errors import InvalidInput, choices
from shm_replay.replay.batch import Batch
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.schema.fields import Field
from shm_replay.replay.schema.values import Array, Target, conform

ValueFunction = Callable[[Batch], Any]


def float_annotation(buffer: Buffer, name: str, user: str) -> Field:
    field = buffer.annotations.get(name)
    if field is None or field.dtype.kind != "f":
        raise InvalidInput(
            f'{user} keeps its values in a float annotation "{name}", which {buffer.address} lacks. Create it with '
            f'annotations={{"{name}": sr.Field("float32")}}. {choices(name, buffer.annotations, "annotations")}'
        )
    return field


def values_of(function: ValueFunction, batch: Batch, field: Field, subject: str) -> Array:
    target = Target(subject, "value", np.dtype(np.float64), field.shape, (batch.size,), True)
    return conform(function(batch), target)
