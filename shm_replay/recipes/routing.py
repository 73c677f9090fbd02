"""From agents to their policies' buffers."""

import reprlib
import weakref
from collections import UserDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from shm_replay.errors import Closed, InvalidInput, ReplayError, choices
from shm_replay.recipes.agents import (
    AgentWriter,
    PreparedStep,
    Row,
    Step,
    check_step,
    ends_episode,
    policy_list,
    unknown,
)
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import spec_of
from shm_replay.replay.schema.fields import varies_alike
from shm_replay.replay.schema.values import Target, conform
from shm_replay.replay.write.form import Form, Prepared, row_of
from shm_replay.replay.write.writer import Writer, commit, prepare

# Some environments name new agents without end, and a buffer has only so many handles.
_MOST_IDLE_WRITERS = 64


@dataclass(frozen=True)
class Copy:
    """A rule for `Routing`: also store rows of `policy` in the buffer `to`, with the fields that `to` declares.

    where: which rows. The name of a bool field, or a function of the row (of the rows, under `extend`).
        The function gets its own copy of what is stored, in the fields' types and shapes.
    """

    policy: str
    to: Buffer
    _: KW_ONLY
    where: str | Callable[[Row], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.to, Buffer):
            raise InvalidInput(f"Copy stores rows in a Buffer, but got {reprlib.repr(self.to)}. Pass the buffer.")
        if self.to.episodic:
            raise InvalidInput(
                f"Copy picks single rows, which make no episodes, but {self.to.address} is episodic. "
                'Create it without episodic=True; "next_obs" can be a field of its own.'
            )
        if not (self.where is None or isinstance(self.where, str) or callable(self.where)):
            raise InvalidInput(f"where must be a bool field's name or a function of the row, but got {self.where!r}.")


# The agent, and whether these are its own rows rather than a copy. A plain tuple, since there is one for each row.
_Write = tuple[Hashable, bool, Writer, Prepared]


class _OwnRow(UserDict[str, Any]):
    """A rule's own row. Most rules read a flag or two beside large observations, so values are copied on first use."""

    def __getitem__(self, name: str) -> Any:
        self.data[name] = value = _own(self.data[name])
        return value


def _own(node: Any) -> Any:
    if isinstance(node, np.ndarray) and not node.flags.writeable:
        return node.copy() if node.ndim else node[()]
    if isinstance(node, dict):
        node.update({name: _own(child) for name, child in node.items()})
    return tuple(map(_own, node)) if isinstance(node, tuple) else node


def _ask(rule: Callable[[Row], Any], prepared: Prepared) -> Any:
    row = _OwnRow()
    row.data, still_held = row_of(prepared), weakref.ref(row)
    answer = rule(row)
    del row
    if (kept := still_held()) is not None:  # by the rule, while the caller may reuse the arrays behind it
        _own(kept.data)
    return answer


class _Copier:
    """A rule, checked against the buffer that its rows come from."""

    def __init__(self, rule: Copy, source: Buffer) -> None:
        self.rule, self._form = rule, Form(spec_of(rule.to).schema)
        leaves = spec_of(source).schema.leaves
        places = {leaf.path: place for place, leaf in enumerate(leaves)}
        self._picks = []
        for leaf in self._form.schema.leaves:
            if leaf.path not in places:
                raise InvalidInput(
                    f'{rule.to.address} has the field "{leaf.name}", which rows of {source.address} lack, so they '
                    f"cannot be copied there. {choices(leaf.name, [each.name for each in leaves], 'fields')}"
                )
            if (shape := leaves[places[leaf.path]].field.shape) != leaf.field.shape:
                raise InvalidInput(
                    f'field "{leaf.name}" has shape {shape} in {source.address} but {leaf.field.shape} in '
                    f"{rule.to.address}, so it cannot be copied. Declare the same shape."
                )
            if not varies_alike(field := leaves[places[leaf.path]].field, leaf.field):
                raise InvalidInput(
                    f'field "{leaf.name}" is {field} in {source.address} but {leaf.field} in {rule.to.address}, so it '
                    "cannot be copied. Declare it alike."
                )
            self._picks.append(places[leaf.path])
        flags = {leaf.name: place for place, leaf in enumerate(leaves) if leaf.field.dtype == bool}
        self._flags = {name: place for name, place in flags.items() if not leaves[place].field.shape}
        if isinstance(rule.where, str) and rule.where not in self._flags:
            raise InvalidInput(
                f'where="{rule.where}" names no single bool of {source.address}. Declare one, or pass a function. '
                + choices(rule.where, self._flags, "bool fields")
            )

    def pick(self, prepared: Prepared, verb: str) -> tuple[Row, Any] | None:
        """The copy's fields and which rows are chosen, unless none is."""
        values, where = prepared.arrays(), self.rule.where
        chosen: Any = True
        if isinstance(where, str):
            chosen = values[self._flags[where]][()]
        elif where is not None:
            chosen = _ask(where, prepared)
        if callable(where) and not (verb == "add" and isinstance(chosen, bool | np.bool_)):
            leading = () if verb == "add" else (len(values[0]),)
            chosen = conform(chosen, Target("the result of where=", verb, np.dtype(bool), (), leading))
        if not (chosen.any() if isinstance(chosen, np.ndarray) else chosen):
            return None
        # The core converts Python's numbers to any type itself.
        copy = self._form.row(
            [value if getattr(value := values[place], "ndim", 1) else value.item() for place in self._picks]
        )
        return copy, None if verb == "add" or where is None else chosen


