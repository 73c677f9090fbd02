"""One row for all policies' step, so that they are drawn together."""

import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from shm_replay.errors import Closed, InvalidInput, choices, quoted
from shm_replay.recipes.agents import AgentWriter, PreparedStep, Step, check_step, policy_list, steps_in, unknown
from shm_replay.recipes.arrays import PRESENT
from shm_replay.replay import options, recycled
from shm_replay.replay.batch import Batch
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import options_of, spec_of
from shm_replay.replay.ragged import Ragged
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.fields import ENDINGS, Field, Fields, Schema, type_name
from shm_replay.replay.schema.paths import Path, name_of, nest, walk
from shm_replay.replay.schema.values import Array, Shape
from shm_replay.replay.source import reader_behind
from shm_replay.replay.write.form import Form
from shm_replay.replay.write.writer import Writer, commit, prepare


def _teams(agents: object) -> dict[str, tuple[Hashable, ...]]:
    if not (isinstance(agents, Mapping) and agents and all(isinstance(policy, str) for policy in agents.values())):
        raise InvalidInput(
            "in lockstep every agent has a fixed place, so agents must be a mapping of all agents to their "
            f"policies' names, but got {reprlib.repr(agents)}."
        )
    return {policy: tuple(agent for agent in agents if agents[agent] == policy) for policy in agents.values()}


def _plain(field: Field, shape: Shape) -> Field:
    return Field(type_name(field), shape, **{name: each for name, each in options_of(field).items() if name != "next"})


def _bits_of(value: Any) -> object:
    if isinstance(value, Ragged):
        return value.values.tobytes(), value.lengths.tobytes()
    return value if isinstance(value, str | bytes) else value.tolist() if value.dtype == object else value.tobytes()


def _is_policy(node: object) -> bool:
    present = node.get(PRESENT) if isinstance(node, dict) else None
    return isinstance(present, Field) and present.dtype == bool and len(present.shape) == 1


