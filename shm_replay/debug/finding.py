"""Finding rows: an episode's, and those of highest priority."""

import numpy as np

from shm_replay._core import native
from shm_replay.debug.scanning import NO_IDS, Ids, batches, newest_ids, starts_window, step_pipeline
from shm_replay.errors import InvalidInput, NotFound
from shm_replay.replay.store import Store


def episode_ids(store: Store, id: int) -> Ids:
    """The stored steps of the episode that has this step, or that began with it."""
    if not store.spec.episodic:
        raise InvalidInput(f"{store.address} has no episodes. Create it with episodic=True, or ask for rows by id.")
    if len(ids := native.scan_episode(store.ring, id)):
        return ids
    for batch in batches(store, ()):  # its first step may have been evicted, and the rest not yet
        for step in batch.ids[batch.info["episode"] == id][-1:].tolist():
            if len(ids := native.scan_episode(store.ring, step)):
                return ids
    newest = np.unique(step_pipeline(store, ()).read(newest_ids(store, 10_000)).info["episode"])[-5:]
    raise NotFound(
        f"{store.address} has no episode or step {id}. The newest episodes are: "
        f"{', '.join(map(str, newest)) or 'none'}. {stored_range(store)}"
    )


def stored_range(store: Store) -> str:
    """The end of a message about an unknown id."""
    ends = [(batch.ids.min(), batch.ids.max()) for batch in batches(store, ())]
    if not ends:
        return "No step is stored."
    return f"The stored steps have ids from {np.min(ends)} to {np.max(ends)}, not all of which are in use."


def highest_ids(store: Store, count: int, tree: int) -> Ids:
    """Highest first, and the newer of two equals first. Rows that the tree gives no mass are left out."""
    if not store.spec.trees:
        raise InvalidInput(
            f"{store.address} is uniform, so no row has a higher priority than another. "
            "Create it with priority=sr.Prioritized()."
        )
    settings = list(store.spec.trees.values())[tree]
    ids, priorities = NO_IDS, np.empty(0, np.float32)
    for batch in batches(store, (), tree) if count else ():
        found = batch.info["priority"]
        rivals = starts_window(batch, settings) & (found >= (priorities[-1] if len(ids) == count else 0))
        ids, priorities = np.append(ids, batch.ids[rivals]), np.append(priorities, found[rivals])
        order = np.lexsort((ids, priorities))[::-1][:count]
        ids, priorities = ids[order], priorities[order]
    return ids


def stored_ids(store: Store, ids: Ids) -> Ids:
    """These ids, if all name stored steps."""
    if len(unknown := ids[(native.scan_slots(store.ring, ids) != ids) | (ids <= 0)]):
        raise NotFound(f"{store.address} has no step {unknown[0]}. {stored_range(store)}")
    return ids
