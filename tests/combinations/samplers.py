"""Each way to write, as a sampler that tries one call at a time."""

import itertools
from dataclasses import dataclass, field

import numpy as np

import shm_replay as sr
from shm_replay.recipes import Copy, DelayedRewards, Lockstep, RecurrentWriter, Routing
from tests.combinations.choices import LONGEST_EPISODE
from tests.combinations.layouts import AGENTS, ENDINGS, MOVES, RECURRENT_STEPS, Trail, goals

PRIORITIES = [0.25, 1.0, 4.0, 16.0]


@dataclass(eq=False)
class Move:
    """A step on its way into a buffer."""

    stream: "Stream"
    obs: int
    next_obs: int
    reward: int
    end: str | None
    bonus: int = 0  # the reward that DelayedRewards adds from a later step
    priority: float | None = None
    id: int | None = None  # if the call has returned it
    others: dict = field(default_factory=dict)

    @property
    def amended(self):
        return self.reward + self.bonus


class Stream:
    def __init__(self, twin, numbers):
        self.twin, self.numbers = twin, numbers
        self.episodes, self.played = [], []  # the model's; the moves of the open episode

    def play(self, rng, end, delay):
        obs = self.played[-1].next_obs if self.played else next(self.numbers)
        move = Move(self, obs, next(self.numbers), rng.randint(-4, 4), end)
        if 0 < delay <= len(self.played):
            self.played[-delay].bonus = move.reward
        self.played = [] if end else [*self.played, move]
        return move


def add_later_reward(steps):
    later = {agent: steps[-1].get(agent, steps[-1].get("red_0", {"reward": 0})) for agent in steps[0]}
    return {agent: row["reward"] + later[agent]["reward"] for agent, row in steps[0].items()}


def batched(rows, shape):
    """Rows that are nested alike, as one with these leading axes."""
    if isinstance(rows[0], dict):
        return {name: batched([row[name] for row in rows], shape) for name in rows[0]}
    if isinstance(rows[0], tuple):
        return tuple(batched(each, shape) for each in zip(*rows, strict=True))
    if isinstance(rows[0], Trail | str):
        return np.fromiter(rows, object).reshape(shape).tolist()
    return np.reshape(rows, shape + np.shape(rows[0]))


