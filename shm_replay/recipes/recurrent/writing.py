"""From (time, episode, agent, dim) arrays to padded rows."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shm_replay.closing import Closing
from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.recipes.recurrent.moments import moments_of
from shm_replay.recipes.recurrent.policies import Policy, Series, layout_of, unknown_policy
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.schema.values import Array, Target, as_array, conform


class _PolicyEpisodes:
    """One policy's part of one call. `dones_env` says how many episodes there are, and how long each is."""

    def __init__(self, name: str, policy: Policy, given: object, steps: int, address: str) -> None:
        self._policy, self._steps, self._subject = policy, steps, f'policy "{name}" of {address}'
        self._given = self._named_arrays(given)
        ends = self._array("dones_env")
        if ends.ndim < 2 or not len(ends) or ends.shape[2:] not in ((), (1,)):
            remedy = "An episode has at least one step. For a single episode, add its axis with [:, None]."
            raise self._refusal("dones_env", "has the shape (time, episode, 1)", ends.shape, remedy)
        self._time, self._count = ends.shape[:2]
        self.lengths = self._lengths(self._conform("dones_env", ends.reshape(ends.shape[:2]), "bool"))

    def _named_arrays(self, given: object) -> Mapping[str, Any]:
        known = self._policy.series
        if not isinstance(given, Mapping):
            raise InvalidInput(
                f"{self._subject} takes a mapping of {quoted(known)}, but extend() got {reprlib.repr(given)}."
            )
        if "avail_acts" not in known and given.get("avail_acts", 0) is None:
            given = {key: value for key, value in given.items() if key != "avail_acts"}
        for key in given:
            if key not in known:
                raise InvalidInput(f"{self._subject} has no field {key!r}. {choices(key, known, 'fields')}")
        if missing := [key for key in known if key not in given]:
            raise InvalidInput(f"extend() got no {quoted(missing)} for {self._subject}. Every field is needed.")
        return given

    def _target(self, key: str, dtype: str = "float32", shape: tuple[int, ...] = ()) -> Target:
        finite = self._policy.series[key].finite
        return Target(f'"{key}" of {self._subject}', "extend", np.dtype(dtype), shape[2:], shape[:2], finite)

    def _refusal(self, key: str, expectation: str, got: object, remedy: str) -> InvalidInput:
        return self._target(key).refusal(expectation, got, remedy)

    def _array(self, key: str) -> Array:
        try:
            array = as_array(self._given[key])
        except (TypeError, ValueError, RuntimeError) as error:
            remedy = f"Episodes of different lengths go into one array, or into calls of their own. ({error})"
            raise self._refusal(key, "takes an array", reprlib.repr(self._given[key]), remedy) from None
        if array.dtype.kind not in "biuf":
            raise self._refusal(key, "takes real numbers", reprlib.repr(self._given[key]), "Convert it first.")
        return array

    def _conform(self, key: str, array: Array, dtype: str, is_real: Array | None = None) -> Array:
        return conform(array, self._target(key, dtype, array.shape), is_real)

    def _lengths(self, ends: Array) -> Array:
        if self._time > self._steps:
            raise InvalidInput(
                f"{self._subject} holds episodes of at most {self._steps} steps, but extend() got {self._time}. "
                "Split them, or raise steps in recurrent_fields(). The axes are (time, episode, agent, dim)."
            )
        if (resumed := np.argwhere(ends[:-1] & ~ends[1:])).size:
            got = f"0 after a 1, at step {resumed[0, 0] + 1} of episode {resumed[0, 1]}"
            remedy = "Keep it at 1, and give the steps after a reset as another episode."
            raise self._refusal("dones_env", "stays 1 once an episode has ended", got, remedy)
        if self._time < self._steps and not ends[-1].all():
            # Learners mask by the previous dones_env, so they would take the first padding for a step.
            got = f"0 at the last of the {self._time} steps of episode {ends[-1].argmin()}"
            remedy = 'Set it to 1 there. If the episode was only truncated, leave "dones" at 0.'
            raise self._refusal("dones_env", f"marks the end of an episode of under {self._steps} steps", got, remedy)
        return np.asarray(1 + (~ends[:-1]).sum(axis=0))

    def _one_hot(self, given: Array, is_real: Array) -> Array:
        widths = np.array(self._policy.widths)
        indexes = self._conform("acts", given, "int64", is_real)
        if (wrong := np.argwhere((indexes < 0) | (indexes >= widths))).size:
            place = wrong[0].tolist()
            got, remedy = f"{indexes[tuple(place)]} at {place}", 'Count actions from 0, or raise "discrete".'
            raise self._refusal("acts", f"has the actions 0 to {widths[place[-1]] - 1}", got, remedy)
        acts = np.zeros((*indexes.shape[:-1], widths.sum()), np.float32)
        np.put_along_axis(acts, indexes + (widths.cumsum() - widths), 1, axis=-1)
        return acts

    def _common(self, each: Array, is_real: Array) -> Array:
        each = self._conform("share_obs", each, "float32", is_real)
        if not np.array_equal(each, np.broadcast_to(each[:, :, :1], each.shape), equal_nan=True):
            remedy = "Pass one for all agents, or create the buffer without common_share_obs."
            raise self._refusal("share_obs", "is common to its agents", "values that differ between them", remedy)
        return each[:, :, 0]

    def _values(self, key: str, series: Series, is_real: Array) -> Array:
        """As (time, episode, [agent,] dim), from any of the accepted forms."""
        leading = is_real.shape + (() if series.agents is None else (series.agents,))
        wanted = (*leading, series.width)
        if key == "avail_acts" and self._given[key] is None:
            return np.ones(wanted, bool)
        array = self._array(key)
        shaped = array[..., None] if array.shape == leading else array
        parts = len(self._policy.widths) if key == "acts" else 0
        # If each part has only one action, indexes and one-hots have one shape, and are all 0 and all 1.
        if parts and shaped.shape == (*leading, parts) and (parts < series.width or not shaped[is_real].any()):
            return self._one_hot(shaped, is_real)
        if shaped.shape == wanted:
            return self._conform(key, shaped, "bool" if series.pad else "float32", is_real)
        if key == "share_obs" and array.shape == (*is_real.shape, self._policy.series["obs"].agents, series.width):
            return self._common(array, is_real)
        axes = f"time{' + 1' * series.extra}, episode, {'' if series.agents is None else 'agent, '}dim"
        expectation = f"has the shape ({axes}), here {wanted}" + (f" or as indexes {(*leading, parts)}" * bool(parts))
        remedy = f'"dones_env" has {self._time} steps of {self._count} episodes.'
        if series.extra and array.shape[:1] == (self._time,):
            remedy += " Append the value from after the last step."
        raise self._refusal(key, expectation, array.shape, remedy)

    def rows(self) -> dict[str, Any]:
        rows: dict[str, Any] = {}
        for key, series in self._policy.series.items():
            is_real = np.arange(self._time + series.extra)[:, None] < self.lengths + series.extra
            values = self._values(key, series, is_real)
            values[~is_real] = series.pad
            rows[key] = np.full((self._count, *series.field(self._steps).shape), series.pad, np.float32)
            rows[key][..., : len(values), :] = np.moveaxis(values, 0, -2)
        rows["reward_moments"] = moments_of(rows["rewards"][..., 0], self.lengths)
        if widths := self._policy.widths:
            rows["act_counts"] = tuple(np.split(rows["acts"].sum(axis=(1, 2)), np.cumsum(widths[:-1], dtype=int), 1))
        return rows


