"""What the writers of several agents' steps share."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from shm_replay.closing import Closing
from shm_replay.errors import InvalidInput, choices
from shm_replay.replay.schema.fields import ENDINGS, Schema
from shm_replay.replay.schema.values import is_set
from shm_replay.replay.write.form import Form, Prepared

Row = Mapping[str, Any]
Step = Mapping[Any, Row]  # by agent, which is anything hashable
PreparedStep = Mapping[Any, Prepared]


class AgentWriter(ABC, Closing):
    """Takes steps as {agent: row}, and stores all of a step or none of it.

    `_form_of`, `_foresee` and `_prepare_step` are all that a stage in front of it needs.
    """

    _is_closed = False

    @abstractmethod
    def add(self, rows: Step, /) -> object: ...

    @abstractmethod
    def end_episode(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _form_of(self, agent: Hashable) -> Form | None:
        """What prepares this agent's rows, or None if they are skipped. Refuses an unknown agent."""

    @abstractmethod
    def _foresee(self, step: PreparedStep) -> None:
        """Refuse now what would be refused of this step later, whatever is stored before it."""

    @abstractmethod
    def _prepare_step(self, rows: Step) -> Callable[[], object]:
        """Refuse the next step, or return what stores it. If a wait ends that, calling it again stores the rest."""


def schema_of(writer: AgentWriter, agent: Hashable) -> Schema | None:
    """What this agent's rows hold, or None if they are skipped."""
    form = writer._form_of(agent)
    return None if form is None else form.schema


def is_closed(writer: AgentWriter) -> bool:
    return writer._is_closed


def unknown(noun: str, given: object, known: Iterable[object], remedy: str = "") -> InvalidInput:
    plural = "policies" if noun == "policy" else f"{noun}s"
    return InvalidInput(f"unknown {noun} {given!r}. {choices(given, map(str, known), plural)} {remedy}".rstrip())


def policy_list(value: object, option: str, known: Iterable[str]) -> list[str]:
    """The policies that an option names; all of them for None."""
    known = list(known)
    if value is None:
        return known
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise unknown("policy", name, known, f"Correct {option}=.")
    return [name for name in known if name in names]


def check_step(rows: object, verb: str) -> Step:
    if not isinstance(rows, Mapping):
        raise InvalidInput(f"{verb}() takes a mapping of agents to their rows, but got {reprlib.repr(rows)}.")
    for agent, row in rows.items():
        if not isinstance(row, Mapping):
            raise InvalidInput(
                f"{verb}() takes a mapping of agents to their rows, but {agent!r} has {reprlib.repr(row)}. "
                'Pass {agent: {"obs": ..., ...}}.'
            )
    return rows


def steps_in(rows: Step) -> int:
    """The length of the time axis of time-aligned rows, going by the first value."""
    value: Any = rows
    while isinstance(value, Mapping) and value:
        value = next(iter(value.values()))
    try:
        return len(value)
    except TypeError:
        raise InvalidInput(
            f"extend() needs a leading axis of steps on every value, but got {reprlib.repr(value)}. "
            "For one step use add()."
        ) from None


def ends_episode(row: Row) -> bool:
    """For rows that are not prepared, as no buffer declares their fields."""
    return any(is_set(row.get(name, False)) for name in ENDINGS)
