"""Samplers and learners take turns in one thread, so a seed repeats a run and a deadlock shows at once.

Only a Prefetcher's thread runs beside them. Its batches are held to the model as if nothing had been evicted.
"""

import contextlib
import functools
import itertools
import random
import time

import shm_replay as sr
from tests.combinations.editors import Editor
from tests.combinations.learners import Learner
from tests.combinations.samplers import SAMPLERS
from tests.combinations.sources import make_window
from tests.combinations.twin import Twin
from tests.processes import PATIENCE

LAPS = 2  # of each buffer, and as many again after a restart
MOST_ROUNDS = 400


def sharing_with(parties, among):
    return [each for each in among if any(set(each.twins) & set(party.twins) for party in parties)]


class Run:
    def __init__(self, manager, combination, seed):
        self.manager, self.combination, self.rng = manager, combination, random.Random(seed)
        self.numbers = itertools.count(1)
        self.twins, self.samplers, self.learners = [], [], []
        self.editor = Editor(self)

    def set_up(self):
        """Up to each one's first call."""
        for index, settings in enumerate(self.combination.buffers):
            self.twins.append(Twin(self.manager, f"b{index}", self.combination, settings))
        self._open()

    def _open(self):
        self.samplers, self.learners = [], []
        for plan in self.combination.writers:
            self.samplers.append(SAMPLERS[plan.kind](self, plan))
        for plan in self.combination.learners:
            self.learners.append(Learner(self, plan))
        for party in self.learners + self.samplers:
            party.attempt()

    def close(self):
        for party in self.learners + self.samplers:
            with contextlib.suppress(sr.Closed):  # delayed steps can no longer go into a folder that was given up
                party.close()

    @functools.cached_property
    def imitated(self):
        """A reader and a writer for copy_with_returns."""
        buffer = self.manager.create("imitated", {"returns": sr.Field("float32")}, capacity=256)
        return buffer.reader(), buffer.writer()

    def play(self):
        for twin in self.twins:
            goal = twin.counts["added"] + LAPS * twin.settings.capacity
            own = [sampler for sampler in self.samplers if twin in sampler.twins]
            while twin.counts["added"] < goal:
                self.insist(self.rng.choice(own))
                if self.rng.random() < self.rng.choice([0.1, 0.6]):
                    self.rng.choice(self.learners + self.samplers).attempt()
                if self.combination.removes and self.rng.random() < 0.12:
                    self.editor.edit()
                if self.rng.random() < 0.03:
                    self.rng.choice(self.learners).read_everything()
        for learner in self.learners * 3:
            self.insist(learner)
        for learner in self.learners:
            learner.read_everything()

    def insist(self, party):
        """While it waits, the other side goes on. Its rivals do so only if they must, so that they cannot starve it."""
        own, other = (self.samplers, self.learners) if party in self.samplers else (self.learners, self.samplers)
        deadline, helpful = time.monotonic() + PATIENCE, sharing_with([party], other)
        moved_in = dict.fromkeys(helpful, 0)
        for rounds in itertools.count():
            if party.attempt():
                return
            self.editor.release_writers()
            # Ever further, since a Mixture that times out has used up samples of a rate limit.
            calls = range(1 + min(rounds // 4, 32))
            for each in helpful:
                for _ in calls:
                    if not each.attempt():
                        break
                    moved_in[each] = rounds
            if stuck := [each for each in helpful if rounds - moved_in[each] >= 3]:
                for each in other + sharing_with(stuck, own) * len(calls):
                    if each is not party:
                        each.attempt()
            is_patient = time.monotonic() < deadline if self.combination.prefetches else rounds < MOST_ROUNDS
            assert is_patient, f"a deadlock: {party.plan} makes no progress"

    def restart(self, path):
        for twin in self.twins:
            twin.restart(
                self.manager, path, [each for one in self.samplers for each in one.streams if each.twin is twin]
            )
        self.close()
        self._open()

    def account_for_every_step(self):
        """Once all that can be is taken, each step has been taken, has been missed, or waits for later ones."""
        windows = {index: each.window for each in self.combination.learners for index in each.taken_from()}
        for index, twin in enumerate(self.twins):
            window = make_window(windows.get(index))
            if index in windows:
                with twin.buffer.reader(
                    window, where=self.combination.where, consumer=twin.settings.consumer
                ) as reader:
                    ids = reader.take(twin.settings.capacity, at_least=0).ids.tolist()
                assert ids == twin.follow_takes(window, *twin.counted("taken"))
                assert not twin.model.take(window, where=self.combination.where), "take has left complete windows"
            missed = twin.inspector.stats()["missed"]
            untaken = [step for step in twin.model.steps.values() if not (step.is_taken or step.is_removed)]
            if not twin.settings.back_pressure:
                assert missed == twin.evicted_untaken or twin.settings.reservoir
                continue
            matching = [step for step in untaken if twin.model.matches(step, self.combination.where)]
            assert not any(twin.model.window(step, window, ever=True) for step in matching), (
                "back-pressure has lost steps"
            )
            if twin.has_removed:  # the steps whose windows that broke are passed over, and not counted
                assert missed <= sum(not step.is_taken for step in twin.model.steps.values())
            elif twin.settings.back_pressure == "episodes":
                ended = [step for step in untaken if step.episode.end]
                assert sum(step in step.episode.steps for step in ended) <= missed <= len(ended)
            else:
                assert twin.evicted_untaken <= missed <= len(untaken)
