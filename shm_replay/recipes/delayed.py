"""Amending rewards in the light of later steps, before they are stored."""

import math
import reprlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from shm_replay.errors import Closed, InvalidInput
from shm_replay.recipes.agents import AgentWriter, Row, Step, check_step, conform_row, ends_episode, steps_in, unknown
from shm_replay.recipes.lockstep import Lockstep
from shm_replay.recipes.routing import Routing
from shm_replay.replay import options
from shm_replay.replay.schema.fields import Field, Schema, fields_like
from shm_replay.replay.schema.paths import nest, walk
from shm_replay.replay.schema.values import Array, Shape, Target, as_array, conform

Amend = Callable[[Sequence[Step]], Mapping[Any, Any]]


class NeighbourRule:
    """For `DelayedRewards`: R_i(t) = r_i(t) + gamma * sum over j of a_ij * tanh(r_j(t+n) / r_j(t) - c).

    A term is 0 where r_j(t) is 0, where j is absent at t or t+n, or where its episode ends before t+n.

    neighbours: each agent's neighbours j, as a list or as a mapping to a_ij.
    attention: multiplies every a_ij. A number, or the name of a field with one value for each neighbour.
    """

    def __init__(
        self,
        neighbours: Mapping[Any, Iterable[Any]],
        *,
        gamma: float = 0.5,
        c: float = 1.5,
        attention: float | str = 1.0,
    ) -> None:
        if not isinstance(neighbours, Mapping) or not all(
            isinstance(each, Iterable) and not isinstance(each, str) for each in neighbours.values()
        ):
            raise InvalidInput(f"neighbours must map each agent to a list of them, but got {reprlib.repr(neighbours)}.")
        self._neighbours: dict[Hashable, dict[Hashable, float]] = {}
        for agent, each in neighbours.items():
            shares = each if isinstance(each, Mapping) else dict.fromkeys(each, 1)
            for other in shares:
                self._check_agent(other, neighbours)
            self._neighbours[agent] = {other: _number(share, "an attention") for other, share in shares.items()}
        self._gamma, self._c = _number(gamma, "gamma"), _number(c, "c")
        self._attention = attention if isinstance(attention, str) else _number(attention, "attention")

    @staticmethod
    def _check_agent(agent: Hashable, known: Mapping[Any, Any]) -> None:
        if agent not in known:
            raise unknown("agent", agent, known, "List every agent in neighbours, with [] if it has none.")

    def _check(self, step: Step) -> None:
        """So that a step is refused as it comes, and not when it is due."""
        for agent, row in step.items():
            self._check_agent(agent, self._neighbours)
            conform(row["reward"], Target(f"the reward of agent {agent!r}", "add", np.dtype(float), finite=True))
            self._attention_of(agent, row)

    def _attention_of(self, agent: Hashable, row: Row) -> list[float]:
        count = len(self._neighbours[agent])
        if not isinstance(self._attention, str):
            return [self._attention] * count
        values = as_array(row.get(self._attention, ())).reshape(-1)
        # Agents of one policy share a field, so it may be longer than this one's list.
        if len(values) < count or not np.isfinite(values[:count]).all():
            raise InvalidInput(
                f'agent {agent!r} has {count} neighbours, so its field "{self._attention}" needs as many finite '
                f"values, but got {reprlib.repr(row.get(self._attention))}."
            )
        return [float(value) for value in values[:count]]

    def __call__(self, steps: Sequence[Step]) -> dict[Any, float]:
        now = {agent: float(as_array(row["reward"]).item()) for agent, row in steps[0].items()}
        terms = {
            agent: math.tanh(as_array(steps[-1][agent]["reward"]).item() / reward - self._c)
            for agent, reward in now.items()
            if reward and agent in steps[-1] and not any(ends_episode(step.get(agent, {})) for step in steps[:-1])
        }
        amended = {}
        for agent, row in steps[0].items():
            self._check_agent(agent, self._neighbours)
            pairs = zip(self._neighbours[agent].items(), self._attention_of(agent, row), strict=True)
            total = sum(share * attention * terms.get(other, 0) for (other, share), attention in pairs)
            amended[agent] = now[agent] + self._gamma * total
        return amended


def _number(value: object, name: str) -> float:
    return options.real(value, name, -1e300, 1e300)


def _frozen(array: Array) -> Array:
    """Environments reuse their arrays, and each step is shown to `amend` several times."""
    array = np.array(array)
    array.flags.writeable = False
    return array


