"""Gymnasium's spaces, which PettingZoo uses too."""

from typing import Any

from gymnasium import spaces

from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field, Node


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
