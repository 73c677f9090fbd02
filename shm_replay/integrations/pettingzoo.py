"""PettingZoo: fields from an environment, and recording parallel and turn-based ones."""

import reprlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from shm_replay.errors import InvalidInput
from shm_replay.extras import importing
from shm_replay.integrations._spaces import field_for
from shm_replay.recipes.agents import AgentWriter, Row, is_closed, schema_of, unknown
from shm_replay.recipes.delayed import DelayedRewards
from shm_replay.recipes.lockstep import Lockstep
from shm_replay.recipes.routing import Routing
from shm_replay.replay import options
from shm_replay.replay.schema.fields import ENDINGS, Field, Node, Schema
from shm_replay.replay.schema.paths import nest, walk
from shm_replay.replay.schema.values import is_set, snapshot

with importing("pettingzoo"):
    from pettingzoo import AECEnv, ParallelEnv  # type: ignore[import-untyped]
    from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper  # type: ignore[import-untyped]

__all__ = ["fields", "record"]

Extras = Callable[[Any, Any], Mapping[str, Any]]
MASK = "action_mask"
_NO_STATE = "{} has no global state: it needs state() and state_space. Leave the state out of the fields."


def _check_env(env: object) -> None:
    if not isinstance(env, AECEnv | ParallelEnv):
        raise InvalidInput(
            "expected a PettingZoo environment, such as a game's env() or parallel_env() returns, "
            f"but got {reprlib.repr(env)}."
        )


def _mask_field(space: spaces.Space[Any], agent: Hashable) -> Node:
    if isinstance(space, spaces.Discrete):
        return Field("bool", int(space.n), next=True, pad=1)
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return tuple(Field("bool", int(count), next=True, pad=1) for count in space.nvec)
    raise InvalidInput(
        f"action masks need Discrete or flat MultiDiscrete actions, but agent {agent!r} has {space}. "
        "Leave out action_mask=True."
    )


def _policies(env: Any, agents: Mapping[Any, str] | Callable[[Any], str] | None) -> Mapping[Any, str]:
    possible = getattr(env, "possible_agents", ())
    if isinstance(agents, Mapping):
        for agent in agents if possible else ():
            if agent not in possible:
                raise unknown("agent", agent, possible, "Correct agents=.")
        return agents
    if not (agents is None or callable(agents)):
        raise InvalidInput(f"agents must map agents to policies, or be a function, but got {reprlib.repr(agents)}.")
    if not (known := possible or getattr(env, "agents", None)):
        raise InvalidInput(f"{env} lists no possible_agents. Reset it first, or pass a mapping as agents=.")
    return {agent: str(agent) if agents is None else agents(agent) for agent in known}


def fields(
    env: Any,
    agents: Mapping[Any, str] | Callable[[Any], str] | None = None,
    *,
    state: bool = False,
    action_mask: bool = False,
    compress: Literal["lz4", "jpeg"] | None = None,
) -> dict[str, dict[str, Node]]:
    """By policy: `obs` (with next=True), `action` and `reward` for one agent's step. Use with episodic=True.

    env: a parallel or turn-based one. One without `possible_agents` must be reset first.
    agents: as for `Routing`. By default each agent has a policy of its own name.
    state: add `state`, the environment's global one, with next=True.
    action_mask: add `action_mask`, from the agent's info or its observation, with next=True.
    compress: for observed arrays of 256 bytes or more; "jpeg" only for those that are uint8 images.
    """
    _check_env(env)
    common: dict[str, Node] = {}
    if options.flag(state, "state"):
        if getattr(env, "state_space", None) is None:
            raise InvalidInput(_NO_STATE.format(env))
        common["state"] = field_for(env.state_space, "state", next=True, compress=compress)
    action_mask = options.flag(action_mask, "action_mask")
    policies: dict[str, dict[str, Node]] = {}
    first: dict[str, Hashable] = {}
    for agent, policy in _policies(env, agents).items():
        if not isinstance(policy, str):
            raise InvalidInput(f"a policy's name is a string, but agents= gives {policy!r} for {agent!r}.")
        own = {
            "obs": field_for(env.observation_space(agent), "obs", next=True, compress=compress),
            "action": field_for(env.action_space(agent), "action"),
            "reward": Field("float32"),
            **({MASK: _mask_field(env.action_space(agent), agent)} if action_mask else {}),
            **common,
        }
        other, theirs = first.setdefault(policy, agent), policies.setdefault(policy, own)
        for name in own:
            if own[name] != theirs[name]:
                raise InvalidInput(
                    f'the agents {other!r} and {agent!r} share the policy "{policy}", but their "{name}" is '
                    f"{theirs[name]} and {own[name]}. Give them different policies, or pad their spaces alike."
                )
    return policies