class Lockstep(AgentWriter):
    """Stores the rows of all agents in one step as one row of a buffer that was made with `Lockstep.fields`.

    Any reader of that buffer gives batch[policy][field] as (batch, agent, ...), and batch[policy]["present"].
    A field of any length has no such axis: it is a tuple, with a place for each agent.

    buffer: that buffer.
    agents: a mapping of all agents to their policies. Its order is that of the agent axis.
    trained: store only these policies' rows, and skip the others'.
    seed, consumer, acknowledge: as for `Buffer.reader`, for its own `reader`.
    timeout: as for `Buffer.writer`.
    """

    @staticmethod
    def fields(
        policies: Mapping[str, Fields], agents: Mapping[Any, str], *, shared: Iterable[str] = ()
    ) -> dict[str, Any]:
        """The buffer's fields, from those of one agent's row for each policy that is to be stored.

        A field with next=True becomes two, and adds each agent's `terminated` and `truncated`.

        policies: the fields of one agent's row, by policy.
        agents: a mapping of all agents to their policies.
        shared: fields that are the same for all agents, such as a global state. They are stored once.
        """
        teams, shared = _teams(agents), options.name_list(shared, "shared")
        if not (isinstance(policies, Mapping) and policies):
            raise InvalidInput(f"expected a mapping of policies to their fields, but got {reprlib.repr(policies)}.")
        leaves: dict[Path, Field] = {}
        for policy, declared in policies.items():
            if policy not in teams:
                raise unknown("policy", policy, teams, "Give it an agent, or leave out its fields.")
            has_next = any(isinstance(field, Field) and field.next for _, field in walk(declared))
            schema, count = Schema(declared, episodic=has_next), len(teams[policy])
            if PRESENT in schema.fields:
                raise InvalidInput(f'lockstep adds the mask "{PRESENT}" to "{policy}". Rename that field.')
            for name in shared:
                if name not in schema.fields or name in ENDINGS or name in teams:
                    raise InvalidInput(
                        f'"{name}" cannot be shared: it must be a field of every policy, and neither a policy\'s name '
                        f"nor an episode's end. {choices(name, schema.fields, f'fields of {policy}')}"
                    )
            for leaf in schema.leaves:
                is_own = schema.columns[leaf.column].path[0] not in shared
                if is_own and leaf.field.varies:
                    leaves |= {(policy, *leaf.path, at): _plain(leaf.field, leaf.field.shape) for at in range(count)}
                elif is_own:
                    leaves[policy, *leaf.path] = _plain(leaf.field, (count, *leaf.field.shape))
                elif leaves.setdefault(leaf.path, field := _plain(leaf.field, leaf.field.shape)) != field:
                    raise InvalidInput(
                        f'"{leaf.name}" is {field} for "{policy}" but {leaves[leaf.path]} for another policy, so it '
                        "cannot be shared. Declare it alike."
                    )
            leaves[policy, PRESENT] = Field("bool", count)
        return nest(leaves.items())

    def __init__(
        self,
        buffer: Buffer,
        agents: Mapping[Any, str],
        *,
        trained: Iterable[str] | None = None,
        seed: int | None = None,
        timeout: float | None = None,
        consumer: str | None = None,
        acknowledge: bool = False,
    ) -> None:
        if not isinstance(buffer, Buffer):
            raise InvalidInput(f"Lockstep takes one Buffer for all policies, but got {reprlib.repr(buffer)}.")
        self.agents = _teams(agents)  # by policy, in the order of the agent axis
        self._places = {
            agent: (policy, place) for policy, team in self.agents.items() for place, agent in enumerate(team)
        }
        self._buffer, self._timeout = buffer, options.seconds(timeout)
        self._seed = None if seed is None else options.whole(seed, "seed", 0)
        self._consumer, self._acknowledges = consumer, options.flag(acknowledge, "acknowledge")
        self._parts = {name: node for name, node in buffer.fields.items() if _is_policy(node)}
        self._leaves = [leaf for leaf in spec_of(buffer).schema.leaves if leaf.path[0] not in self._own_endings]
        self._shared = {leaf.path: leaf.field for leaf in self._leaves if leaf.path[0] not in self._parts}
        stored = policy_list(trained, "trained", self.agents)
        self._forms = {policy: Form(self._row_schema(policy)) for policy in stored}

    @property
    def _own_endings(self) -> tuple[str, ...]:
        return ENDINGS if self._buffer.episodic else ()

    def _row_schema(self, policy: str) -> Schema:
        address, count = self._buffer.address, len(self.agents[policy])
        if policy not in self._parts:
            raise InvalidInput(
                f'{address} has no part for the policy "{policy}"; it has parts for {quoted(self._parts)}. '
                "Create it with Lockstep.fields(...), or leave the policy out of trained=."
            )
        own = dict(walk(self._parts[policy]))
        for path, field in own.items():
            places = [each[-1] for each in own if each[:-1] == path[:-1]] if field.varies else None
            if places != list(range(count)) if field.varies else field.shape[:1] != (count,):
                raise InvalidInput(
                    f'"{policy}" has {count} agents, but "{policy}/{name_of(path)}" of {address} has shape '
                    f"{field.shape}. Pass the same agents as to Lockstep.fields."
                )
        del own[PRESENT,]
        if any(own.get((name,)) != Field("bool", count) for name in self._own_endings):
            raise InvalidInput(
                f'{address} is episodic, so "{policy}" needs the bool fields "terminated" and "truncated". '
                "Declare them."
            )
        fields = dict(
            (path[:-1], field) if field.varies else (path, _plain(field, field.shape[1:]))
            for path, field in own.items()
        )
        return Schema(nest((fields | {path: _plain(each, each.shape) for path, each in self._shared.items()}).items()))

    def policy_of(self, agent: Hashable) -> str:
        """The policy that `agents` gives this `agent`."""
        if agent not in self._places:
            raise unknown("agent", agent, self._places, "In lockstep, agents= lists every agent that may appear.")
        return self._places[agent][0]

    def _form_of(self, agent: Hashable) -> Form | None:
        return self._forms.get(self.policy_of(agent))

    def add(self, rows: Step, /, *, priority: Any = None) -> int:
        """Store one step as one row, and return its id.

        rows: {agent: row}. Agents that are left out are not present.
        priority: as for `Writer.add`.
        """
        return self._prepare_step(rows, priority)()

    def extend(self, rows: Step, /, *, priority: Any = None) -> Array:
        """As `add`, with the same number of consecutive steps on a leading axis of every value.

        rows, priority: as for `add`.
        """
        self._check_open()
        count = steps_in(check_step(rows, "extend"))
        row = self._joint(rows, "extend", (count,))
        return np.full(count, -1) if row is None else self._writer.extend(row, priority=priority)

    def _prepare_step(self, rows: Step, priority: Any = None) -> Callable[[], int]:
        self._check_open()
        if (row := self._joint(check_step(rows, "add"), "add", ())) is None:
            return lambda: -1
        return partial(commit, self._writer, prepare(self._writer, "add", row, priority))

    def _foresee(self, step: PreparedStep) -> None:
        self._shared_values({agent: prepared for agent, prepared in step.items() if self._form_of(agent)})

    def _shared_values(self, step: PreparedStep) -> dict[Path, Array]:
        values: dict[Path, Array] = {}
        for agent, prepared in step.items() if self._shared else ():
            for leaf, value in zip(prepared.form.schema.leaves, prepared.arrays(), strict=True):
                first = values.setdefault(leaf.path, value) if leaf.path in self._shared else value
                if first is not value and _bits_of(first) != _bits_of(value):
                    raise InvalidInput(
                        f'"{leaf.name}" is shared, but differs between the agents {next(iter(step))!r} and {agent!r}. '
                        "Give all the same value, or do not share it."
                    )
        return values

    def _joint(self, rows: Step, verb: str, leading: Shape) -> dict[str, Any] | None:
        step = {
            agent: form.prepare(row, f"agent {agent!r} in {self._buffer.address}", verb, leading)
            for agent, row in rows.items()
            if (form := self._form_of(agent))
        }
        if not step:
            return None
        arrays: dict[Path, Any] = self._shared_values(step)
        complete = {policy for policy, team in self.agents.items() if all(agent in step for agent in team)}
        for leaf in self._leaves:
            if leaf.path not in self._shared and leaf.field.varies:
                empty: Any = leaf.field.pad if leaf.field.dtype == object else []
                arrays[leaf.path] = [empty] * leading[0] if leading else empty
            elif leaf.path not in self._shared:
                arrays[leaf.path] = recycled.empty(leading + leaf.field.shape, leaf.field.dtype)
                if leaf.path[0] not in complete:
                    arrays[leaf.path][...] = leaf.field.pad
        for agent, prepared in step.items():
            policy, place = self._places[agent]
            index = (slice(None), place) if leading else (place,)
            for leaf, value in zip(prepared.form.schema.leaves, prepared.arrays(), strict=True):
                if leaf.path not in self._shared and leaf.field.varies:
                    arrays[policy, *leaf.path, place] = value
                elif leaf.path not in self._shared:
                    arrays[policy, *leaf.path][index] = value
            arrays[policy, PRESENT][index] = True
        return nest(arrays.items()) | (self._endings(arrays) if self._buffer.episodic else {})

    def _endings(self, arrays: dict[Path, Array]) -> dict[str, Any]:
        """The joint episode ends with those of all who are present, and is terminated only if all of theirs are."""
        present, terminated, truncated = (
            np.concatenate([arrays[policy, name] for policy in self._forms], axis=-1) for name in (PRESENT, *ENDINGS)
        )
        all_terminated = (terminated | ~present).all(axis=-1)
        all_ended = (terminated | truncated | ~present).all(axis=-1)
        return {"terminated": all_terminated, "truncated": all_ended & ~all_terminated}

    @cached_property
    def _writer(self) -> Writer:
        return self._buffer.writer(timeout=self._timeout)

    @cached_property
    def reader(self) -> Reader:
        """The ordinary reader that serves `sample`, `take`, `update_priorities` and `annotate`."""
        self._check_open()
        return self._buffer.reader(seed=self._seed, consumer=self._consumer, acknowledge=self._acknowledges)

    def sample(
        self,
        batch_size: int,
        *,
        policy: None = None,
        beta: float = 0.4,
        timeout: float | None = None,
        out: Mapping[str, Any] | None = None,
    ) -> Batch:
        """Draw the same steps for all policies.

        batch_size, beta, timeout, out: as for `Reader.sample`.
        policy: is refused, unlike in `Independent.sample`.
        """
        if policy is not None:
            raise InvalidInput(
                f"lockstep draws all policies together, but sample() got policy={policy!r}. Leave that out and use "
                "batch[policy], or store the policies apart with Routing and draw with Independent."
            )
        return self.reader.sample(batch_size, beta=beta, timeout=timeout, out=out)

    def take(self, count: int, *, at_least: int | None = None, timeout: float | None = None) -> Batch:
        """The oldest steps that no learner has taken, for all policies.

        count, at_least, timeout: as for `Reader.take`.
        """
        return self.reader.take(count, at_least=at_least, timeout=timeout)

    def acknowledge(self, ids: Any) -> int:
        """Be done with steps that it took.

        ids: as for `Reader.acknowledge`.
        """
        return self.reader.acknowledge(ids)

    def update_priorities(self, ids: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """Set one priority for each step, whatever the number of agents.

        ids, priorities, timeout: as for `Reader.update_priorities`.
        """
        return self.reader.update_priorities(ids, priorities, timeout=timeout)

    def annotate(self, ids: Any, /, *, timeout: float | None = None, **values: Any) -> int:
        """Write annotations and mutable fields.

        ids, values, timeout: as for `Reader.annotate`.
        """
        return self.reader.annotate(ids, timeout=timeout, **values)

    @property
    def closed(self) -> bool:
        """Whether close() was called, on this or on its reader."""
        return self._is_closed or ("reader" in vars(self) and self.reader.closed)

    def end_episode(self) -> None:
        """Cut the open episode, if the buffer is episodic."""
        self._check_open()
        if self._buffer.episodic:
            self._writer.end_episode()

    def close(self) -> None:
        """Close its writer and its reader."""
        self._is_closed = True
        for name in ("_writer", "reader"):
            if name in vars(self):  # opened on first use
                vars(self)[name].close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise Closed(f"this Lockstep of {self._buffer.address} is closed. Make another.")


@reader_behind.register
def _(source: Lockstep) -> Reader:
    return source.reader
