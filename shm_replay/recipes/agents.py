"""What the writers of several agents' steps share."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from shm_replay.errors import InvalidInput, choices
from shm_replay.replay.schema.fields import ENDINGS, Schema
from shm_replay.replay.schema.values import Array, Shape, Target, as_array, conform

Row = Mapping[str, Any]
Step = Mapping[Any, Row]  # by agent, which is anything hashable


class AgentWriter(ABC):
    """Takes steps as {agent: row}, and stores all of a step or none of it."""

    @abstractmethod
    def add(self, rows: Step, /) -> object: ...

    @abstractmethod
    def end_episode(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _schema_of(self, agent: Hashable) -> Schema | None:
        """What this agent's rows hold, or None if they are skipped. Refuses an unknown agent."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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


def conform_row(schema: Schema, row: Row, subject: str, verb: str, leading: Shape = ()) -> list[Array]:
    """A row's values as exact arrays, in the order of `schema.leaves`. They may be the caller's own."""
    arrays = []
    for leaf, value in zip(schema.leaves, schema.flatten(row, subject, verb), strict=True):
        field = leaf.field
        is_exact = type(value) is np.ndarray and value.dtype == field.dtype and value.shape == leading + field.shape
        if field.finite or not is_exact:
            target = Target(f'field "{leaf.name}" of {subject}', verb, field.dtype, field.shape, leading, field.finite)
            value = conform(value, target)
        arrays.append(value)
    return arrays


def ends_episode(row: Row) -> bool:
    """Whether a row, or the last of several, is terminated or truncated."""
    for name in ENDINGS:
        flag = row.get(name, False)
        if flag if type(flag) is bool else as_array(flag).reshape(-1)[-1:].any():
            return True
    return False
