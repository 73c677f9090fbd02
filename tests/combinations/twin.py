"""A buffer beside its model, and what must hold between the two after every call."""

import math
import pickle

import numpy as np

import shm_replay as sr
from shm_replay._core import native
from shm_replay.replay.internal import store_of
from tests.combinations.layouts import fields_of
from tests.model import Model

CHUNK_BYTES = 128  # what each row with a compressed value takes here


class Twin:
    def __init__(self, manager, name, combination, settings):
        self.combination, self.settings = combination, settings
        self._attach(
            manager.create(
                name,
                fields_of(combination, settings.budget_rows),
                capacity=settings.capacity,
                episodic=combination.episodic,
                priority=settings.priority and sr.Prioritized(alpha=0.5, epsilon=0, **settings.priority),
                eviction="reservoir" if settings.reservoir else "fifo",
                seed=0,
                back_pressure=settings.back_pressure,
                rate_limit=settings.rate_limit and sr.RateLimit(*settings.rate_limit),
                min_size=settings.min_size,
                compressed_bytes=settings.budget_rows and settings.budget_rows * CHUNK_BYTES,
                consumers=settings.consumer and [settings.consumer],
                annotations={"note": sr.Field("float32")} if combination.annotated else None,
            )
        )
        # Otherwise the buffer chooses what goes, and the model only checks that it may.
        self.evicts_in_turn = not (settings.reservoir or settings.back_pressure)
        self.evicts_in_turn &= not (settings.budget_rows and combination.removes and combination.restarts)
        rows = min(settings.capacity, settings.budget_rows or math.inf)
        self.model = Model(rows if self.evicts_in_turn else math.inf, combination.has_next)
        self.counts = dict.fromkeys(["added", "sampled", "taken"], 0)
        self.stored, self.evicted_untaken = [], 0
        self.given = set()  # the ids whose priority is not inherited
        self.handed_on = set()  # and, in a flat buffer, those that inherited it in its first lap as the default
        self.default_at_most, self.last_default, self.default_since = 1.0, None, {}
        self.in_hand = {}  # by id, the values of rows that are taken but not yet delivered, as a mix-in's can be
        self.knows_its_newest = not settings.back_pressure  # not if rows lie out of order
        self.forgiven = 0  # of the rate limit's lead, by a load
        self.has_held_a_writer = self.has_starved_a_learner = self.has_removed = False
        self.in_doubt = {}  # rows that were in hand at a removal, and that a mix-in may have dropped
        self.added_before = self.rows_before = self.steps_before = 0  # the last clear
        self.most_steps = 0  # at a removal since then

    def _attach(self, buffer):
        self.buffer, self.inspector = pickle.loads(pickle.dumps(buffer)), sr.Inspector(buffer.address)

    def counted(self, *names):
        """By how much these counts have grown."""
        stats = store_of(self.buffer).counts()  # as in Inspector.stats(), which takes ten times as long
        growth = [stats[name] - self.counts[name] for name in names]
        self.counts |= {name: stats[name] for name in names}
        return growth

    # Writing

    def store(self, moves):
        """Follows a call that has stored these, or none."""
        is_recurrent = self.combination.layout == "recurrent"
        rows = self.inspector.rows(fields=["team/obs" if is_recurrent else "action"])
        numbers = rows["team/obs"][:, 0, 0, 0] if is_recurrent else -rows["action"]
        found = dict(
            zip(numbers.tolist(), zip(rows.ids.tolist(), rows.info["priority"].tolist(), strict=True), strict=True)
        )
        new, inherited = [], []
        for move in moves:
            row_id, priority = found.get(move.obs, (move.id, None))
            if move.priority:
                self._see(move.priority)
            if priority is None and self.settings.reservoir:
                continue
            assert move.id in (None, row_id)
            stream = move.stream.episodes if self.combination.episodic else []
            step = self.model.add(stream, row_id, move.obs, move.next_obs, move.amended, move.end, move.priority or 0)
            step.others = move.others
            new.append(step)
            if move.priority:
                self._give(step, move.priority)
            elif self.settings.priority:
                self._inherit(step, priority, self.counts["added"] - len(moves))
                inherited.append(priority)
        self._evict(new, set(rows.ids.tolist()))
        assert [step.id for step in self.stored] == rows.ids.tolist()
        assert len(self.buffer) == len(self.stored)
        if self.settings.priority:
            assert [step.priority for step in self.stored] == rows.info["priority"].tolist()
            least = self._highest(self.given) if self.settings.priority["default"] == "stored" else self.default_at_most
            for priority in inherited:
                assert least <= priority <= self.default_at_most, "a wrong default priority"
        if moves and self.settings.rate_limit and not (self.has_starved_a_learner or self.combination.prefetches):
            assert self.lead <= self.settings.rate_limit[1], "a writer has passed the rate limit"

    def _evict(self, new, kept):
        for step in self.stored + new:
            step.is_displaced = not self.evicts_in_turn and step.id not in kept
            self.evicted_untaken += not (self.model.holds(step) or step.is_taken)
        self.stored = [step for step in self.stored + new if self.model.holds(step)]
        if self.settings.reservoir:
            self.stored.sort(key=lambda step: step.id)
            filled = min(self.counts["added"] - self.added_before, self.settings.capacity)
            assert len(self.stored) <= filled if self.has_removed else len(self.stored) == filled

    # Removing

    def follow_removal(self):
        self.most_steps = max(self.most_steps, len(self.stored))
        if not all(map(self.model.holds, self.stored)):
            self.has_removed, self.in_doubt, self.in_hand = True, self.in_doubt | self.in_hand, {}
        self.stored = list(filter(self.model.holds, self.stored))
        self.store([])

    def follow_clear(self):
        self.model.clear()
        self.follow_removal()
        self.added_before, self.rows_before = self.counts["added"], self.model.rows
        self.steps_before = len(self.model.steps)
        self.most_steps, self.has_held_a_writer = 0, False
        self.default_at_most, self.last_default, self.default_since = 1.0, None, {}
        if self.settings.rate_limit:
            self.forgiven += math.floor(self.lead + self.settings.min_size * self.settings.rate_limit[0])

    # Priorities

    def _give(self, step, priority):
        step.priority = priority
        self.given.add(step.id)
        self._see(priority)

    def _see(self, priority):
        self.default_at_most, self.default_since[priority] = max(self.default_at_most, priority), self.counts["added"]

    def _inherit(self, step, priority, added):
        if priority != self.last_default:
            self.default_since[priority] = self.counts["added"]
        step.priority = self.last_default = priority
        if not self.combination.episodic and added - self.default_since[priority] < self.settings.capacity:
            self.handed_on.add(step.id)

    def has_mass(self, step):
        starts = self.settings.priority.get("starts", 1)
        return step.index % (math.inf if starts == "episode" else starts) == 0

    def _highest(self, ids):
        return max([1, *(step.priority for step in self.stored if step.id in ids and self.has_mass(step))])

    def update(self, steps, priorities):
        """Returns how many are still stored."""
        landed = [pair for pair in zip(steps, priorities, strict=True) if self.model.holds(pair[0])]
        for step, priority in landed:
            self._give(step, priority)
        if landed and self.settings.priority["default"] == "stored":
            self.default_at_most = self._highest(self.given | self.handed_on)
        return len(landed)

    # Reading

    @property
    def lead(self):
        """Of the writers, in samples. A sampled episode counts as 1, and a taken one as its steps."""
        earned = (self.counts["added"] - self.settings.min_size) * self.settings.rate_limit[0]
        return earned - self.counts["sampled"] - self.counts["taken"] - self.forgiven

    @property
    def has_min_size(self):
        steps = list(self.model.steps.values())[self.steps_before :]
        has_wrapped = self.model.rows - self.rows_before >= self.settings.capacity
        has_wrapped |= not all(self.model.holds(step) or step.is_removed for step in steps)
        return has_wrapped or max(len(self.stored), self.most_steps) >= self.settings.min_size

    def follow_takes(self, window, steps):
        """After a call that has taken so many steps. Returns the ids that it should have taken."""
        # Writers go round the rows of an unfinished window, and one that has outlived its lap comes late.
        is_in_order = not (self.settings.back_pressure and self.combination.episodic)
        ids, among = [], self.stored if is_in_order or not steps else self._marked()
        while steps > 0:
            taken = self.model.take(window, among, self.combination.where)
            assert taken, "more was taken than was there"
            step, self.in_hand[step.id], count = taken
            ids.append(step.id)
            steps -= count
        assert not steps, "a taken window stands for other steps than it should"
        return ids

    def _marked(self):
        """The steps that are taken or passed over. No public call tells, if a mix-in has not delivered them yet."""
        rows = self.inspector.rows(fields=["action"])
        ((headers, origin),) = rows._headers
        words = headers.view(np.uint64)[:, -1 if self.settings.consumer else origin.header["hits"][1] // 8]
        return [self.model.steps[row_id] for row_id in rows.ids[words & np.uint64(native.TAKEN) != 0].tolist()]

    def restart(self, manager, path, streams):
        """From its folder, or from a checkpoint that is saved, while the episodes of these streams are open."""
        if not (folder := self.buffer.folder):
            self.buffer.save(path)
        self.inspector.close()
        if folder:
            manager.remove(self.buffer)
        name = f"{self.buffer.name}-loaded"
        self._attach(manager.open(name, folder) if folder else manager.load(name, path))
        for stream in streams:
            self.model.abandon(stream.episodes)
        self.in_hand.clear()
        self.knows_its_newest &= not self.settings.reservoir
        self.last_default, self.default_since = None, {}
        for step in self.stored:  # a checkpoint does not say which priorities were inherited
            self.handed_on.add(step.id)
            self.default_at_most = max(self.default_at_most, step.priority)
        assert self.counted(*self.counts) == [0, 0, 0]
        if self.settings.rate_limit:
            ratio, tolerance = self.settings.rate_limit
            self.forgiven = 0  # a checkpoint has the counts, and does not say when a clear came
            lowest = -tolerance - max(self.settings.min_size - self.counts["added"], 0) * ratio
            self.forgiven += int(self.lead - max(min(self.lead, tolerance), lowest))
        self.store([])
