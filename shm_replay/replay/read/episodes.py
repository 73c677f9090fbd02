"""Finding all that is stored of some episodes, even where steps in their middle are gone."""

from collections.abc import Iterable, Iterator

import numpy as np

from shm_replay._core import native
from shm_replay.replay.batch import links_in
from shm_replay.replay.read.listing import NO_IDS, Ids, episode_of, id_pieces, read_in_pieces
from shm_replay.replay.read.pipeline import Pipeline, header_pipeline
from shm_replay.replay.store import Store

_SLOTS_A_WALK = 1000  # so many can be looked at in the time that it takes to begin following one episode


def _walk(store: Store, headers: Pipeline, step: int) -> Ids | None:
    """None unless the links lead from the episode's first step to its last or newest."""
    ids = episode_of(store, step)
    ends = headers.read(ids[[0, -1]] if len(ids) else ids)
    if ends.size < 2 or ends.info["step"][0]:
        return None
    link = int(links_in(ends)[1])
    if not link & (native.LAST | native.OPEN):
        return None
    # A dead writer's last step serves only for the next values of the one before.
    after = headers.read(np.array([link & native.VALUE_BITS if link & native.CUT and not link & native.OPEN else 0]))
    return np.concatenate([ids, after.ids[after.info["episode"] == ends.info["episode"][0]]])


def search_episodes(store: Store, episodes: Ids) -> Iterator[Ids]:
    """Looks at every row for the steps of these episodes, which are named by their first steps."""
    headers, episodes = header_pipeline(store), np.sort(episodes)
    for ids in id_pieces(store) if len(episodes) else ():
        for batch in read_in_pieces(headers, ids):
            theirs = batch.info["episode"]
            yield batch.ids[episodes[episodes.searchsorted(theirs).clip(max=len(episodes) - 1)] == theirs]


def steps_of_episodes(store: Store, steps: Iterable[Ids], passing: native.Filter | None = None) -> Iterator[Ids]:
    """In pieces, the stored steps of each episode that has one of these steps. Those must pass the filter."""
    headers, found = header_pipeline(store), [(NO_IDS, NO_IDS)]
    for batch in (batch for ids in steps for batch in read_in_pieces(headers, ids, passing=passing)):
        episodes, places = np.unique(batch.info["episode"], return_index=True)
        found.append((episodes, batch.ids[places]))
    episodes, members = map(np.concatenate, zip(*found, strict=True))
    episodes, places = np.unique(episodes, return_index=True)
    is_left = np.ones(len(episodes), bool)
    if len(episodes) * _SLOTS_A_WALK <= store.ring.extent()[1]:
        for place, step in enumerate(members[places].tolist()):
            if (ids := _walk(store, headers, step)) is not None:
                is_left[place] = False
                yield ids
    yield from search_episodes(store, episodes[is_left])
