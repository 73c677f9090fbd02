"""Amending rewards in the light of later steps, before they are stored."""

import math
import reprlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from shm_replay.errors import Closed, InvalidInput
from shm_replay.recipes.agents import AgentWriter, PreparedStep, Row, Step, check_step, ends_episode, steps_in, unknown
from shm_replay.replay import options
from shm_replay.replay.ragged import Ragged, varies
from shm_replay.replay.schema.fields import Field, Schema, fields_like, type_name
from shm_replay.replay.schema.paths import name_of, nest, walk
from shm_replay.replay.schema.values import Shape, Target, as_array, conform
from shm_replay.replay.write.form import Form, Prepared, row_of

Amend = Callable[[Sequence[Step]], Mapping[Any, Any]]


class NeighbourRule:
    """For `DelayedRewards`: R_i(t) = r_i(t) + gamma * sum over j of a_ij * tanh(r_j(t+n) / r_j(t) - c).

    A term is 0 where r_j(t) is 0, where j is absent at t or t+n, or where its episode ends before t+n.

    neighbours: each agent's neighbours j, as a list or as a mapping to a_ij.
    gamma: the weight of the neighbours' terms.
    c: the ratio of a neighbour's rewards at which its term changes sign.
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


def _shown(step: PreparedStep) -> Step:
    return MappingProxyType({agent: MappingProxyType(row_of(prepared)) for agent, prepared in step.items()})


def _field_like(name: str, value: Any, leading: Shape) -> Field:
    if leading and isinstance(value, Ragged):
        return Field(value.dtype, (None, *value.values.shape[1:]))
    is_listed = leading and (isinstance(value, list) or varies(value)) and len(value)
    if is_listed and isinstance(value[0], str | bytes):
        return Field("text" if isinstance(value[0], str) else "bytes")
    if is_listed and len({np.shape(step)[:1] for step in value}) > 1:
        items = fields_like({name: [item for step in value for item in step]})[name]
        return Field(items.dtype, (None, *items.shape[1:]))
    field = fields_like({name: value})[name]
    return Field(type_name(field), field.shape[len(leading) :])


def _form_like(row: Row, leading: Shape) -> Form:
    """For an agent that is not trained: its rewards still count for its neighbours."""
    fields = {path: _field_like(name_of(path), value, leading) for path, value in walk(row)}
    if reward := fields.get(("reward",)):
        fields["reward",] = Field("float32", reward.shape)
    return Form(Schema(nest(fields.items())))


def _check_gap(agent: Hashable, previous: Prepared | None, prepared: Prepared) -> None:
    for _, column in prepared.gaps(previous):
        name = prepared.form.schema.columns[column].name
        raise InvalidInput(
            f'field "{name}" of agent {agent!r} differs from the previous step\'s "next_{name}", though '
            "that step did not end the episode. After a reset, call end_episode() before the next step."
        )


_Held = list[tuple[PreparedStep, Step]]  # each step as it will be stored, and as `amend` sees it


class DelayedRewards(AgentWriter):
    """Holds each step until `delay` later ones exist or its episode ends, amends its rewards, and passes it on.

    to: a `Routing`, a `Lockstep` or another `DelayedRewards`, which closing this closes.
    amend: gets the steps t to t + delay, each as {agent: row} with the original rewards and empty beyond the
        episode's end. It returns {agent: reward} for step t; agents that it leaves out keep theirs.
        It also sees agents that are not trained.

    A bad step is refused as it comes, except by a `Copy` rule, which sees it on release; that step is then dropped.
    After a Timeout the steps have been accepted, and the next call releases what is due.
    """

    def __init__(self, to: AgentWriter, amend: Amend, *, delay: int = 4) -> None:
        if not isinstance(to, AgentWriter):
            raise InvalidInput(
                f"DelayedRewards stands in front of a Routing or a Lockstep, but got {reprlib.repr(to)}. "
                'For one buffer, pass Routing({"policy_0": buffer}, default="policy_0").'
            )
        if not callable(amend):
            raise InvalidInput(f"amend must be a function of the steps, such as a NeighbourRule, but got {amend!r}.")
        self._to, self._amend, self._delay = to, amend, options.whole(delay, "delay", 1, 1 << 16)
        self._held: _Held = []
        self._due: deque[Step] = deque()  # amended; they stay only if a wait for room has timed out
        self._store_first: Callable[[], object] | None = None  # stores what is left of the first that is due
        self._last: dict[Hashable, Prepared] = {}  # of each open stream

    def _form_of(self, agent: Hashable) -> Form | None:
        return self._to._form_of(agent)

    def _foresee(self, step: PreparedStep) -> None:
        if isinstance(self._amend, NeighbourRule):
            self._amend._check(_shown(step))
        self._to._foresee(step)

    def add(self, rows: Step, /) -> int:
        """Take one step, and return how many steps were released.

        rows: {agent: row}.
        """
        return self._prepare_step(rows)()

    def extend(self, rows: Step, /) -> int:
        """As `add`, with the same number of consecutive steps on a leading axis of every value.

        rows: {agent: rows}.
        """
        self._check_open()
        count = steps_in(check_step(rows, "extend"))
        steps = self._copied(rows, "extend", (count,))
        return self._plan({agent: each.step(time) for agent, each in steps.items()} for time in range(count))()

    def _prepare_step(self, rows: Step) -> Callable[[], int]:
        self._check_open()
        return self._plan([self._copied(check_step(rows, "add"), "add", ())])

    def _copied(self, rows: Step, verb: str, leading: Shape) -> PreparedStep:
        """Environments reuse their arrays."""
        step = {}
        for agent, row in rows.items():
            form = self._form_of(agent) or _form_like(row, leading)
            reward = form.schema.fields.get("reward")
            if not isinstance(reward, Field) or reward.dtype.kind != "f":
                raise InvalidInput(
                    f'DelayedRewards amends the float field "reward", but for agent {agent!r} that is {reward}. '
                    'Declare it as sr.Field("float32").'
                )
            step[agent] = form.prepare(row, f"agent {agent!r}", verb, leading, True)
        return step

    def _plan(self, steps: Iterable[PreparedStep]) -> Callable[[], int]:
        # On copies, so that a refusal changes nothing.
        held, last, due = list(self._held), dict(self._last), []
        for step in steps:
            self._foresee(step)
            ended = 0
            for agent, prepared in step.items():
                _check_gap(agent, last.pop(agent, None), prepared)
                if prepared.ends_episode:
                    ended += 1
                else:
                    last[agent] = prepared
            held.append((step, _shown(step)))
            is_over = ended > 0 and ended == len(step)
            while len(held) > (0 if is_over else self._delay):
                due.append(self._amended(held))
                del held[0]
        return partial(self._advance, held, last, due)

    def _amended(self, held: _Held) -> Step:
        rewards = self._amend((*[shown for _, shown in held], *[MappingProxyType({})] * (self._delay + 1 - len(held))))
        if not isinstance(rewards, Mapping):
            raise InvalidInput(f"amend must return a mapping of agents to rewards, but got {reprlib.repr(rewards)}.")
        first, _ = held[0]
        step = {agent: row_of(prepared) for agent, prepared in first.items()}
        for agent, reward in rewards.items():
            if agent not in step:
                raise unknown("agent", agent, step, "amend may return only the agents of the first step.")
            field = first[agent].form.schema.fields["reward"]
            target = Target(f"the reward of agent {agent!r}", "amend", field.dtype, field.shape, finite=field.finite)
            step[agent]["reward"] = conform(reward, target)
        return step

    def _advance(self, held: _Held, last: dict[Hashable, Prepared], due: list[Step]) -> int:
        """Accept what was planned, and release all that is due. Called again, it releases the rest."""
        self._held, self._last = held, last
        self._due.extend(due)
        due.clear()
        count = len(self._due)
        while self._due:
            try:
                self._store_first = self._store_first or self._to._prepare_step(self._due[0])
                self._store_first()
            except InvalidInput:
                self._drop_first()  # by a Copy rule; it would be refused for ever
                raise
            self._drop_first()
        return count

    def _drop_first(self) -> None:
        self._store_first = None
        self._due.popleft()

    def _flush(self) -> None:
        self._advance([], {}, [self._amended(self._held[start:]) for start in range(len(self._held))])

    def end_episode(self) -> None:
        """Release the steps that are held, and cut the open episodes."""
        self._check_open()
        self._flush()
        self._to.end_episode()

    def close(self) -> None:
        """Release the steps that are held, and close what they go to."""
        if not self._is_closed:
            self._is_closed = True
            with self._to:
                self._flush()

    def _check_open(self) -> None:
        if self._is_closed:
            raise Closed("this DelayedRewards is closed. Make another.")
