"""Statistics of fields and episodes, gathered piece by piece."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shm_replay.debug.scanning import Names, batches, step_pipeline, stored_names
from shm_replay.replay.batch import is_cut, leaves_by_name
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.ragged import Ragged, varies
from shm_replay.replay.schema.fields import Field, type_name
from shm_replay.replay.schema.values import Array, as_array
from shm_replay.replay.store import Store


class FieldStatistics:
    """Of all elements of an array's rows. NaN and infinities are counted, and left out of the rest."""

    def __init__(self, *, has_lengths: bool = False) -> None:
        self._lengths = FieldStatistics() if has_lengths else None
        self._count = self._nan = self._inf = self._row_count = 0
        self._mean = self._squares = 0.0
        self._low: Any = math.inf
        self._high: Any = -math.inf

    def add(self, rows: Any) -> None:
        self._row_count += len(rows)
        if self._lengths:
            self._lengths.add(rows.lengths if isinstance(rows, Ragged) else np.array(list(map(len, rows)), np.int64))
            rows = rows.values if isinstance(rows, Ragged) else np.empty(0)
        values = as_array(rows).reshape(-1)
        if values.dtype.kind in "fc" and not (finite := np.isfinite(values)).all():
            nan = int(np.isnan(values).sum())
            self._nan, self._inf = self._nan + nan, self._inf + int((~finite).sum()) - nan
            values = values[finite]
        if not values.size:
            return
        with np.errstate(all="ignore"):  # values near the largest float have no finite spread
            if values.dtype.kind in "cb":
                values = np.abs(values) if values.dtype.kind == "c" else values.view(np.uint8)
            self._low, self._high = min(self._low, values.min().item()), max(self._high, values.max().item())
            centred = values.astype(np.float64)
            mean = float(centred.mean())
            centred -= mean
            squares = float(np.einsum("i,i", centred, centred))  # not `dot`, whose threads would take the run's cores
        # Chan's update, which keeps a small spread around a large mean.
        shift, share = mean - self._mean, values.size / (self._count + values.size)
        self._squares += squares + (shift * shift * self._count * share if self._count else 0)
        self._mean += shift * share
        self._count += values.size

    def summary(self) -> dict[str, Any]:
        figures = {"min": self._low, "max": self._high, "mean": self._mean}
        figures["std"] = math.sqrt(self._squares / max(self._count, 1))
        return {"rows": self._row_count, **(figures if self._count else dict.fromkeys(figures))} | {
            "nan": self._nan,
            "inf": self._inf,
            **(
                {"lengths": {key: self._lengths.summary()[key] for key in ("min", "max", "mean")}}
                if self._lengths
                else {}
            ),
        }


def describe(store: Store, fields: Names, progress: bool) -> dict[str, dict[str, Any]]:
    flags = {f"has_{name}" for name in store.spec.annotations}
    chosen = step_pipeline(store, stored_names(store) if fields is None else fields).read(np.empty(0, np.int64))
    arrays = {name: array for name, array in leaves_by_name(chosen).items() if fields is not None or name not in flags}
    moments = {name: FieldStatistics(has_lengths=varies(array)) for name, array in arrays.items()}
    declared = {leaf.name: leaf.field for leaf in store.spec.schema.leaves} | store.spec.annotations
    needed = [*arrays, *(f"has_{name}" for name in arrays if name in store.spec.annotations)]
    with progress_bar("reading", store.ring.steps(), progress) as advance:
        for batch in batches(store, needed):
            leaves = leaves_by_name(batch)
            for name, each in moments.items():
                each.add(leaves[name][leaves[f"has_{name}"]] if name in store.spec.annotations else leaves[name])
            advance(batch.size)
    types = {
        name: declared.get(name, Field("bool")) for name in arrays
    }  # the others say whether an annotation is there
    return {
        name: {"dtype": type_name(field), "shape": list(field.shape), **moments[name].summary()}
        for name, field in types.items()
    }


@dataclass(frozen=True)
class Finished:
    """Episodes that the environment ended and that are wholly stored."""

    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]
    returns: NDArray[np.float64]


def row_sums(rewards: Array) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        sums: NDArray[np.float64] = as_array(rewards).real.reshape(len(rewards), -1).sum(axis=1, dtype=np.float64)
    return sums


def finished_episodes(store: Store, reward: str | None) -> Iterator[Finished]:
    """Only the episodes that straddle a piece's end are carried over to the next."""
    ids, counts, returns = np.empty(0, np.int64), np.empty(0), np.empty(0)
    for batch in batches(store, ["terminated", "truncated", *([reward] if reward else [])]):
        episodes = batch.info["episode"]
        ids, places = np.unique(np.append(ids, episodes), return_inverse=True)
        counts = np.bincount(places, np.append(counts, np.ones(batch.size))).astype(np.float64)
        rewards = row_sums(leaves_by_name(batch)[reward]) if reward else np.zeros(batch.size)
        returns = np.bincount(places, np.append(returns, rewards)).astype(np.float64)
        is_last = batch["terminated"] | batch["truncated"]
        ended, lengths = places[-batch.size :][is_last], batch.info["step"][is_last] + 1
        is_whole = (counts[ended] == lengths) & ~is_cut(batch)[is_last]
        yield Finished(ids[ended[is_whole]], lengths[is_whole], returns[ended[is_whole]])
        ids, counts, returns = np.delete(ids, ended), np.delete(counts, ended), np.delete(returns, ended)
