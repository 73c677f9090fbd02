"""Finding rows: an episode's, and those of highest priority."""

from collections.abc import Iterable

import numpy as np

from shm_replay.debug.scanning import starts_window, step_pipeline
from shm_replay.errors import InvalidInput, NotFound
from shm_replay.replay.read.episodes import search_episodes, steps_of_episodes
from shm_replay.replay.read.interrupting import interruptibly
from shm_replay.replay.read.listing import (
    NO_IDS,
    Ids,
    episode_of,
    id_pieces,
    in_slots,
    newest_ids,
    read_in_pieces,
)
from shm_replay.replay.read.pipeline import make_pipeline
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store


def _joined(pieces: Iterable[Ids]) -> Ids:
    return np.sort(np.concatenate([NO_IDS, *pieces]))


def episode_ids(store: Store, id: int) -> Ids:
    """The stored steps of the episode that has this step, or that began with it."""
    if not store.spec.episodic:
        raise InvalidInput(f"{store.address} has no episodes. Create it with episodic=True, or ask for rows by id.")
    named = np.array([id])
    # Links lead to all of it unless steps were removed. Its first step may have gone, and the rest not yet.
    ids = _joined(steps_of_episodes(store, [named])) if store.ring.steps_removed() else episode_of(store, id)
    if len(ids) or len(ids := _joined(search_episodes(store, named))):
        return ids
    newest = np.unique(step_pipeline(store, ()).read(newest_ids(store, 10_000)).info["episode"])[-5:]
    raise NotFound(
        f"{store.address} has no episode or step {id}. The newest episodes are: "
        f"{', '.join(map(str, newest)) or 'none'}. {stored_range(store)}"
    )


def stored_range(store: Store) -> str:
    """The end of a message about an unknown id."""
    ends = [(ids.min(), ids.max()) for ids in id_pieces(store) if len(ids)]
    if not ends:
        return "No step is stored."
    return f"The stored steps have ids from {np.min(ends)} to {np.max(ends)}, not all of which are in use."


def highest_ids(store: Store, count: int, tree: int, *, needs_next: bool = False) -> Ids:
    """Highest first, and the newer of two equals first. Rows that the tree gives no mass are left out.

    needs_next: so are steps whose next values are not stored yet.
    """
    if not store.spec.trees:
        raise InvalidInput(
            f"{store.address} is uniform, so no row has a higher priority than another. "
            "Create it with priority=sr.Prioritized()."
        )
    settings = list(store.spec.trees.values())[tree]
    pipeline, podium = make_pipeline(store, None, (), tree=tree, only_complete=needs_next), _Podium(store, count)
    for ids in id_pieces(store) if count else ():
        for batch in read_in_pieces(pipeline, ids):
            podium.offer(batch.ids, batch.info["priority"], starts_window(batch, settings))
    return podium.rank()


class _Podium:
    """The rows of highest priority so far. It sorts once for every `count` rows offered."""

    def __init__(self, store: Store, count: int) -> None:
        self._store, self._count = store, count
        self._ids, self._priorities = [NO_IDS], [np.empty(0, np.float32)]
        self._least, self._unsorted = 0.0, 0

    def offer(self, ids: Ids, priorities: Array, competes: Array) -> None:
        rivals = competes & (priorities >= self._least)
        self._ids.append(ids[rivals])
        self._priorities.append(priorities[rivals])
        self._unsorted += len(ids)
        if self._unsorted >= self._count:
            self.rank()

    def rank(self) -> Ids:
        interruptibly(self._sort, sum(map(len, self._ids)))
        return self._ids[0]

    def _sort(self) -> None:
        """Rows that writers have evicted meanwhile give up their places."""
        stays = in_slots(self._store, self._ids[0]) == self._ids[0]
        ids, priorities = (np.concatenate([first[stays], *new]) for first, *new in (self._ids, self._priorities))
        order = np.lexsort((ids, priorities))[::-1][: self._count]
        self._ids, self._priorities, self._unsorted = [ids[order]], [priorities[order]], 0
        self._least = float(priorities[order[-1]]) if len(order) == self._count > 0 else 0.0


def stored_ids(store: Store, ids: Ids) -> Ids:
    """These ids, if all name stored steps."""
    if len(unknown := ids[(in_slots(store, ids) != ids) | (ids <= 0)]):
        raise NotFound(f"{store.address} has no step {unknown[0]}. {stored_range(store)}")
    return ids
