"""Going over a buffer piece by piece, so that private memory does not grow with it."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay.batch import Batch
from shm_replay.replay.joining import concatenate, select
from shm_replay.replay.priorities import MAX_MASS_LOG2, Prioritized, unknown_tree
from shm_replay.replay.read.filters import Filter
from shm_replay.replay.read.listing import Ids, id_pieces, newest_ids, read_in_pieces
from shm_replay.replay.read.pipeline import Pipeline, make_pipeline
from shm_replay.replay.store import Store

Names: TypeAlias = str | Sequence[str] | None


def step_pipeline(store: Store, fields: Names, tree: int = 0) -> Pipeline:
    """Reads single steps, also the newest of a stream if no `next_*` is asked for."""
    return make_pipeline(store, None, fields, tree=tree, only_complete=False)


def stored_names(store: Store) -> list[str]:
    """The fields and annotations without the `next_*` values, which are the next rows' own."""
    annotations = [each for name in store.spec.annotations for each in (name, f"has_{name}")]
    return [leaf.name for leaf in store.spec.schema.columns] + annotations


def batches(store: Store, fields: Names, tree: int = 0) -> Iterator[Batch]:
    pipeline = step_pipeline(store, fields, tree)
    for ids in id_pieces(store):
        yield from read_in_pieces(pipeline, ids)


def newest_batches(store: Store, count: int, fields: Names) -> Iterator[Batch]:
    """Only the ids are held all at once."""
    return read_in_pieces(step_pipeline(store, fields), newest_ids(store, count))


def read_last(store: Store, pipeline: Pipeline, count: int, ids: Ids | None, passing: Filter | None = None) -> Batch:
    """The last `count` that can be read, of these ids or of all. No row is read twice."""
    known = newest_ids(store, count) if ids is None else ids[max(len(ids) - count, 0) :]
    parts, reach, tried = [pipeline.read(known, passing)], count, len(known)
    while (count := count - parts[-1].size) > 0 and len(known) == reach:
        reach = 2 * (reach - parts[-1].size)
        known = newest_ids(store, reach, int(known[0])) if ids is None else ids[:-tried][-reach:]
        older, tried = pipeline.read(known, passing), tried + len(known)
        parts.append(older if older.size <= count else select(older, np.arange(older.size) >= older.size - count))
    return concatenate(parts[::-1])


def choose_tree(store: Store, name: str | None) -> int:
    """The place of the named tree, or of the only one."""
    trees = list(store.spec.trees)
    if name is not None and name not in trees:
        raise unknown_tree(name, store.spec.trees, store.address)
    if name is None and len(trees) > 1:
        raise InvalidInput(
            f"{store.address} has the priority trees {quoted(trees)}. Choose one with priority= (--priority)."
        )
    return 0 if name is None else trees.index(name)


def starts_window(batch: Batch, tree: Prioritized) -> NDArray[np.bool_]:
    if tree.starts == 1:
        return np.ones(batch.size, bool)
    steps = batch.info["step"]
    starts: NDArray[np.bool_] = (steps if tree.starts == "episode" else steps % tree.starts) == 0
    return starts


def masses(batch: Batch, tree: Prioritized | None) -> NDArray[np.float64]:
    """As tree_mass in the core has them. Without a tree every row has 1."""
    if tree is None:
        return np.ones(batch.size)
    with np.errstate(all="ignore"):  # a damaged priority can be anything
        base = batch.info["priority"].astype(np.float64) + tree.epsilon
        mass = np.clip(base**tree.alpha, 2.0**-MAX_MASS_LOG2, 2.0**MAX_MASS_LOG2)
    has_mass = starts_window(batch, tree) & np.isfinite(mass) & ((base > 0) | (tree.alpha == 0))
    return np.where(has_mass, mass, 0)
