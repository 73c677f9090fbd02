"""Gymnasium's spaces, which PettingZoo uses too."""

from typing import Any

from gymnasium import spaces

from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.fields import Field, Node


def field_for(space: spaces.Space[Any], name: str, **settings: Any) -> Node:
    if isinstance(space, spaces.Dict):
        return {key: field_for(part, f"{name}/{key}", **settings) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(field_for(part, f"{name}/{place}", **settings) for place, part in enumerate(space.spaces))
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InvalidInput(
            f'"{name}" is a {type(space).__name__} space, which has no fixed shape and so cannot be stored. '
            "Wrap the environment so that it gives Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )
    try:
        field = Field(space.dtype, space.shape or ())
    except InvalidInput as error:
        raise InvalidInput(f'the space of "{name}" cannot be stored: {error}') from None
    if field.nbytes < 256:  # too small to gain
        settings = {**settings, "compress": None}
    return Field(field.dtype, field.shape, **settings)
