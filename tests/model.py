"""A buffer as plain lists, written for clarity. The real one must agree with it."""

import itertools
from dataclasses import dataclass, field

import numpy as np

import shm_replay as sr

PAD = -7


@dataclass(eq=False)
class Episode:
    stream: list  # of episodes
    steps: list = field(default_factory=list)
    end: str | None = None  # "terminated", "truncated" or "cut"
    stand_in: object = None  # a dead writer's last step, which holds the next values of the one before


@dataclass(eq=False)
class Step:
    id: int
    row: int  # how many rows were written before it
    episode: Episode
    index: int
    obs: int
    next_obs: int
    reward: float
    priority: float
    note: float | None = None
    others: dict = field(default_factory=dict)  # the values of any further fields
    is_taken: bool = False
    is_displaced: bool = False  # evicted out of turn, by a reservoir or under back-pressure
    is_removed: bool = False

    @property
    def is_last(self):
        return self.episode.end is not None and self.episode.steps[-1:] == [self]


class Incomplete(Exception):
    pass


class Model:
    def __init__(self, capacity, has_next, slots=None):
        self.capacity, self.has_next, self.slots = capacity, has_next, slots or capacity  # a budget may hold fewer
        self.rows = 0
        self.oldest_row = 0  # raised further when a byte budget evicts
        self.steps = {}
        self.highest = 1.0
        self._forgets = True

    def _use_row(self):
        self.rows += 1
        self.oldest_row = max(self.oldest_row, self.rows - self.capacity)
        return self.rows - 1

    def add(self, stream, row_id, obs, next_obs, reward, end, priority):
        if not stream or stream[-1].end:
            stream.append(Episode(stream))
        episode = stream[-1]
        step = Step(row_id, self._use_row(), episode, len(episode.steps), obs, next_obs, reward, priority)
        assert row_id not in self.steps
        episode.steps.append(step)
        self.steps[row_id] = step
        self.highest = max(self.highest, priority)
        if end:
            self.finish(stream, end)
        return step

    def finish(self, stream, end="cut"):
        if stream and stream[-1] is not CLOSED and not stream[-1].end:
            stream[-1].end = end
            last = stream[-1].steps[-1]
            if self.has_next and not (end == "cut" and last.is_removed and last.row >= self.rows - self.slots):
                self._use_row()

    def close(self, stream):
        self.finish(stream)
        stream.append(CLOSED)

    def abandon(self, stream):
        """As when its writer dies. A step that lacks its next values stays stored, but leaves its episode."""
        if stream and not stream[-1].end:
            stream[-1].end = "cut"
            if self.has_next and not stream[-1].steps[-1].is_removed:
                stream[-1].stand_in = stream[-1].steps.pop()
        stream.append(CLOSED)

    def holds(self, step):
        return step.row >= self.oldest_row and not step.is_displaced and not step.is_removed

    def stored(self):
        return [step for step in self.steps.values() if self.holds(step)]

    def update(self, ids, priorities):
        stored = {step.id: step for step in self.stored()}
        landed = [
            (stored[row_id], priority) for row_id, priority in zip(ids, priorities, strict=True) if row_id in stored
        ]
        for step, priority in landed:
            step.priority = priority
            self.highest = max(self.highest, priority)
        return len(landed)

    def matches(self, step, where):
        values = self._own_fields(step) | {"obs": step.obs, "note": step.note}
        for name, wanted in (where or {}).items():
            low, high = wanted if isinstance(wanted, tuple) else (wanted, wanted)
            if (
                (value := values[name]) is None
                or (low is not None and value < low)
                or (high is not None and value > high)
            ):
                return False
        return True

    def remove(self, ids=None, where=None, episodes=False):
        chosen = [step for step in self.stored() if (ids is None or step.id in ids) and self.matches(step, where)]
        if episodes:
            chosen = [step for step in self.stored() if any(step.episode is each.episode for each in chosen)]
        for step in chosen:
            step.is_removed = True
        return len(chosen)

    def clear(self):
        self.remove()
        self.highest = 1.0

    # Windows. Each method raises Incomplete if it needs a step that is gone or not yet written.

    def _need(self, step):
        if step.is_removed or (self._forgets and not self.holds(step)):
            raise Incomplete
        return step

    def _need_next(self, step):
        if self.has_next and step is step.episode.steps[-1] and not step.episode.end:
            raise Incomplete
        for following in (step.episode.steps[step.index + 1 :] or [step.episode.stand_in])[: self.has_next]:
            if following:
                self._need(following)

    def _reward(self, step, window):
        self._need(step)
        reward = step.note if window.reward == ("note",) else step.reward
        if reward is None:
            raise Incomplete
        return reward

    def _return(self, steps, window):
        self._need_next(steps[-1])
        return sum(self._reward(each, window) * window.gamma**k for k, each in enumerate(steps))

    def _frames(self, step, window, shift):
        for earlier in step.episode.steps[max(step.index - (window.frame_stack or 1) + 1, 0) : step.index]:
            self._need(earlier)
        return self._stack(step, window, shift)

    def _stack(self, step, window, shift):
        history = [earlier.obs for earlier in step.episode.steps[: step.index + 1]] + [step.next_obs] * shift
        if not window.frame_stack:
            return history[-1]
        filler = 0 if window.stack_padding == "zeros" else history[0]
        return ([filler] * window.frame_stack + history)[-window.frame_stack :]

    def _own_fields(self, step):
        return {
            "action": -step.obs,
            "reward": step.reward,
            "terminated": step.is_last and step.episode.end == "terminated",
            "truncated": step.is_last and step.episode.end != "terminated",
            "note": step.note or 0,
            "has_note": step.note is not None,
            **step.others,
        }

    def _fields(self, step, window):
        self._reward(step, window)
        self._need_next(step)
        values = {"obs": self._frames(step, window, 0), **self._own_fields(step)}
        if self.has_next:
            values["next_obs"] = self._frames(step, window, 1)
        return values

    def _extras(self, step, window):
        values = {"episode": step.episode.steps[0].id, "step": step.index} if window.position else {}
        if window.to_go:
            if not step.episode.end:
                raise Incomplete
            values[f"{window.reward[0]}_to_go"] = self._return(step.episode.steps[step.index :], window)
        if getattr(window, "step_ids", False):
            values["step_ids"] = step.id
        if isinstance(window, sr.Sequences | sr.Episodes) and window.next_action:
            following = self._run(step, 1, 1, False)
            values["next_action"] = -self._need(following[0]).obs if following else 0
            values["has_next_action"] = bool(following) or step.episode.end == "terminated"
        return values

    def _run(self, step, count, direction, crosses):
        """Up to `count` steps before or after this one, nearest first."""
        episodes = step.episode.stream if crosses else [step.episode]
        line = list(itertools.chain.from_iterable(episode.steps for episode in episodes))
        place = line.index(step)
        found = (line[place + 1 :] if direction > 0 else line[:place][::-1])[:count]
        may_grow = episodes[-1] is not CLOSED if crosses else not step.episode.end
        if direction > 0 and len(found) < count and may_grow:
            raise Incomplete
        return found

    def _over_time(self, steps, window, extras=True):
        """`steps` holds None for padding."""
        rows = [step and self._fields(step, window) | (self._extras(step, window) if extras else {}) for step in steps]
        example = self._fields(self._anchor, window) | (self._extras(self._anchor, window) if extras else {})
        pads = {"obs": PAD, "next_obs": PAD, "episode": -1, "step": -1, "step_ids": -1}
        values = {
            name: [row[name] if row else np.full(np.shape(value), pads.get(name, 0)).tolist() for row in rows]
            for name, value in example.items()
        }
        for name in getattr(window, "first_only", ()):
            values[name] = next(row for row in rows if row)[name]
        return values | {"mask": [step is not None for step in steps]}

    def _transition(self, step, window):
        run = [step, *self._run(step, window.n_step - 1, 1, False)]
        last = self._fields(run[-1], window)
        values = self._fields(step, window) | self._extras(step, window)
        values |= {name: last[name] for name in ("next_obs", "terminated", "truncated") if name in last}
        values[window.reward[0]] = self._return(run, window)
        values["discount"] = 0 if last["terminated"] else window.gamma ** len(run)
        if window.next_action:
            following = self._run(run[-1], 1, 1, False)
            if not following and not last["terminated"]:
                raise Incomplete
            values["next_action"] = -self._need(following[0]).obs if following else 0
        if window.hindsight:
            for each in self._goal_steps(step, window):
                self._need(each)
            self._return(step.episode.steps[step.index :], window)
        return values

    def _goal_steps(self, step, window):
        if not step.episode.end:
            raise Incomplete
        return step.episode.steps[{"future": step.index, "final": -1, "episode": 0}[window.hindsight.strategy] :]

    def relabelled(self, step, window, goal):
        """What changes when hindsight gives a step this goal, besides the goal."""
        assert goal in [each.next_obs for each in self._goal_steps(step, window)]
        later, ends, changes = step.episode.steps[step.index :], window.hindsight.terminated, {}
        if ends:
            later = later[: next((k + 1 for k, each in enumerate(later) if ends(each.next_obs, goal)), None)]
            run = later[: window.n_step]
            is_over, truncated = ends(run[-1].next_obs, goal), self._own_fields(run[-1])["truncated"]
            changes = {"terminated": is_over, "truncated": truncated, "next_obs": self._stack(run[-1], window, 1)}
            changes["discount"] = 0 if is_over else window.gamma ** len(run)
            changes |= {"next_action": 0} if window.next_action and is_over else {}
        terms = [window.hindsight.reward(each.next_obs, goal) * window.gamma**k for k, each in enumerate(later)]
        changes["reward"] = sum(terms[: window.n_step])
        return changes | ({"reward_to_go": sum(terms)} if window.to_go else {})

    def _around(self, step, before, after, crosses):
        earlier, later = self._run(step, before, -1, crosses), self._run(step, after, 1, crosses)
        return [None] * (before - len(earlier)) + earlier[::-1], later + [None] * (after - len(later))

    def _sequence(self, step, window):
        earlier, later = self._around(step, window.burn_in, window.length - 1, window.cross_episodes)
        steps = [*earlier, step, *later]
        if step.index % window.stride or (window.full and None in steps):
            raise Incomplete
        values = self._over_time(steps, window)
        if window.cross_episodes:
            values["is_first"] = [each is not None and each.index == 0 for each in steps]
        return values

    def _episode(self, step, window):
        if step.index or step.episode.end in (None, *([] if window.include_cut else ["cut"])):
            raise Incomplete
        return self._over_time(step.episode.steps, window)

    def _neighbours(self, step, window):
        before, after = (0 if window.side == side else window.distance for side in ("after", "before"))
        earlier, later = self._around(step, before, after, False)
        around = self._over_time(earlier + later, window, extras=False)
        values = self._fields(step, window) | self._extras(step, window) | {"mask": around.pop("mask")}
        return values | {f"neighbours/{name}": value for name, value in around.items()}

    def window(self, step, window, *, ever=False):
        """What a step gives, or None if it cannot be drawn. ever: as if nothing had been evicted."""
        cut = {
            type(None): lambda step, _: self._fields(step, sr.Transitions()),
            sr.Transitions: self._transition,
            sr.Sequences: self._sequence,
            sr.Episodes: self._episode,
            sr.Neighbours: self._neighbours,
        }[type(window)]
        self._anchor, self._forgets = step, not ever
        try:
            return cut(step, window) if step in step.episode.steps else None
        except Incomplete:
            return None

    def windows(self, window):
        """What each step that can be drawn gives, by id."""
        return {step.id: values for step in self.stored() if (values := self.window(step, window))}

    def is_whole(self, episode, window):
        """Whether it can be drawn first."""
        self._forgets = True
        try:
            return bool(episode.end and episode.steps) and self._return(episode.steps, window) is not None
        except Incomplete:
            return False

    def take(self, window, among=None, where=None):
        """Takes the oldest complete window. Returns its step, its values, and how many steps it stands for."""
        for step in self.stored() if among is None else among:
            if not step.is_taken and self.matches(step, where) and (values := self.window(step, window)):
                span = len(step.episode.steps) if isinstance(window, sr.Episodes) else getattr(window, "stride", 1)
                own = step.episode.steps[step.index : step.index + span]
                for each in own:
                    each.is_taken = True
                return step, values, len(own)
        return None


CLOSED = Episode([], end="cut")  # stands at the end of a stream whose writer has closed