def _prepare_for(agent: Hashable, writer: Writer, verb: str, row: Row, priority: Any, active: Any) -> Prepared:
    try:
        return prepare(writer, verb, row, priority, active)
    except InvalidInput as error:
        if agent is None:
            raise
        raise InvalidInput(f"agent {agent!r}: {error}") from None


class Routing(AgentWriter):
    """Stores each agent's rows in its policy's buffer, as a stream of their own.

    buffers: by policy. A policy that is never trained may have None.
    agents: a mapping of agents to policies, or a function, which is asked once in each of an agent's episodes. By
        default an agent's policy has the agent's name.
    default: the policy of single-agent calls such as `add(obs=...)`, and of agents that `agents` gives none.
    trained: store only these policies' rows, and skip the others'.
    copies: `Copy` rules.
    timeout: as for `Buffer.writer`. A call can time out after some agents' rows are stored, and its error names them.
    """

    def __init__(
        self,
        buffers: Mapping[str, Buffer | None],
        agents: Mapping[Any, str] | Callable[[Any], str | None] | None = None,
        *,
        default: str | None = None,
        trained: Iterable[str] | None = None,
        copies: Iterable[Copy] = (),
        timeout: float | None = None,
    ) -> None:
        if not (isinstance(buffers, Mapping) and buffers) or not all(
            isinstance(name, str) and isinstance(buffer, Buffer | None) for name, buffer in buffers.items()
        ):
            raise InvalidInput(
                f"Routing takes a mapping of policies' names to Buffers, but got {reprlib.repr(buffers)}. "
                'Pass {"policy_0": buffer}.'
            )
        if not (agents is None or isinstance(agents, Mapping) or callable(agents)):
            raise InvalidInput(f"agents must map agents to policies, or be a function, but got {reprlib.repr(agents)}.")
        self._policies = list(buffers)
        if agents is None:
            agents = {policy: policy for policy in buffers}
        if isinstance(agents, Mapping):
            agents = dict(agents)
            policy_list(agents.values(), "agents", buffers)
        self._agents = agents
        self._default = None if default is None else policy_list([default], "default", buffers)[0]
        self._buffers: dict[str, Buffer] = {}
        for policy in policy_list(trained, "trained", buffers):
            if (buffer := buffers[policy]) is not None:
                self._buffers[policy] = buffer
            elif trained is not None:
                raise InvalidInput(f'"{policy}" is listed in trained=, but its buffer is None. Give it a Buffer.')
        self._copiers: dict[str, list[_Copier]] = {policy: [] for policy in self._buffers}
        for rule in copies if isinstance(copies, Iterable) else [copies]:
            if not isinstance(rule, Copy):
                raise InvalidInput(f"copies must be a list of Copy(policy, buffer), but has {reprlib.repr(rule)}.")
            if policy_list([rule.policy], "copies", buffers)[0] in self._buffers:
                self._copiers[rule.policy].append(_Copier(rule, self._buffers[rule.policy]))
        self._timeout = options.seconds(timeout)
        self._playing: dict[Hashable, str] = {}  # the policy of each agent that is in an episode
        self._writers: dict[tuple[Hashable, str], Writer] = {}
        self._copy_writers: dict[Buffer, Writer] = {}
        self._forms = {policy: Form(spec_of(buffer).schema) for policy, buffer in self._buffers.items()}

    def policy_of(self, agent: Hashable) -> str:
        """The policy that this `agent` has until its episode ends. The agent None is that of single-agent data."""
        if (policy := self._playing.get(agent)) is None:
            policy = self._playing[agent] = self._choose_policy(agent)
        return policy

    def _choose_policy(self, agent: Hashable) -> str:
        if agent is None:
            if self._default is None and len(self._policies) > 1:
                raise InvalidInput(
                    "single-agent data goes to the default policy, and there is none. Pass default= to Routing, or "
                    "give rows as {agent: row}."
                )
            return self._default or self._policies[0]
        policy = self._agents.get(agent) if isinstance(self._agents, dict) else self._agents(agent)
        if policy is None and self._default is not None:
            return self._default
        if policy is None and isinstance(self._agents, dict):
            raise unknown("agent", agent, self._agents, "Add it to agents=, or name a default= policy.")
        if not isinstance(policy, str) or policy not in self._policies:
            raise unknown("policy", policy, self._policies, f"The function in agents= returned it for {agent!r}.")
        return policy

    def _form_of(self, agent: Hashable) -> Form | None:
        return self._forms.get(self.policy_of(agent))

    def _foresee(self, step: PreparedStep) -> None:
        """Nothing: a `Copy` rule is asked only once, about the rows as they are stored."""

    def add(self, rows: Step | None = None, /, *, priority: Any = None, **fields: Any) -> dict[Any, Any]:
        """Store one row for each agent, and return their ids by agent: -1 where skipped.

        rows: {agent: row}.
        priority: a mapping of some agents to their rows' priorities, or one for all.
        fields: in the place of `rows`, single-agent data, whose agent is None.
        """
        return self._prepare_step(rows, "add", priority, fields)()

    def extend(self, rows: Step | None = None, /, *, priority: Any = None, **fields: Any) -> dict[Any, Any]:
        """As `add`, with consecutive rows on a leading axis. Agents may have different numbers of them.

        rows, priority, fields: as for `add`.
        """
        return self._prepare_step(rows, "extend", priority, fields)()

    def _prepare_step(
        self, rows: Step | None, verb: str = "add", priority: Any = None, fields: Row | None = None
    ) -> Callable[[], dict[Any, Any]]:
        self._check_open()
        if rows is not None and fields:
            raise InvalidInput(f"{verb}() got both rows by agent and the fields {sorted(fields)}. Pass one kind.")
        step = check_step({None: fields} if rows is None else rows, verb)
        by_agent = rows is not None and isinstance(priority, Mapping)
        for agent in priority if by_agent else ():
            if agent not in step:
                raise unknown("agent", agent, step, "Give priority= only for the agents of this step.")
        writes: list[_Write] = []
        leaving = []  # of the agents that are skipped
        for agent, row in step.items():
            if (policy := self.policy_of(agent)) in self._buffers:
                writes += self._writes(verb, agent, policy, row, priority.get(agent) if by_agent else priority)
            elif ends_episode(row):
                leaving.append(agent)
        return partial(self._store, writes[::-1], leaving, dict.fromkeys(step, -1))

    def _writes(self, verb: str, agent: Hashable, policy: str, row: Row, priority: Any) -> list[_Write]:
        writer = self._writer_of(agent, policy)
        prepared = _prepare_for(agent, writer, verb, row, priority, None)
        writes = [(agent, True, writer, prepared)]
        for copier in self._copiers[policy]:
            if picked := copier.pick(prepared, verb):
                if (target := copier.rule.to) not in self._copy_writers:
                    self._copy_writers[target] = target.writer(timeout=self._timeout)
                writer = self._copy_writers[target]
                writes.append((agent, False, writer, _prepare_for(agent, writer, verb, picked[0], None, picked[1])))
        return writes

    def _store(self, writes: list[_Write], leaving: list[Hashable], ids: dict[Any, Any]) -> dict[Any, Any]:
        """`writes` has the first last, and keeps those that are still to be made."""
        stored = []
        try:
            while writes:
                agent, is_own, writer, prepared = writes[-1]
                new_ids = commit(writer, prepared)
                writes.pop()
                if is_own:
                    ids[agent] = new_ids
                    stored.append(agent)
                    if prepared.ends_episode:
                        self._playing.pop(agent, None)
        except ReplayError as error:  # no refusal: a wait under a rate limit or back-pressure has ended
            if stored:
                error.add_note(f"The rows of {stored} were stored before that; do not add them again.")
            raise
        for agent in leaving:
            self._playing.pop(agent, None)
        return ids

    def _writer_of(self, agent: Hashable, policy: str) -> Writer:
        if (writer := self._writers.get((agent, policy))) is None:
            idle = [key for key in self._writers if self._playing.get(key[0]) != key[1]]
            for key in idle[:-_MOST_IDLE_WRITERS]:
                self._writers.pop(key).close()
            writer = self._writers[agent, policy] = self._buffers[policy].writer(timeout=self._timeout)
        return writer

    def end_episode(self, *, agents: Iterable[Hashable] | None = None) -> None:
        """Cut the open episode of every agent, or of those listed in `agents`. It then counts as truncated."""
        self._check_open()
        if agents is not None and (isinstance(agents, str) or not isinstance(agents, Iterable)):
            raise InvalidInput(f"agents must be a list of agents, but got {agents!r}. Pass [{agents!r}].")
        ending = dict(self._playing) if agents is None else {agent: self.policy_of(agent) for agent in agents}
        for agent, policy in ending.items():
            if (writer := self._writers.get((agent, policy))) is not None and self._buffers[policy].episodic:
                writer.end_episode()
            del self._playing[agent]

    def close(self) -> None:
        """Cut the open episodes and close the writers."""
        self._is_closed = True
        for writer in (*self._writers.values(), *self._copy_writers.values()):
            writer.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise Closed("this Routing is closed. Make another.")
