"""A learner that tries one batch at a time: it draws, checks, and writes back."""

import numpy as np

import shm_replay as sr
from shm_replay.recipes import combine
from shm_replay.replay.batch import leaves_of
from shm_replay.replay.schema.paths import nest
from shm_replay.replay.source import blanks_of
from tests.combinations.helpers import Handled
from tests.combinations.samplers import PRIORITIES
from tests.combinations.sources import BETA, Leaf, assert_rows, make_window, open_source


class Learner:
    def __init__(self, run, plan):
        self.run, self.plan, self.rng = run, plan, run.rng
        self.window = make_window(plan.window)
        self.top = open_source(run, plan.source, self.window)
        self.source, self.twins = self.top.source, list(dict.fromkeys(leaf.twin for leaf in self.top.leaves))
        self.earlier = self.prefetcher = None
        if plan.verb == "prefetch":
            from shm_replay.integrations.torch import Prefetcher

            self.prefetcher = Prefetcher(self.source, plan.size, beta=BETA, ahead=1, timeout=0.001)
        elif plan.verb == "dataset":
            from shm_replay.integrations.torch import ReplayDataset

            self.dataset = ReplayDataset(
                self.rng.choice([self.source, lambda seed: self.source]), plan.size, beta=BETA, timeout=0
            )
        if "features" in plan.helpers and self.window:
            combine([self.top.leaves[0].source.read([])] * 2, by="features")  # so that a refusal comes at set-up

    def _draw(self, at_least):
        try:
            if self.plan.verb == "take":
                return self.source.take(self.plan.size, at_least=at_least, timeout=0)
            if self.plan.verb == "sample":
                return self._sample(into_given_arrays=at_least == 1)
            return next(self.prefetcher or iter(self.dataset))
        except sr.Timeout:
            return None

    def _sample(self, into_given_arrays):
        if not (into_given_arrays and (blanks := blanks_of(self.source, self.plan.size))):
            return self.source.sample(self.plan.size, beta=BETA, timeout=0)
        out = {blank.path: np.ones(blank.shape, blank.dtype) for blank in blanks}
        batch = self.source.sample(self.plan.size, beta=BETA, timeout=0, out=nest(out.items()))
        assert all(np.shares_memory(array, out[path]) or not array.size for path, array in leaves_of(batch).items())
        return batch

    def attempt(self):
        """Whether it got a batch."""
        at_least, is_exact = self.rng.choice([0, 1, self.plan.size]), not self.run.combination.prefetches
        batch = self._draw(at_least)
        sampled, taken = {}, {}
        for twin in self.twins if is_exact else ():
            sampled[twin], steps = twin.counted("sampled", "taken")
            taken[twin] = twin.follow_takes(self.window, steps)
            twin.has_starved_a_learner |= batch is None or not batch.size
            if sampled[twin] and twin.settings.rate_limit and not twin.settings.back_pressure and not taken[twin]:
                assert twin.lead >= -twin.settings.rate_limit[1], "a learner has passed the rate limit"
        if is_exact and self.plan.verb == "take":
            self._check_take(batch, taken[self.top.twin], at_least)
        elif is_exact and batch is None and isinstance(self.top, Leaf):
            assert self.top.may_wait(self.plan.size), "a learner waits for nothing"
        if batch is None or not batch.size:
            return False

        rows = self.top.taken(batch) if self.plan.verb == "take" else self.top.sampled(batch, [self.plan.size])
        assert_rows(batch, rows, self.window)
        for twin, count in sampled.items():
            assert count == sum(row.twin is twin and not row.is_taken for row in rows)
            self._check_rows_in_hand(twin, any(row.is_taken and row.step.id in taken[twin] for row in rows))
        earlier, self.earlier = self.earlier, (batch, rows)
        if not earlier or self.rng.random() < 0.3:
            handled = Handled(self.run, batch, rows, self.window)
            handled.apply(self.plan.helpers, earlier or self.earlier, self.plan.as_tensors)
            batch, rows = handled.batch, handled.rows
        self._write_back(batch, rows)
        return True

    def _check_rows_in_hand(self, twin, has_newly_taken):
        """After a timeout a mix-in keeps what it had taken, which is at most a batch, and delivers that first."""
        sizes = self.run.combination.mix_in_sizes(self.run.twins.index(twin))
        is_alone = len(sizes) == 1 and self.plan.verb != "take"
        assert len(twin.in_hand) <= (0 if is_alone and has_newly_taken else sum(sizes)), "taken rows are lost"

    def _check_take(self, batch, oldest, at_least):
        twin = self.top.twin
        if batch is None or batch.size < self.plan.size:
            left = [step for step in twin.stored if not step.is_taken and twin.model.window(step, self.window)]
            left = [step for step in left if twin.model.matches(step, self.run.combination.where)]
            assert len(left) < at_least if batch is None else not left, "take has left complete windows"
        if batch is not None:
            assert at_least <= batch.size <= self.plan.size
            self.top.assert_share_is_relabelled(batch)
        assert oldest == ([] if batch is None else batch.ids.tolist())

    def _write_back(self, batch, rows):
        """A step that comes twice gets the same value twice."""
        combination, turn = self.run.combination, next(self.run.numbers)
        if any(twin.settings.priority for twin in self.twins) and self.rng.random() < 0.7:
            priority = {row.step: PRIORITIES[(row.step.obs + turn) % 7 // 2] for row in rows}
            landed = 0
            for twin in self.twins:
                steps = [row.step for row in rows if row.twin is twin]
                landed += twin.update(steps, [priority[step] for step in steps]) if twin.settings.priority else 0
            priorities = np.reshape([priority[row.step] for row in rows], batch.ids.shape)
            assert self.source.update_priorities(batch, priorities) == landed
        if combination.annotated and not combination.prefetches and self.rng.random() < 0.5:
            landed = [row.step for row in rows if row.twin.model.holds(row.step)]
            for step in landed:
                step.note = step.obs + turn / 4
            notes = np.reshape([row.step.obs + turn / 4 for row in rows], batch.ids.shape)
            assert self.source.annotate(batch, note=notes) == len(landed)
        if combination.is_mutable and self.rng.random() < 0.5:
            self._rewrite_rewards(batch, rows, turn)

    def _rewrite_rewards(self, batch, rows, turn):
        """Of every step, if the batch has their ids and no helper has joined it to another."""
        ids, twins = np.asarray(batch.ids), np.reshape([row.twin for row in rows], batch.ids.shape)
        if "step_ids" in batch and ids.ndim == 1:
            ids = np.asarray(batch["step_ids"])
            twins = twins.repeat(np.asarray(batch["lengths"])) if "lengths" in batch else twins
            twins = np.broadcast_to(twins if ids.ndim == 1 or self.window.time_major else twins[:, None], ids.shape)
        rewards, landed = np.zeros(ids.shape), 0
        for place in zip(*np.nonzero(ids != -1), strict=True):
            step = twins[place].model.steps[ids[place]]
            rewards[place] = (step.obs + turn) % 9 - 4
            if twins[place].model.holds(step):
                step.reward, landed = rewards[place], landed + 1
        assert self.source.annotate(batch, reward=rewards) == landed

    def read_everything(self):
        """Through each of its readers, by all ids that there have ever been."""
        for leaf in self.top.leaves:
            model, reader = leaf.twin.model, getattr(leaf.source, "reader", leaf.source)
            batch = reader.read(sorted(model.steps))
            rows = leaf.rows(batch, lambda step, model=model: model.window(step, self.window))
            assert_rows(batch, rows, self.window)
            leaf.assert_share_is_relabelled(batch)
            lacking = [model.steps[row_id] for row_id in model.windows(self.window).keys() - set(batch.ids.tolist())]
            assert not lacking or leaf.twin.settings.back_pressure, "read has left out complete windows"
            if "relabelled" in batch and self.window.hindsight.share < 1 and batch.size >= 8:
                orders = [reader.read(np.roll(batch.ids, shift))["relabelled"].tolist() for shift in range(6)]
                assert any(each != sorted(each, reverse=True) for each in orders), "only the first rows are relabelled"

    def close(self):
        if self.prefetcher:
            self.prefetcher.close()
        for leaf in self.top.leaves:
            leaf.source.close()