class Sampler:
    """Subclasses open `self.sink`, and `send` it moves."""

    def __init__(self, run, plan):
        self.plan, self.combination, self.rng = plan, run.combination, run.rng
        self.streams = [Stream(run.twins[index], run.numbers) for index in plan.buffers]
        self.twins = list(dict.fromkeys(stream.twin for stream in self.streams))
        self.waiting = []  # played but not stored, in the order in which they will be
        self.stored = []
        self.is_held = False

    def attempt(self):
        """Whether the call got through. One that has to wait is repeated, as if it had gone on waiting."""
        if self.stored and not self.is_held and self.may_cut and self.rng.random() < 0.08:
            return self.cut()
        fresh = [] if self.is_held else self.play()
        self.waiting += fresh
        try:
            self.send(fresh if self.plan.delay else self.waiting)
            self.is_held = False
        except sr.Timeout:
            assert self.twins[0].settings.holds_writers
            self.is_held = self.twins[0].has_held_a_writer = True
        for twin in self.twins:
            (count,) = twin.counted("added")
            moves = [move for move in self.waiting if move.stream.twin is twin][:count]
            assert len(moves) == count
            assert not (moves and self.is_held) or self.plan.delay or self.plan.kind == "routing"
            twin.store(moves)
            self.waiting, self.stored = [move for move in self.waiting if move not in moves], self.stored + moves
        if not self.is_held:
            delayed = [move for stream in self.streams for move in stream.played[::-1][: self.plan.delay]]
            assert set(self.waiting) == set(delayed)
        return not self.is_held

    @property
    def may_cut(self):
        # Without next values, a cut changes a step that a prefetcher may have read already.
        is_settled = self.combination.has_next or not self.combination.prefetches
        return self.combination.episodic and is_settled and not self.plan.delay

    def cut(self):
        stream = self.rng.choice(self.streams)
        try:
            self.end_episode(self.streams.index(stream))
        except sr.Timeout:
            assert stream.twin.settings.back_pressure
            stream.twin.has_held_a_writer = True
            return False
        stream.played = []
        stream.twin.model.finish(stream.episodes)
        stream.twin.store([])
        return True

    def _end(self, stream):
        is_last = len(stream.played) + 1 == LONGEST_EPISODE or self.rng.random() < 0.15
        return self.rng.choice(ENDINGS) if self.combination.episodic and is_last else None

    def play(self):
        moves = []
        for _ in range(self.plan.steps or 1):
            shared_end = self._end(self.streams[0])  # DelayedRewards' agents end together
            for stream in self.streams:
                if not (
                    self.plan.is_vector and self.stored and stream is not self.streams[0] and self.rng.random() < 0.3
                ):
                    moves.append(
                        stream.play(self.rng, shared_end if self.plan.delay else self._end(stream), self.plan.delay)
                    )
        if all(twin.settings.priority for twin in self.twins) and not self.plan.delay and self.rng.random() < 0.4:
            priority = self.rng.choice(PRIORITIES)
            for move in moves:
                move.priority = priority
        return moves

    def row(self, move):
        observed = {"obs": move.obs} | ({"next_obs": move.next_obs} if self.combination.has_next else {})
        row = {"action": -move.obs, "reward": float(move.reward), "move": move.obs % MOVES}
        move.others = {"move": row["move"]}
        if self.combination.layout == "nested":
            observed = {name: goals(obs) for name, obs in observed.items()}
            row["move"] = row["move"], [move.obs / 2, move.obs / 4]
            move.others = dict(zip(("move/0", "move/1"), row["move"], strict=True))
        if self.combination.varies:
            row |= {"trail": Trail(move.obs), "word": str(move.obs) * (move.obs % 2)}
            move.others |= {"trail": move.obs, "word": move.obs * (move.obs % 2)}
        return observed | row | {end: move.end == end for end in ENDINGS if self.combination.episodic}

    def close(self):
        self.sink.close()


class WriterSampler(Sampler):
    def __init__(self, run, plan):
        super().__init__(run, plan)
        self.sink = self.twins[0].buffer.writer(streams=len(self.streams) if plan.is_vector else None, timeout=0)

    def send(self, moves):
        grid = []  # by time and stream, with None where one pauses
        for move in moves:
            grid += [[None] * len(self.streams)] if move.stream is self.streams[0] else []
            grid[-1][self.streams.index(move.stream)] = move
        places = list(itertools.chain(*grid))
        shape = (self.plan.steps,) * bool(self.plan.steps) + (len(self.streams),) * self.plan.is_vector
        rows = batched([self.row(move or moves[0]) for move in places], shape)
        active = np.reshape([move is not None for move in places], shape) if None in places else None
        ids = (self.sink.extend if self.plan.steps else self.sink.add)(rows, priority=moves[0].priority, active=active)
        for move, row_id in zip(places, np.ravel(ids).tolist(), strict=True):
            if move:
                move.id = row_id
            else:
                assert row_id == -1

    def end_episode(self, index):
        self.sink.end_episode(active=np.arange(len(self.streams)) == index if self.plan.is_vector else None)


class AgentSampler(Sampler):
    """Subclasses give the rows `by_agent`."""

    def open(self, sink):
        self.sink = DelayedRewards(sink, add_later_reward, delay=self.plan.delay) if self.plan.delay else sink

    def send(self, moves):
        if not moves:  # DelayedRewards has accepted them, and any call releases what is due
            return self.sink.extend({agent: _emptied(row) for agent, row in self.example.items()})
        each = self.by_agent(moves)
        self.example = {agent: rows[0] for agent, rows in each.items()}
        step = {agent: batched(rows, (len(rows),)) if self.plan.steps else rows[0] for agent, rows in each.items()}
        options = {} if self.plan.delay else {"priority": moves[0].priority}
        return (self.sink.extend if self.plan.steps else self.sink.add)(step, **options)

    def close(self):
        try:
            self.sink.close()
        except sr.Timeout:
            assert self.plan.delay


