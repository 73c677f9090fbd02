"""Checks of the options that users pass, each returning the value in its plain Python type."""

import math
import numbers
import os
from collections.abc import Iterable, Sequence

import numpy as np

from shm_replay.errors import InvalidInput, quoted


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def whole(value: object, name: str, low: int, high: int | None = None) -> int:
    """Whole floats count, because people write 1e6."""
    if type(value) is int and low <= value and (high is None or value <= high):
        return value  # the checks below take a microsecond
    if isinstance(value, numbers.Real) and _is_number(value) and value % 1 == 0:
        integer = int(value) if isinstance(value, numbers.Integral) else int(float(value))
        if low <= integer and (high is None or integer <= high):
            return integer
    limits = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise InvalidInput(f"{name} must be a whole number {limits}, but got {value!r}.")


def real(value: object, name: str, low: float, high: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and _is_number(value) and abs(value) < 1e308:  # type: ignore[operator]
        number = float(value)
        if low <= number <= high:
            return number
    limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    raise InvalidInput(f"{name} must be a finite number {limits}, but got {value!r}.")


def flag(value: object, name: str) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise InvalidInput(f"{name} must be True or False, but got {value!r}.")


def one_of(value: object, name: str, allowed: Sequence[str]) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    raise InvalidInput(f"{name} must be one of {quoted(allowed)}, but got {value!r}.")


def name_list(value: object, name: str) -> tuple[str, ...]:
    """One name, or several."""
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in items):
        raise InvalidInput(f"{name} must be a field's name or a list of them, but got {value!r}.")
    return tuple(dict.fromkeys(items))


def seconds(timeout: object) -> float | None:
    if timeout is None or (isinstance(timeout, float) and timeout == math.inf):
        return None
    return real(timeout, "timeout", 0)


def random_state(seed: object) -> int:
    """64 well-mixed bits from a seed, or from the operating system."""
    if seed is None:
        return int.from_bytes(os.urandom(8))
    return int(np.random.SeedSequence(whole(seed, "seed", 0)).generate_state(1, np.uint64)[0])


def settle(options: object, **checked: object) -> None:
    """Put checked values into a frozen dataclass, from its __post_init__."""
    for name, value in checked.items():
        object.__setattr__(options, name, value)
