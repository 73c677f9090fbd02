"""Each kind of source, with a check of its batches that returns the model's rows for them."""

import math
from typing import NamedTuple

import numpy as np

import shm_replay as sr
from shm_replay.recipes import Lockstep, MixIn, Mixture, RecurrentReader
from tests.combinations.layouts import AGENTS, as_declared, assert_arrays, leaves, stacked
from tests.combinations.twin import Twin
from tests.model import Step

BETA = 0.5


class Row(NamedTuple):
    twin: Twin
    step: Step
    values: dict
    is_taken: bool


def goal_reward(achieved, goal):
    return (achieved - goal) % 5


def goal_ends(achieved, goal):
    return (achieved - goal) % 3 == 0


def make_window(described):
    if not described:
        return None
    name, options = described
    if "hindsight" in options:
        own = options["hindsight"] | ({"terminated": goal_ends} if "terminated" in options["hindsight"] else {})
        options = options | {"hindsight": sr.Hindsight(goal_reward, **own)}
    return getattr(sr, name)(**options)


def is_rounded(count, mean):
    return math.floor(mean - 1e-9) <= count <= math.ceil(mean + 1e-9)


def arrays_for(batch, rows, window):
    """Episodes that a mix-in has kept for a later batch may keep the padding of those that were taken with them."""
    may_be_wider = isinstance(window, sr.Episodes) and "mask" in batch and any(row.is_taken for row in rows)
    steps = batch["mask"].shape[0 if window.time_major else 1] if may_be_wider else 0
    return stacked([row.values for row in rows], window, steps)


def assert_rows(batch, rows, window):
    assert np.asarray(batch.ids).tolist() == [row.step.id for row in rows]
    if rows:
        assert_arrays(batch, arrays_for(batch, rows, window))


class Leaf:
    """A source of one buffer."""

    def __init__(self, run, plan, window):
        self.twin, self.window, self.options = run.twins[plan.buffer], window, plan.options
        self.combination, buffer, seed = run.combination, self.twin.buffer, run.rng.randrange(2**32)
        self.where = run.combination.where
        shared = {"seed": seed, "consumer": self.twin.settings.consumer}
        if plan.kind == "lockstep":
            self.source = Lockstep(buffer, AGENTS, **shared)
        elif plan.kind == "recurrent":
            self.source = RecurrentReader(buffer, threads=1 + seed % 2, **shared, **plan.options)
        else:
            self.source = buffer.reader(window, threads=1 + seed % 2, where=self.where, **shared, **plan.options)
        self.leaves = [self]
        self.is_episode_first = getattr(window, "episode_first", False)
        self.is_prioritized = self.twin.settings.priority and not ("uniform" in self.options or self.is_episode_first)

    def rows(self, batch, values_of, is_taken=False):
        rows = []
        for place, row_id in enumerate(batch.ids.tolist()):
            step = self.twin.model.steps[row_id]
            values = values_of(step)
            assert values, f"step {step.obs} should not have come"
            values = as_declared(values, self.combination)
            if getattr(self.window, "hindsight", None):
                values |= self._relabelled(step, values, batch, place)
            rows.append(Row(self.twin, step, values, is_taken))
        return rows

    def _relabelled(self, step, values, batch, place):
        if not batch["relabelled"][place]:
            return {"relabelled": False}
        goal = int(np.ravel(leaves(batch)["obs/desired_goal"][place])[0])
        changes = as_declared(self.twin.model.relabelled(step, self.window, goal), self.combination)
        desired = {
            name: np.full(np.shape(values[name]), goal) for name in ("obs/desired_goal", "next_obs/desired_goal")
        }
        return {"relabelled": True} | changes | desired

    def assert_share_is_relabelled(self, batch):
        if hindsight := getattr(self.window, "hindsight", None):
            count, mean = int(batch["relabelled"].sum()), hindsight.share * batch.size
            may_be_fewer = hindsight.terminated and self.window.next_action
            assert count <= math.ceil(mean) if may_be_fewer else is_rounded(count, mean)

    def taken(self, batch):
        assert (np.asarray(batch.weights) == 1).all()
        if not self.combination.prefetches:
            in_hand, in_doubt = self.twin.in_hand, self.twin.in_doubt
            return self.rows(batch, lambda step: in_hand.pop(step.id, None) or in_doubt.pop(step.id), is_taken=True)

        def once(step):
            was_taken, step.is_taken = step.is_taken, True
            return not was_taken and self.twin.model.window(step, self.window, ever=True)

        return self.rows(batch, once, is_taken=True)

    def _is_new_enough(self, step):
        """Under back-pressure, the slots that writers go round count too, and the model does not know those."""
        return self.twin.settings.back_pressure or step.row >= self.twin.model.rows - self.options.get(
            "newest", math.inf
        )

    def can_draw(self, step):
        if not self.twin.model.matches(step, self.where) or not self._is_new_enough(step):
            return False
        if self.is_episode_first:
            return self.twin.model.is_whole(step.episode, self.window) and self._is_new_enough(step.episode.steps[0])
        return not self.is_prioritized or self.twin.has_mass(step)

    def drawable(self):
        """Newest first."""
        return (
            step for step in self.twin.stored[::-1] if self.can_draw(step) and self.twin.model.window(step, self.window)
        )

    def sampled(self, batch, size):
        twin, is_late = self.twin, self.combination.prefetches
        rows = self.rows(batch, lambda step: twin.model.window(step, self.window, ever=is_late))
        assert len(rows) in size
        self.assert_share_is_relabelled(batch)
        if "replace" in self.options:
            assert len({row.step for row in rows}) == len(rows)
        if rows and not is_late:
            assert twin.has_min_size or (twin.settings.back_pressure and twin.has_held_a_writer)
            assert all(self.can_draw(row.step) for row in rows)
            if "include_newest" in self.options and twin.knows_its_newest:
                assert rows[-1].step is next(self.drawable())
            np.testing.assert_allclose(np.asarray(batch.weights), self._weights([row.step for row in rows]), rtol=1e-5)
        return rows

    def _weights(self, steps):
        if not self.is_prioritized:
            return np.ones(len(steps))
        among = steps if "normalize" in self.options else filter(self.twin.has_mass, self.twin.stored)
        least = min(step.priority for step in among)
        return [(step.priority / least) ** (-0.5 * BETA) for step in steps]

    def may_wait(self, size):
        twin, limit = self.twin, self.twin.settings.rate_limit
        if (limit and twin.lead - size < -limit[1]) or not twin.has_min_size:
            return True
        if twin.settings.back_pressure and "newest" in self.options:
            return True
        # Under back-pressure, a row can outlive the later ones that its window needs.
        sure = [step for step in self.drawable() if not (twin.settings.back_pressure and step.is_taken)]
        return len(sure) < (size if "replace" in self.options else 1)


