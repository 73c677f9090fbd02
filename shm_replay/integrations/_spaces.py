"""Gymnasium's spaces, which PettingZoo uses too."""

from typing import Any

import numpy as np
from gymnasium import spaces

from shm_replay.errors import InvalidInput
from shm_replay.replay.codec import image_shape
from shm_replay.replay.schema.fields import Field, Node, with_just
from shm_replay.replay.schema.varying import objects

_VARYING = (spaces.Text, spaces.Sequence, spaces.Graph)


def _parts_of(space: Any) -> dict[Any, spaces.Space[Any]]:
    return dict(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def _like(space: spaces.Space[Any], parts: dict[Any, Any]) -> Node:
    return tuple(parts.values()) if isinstance(space, spaces.Tuple) else parts


def field_for(space: spaces.Space[Any], name: str, *, is_repeated: bool = False, **settings: Any) -> Node:
    """is_repeated: it is that of a sequence's items, or of a graph's nodes or edges."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = _parts_of(space).items()
        return _like(
            space, {key: field_for(part, f"{name}/{key}", is_repeated=is_repeated, **settings) for key, part in parts}
        )
    if isinstance(space, _VARYING) and not is_repeated:
        return _varying_field(space, name, {**settings, "compress": None})
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        where = " within a Sequence or a Graph" * is_repeated
        raise InvalidInput(
            f'"{name}" is a {type(space).__name__} space{where}, which has no fixed shape and so cannot be stored. '
            "Wrap the environment so that it gives Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple"
            + ("." if is_repeated else ", or Text, Sequence or Graph.")
        )
    try:
        field = Field(space.dtype, (*[None] * is_repeated, *(space.shape or ())))
    except InvalidInput as error:
        raise InvalidInput(f'the space of "{name}" cannot be stored: {error}') from None
    is_no_image = settings.get("compress") == "jpeg" and not image_shape(field.dtype, field.shape)
    if is_no_image or field.nbytes < 256:  # too small to gain
        settings = {**settings, "compress": None}
    return with_just(field, **settings)


def _varying_field(space: spaces.Space[Any], name: str, settings: dict[str, Any]) -> Node:
    if isinstance(space, spaces.Sequence):
        return field_for(space.feature_space, name, is_repeated=True, **settings)
    if not isinstance(space, spaces.Graph):
        return Field("text", **settings)
    graph = {"nodes": field_for(space.node_space, f"{name}/nodes", is_repeated=True, **settings)}
    if space.edge_space is not None:
        graph["edges"] = field_for(space.edge_space, f"{name}/edges", is_repeated=True, **settings)
        graph["edge_links"] = Field("int32", (None, 2), **settings)
    return graph


def has_varying(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(has_varying, _parts_of(space).values()))
    return isinstance(space, _VARYING)


def as_stored(space: spaces.Space[Any], value: Any) -> Any:
    """One environment's value, nested as `field_for` has it. What does not fit is left for the writer to refuse."""
    try:
        if isinstance(space, spaces.Dict | spaces.Tuple) and has_varying(space) and len(value) == len(space):
            return _like(space, {key: as_stored(part, value[key]) for key, part in _parts_of(space).items()})
        if isinstance(space, spaces.Sequence) and not space.stack:
            return _by_feature(space.feature_space, value)
        if isinstance(space, spaces.Graph):
            nodes, edges, links = value
            if space.edge_space is None:
                return {"nodes": nodes}
            edges = _by_feature(space.edge_space, ()) if edges is None else edges
            return {"nodes": nodes, "edges": edges, "edge_links": [] if links is None else links}
    except (LookupError, TypeError, ValueError):
        pass
    return value


def _by_feature(space: spaces.Space[Any], items: Any) -> Any:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return list(items)
    return _like(
        space, {key: _by_feature(part, [item[key] for item in items]) for key, part in _parts_of(space).items()}
    )


def each_as_stored(space: spaces.Space[Any], batched: Any) -> Any:
    """As `as_stored`, for a vector environment's. Values of any length come in arrays of objects, one for each."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and has_varying(space):
        return _like(space, {key: each_as_stored(part, batched[key]) for key, part in _parts_of(space).items()})
    if not isinstance(space, _VARYING):
        return batched
    return _by_field(field_for(space, ""), [as_stored(space, value) for value in batched])


def _by_field(node: Node, values: list[Any]) -> Any:
    if isinstance(node, Field):
        return objects([value.copy() if isinstance(value, np.ndarray) else value for value in values])
    if isinstance(node, tuple):
        return tuple(_by_field(child, [value[at] for value in values]) for at, child in enumerate(node))
    return {key: _by_field(child, [value[key] for value in values]) for key, child in node.items()}