class DelayedRewards(AgentWriter):
    """Holds each step until `delay` later ones exist or its episode ends, amends its rewards, and passes it on.

    to: a `Routing` or a `Lockstep`, which closing this closes.
    amend: gets the steps t to t + delay, each as {agent: row} with the original rewards and empty beyond the
        episode's end. It returns {agent: reward} for step t; agents that it leaves out keep theirs.
        It also sees agents that are not trained.

    A bad step is refused as it comes, except by a `Copy` rule, which sees it on release; that step is then dropped.
    After a Timeout the steps have been accepted, and the next call releases what is due.
    """

    def __init__(self, to: Routing | Lockstep, amend: Amend, *, delay: int = 4) -> None:
        if not isinstance(to, Routing | Lockstep):
            raise InvalidInput(
                f"DelayedRewards stands in front of a Routing or a Lockstep, but got {reprlib.repr(to)}. "
                'For one buffer, pass Routing({"policy_0": buffer}, default="policy_0").'
            )
        if not callable(amend):
            raise InvalidInput(f"amend must be a function of the steps, such as a NeighbourRule, but got {amend!r}.")
        self._to, self._amend, self._delay = to, amend, options.whole(delay, "delay", 1, 1 << 16)
        self._held: list[Step] = []
        self._due: deque[dict[Any, Row]] = deque()  # amended; they stay only if a wait for room has timed out
        self._last: dict[Hashable, Row] = {}  # of each open stream
        self._closed = False

    def _schema_of(self, agent: Hashable) -> Schema | None:
        return self._to._schema_of(agent)

    def add(self, rows: Step, /) -> int:
        """Take one step as {agent: row}, and return how many steps were released."""
        self._check_open()
        return self._take([self._own(check_step(rows, "add"), "add", ())])

    def extend(self, rows: Step, /) -> int:
        """As `add`, with the same number of consecutive steps on a leading axis of every value."""
        self._check_open()
        count = steps_in(check_step(rows, "extend"))
        leaves = {agent: list(walk(row)) for agent, row in self._own(rows, "extend", (count,)).items()}
        return self._take(
            {agent: nest((path, array[time, ...]) for path, array in each) for agent, each in leaves.items()}
            for time in range(count)
        )

    def _own(self, rows: Step, verb: str, leading: Shape) -> dict[Any, Row]:
        step: dict[Any, Row] = {}
        for agent, row in rows.items():
            schema = self._schema_of(agent) or self._schema_like(row, leading)
            reward = schema.fields.get("reward")
            if not isinstance(reward, Field) or reward.dtype.kind != "f":
                raise InvalidInput(
                    f'DelayedRewards amends the float field "reward", but for agent {agent!r} that is {reward}. '
                    'Declare it as sr.Field("float32").'
                )
            arrays = conform_row(schema, row, f"agent {agent!r}", verb, leading)
            step[agent] = nest((leaf.path, _frozen(array)) for leaf, array in zip(schema.leaves, arrays, strict=True))
        return step

    @staticmethod
    def _schema_like(row: Row, leading: Shape) -> Schema:
        """For an agent that is not trained: its rewards still count for its neighbours."""
        fields = {path: Field(field.dtype, field.shape[len(leading) :]) for path, field in walk(fields_like(row))}
        if reward := fields.get(("reward",)):
            fields["reward",] = Field("float32", reward.shape)
        return Schema(nest(fields.items()))

    def _take(self, steps: Iterable[Step]) -> int:
        # On copies, so that a refusal changes nothing.
        held, last, due = list(self._held), dict(self._last), []
        for step in steps:
            if isinstance(self._amend, NeighbourRule):
                self._amend._check(step)
            if isinstance(self._to, Lockstep) and self._to._shared:
                self._to._joint(step, "add", ())
            ended = 0
            for agent, row in step.items():
                self._check_gap(agent, last.pop(agent, None), row)
                if ends_episode(row):
                    ended += 1
                else:
                    last[agent] = row
            held.append(MappingProxyType({agent: MappingProxyType(dict(row)) for agent, row in step.items()}))
            is_over = ended > 0 and ended == len(step)
            while len(held) > (0 if is_over else self._delay):
                due.append(self._amended(held))
                del held[0]
        self._held, self._last = held, last
        return self._release(due)

    def _check_gap(self, agent: Hashable, previous: Row | None, row: Row) -> None:
        if previous is None or (schema := self._schema_of(agent)) is None:
            return
        before, now = dict(walk(previous)), dict(walk(row))
        for leaf in schema.leaves:
            column = schema.columns[leaf.column]
            if leaf.is_next and before[leaf.path].tobytes() != now[column.path].tobytes():
                raise InvalidInput(
                    f'field "{column.name}" of agent {agent!r} differs from the previous step\'s "{leaf.name}", though '
                    "that step did not end the episode. After a reset, call end_episode() before the next step."
                )

    def _amended(self, held: list[Step]) -> dict[Any, Row]:
        step = dict(held[0])
        rewards = self._amend((*held, *[MappingProxyType({})] * (self._delay + 1 - len(held))))
        if not isinstance(rewards, Mapping):
            raise InvalidInput(f"amend must return a mapping of agents to rewards, but got {reprlib.repr(rewards)}.")
        for agent, reward in rewards.items():
            if agent not in step:
                raise unknown("agent", agent, step, "amend may return only the agents of the first step.")
            old = step[agent]["reward"]
            is_finite = (schema := self._schema_of(agent)) is not None and schema.fields["reward"].finite
            target = Target(f"the reward of agent {agent!r}", "amend", old.dtype, old.shape, finite=is_finite)
            step[agent] = {**step[agent], "reward": conform(reward, target)}
        return step

    def _release(self, due: list[dict[Any, Row]]) -> int:
        self._due.extend(due)
        count = len(self._due)
        while self._due:
            try:
                self._to.add(self._due[0])
            except InvalidInput:
                self._due.popleft()  # by a Copy rule; it would be refused for ever
                raise
            except BaseException:
                for agent in self._to._stored if isinstance(self._to, Routing) else ():
                    self._due[0].pop(agent, None)
                raise
            self._due.popleft()
        return count

    def _flush(self) -> None:
        due = [self._amended(self._held[start:]) for start in range(len(self._held))]
        self._held, self._last = [], {}
        self._release(due)

    def end_episode(self) -> None:
        """Release the steps that are held, and cut the open episodes."""
        self._check_open()
        self._flush()
        self._to.end_episode()

    def close(self) -> None:
        """Release the steps that are held, and close what they go to."""
        if not self._closed:
            self._closed = True
            with self._to:
                self._flush()

    def _check_open(self) -> None:
        if self._closed:
            raise Closed("this DelayedRewards is closed. Make another.")
