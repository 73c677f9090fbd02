"""A source within a scheme, which need know no more of it than `sr.Source` promises."""

import copy
import reprlib
from typing import Any, Self

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.replay.batch import Batch, origins_of
from shm_replay.replay.joining import select
from shm_replay.replay.origin import Origin
from shm_replay.replay.source import check_source, example_of, reader_behind, reseeded


class Member:
    """nothing: its batch of no rows. That of a user's own source is None until it has returned a batch."""

    def __init__(self, source: Any, user: str) -> None:
        check_source(source, user)
        self.source, self._user = source, user
        self._learn(example_of(source))
        self.is_known, self.takes_ids = self.nothing is not None, reader_behind(source) is not None

    def _learn(self, nothing: Batch | None) -> None:
        self.nothing = nothing
        self.origins: list[Origin] = [] if nothing is None else list(dict.fromkeys(origins_of(nothing)))
        self._buffers = [*(origin.buffer for origin in self.origins), None]
        self.capacity = min((origin.capacity for origin in self.origins), default=1)

    def checked(self, batch: Batch) -> Batch:
        """What it has just returned."""
        if not self.is_known:
            if not isinstance(batch, Batch) or batch.ids.ndim != 1:
                raise InvalidInput(
                    f"{self._user} needs batches with one id for each row, but {reprlib.repr(self.source)} returned "
                    f"{reprlib.repr(batch)}. Return a reader's batch, or a batch helper's result."
                )
            if self.nothing is None:
                self._learn(emptied(batch))
        return batch

    def has_drawn_from(self, batch: Batch) -> bool:
        """Whether all of the batch's buffers are known to be this member's."""
        return all(origin.buffer in self._buffers for origin in origins_of(batch))

    def reseeded(self, seed: int) -> Self:
        other = copy.copy(self)
        other.source = reseeded(self.source, seed)
        return other


def emptied(batch: Batch) -> Batch:
    return select(batch, np.zeros(batch.size, bool))
