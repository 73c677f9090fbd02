"""Putting new goals into a batch, and working out anew all that follows from them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shm_replay._core import native
from shm_replay.replay.ragged import replaced
from shm_replay.replay.read.plan import Draft, takes_fields
from shm_replay.replay.schema.paths import Path, nest
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.schema.values import Array, Target, conform
from shm_replay.replay.windows import Transitions


class _Stretches(NamedTuple):
    """Some steps from each relabelled one on. They lie end to end."""

    achieved: Array
    goals: Array  # for each step
    fields: dict[Path, Array]
    lengths: Array

    @property
    def starts(self) -> Array:
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @property
    def places(self) -> Array:
        """Each step's, in its stretch."""
        return np.asarray(np.arange(len(self.goals)) - self.starts.repeat(self.lengths))


class _Judge:
    """One of the user's two functions."""

    def __init__(self, function: Callable[..., Any], target: Target) -> None:
        self._function, self._target, self._takes_fields = function, target, takes_fields(function)

    def __call__(self, steps: _Stretches) -> Array:
        third = [nest(steps.fields.items())] if self._takes_fields else []
        one = self._target
        target = Target(one.subject, one.verb, one.dtype, one.shape, steps.goals.shape[:1])
        return conform(self._function(steps.achieved, steps.goals, *third), target)


class Relabeller:
    """Changes a batch's arrays in place, by the helpers that the draft has for it."""

    def __init__(self, spec: BufferSpec, draft: Draft, window: Transitions) -> None:
        hindsight = window.hindsight
        assert hindsight is not None
        self._outputs, self._helpers = draft.outputs, [helper.path for helper in draft.helpers]
        self._flags_at, self._gamma = [each.what for each in draft.outputs].index(native.IS_CHOSEN), window.gamma
        self._has_next_action = bool(window.next_action)
        (desired,) = spec.schema.select([hindsight.desired], "")
        (reward,) = spec.schema.select(window.reward, "", spec.schema.columns + spec.annotation_leaves)
        self._desired, self._reward = desired.column, reward.column
        rewards = Target(f'"{reward.name}"', "Hindsight.reward", np.dtype("float64"), reward.field.shape)
        endings = Target('"terminated"', "Hindsight.terminated", np.dtype(bool))
        self._rewards = _Judge(hindsight.reward, rewards)
        self._endings = _Judge(hindsight.terminated, endings) if hindsight.terminated else None

    def relabel(self, arrays: list[Array]) -> None:
        is_chosen = arrays[self._flags_at]
        helpers = dict(zip(self._helpers, arrays[len(self._outputs) :], strict=False))
        if not len(chosen := is_chosen.nonzero()[0]):
            return
        near = _stretches(helpers, "near", is_chosen)
        lengths, is_over = self._ends_of(near)
        if (
            is_over is not None
            and self._has_next_action
            and (unknown := helpers["was_terminal",][chosen] & ~is_over).any()
        ):
            is_chosen[chosen[unknown]] = False  # the episode would go on, but with an action that nobody took
            return self.relabel(arrays)
        if is_over is not None:
            self._end_anew(arrays, helpers, chosen, lengths, is_over)
        goals = helpers["goal",][chosen]
        for output, array in zip(self._outputs, arrays, strict=False):
            if output.what == native.TO_GO:
                rest = _stretches(helpers, "rest", is_chosen)
                array[chosen] = self._returns(rest, self._ends_of(rest)[0])
            elif output.source is None or output.following or output.what == native.HAS_ANNOTATION:
                continue
            elif output.source.column == self._desired:
                array[chosen] = goals if output.frames is None else goals[:, None]
            elif output.source.column == self._reward:
                array[chosen] = self._returns(near, lengths)

    def _ends_of(self, steps: _Stretches) -> tuple[Array, Array | None]:
        """How many of each stretch's steps count and, if that is judged anew, whether the last of those is terminal."""
        if self._endings is None:
            return steps.lengths, None
        never = len(steps.goals)
        first = np.minimum.reduceat(np.where(self._endings(steps), steps.places, never), steps.starts)
        return np.minimum(first + 1, steps.lengths), first < never

    def _returns(self, steps: _Stretches, lengths: Array) -> Array:
        rewards = self._rewards(steps)
        if len(rewards) == len(lengths):
            return rewards
        places = steps.places
        if self._endings:
            rewards[places >= lengths.repeat(steps.lengths)] = 0
        discounts = (self._gamma ** np.arange(steps.lengths.max()))[places]
        return np.add.reduceat(rewards * discounts.reshape(-1, *[1] * (rewards.ndim - 1)), steps.starts)

    def _end_anew(
        self, arrays: list[Array], helpers: dict[Path, Array], chosen: Array, lengths: Array, is_over: Array
    ) -> None:
        for place, (output, array) in enumerate(zip(self._outputs, arrays, strict=False)):
            if output.what == native.DISCOUNT:
                array[chosen] = np.where(is_over, 0, self._gamma**lengths)
            elif output.path == ("terminated",):
                array[chosen] = is_over
            elif output.following:
                arrays[place] = replaced(array, chosen[is_over])
            elif (each := helpers.get(("each", *output.path))) is not None:
                arrays[place] = replaced(array, chosen, each[chosen, lengths - 1])


def _stretches(helpers: dict[Path, Array], name: str, is_chosen: Array) -> _Stretches:
    if name == "near":
        kept = helpers["is_real",] & is_chosen[:, None]
        lengths = kept.sum(axis=1)[is_chosen]
    else:
        kept, lengths = is_chosen.repeat(helpers["lengths",]), helpers["lengths",][is_chosen]
    fields = {path[2:]: array[kept] for path, array in helpers.items() if path[:2] == (name, "fields")}
    return _Stretches(
        helpers[name, "achieved"][kept], helpers["goal",][is_chosen].repeat(lengths, axis=0), fields, lengths
    )
