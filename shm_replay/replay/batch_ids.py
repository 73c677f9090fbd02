"""Which rows a caller means by passing a batch: the batch's own, or each of their steps."""

from collections.abc import Mapping
from typing import Any

from shm_replay.errors import InvalidInput
from shm_replay.replay.batch import STEP_IDS, Batch, batch_behind, format_of, origins_of
from shm_replay.replay.origin import Origin
from shm_replay.replay.schema.values import Shape, as_array
from shm_replay.shm.names import Identity


def ids_in(given: Any, own: Identity, verb: str) -> Any:
    """The ids of a batch, all of whose rows must be of this buffer. Anything else is returned as it is."""
    if (batch := given if type(given) is Batch and hasattr(given, "ids") else batch_behind(given)) is None:
        return given
    for origin in origins_of(batch):
        if (other := origin.buffer) is not own and other is not None and other != own:
            whose = (
                "" if other.address != own.address else "an earlier " if other.token == own.token else "another run's "
            )
            raise InvalidInput(
                f"{verb}() on {own.address} got a batch with rows of {whose}{other.address}, whose ids would name "
                "other rows here. Give a batch to the source that drew it, or give each reader its own of batch.parts."
            )
    return given.ids


def is_for_steps(given: Any, value: Any, shape: Shape = ()) -> bool:
    """Whether `given` is a batch with step ids, and this has a value of that shape for each."""
    if (batch := batch_behind(given)) is None or not format_of(batch).has_step_ids or batch.ids.ndim != 1:
        return False
    try:
        got = tuple(value.shape if hasattr(value, "shape") else as_array(value).shape)
    except (TypeError, ValueError, RuntimeError):
        return False  # whoever converts it says what is wrong
    wanted = (*given[STEP_IDS].shape, *shape) if STEP_IDS in given else None
    return wanted is not None and got[: len(wanted)] == wanted and got != (batch.size, *shape)


def are_for_steps(given: Any, origin: Origin, values: Mapping[str, Any]) -> bool:
    """Likewise, of values to annotate with."""
    known = origin.annotations
    return any(is_for_steps(given, value, known[name].shape) for name, value in values.items() if name in known)
