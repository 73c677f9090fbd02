"""Gymnasium's spaces and their values, which PettingZoo uses too."""

import copy
from collections import OrderedDict
from typing import Any

import numpy as np
from gymnasium import spaces

from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field, Node

_IMMUTABLE = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})


def field_for(space: spaces.Space[Any], **settings: Any) -> Node:
    if isinstance(space, spaces.Dict):
        return {name: field_for(part, **settings) for name, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(field_for(part, **settings) for part in space.spaces)
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InvalidInput(
            f"{type(space).__name__} spaces have no fixed shape, so they cannot be stored. "
            "Wrap the environment so that it gives Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )
    field = Field(space.dtype, space.shape or ())
    if field.nbytes < 256:  # too small to gain
        settings = {**settings, "compress": None}
    return Field(field.dtype, field.shape, **settings)


def snapshot(value: Any) -> Any:
    """Environments may reuse their arrays in place."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is np.ndarray:
        return value.copy()
    if kind is dict or kind is OrderedDict:
        copied = value.copy()
        for name, part in value.items():
            if type(part) not in _IMMUTABLE:
                copied[name] = part.copy() if type(part) is np.ndarray else snapshot(part)
        return copied
    if kind is tuple or kind is list:
        return kind(map(snapshot, value))
    if isinstance(value, np.ndarray):
        return value.copy()
    # A writer takes a tensor that has a gradient, but deepcopy does not.
    return value.detach().clone() if hasattr(value, "detach") else copy.deepcopy(value)