def _emptied(row):
    if isinstance(row, dict):
        return {name: _emptied(each) for name, each in row.items()}
    if isinstance(row, Trail | str):
        return []
    return tuple(map(_emptied, row)) if isinstance(row, tuple) else np.asarray(row)[None][:0]


class RoutingSampler(AgentSampler):
    def __init__(self, run, plan):
        super().__init__(run, plan)
        self.copied, copies = None, []
        if plan.copy_to:
            fields, episodic = {"action": sr.Field("int64")}, plan.copy_to == "episodic"
            self.copied = run.manager.create(f"copied-{next(run.numbers)}", fields, capacity=4096, episodic=episodic)
            copies = [Copy("0", self.copied, where=lambda row: row["action"] % 2 == 0)]
        buffers = {str(index): stream.twin.buffer for index, stream in enumerate(self.streams)}
        self.open(Routing(buffers, {index: str(index) for index in range(2)}, copies=copies, timeout=0))

    def play(self):
        moves = super().play()
        return moves if self.plan.delay else sorted(moves, key=lambda move: self.streams.index(move.stream))

    def by_agent(self, moves):
        rows = {}
        for move in moves:
            rows.setdefault(self.streams.index(move.stream), []).append(self.row(move))
        return rows

    def end_episode(self, index):
        self.sink.end_episode(agents=[index])

    def close(self):
        if self.copied is not None:
            chosen = [-move.obs for move in self.stored if move.stream is self.streams[0] and move.obs % 2 == 0]
            with self.copied.reader() as reader:
                assert reader.read(reader.ids())["action"].tolist() == chosen[-self.copied.capacity :]
        super().close()


class LockstepSampler(AgentSampler):
    def __init__(self, run, plan):
        super().__init__(run, plan)
        self.open(Lockstep(self.twins[0].buffer, AGENTS, timeout=0))

    def by_agent(self, moves):
        present = [agent for agent in AGENTS if agent != "red_1" or moves[0].obs % 3]
        rows = {agent: [] for agent in present}
        for move in moves:
            row, move.others = self.row(move), {}
            for place, (agent, policy) in enumerate(AGENTS.items()):
                own = row | {"move": (move.obs + place) % MOVES}
                rows.get(agent, []).append(own)
                for name, value in (own | {"present": True}).items():
                    if name in ("move", "present", *ENDINGS):
                        move.others.setdefault(f"{policy}/{name}", []).append(value if agent in present else 0)
        return rows

    def end_episode(self, _):
        self.sink.end_episode()


class RecurrentSampler(Sampler):
    """Each move is a whole episode."""

    def __init__(self, run, plan):
        super().__init__(run, plan)
        self.sink = RecurrentWriter(self.twins[0].buffer, timeout=0)

    def send(self, moves):
        time = np.arange(RECURRENT_STEPS + 1.0)[:, None, None]
        episodes = []
        for move in moves:
            length = 1 + move.obs % RECURRENT_STEPS
            obs = move.obs + time / 4 + [[0], [1 / 8]]
            is_over = np.broadcast_to(time[:-1] >= length - 1, obs[1:].shape)
            given = {"obs": obs, "acts": -obs[1:], "rewards": 2 * obs[1:], "dones": is_over}
            episodes.append(given | {"dones_env": is_over[:, 0]})
            real = {"obs": time <= length, "acts": time[:-1] < length, "rewards": time[:-1] < length, "dones": True}
            move.others = {f"team/{name}": (each * real[name]).swapaxes(0, 1) for name, each in given.items()}
            move.others["team/dones_env"] = is_over[:, 0]
        team = {name: np.stack([each[name] for each in episodes], axis=1) for name in episodes[0]}
        ids = self.sink.extend({"team": team}, priority=moves[0].priority)
        for move, row_id in zip(moves, ids.tolist(), strict=True):
            move.id = row_id


SAMPLERS = {
    "writer": WriterSampler,
    "routing": RoutingSampler,
    "lockstep": LockstepSampler,
    "recurrent": RecurrentSampler,
}