class _RowMaker:
    """Makes rows from what agents see before and after they act."""

    def __init__(self, env: Any, to: AgentWriter, extras: Extras | None) -> None:
        self._env, self._to, self._extras = env, to, extras

    def view(self, agent: Hashable, obs: Any, info: Any, has_ended: bool, cache: dict[str, Any]) -> dict[str, Any]:
        """Copies of the values that have a next one. `cache` is shared by the agents of one moment."""
        seen = {"obs": snapshot(obs)}
        schema = schema_of(self._to, agent)
        if _has_next(schema, "state"):
            if not cache:
                try:
                    cache["state"] = snapshot(self._env.state())
                except NotImplementedError:
                    raise InvalidInput(_NO_STATE.format(self._env)) from None
            seen["state"] = cache["state"]
        if schema is not None and _has_next(schema, MASK):
            seen[MASK] = self._mask(agent, obs, info, has_ended, schema)
        return seen

    @staticmethod
    def _mask(agent: Hashable, obs: Any, info: Any, has_ended: bool, schema: Schema) -> Any:
        for place in (info, obs):
            if isinstance(place, Mapping) and place.get(MASK) is not None:
                return snapshot(place[MASK])
        if not has_ended:
            raise InvalidInput(
                f'the fields have "{MASK}", but agent {agent!r} has none in its info or its observation. '
                "Leave out action_mask=True."
            )
        # All allowed, so that a maximum over the next actions is finite.
        return nest((path, np.ones(field.shape, bool)) for path, field in walk({MASK: schema.fields[MASK]}))[MASK]

    def begin(self, agent: Hashable, seen: Row, action: Any) -> dict[str, Any]:
        row = {**seen, "action": snapshot(action)}
        if self._extras:
            extra = self._extras(self._env, agent)
            taken = {*row, *(f"next_{name}" for name in seen), "reward", *ENDINGS}
            if not isinstance(extra, Mapping) or taken & extra.keys():
                raise InvalidInput(
                    f"extras must return a mapping of fields other than {sorted(taken)}, but got {reprlib.repr(extra)}."
                )
            row.update(snapshot(dict(extra)))
        return row

    @staticmethod
    def finish(row: Row, seen: Row, reward: Any, terminated: Any, truncated: Any) -> Row:
        later = {f"next_{name}": value for name, value in seen.items()}
        return {**row, **later, "reward": reward, "terminated": terminated, "truncated": truncated}


def _has_ended(terminated: Any, truncated: Any) -> bool:
    return is_set(terminated) or is_set(truncated)


def _has_next(schema: Schema | None, name: str) -> bool:
    return schema is not None and name in schema.fields and f"next_{name}" in schema.places


