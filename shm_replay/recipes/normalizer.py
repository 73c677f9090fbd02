"""Running moments of observations, fed by every sampler and read by every process.

Each feeder publishes the moments of all that it has seen to a set of weights of its own, and readers merge the sets.
So feeding never waits, a kill loses only the update under way, and checkpoints keep the moments.
"""

import functools
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.recipes.arrays import AnyBatch, arrays_of, copies_of, on_each_body, paths_within, rebuilt
from shm_replay.replay import options
from shm_replay.replay.batch import Batch, format_of, has_passed_jax
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import spec_of
from shm_replay.replay.schema.fields import Leaf
from shm_replay.replay.schema.paths import name_of, nest
from shm_replay.replay.schema.values import Array, Target, as_array, conform
from shm_replay.replay.weights import Weights

_LEAST_STD = 1e-8


class _Moments(NamedTuple):
    """Of all features, end to end."""

    seen: int
    mean: Array
    squares: Array  # the sum of squared distances from the mean


def _merge(a: _Moments, b: _Moments) -> _Moments:
    """Chan's formula, which stays accurate where the mean is far larger than the spread."""
    if not a.seen or not b.seen:
        return a if a.seen else b
    seen, delta = a.seen + b.seen, b.mean - a.mean
    return _Moments(seen, a.mean + delta * (b.seen / seen), a.squares + b.squares + delta**2 * (a.seen * b.seen / seen))


