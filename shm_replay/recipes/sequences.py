"""One priority for a sequence of errors."""

from typing import Any

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.replay import options
from shm_replay.replay.schema.values import Array, as_array


def sequence_priority(errors: Any, mask: Any = None, *, eta: float = 0.9, time_major: bool = False) -> Array:
    """eta * max|error| + (1 - eta) * mean|error| over each sequence's real steps, as in R2D2.

    `errors` and `mask` are (batch, time). Whatever is at masked steps is ignored; with none real, the result is 0.

    eta: the share of the maximum.
    time_major: they are (time, batch) instead.
    """
    eta = options.real(eta, "eta", 0, 1)
    sizes = np.abs(as_array(errors).astype(np.float64))
    real = np.ones(sizes.shape, bool) if mask is None else as_array(mask).astype(bool)
    if sizes.ndim != 2 or real.shape != sizes.shape:
        raise InvalidInput(
            f"sequence_priority takes errors and a mask of one shape, (batch, time), but got {sizes.shape} and "
            f"{real.shape}. If the errors leave out the burn-in, so must the mask."
        )
    time = 0 if time_major else 1
    sizes = np.where(real, sizes, 0)
    mean = sizes.sum(axis=time) / np.maximum(real.sum(axis=time), 1)
    return np.asarray(eta * sizes.max(axis=time, initial=0) + (1 - eta) * mean)
