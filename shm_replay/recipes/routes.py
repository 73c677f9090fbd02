"""The way back, from a Mixture's batch to the members that drew its parts."""

import copy
from typing import Any, NamedTuple

import numpy as np

from shm_replay.recipes.members import Member
from shm_replay.replay.batch import STEP_IDS, Batch, BatchFormat, format_of, with_arrays
from shm_replay.replay.origin import Origin
from shm_replay.replay.schema.values import Array, Shape, as_array


class Route(NamedTuple):
    """Some of a batch's rows, or their steps, on their way back to the member that drew them."""

    member: Member
    part: Batch
    own: Array  # which of the whole batch's ids are the part's
    origins: list[Origin]  # the member's if they are known: its tree need not be the one that the rows were drawn by
    is_of_steps: bool = False

    def of_steps(self, whole: Any, form: BatchFormat) -> "Route":
        """The same, for the whole batch's step ids."""
        if form.concatenated:
            own = self.own.repeat(as_array(whole["lengths"]))
        else:
            own = np.broadcast_to(self.own if form.time_major else self.own[:, None], whole[STEP_IDS].shape)
        return self._replace(own=own, is_of_steps=True)

    @property
    def _shape(self) -> Shape:
        return tuple((self.part[STEP_IDS] if self.is_of_steps else self.part.ids).shape)

    def shaped(self, values: Array) -> Array:
        """The part's share of the whole batch's values."""
        own, shape = values[self.own], list(self._shape)
        if len(shape) == 1:
            return own
        if self.is_of_steps:  # the whole may have longer episodes than the part
            time = int(not format_of(self.part).time_major)
            shape[time] = self.own.shape[time]
        return own.reshape(*shape, *own.shape[1:])[tuple(map(slice, self._shape))]

    def priorities(self, origin: Origin, whole: Any, ids: Array) -> Array:
        """The part's share, checked."""
        if type(whole) is np.ndarray and whole.shape == self.own.shape:
            return origin.conform_priorities(self.shaped(whole), self._shape, self.shaped(ids) != -1)
        return self.shaped(origin.conform_priorities(whole, self.own.shape, self.own & (ids != -1)))

    def rows(self, ids: Array) -> Batch | Array:
        """What the member is sent. `ids` are the whole batch's, of which the caller may have struck some out."""
        if self.member.takes_ids:
            return self.shaped(ids)
        if self.is_of_steps:
            return with_arrays(self.part, {**self.part, STEP_IDS: self.shaped(ids)})
        part = copy.copy(self.part)
        part.ids = self.shaped(ids)
        return part

    @property
    def is_doubtful(self) -> bool:
        """Only a user's source can tell whether these rows are its own. It is asked with a batch of none of them."""
        return not (self.member.is_known or self.member.has_drawn_from(self.part))