class _ParallelRecorder(BaseParallelWrapper):  # type: ignore[misc]
    def __init__(self, env: Any, to: AgentWriter, extras: Extras | None) -> None:
        super().__init__(env)
        self.ids: Any = None
        self._to, self._maker = to, _RowMaker(env, to, extras)
        self._live: dict[Hashable, Row] = {}  # what each agent that is to act has seen

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._live = {}
        self._to.end_episode()
        observations, infos = self.env.reset(seed=seed, options=options)
        cache: dict[str, Any] = {}
        self._live = {
            agent: self._maker.view(agent, observations[agent], infos.get(agent), False, cache)
            for agent in self.env.agents
        }
        return observations, infos

    def step(self, actions: Mapping[Any, Any]) -> tuple[Any, Any, Any, Any, Any]:
        if not self._live:
            raise InvalidInput("the episode has ended or not begun. Call reset() before step().")
        if not isinstance(actions, Mapping) or not all(agent in actions for agent in self._live):
            raise InvalidInput(
                f"step() needs an action for each of the agents {list(self._live)}, but got {reprlib.repr(actions)}."
            )
        rows = {agent: self._maker.begin(agent, seen, actions[agent]) for agent, seen in self._live.items()}
        result: tuple[Any, Any, Any, Any, Any] = self.env.step(actions)
        self._live = {}
        try:
            self._store(rows, *result)
        except InvalidInput:
            self._to.end_episode()  # the environment has moved on without this step
            raise
        return result

    def _store(
        self, begun: Mapping[Any, Row], observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> None:
        rows, staying = {}, set(self.env.agents)
        live: dict[Hashable, Row] = {}
        cache: dict[str, Any] = {}
        for agent, row in begun.items():
            terminated = is_set(terminations.get(agent))
            # An agent that leaves without a flag was cut short.
            truncated = is_set(truncations.get(agent)) or not (terminated or agent in staying)
            if agent not in observations and not terminated:
                raise InvalidInput(
                    f"{self.env} gave no observation for agent {agent!r}, which acted and did not terminate, so its "
                    "step cannot be stored. Have step() return one, and reset."
                )
            obs = observations.get(agent, row["obs"])  # nothing is learned from a terminal one
            seen = self._maker.view(agent, obs, infos.get(agent), terminated or truncated, cache)
            rows[agent] = self._maker.finish(row, seen, rewards.get(agent, 0), terminated, truncated)
            if not (terminated or truncated):
                live[agent] = seen
        for agent in self.env.agents:  # a new agent appears one step before it acts
            if (
                agent not in begun
                and agent in observations
                and not _has_ended(terminations.get(agent), truncations.get(agent))
            ):
                live[agent] = self._maker.view(agent, observations[agent], infos.get(agent), False, cache)
        self._live = live
        self.ids = self._to.add(rows)

    def close(self) -> None:
        try:
            self._to.close()
        finally:
            self.env.close()


class _TurnRecorder(BaseWrapper):  # type: ignore[misc]
    def __init__(self, env: Any, to: Routing, extras: Extras | None) -> None:
        super().__init__(env)
        self.ids: dict[Any, Any] = {}
        self._to, self._maker = to, _RowMaker(env, to, extras)
        self._moves: dict[Hashable, Row] = {}  # each agent's last, until its next turn shows what came of it
        self._turn: tuple[Any, ...] | None = None  # kept, as observing twice may give two answers
        self._seen: Row | None = None

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._end()
        self.env.reset(seed=seed, options=options)
        self._begin_turn()

    def last(self, observe: bool = True) -> Any:
        if self._turn is None:
            return self.env.last(observe)
        return self._turn if observe else (None, *self._turn[1:])

    def observe(self, agent: Hashable) -> Any:
        return self._turn[0] if self._turn and agent == self.env.agent_selection else self.env.observe(agent)

    def step(self, action: Any) -> None:
        if self._turn is None or self._seen is None:
            raise InvalidInput("the episode has ended or not begun. Call reset() before step().")
        agent, (_, _, terminated, truncated, _) = self.env.agent_selection, self._turn
        move = None if _has_ended(terminated, truncated) else self._maker.begin(agent, self._seen, action)
        self.env.step(action)
        if move is not None:
            self._moves[agent] = move
        if gone := [other for other in self._moves if other not in self.env.agents]:  # with no last turn
            self._moves = {other: each for other, each in self._moves.items() if other not in gone}
            self._to.end_episode(agents=gone)
        self._begin_turn()

    def _begin_turn(self) -> None:
        self._turn = self._seen = None
        self.ids = {}
        if self.env.agents:
            self._turn = tuple(self.env.last())
            self._complete(self.env.agent_selection, *self._turn)

    def _complete(self, agent: Hashable, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> None:
        """`reward` is the environment's sum of all that the agent has got since it moved."""
        move, has_ended = self._moves.pop(agent, None), _has_ended(terminated, truncated)
        if obs is None and is_set(terminated) and move is not None:
            obs = move["obs"]  # nothing is learned from a terminal one
        try:
            self._seen = self._maker.view(agent, obs, info, has_ended, {})
            if move is not None:
                self.ids = self._to.add({agent: self._maker.finish(move, self._seen, reward, terminated, truncated)})
        except InvalidInput:
            self._to.end_episode(agents=[agent] if move else [])  # the environment has moved on without this step
            raise

    def _end(self) -> None:
        """Callers often leave a finished game without giving every agent its last, empty turn."""
        env = self.env
        try:
            for agent in list(self._moves):
                if _has_ended(env.terminations.get(agent), env.truncations.get(agent)):
                    outcome = env._cumulative_rewards[agent], env.terminations[agent], env.truncations[agent]
                    self._complete(agent, env.observe(agent), *outcome, env.infos.get(agent))
        finally:
            self._moves, self._turn, self._seen = {}, None, None
        if not is_closed(self._to):
            self._to.end_episode()

    def close(self) -> None:
        try:
            with self._to:
                self._end()
        finally:
            self.env.close()


def record(env: Any, to: Routing | Lockstep | DelayedRewards, *, extras: Extras | None = None) -> Any:
    """Wrap a parallel or turn-based environment so that every agent's steps are stored. A reset cuts open episodes.

    In a turn-based one, a step lasts from an agent's turn to its next, and its reward is all that it got meanwhile.
    `state` and `action_mask` are stored where the fields have them with their next values.

    The wrapper has `ids`: what `to.add` returned in the last step. Closing it closes `to`.

    env: the environment to wrap.
    extras: called as extras(env, agent) before each action; returns the row's other fields.
    """
    _check_env(env)
    if not isinstance(to, AgentWriter):
        raise InvalidInput(
            f"record() stores through a Routing, a Lockstep or DelayedRewards, but got {reprlib.repr(to)}. "
            'For one buffer, pass Routing({"policy_0": buffer}, default="policy_0").'
        )
    if not (extras is None or callable(extras)):
        raise InvalidInput(f"extras must be a function of the environment and an agent, but got {extras!r}.")
    if isinstance(env, ParallelEnv):
        return _ParallelRecorder(env, to, extras)
    if not isinstance(to, Routing):
        raise InvalidInput(
            f"{type(to).__name__} needs agents that act at the same time, but {env} is turn-based. "
            "Use its parallel_env(), or record through a Routing."
        )
    return _TurnRecorder(env, to, extras)