class Normalizer:
    """clip((x - mean) / max(std, 1e-8), -clip, clip) for each feature of a buffer's `field`, with the sample std.

    buffer: whose field it is.
    weights: one set for each process that feeds it. Every process names the same sets.
    feed: the index of this process's own set. Leave it out to read only.
    clip: in standard deviations.
    """

    def __init__(
        self,
        buffer: Buffer,
        weights: Iterable[Weights],
        *,
        feed: int | None = None,
        field: str = "obs",
        clip: float = 10.0,
    ) -> None:
        if not isinstance(buffer, Buffer):
            raise InvalidInput(f"Normalizer takes the buffer whose field it is for, but got {reprlib.repr(buffer)}.")
        self._sets = list(weights) if isinstance(weights, Iterable) else []
        addresses = {each.address for each in self._sets if isinstance(each, Weights)}
        if not self._sets or len(addresses) < len(self._sets):
            raise InvalidInput(
                f"Normalizer takes a list of different sets of weights, one for each sampler, but got "
                f"{reprlib.repr(weights)}. Make them with manager.create_weights, or under `weights:` in a config."
            )
        about_feed = "feed, the index of this process's own set of weights,"
        self._feed = None if feed is None else options.whole(feed, about_feed, 0, len(self._sets) - 1)
        self._clip = options.real(clip, "clip", 0)
        schema = spec_of(buffer).schema
        self._field, self._leaves = field, schema.select([field], "field", schema.columns)
        if any(leaf.field.dtype.kind == "c" for leaf in self._leaves):
            raise InvalidInput(f'"{field}" holds complex numbers, which have no such moments. Name a real field.')
        if varying := [leaf.name for leaf in self._leaves if leaf.field.varies]:
            raise InvalidInput(
                f'"{varying[0]}" has values of any length, and so no fixed features. Name another field.'
            )
        first = self._leaves[0].path
        self._depth = next(end for end in range(1, len(first) + 1) if name_of(first[:end]) == field)
        self._ends = np.cumsum([np.prod(leaf.field.shape, dtype=int) for leaf in self._leaves])
        nothing = _Moments(0, np.zeros(self._ends[-1]), np.zeros(self._ends[-1]))
        self._moments, self._versions = [nothing] * len(self._sets), [0] * len(self._sets)
        self._published = 0
        self._merged: tuple[int, list[Array], list[Array]] | None = None

    def update(self, obs: Any) -> None:
        """Count `obs`, one observation or many on leading axes. Never waits. NaN and infinities are refused."""
        if self._feed is None:
            raise InvalidInput("this Normalizer only reads. To feed it, open it with feed=the sampler's index.")
        arrays = self._conformed(obs, "update", finite=True)
        leading = {self._leading(array, leaf, "update") for array, leaf in zip(arrays, self._leaves, strict=True)}
        if len(leading) > 1:
            raise InvalidInput(f'the arrays of "{self._field}" need the same leading axes, but got {sorted(leading)}.')
        if not (count := int(np.prod(leading.pop()))):
            return
        rows = np.concatenate([array.reshape(count, -1) for array in arrays], axis=1, dtype=np.float64)
        own = self._sets[self._feed]
        self._read(self._feed)  # a restarted sampler goes on from its predecessor's moments
        if self._published not in (0, self._versions[self._feed]):
            raise InvalidInput(
                f"another Normalizer has fed {own.address} since this one did, and they would overwrite each other. "
                "Give every sampler its own feed=."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            mean = rows[0] + (rows - rows[0]).mean(axis=0)  # exact for a constant feature
            moments = _merge(self._moments[self._feed], _Moments(count, mean, ((rows - mean) ** 2).sum(axis=0)))
        if not np.isfinite(moments.squares).all():
            raise InvalidInput(f'update() got values of "{self._field}" whose variance overflows. Scale them.')
        self._published = 0  # or an interrupt just after publishing would look like another feeder
        self._published = self._versions[self._feed] = own.publish(moments._asdict())
        self._moments[self._feed], self._merged = moments, None

    def normalize(self, obs: Any) -> Any:
        """Normalise `obs`, one observation or many, as a sampler needs to act. Store the raw one."""
        _, means, stds = self._current()
        arrays = self._conformed(obs, "normalize", finite=False)
        return self._nested([self._scaled(*each) for each in zip(arrays, self._leaves, means, stds, strict=True)])

    def normalize_batch(self, batch: AnyBatch) -> AnyBatch:
        """A copy of `batch` whose field and next value are normalised, both with the same moments."""
        arrays = arrays_of(batch, "normalize_batch()")
        paths_within(arrays, self._field, "normalize_batch()")
        form = format_of(batch) if isinstance(batch, Batch) and not has_passed_jax(batch) else None
        _, means, stds = self._current()
        for leaf, mean, std in zip(self._leaves, means, stds, strict=True):
            for path in copies_of(leaf.path, self._field, arrays):
                # A recurrent batch has its rows in the midst of the field's own axes.
                rows = form.row_axis(name_of(path)) if form and form.recurrent else 0
                scale = functools.partial(self._scaled, leaf=leaf, mean=mean, std=std, rows=rows)
                arrays[path] = on_each_body(scale, arrays[path])
        return rebuilt(batch, arrays)

    @property
    def count(self) -> int:
        """How many observations all feeders have counted."""
        return self._current()[0]

    @property
    def mean(self) -> Any:
        """Shaped and nested as the field is. 0 before the first observation."""
        return self._nested([array.copy() for array in self._current()[1]])

    @property
    def std(self) -> Any:
        """Shaped and nested as the field is. 1 before the second observation."""
        return self._nested([array.copy() for array in self._current()[2]])

    def _read(self, place: int) -> None:
        weights = self._sets[place]
        if (snapshot := weights.latest(newer_than=self._versions[place])) is None:
            return
        if set(snapshot) != set(_Moments._fields) or np.shape(snapshot["mean"]) != (self._ends[-1],):
            raise InvalidInput(
                f'{weights.address} does not hold the moments of the {self._ends[-1]:,} features of "{self._field}". '
                "Give each Normalizer sets of weights that nothing else publishes to."
            )
        self._moments[place] = _Moments(int(snapshot["seen"]), snapshot["mean"], snapshot["squares"])
        self._versions[place], self._merged = snapshot.version, None

    def _current(self) -> tuple[int, list[Array], list[Array]]:
        """The count, and each leaf's mean and std."""
        for place in range(len(self._sets)):
            self._read(place)
        if self._merged is None:
            seen, mean, squares = functools.reduce(_merge, self._moments)
            std = np.sqrt(squares / (seen - 1)) if seen > 1 else np.ones_like(mean)
            self._merged = seen, self._by_leaf(mean), self._by_leaf(std)
        return self._merged

    def _by_leaf(self, features: Array) -> list[Array]:
        parts = np.split(features, self._ends[:-1])
        return [part.reshape(leaf.field.shape) for part, leaf in zip(parts, self._leaves, strict=True)]

    def _nested(self, arrays: list[Array]) -> Any:
        paths = [("value", *leaf.path[self._depth :]) for leaf in self._leaves]
        return nest(zip(paths, arrays, strict=True))["value"]

    def _conformed(self, obs: Any, verb: str, *, finite: bool) -> list[Array]:
        """Each leaf in its stored type: where the std is 0, a mere rounding would otherwise look like an outlier."""
        arrays = []
        for leaf in self._leaves:
            value = obs
            for key in leaf.path[self._depth :]:
                if isinstance(value, Mapping):
                    is_there = key in value
                else:
                    is_there = isinstance(value, list | tuple) and isinstance(key, int) and key < len(value)
                if not is_there:
                    raise InvalidInput(
                        f'{verb}() found no "{leaf.name}" in {reprlib.repr(obs)}. Nest it as "{self._field}" is nested.'
                    )
                value = value[key]
            try:
                shape = as_array(value).shape
            except (TypeError, ValueError, RuntimeError):
                shape = leaf.field.shape  # conform says what is wrong with it
            arrays.append(conform(value, Target(f'"{leaf.name}"', verb, leaf.field.dtype, shape, finite=finite)))
        return arrays

    @staticmethod
    def _leading(array: Array, leaf: Leaf, verb: str) -> tuple[int, ...]:
        axes = array.ndim - len(leaf.field.shape)
        if axes < 0 or array.shape[axes:] != leaf.field.shape:
            raise InvalidInput(
                f'"{leaf.name}" has shape {leaf.field.shape}, but {verb}() got {array.shape}. '
                "Its last axes must be the field's."
            )
        return array.shape[:axes]

    def _scaled(self, value: Any, leaf: Leaf, mean: Array, std: Array, rows: int = 0) -> Array:
        array = as_array(value)
        if rows:
            return np.moveaxis(self._scaled(np.moveaxis(array, rows, 0), leaf, mean, std), 0, rows)
        self._leading(array, leaf, "normalize")
        scaled = np.clip((array - mean) / np.maximum(std, _LEAST_STD), -self._clip, self._clip)
        return np.asarray(scaled, np.float64 if leaf.field.dtype == np.float64 else np.float32)
