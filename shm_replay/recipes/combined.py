"""One batch from one for each body or task."""

import reprlib
from collections.abc import Iterable
from typing import Literal

from shm_replay.errors import InvalidInput
from shm_replay.replay import options
from shm_replay.replay.batch import Batch, format_of, has_passed_jax, leaves_of
from shm_replay.replay.joining import Combined, check_alike, concatenate, side_by_side


def combine(batches: Iterable[Batch], *, by: Literal["rows", "features", "list"] = "rows") -> Combined:
    """One batch from one batch for each body or task.

    batches: with like fields.
    by: two arrays of (4, 3) give (8, 3) by "rows", (4, 6) by "features", and a list of both by "list". Only by "rows"
        may their sizes differ.
    """
    options.one_of(by, "by", ["rows", "features", "list"])
    parts = tuple(batches) if isinstance(batches, Iterable) else ()
    if not parts or not all(isinstance(part, Batch) and not has_passed_jax(part) for part in parts):
        raise InvalidInput(
            f"combine() takes a list of batches, one from each body's reader, but got {reprlib.repr(batches)}. "
            "Call it before to_tensors() or JAX."
        )
    check_alike(parts, "combine()")
    if by == "rows":
        if len({part.ids.shape[1:] for part in parts}) > 1:
            raise InvalidInput(
                f'by="rows" needs as many bodies side by side in each batch, but their ids have the shapes '
                f"{[part.ids.shape for part in parts]}. Combine by rows first."
            )
        return Combined(concatenate(parts), parts)
    if any(part.size != parts[0].size for part in parts):
        raise InvalidInput(
            f'by="{by}" needs as many rows from each body, but got {[part.size for part in parts]}. '
            'Sample the same number from each, or use by="rows".'
        )
    if by == "features" and format_of(parts[0]).concatenated:
        raise InvalidInput('concatenated episodes do not line up for by="features". Read padded sr.Episodes().')
    is_listed = (isinstance(leaf, list) for part in parts if part.ids.ndim > 1 for leaf in leaves_of(part).values())
    if any(is_listed):
        raise InvalidInput('a batch of by="list" can only be joined by="rows". Combine all its `parts` in one call.')
    return Combined(side_by_side(parts, as_lists=by == "list"), parts)
