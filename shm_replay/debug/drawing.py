"""Drawing as a reader would, but from the rows' own priorities: no lock, no tree, no hits and no counts."""

import math

import numpy as np

from shm_replay._core import native
from shm_replay.debug.scanning import Names, batches, masses
from shm_replay.errors import NotFound
from shm_replay.replay.batch import Batch
from shm_replay.replay.joining import concatenate
from shm_replay.replay.read.listing import NO_IDS, PIECE_BYTES, Ids
from shm_replay.replay.read.pipeline import make_pipeline
from shm_replay.replay.store import Store
from shm_replay.replay.windows import Episodes, Transitions, Window

_SPARE = 64  # candidates beyond twice the rows missing, as some windows are incomplete
_FRUITLESS_PASSES = 20


class Drawer:
    def __init__(self, store: Store, window: Window | None, fields: Names, tree: int, uniform: bool, seed: int) -> None:
        self._store, self._rng = store, np.random.default_rng(seed)
        self._episode_first = isinstance(window, Transitions) and window.episode_first
        self._tree = tree
        self._settings = None if uniform else list(store.spec.trees.values())[self._tree]
        self._pipeline = make_pipeline(store, window, fields, tree=self._tree)
        self._walker = make_pipeline(store, window, ())
        self._episodes = make_pipeline(store, Episodes(include_cut=True), ()) if self._episode_first else None
        self._least = math.inf
        self.row_bytes = self._pipeline.row_bytes

    def _complete(self, ids: Ids, *, episodes: bool = False) -> Ids:
        pipeline = self._episodes if episodes and self._episodes else self._walker
        step = max(PIECE_BYTES // pipeline.row_bytes, 1)
        fetched = (pipeline.core.fetch(ids[start : start + step], 0, 0) for start in range(0, len(ids), step))
        return np.concatenate([NO_IDS, *(arrays[-1][:count] for arrays, count, _ in fetched)])

    def _steps_to_choose_from(self, first: int) -> Ids:
        return self._complete(native.scan_episode(self._store.ring, first))

    def _drawable(self, ids: Ids) -> Ids:
        ids = self._complete(ids, episodes=True)
        if self._episode_first:
            return ids[[len(self._steps_to_choose_from(first)) > 0 for first in ids.tolist()]] if len(ids) else ids
        return ids

    def _candidates(self, count: int, only_drawable: bool) -> Ids:
        """One pass. Each piece takes over each pick with its share of the mass so far, which leaves exact odds."""
        picks, total = np.zeros(count, np.int64), 0.0
        for batch in batches(self._store, (), self._tree):
            mass = masses(batch, self._settings)
            self._least = min(self._least, mass[mass > 0].min(initial=math.inf))
            if only_drawable:
                mass *= np.isin(batch.ids, self._drawable(batch.ids[mass > 0]))
            if piece := mass.sum():
                total += piece
                taken = self._rng.random(count) < piece / total
                picks[taken] = self._rng.choice(batch.ids, int(taken.sum()), p=mass / piece)
        return picks if total else NO_IDS

    def draw(self, size: int, beta: float) -> Batch:
        parts: list[Batch] = []
        missing, passes, fruitless = size, 0, 0
        while missing:
            # Walking every row's window is slow, so that is left until rejections have shown the need.
            candidates = self._candidates(2 * missing + _SPARE, only_drawable=passes > 0)
            if (passes and not len(candidates)) or fruitless == _FRUITLESS_PASSES:
                raise NotFound(
                    f"{self._store.address} has no row with a complete window and a positive mass that stays long "
                    f"enough to be read, among {self._store.ring.steps():,} stored steps. Try again after more "
                    "are added, or use a shorter window."
                )
            ids = self._complete(candidates, episodes=True)[:missing]
            if self._episode_first:
                choices = map(self._steps_to_choose_from, ids.tolist())
                ids = np.array([self._rng.choice(steps) for steps in choices if len(steps)], np.int64)
            batch = self._pipeline.read(ids)
            parts += [batch] * bool(batch.size)
            missing, passes, fruitless = missing - batch.size, passes + 1, 0 if batch.size else fruitless + 1
        batch = concatenate(parts)
        mass = np.maximum(masses(batch, self._settings), self._least)  # a priority may have fallen since the pass
        batch.weights = ((self._least / mass) ** beta).astype(np.float32)
        return batch