class RecurrentWriter(Closing):
    """Pads episodes and stores each as one row of a buffer with the fields of `recurrent_fields`.

    buffer: that buffer.
    timeout: as for `Buffer.writer`.
    """

    def __init__(self, buffer: Buffer, *, timeout: float | None = None) -> None:
        self._steps, self._policies = layout_of(buffer, "RecurrentWriter")
        self._address = buffer.address
        self._writer = buffer.writer(timeout=timeout)

    def extend(self, episodes: Mapping[str, Mapping[str, Any]], /, *, priority: Any = None) -> NDArray[np.int64]:
        """Store episodes and return their ids.

        An episode ends at its first `dones_env` of 1, and whatever follows is replaced by padding.

        episodes: `episodes[policy][field]` is (time, episode, agent, dim).
        priority: one number or one for each episode; for all trees, or in a mapping for those that it names.
        """
        if not isinstance(episodes, Mapping):
            raise InvalidInput(
                f"extend() takes a mapping of the policies of {self._address}, {quoted(self._policies)}, "
                f"to their arrays, but got {reprlib.repr(episodes)}."
            )
        for name in episodes:
            if name not in self._policies:
                raise unknown_policy(name, self._policies, self._address)
        if missing := [name for name in self._policies if name not in episodes]:
            raise InvalidInput(
                f"extend() got nothing for {quoted(missing)} of {self._address}. An episode needs every policy."
            )
        parts = {
            name: _PolicyEpisodes(name, policy, episodes[name], self._steps, self._address)
            for name, policy in self._policies.items()
        }
        lengths = {name: part.lengths.tolist() for name, part in parts.items()}
        if len({tuple(each) for each in lengths.values()}) > 1:
            raise InvalidInput(
                f"the policies of {self._address} share their episodes, but extend() got the lengths "
                f'{reprlib.repr(lengths)}. Give all the same "dones_env"; "dones" is for agents that end early.'
            )
        return self._writer.extend({name: part.rows() for name, part in parts.items()}, priority=priority)

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Give stored episodes a sampler's own estimate.

        ids, priorities: as for `Writer.update_priorities`.
        """
        return self._writer.update_priorities(ids, priorities)

    def close(self) -> None:
        """Give up the handle."""
        self._writer.close()