class Wrapper:
    """A user's own source, of which the schemes can know nothing."""

    def __init__(self, source):
        self._source = source

    def __getattr__(self, name):
        if name not in ("sample", "take", "update_priorities", "annotate", "closed"):
            raise AttributeError(name)
        return getattr(self._source, name)


class Scheme:
    def __init__(self, run, plan, window):
        self.members = [open_source(run, member, window) for member in plan.members]
        self.leaves = [leaf for member in self.members for leaf in member.leaves]
        self.window, self.options = window, plan.options
        self.source = self.make([member.source for member in self.members], run.rng.randrange(2**32))

    def joined(self, batch, each):
        """The rows of all parts, each of which is a batch of its own."""
        for part, rows in zip(batch.parts, each, strict=True):
            assert_rows(part, rows, self.window)
        assert np.asarray(batch.source).tolist() == [place for place, rows in enumerate(each) for _ in rows]
        assert batch.weights.tolist() == [weight for part in batch.parts for weight in part.weights.tolist()]
        return [row for rows in each for row in rows]


class Own(Scheme):
    def make(self, sources, _):
        self.sampled, self.taken = self.members[0].sampled, getattr(self.members[0], "taken", None)
        return Wrapper(*sources)


class Mixed(Scheme):
    def make(self, sources, seed):
        return MixIn(*sources, seed=seed, **self.options)

    def sampled(self, batch, size):
        (member,), (fresh, old), ratio = self.members, batch.parts, self.options["replay_ratio"]
        assert fresh.size <= math.ceil(max(size) * (1 - ratio) + 1e-9) * (ratio < 1)
        if ratio == 1:
            return self.joined(batch, [[], member.sampled(old, size) if old.size else []])
        # If fresh rows are short, then the ratio holds instead of the size.
        is_whole = batch.size in size and is_rounded(fresh.size, batch.size * (1 - ratio))
        is_short = fresh.size and is_rounded(old.size, fresh.size * ratio / (1 - ratio))
        assert batch.size <= max(size)
        assert is_whole or is_short
        return self.joined(batch, [member.taken(fresh), member.sampled(old, [old.size]) if old.size else []])


class Shared(Scheme):
    def make(self, sources, seed):
        return Mixture(sources, seed=seed, **self.options)

    def sampled(self, batch, size):
        each, shares = [], self.options["shares"]
        for member, part, share in zip(self.members, batch.parts, shares, strict=True):
            own = [
                count for count in range(max(size) + 1) if any(is_rounded(count, n * share / sum(shares)) for n in size)
            ]
            assert part.size or 0 in own
            each.append(member.sampled(part, own) if part.size else [])
        assert batch.size in size or (batch.size < max(size) and any(row.is_taken for rows in each for row in rows))
        return self.joined(batch, each)


def open_source(run, plan, window):
    """Its `sampled(batch, size)` takes the sizes that it may have been asked for."""
    return {"own": Own, "mix_in": Mixed, "mixture": Shared}.get(plan.kind, Leaf)(run, plan, window)
