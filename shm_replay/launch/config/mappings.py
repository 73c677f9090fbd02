"""A config that was given in Python, as the same tree that a file makes."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shm_replay import Field, Prioritized, RateLimit
from shm_replay.launch.config.document import MAX_DEPTH, Given, KeyPath, Node
from shm_replay.launch.config.problems import ConfigError
from shm_replay.replay.internal import options_of
from shm_replay.replay.schema.fields import type_name


def written_out(field: Field) -> dict[str, Any]:
    return {"dtype": type_name(field), "shape": list(field.shape), **options_of(field)}


def _is_argument(path: KeyPath) -> bool:
    match path:
        case ("args", _, *_) | ("metrics", "args", _, *_) | ("buffers", _, "fields_from", "args", _, *_):
            return True
        case ("samplers" | "learners" | "evaluators", _, "args", _, *_):
            return True
    return False


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _as_in_a_file(value: Any) -> Any:
    if isinstance(value, Field):
        return written_out(value)
    if isinstance(value, Prioritized | RateLimit):
        return dataclasses.asdict(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def read_value(value: Any, where: str, path: KeyPath = (), parent: object = None) -> Node:
    """A target's argument stays the object that it is, unless it is only a branch of some library's config."""
    if len(path) > MAX_DEPTH:
        raise ConfigError(f"{where}: nested more than {MAX_DEPTH} levels deep, or within itself. Flatten it.")
    if _is_argument(path):
        is_branch = type(value).__module__.partition(".")[0] == type(parent).__module__.partition(".")[0] != "builtins"
        if not (is_branch and not isinstance(value, dict) and (isinstance(value, Mapping) or _is_list(value))):
            return Node(Given(value), where)
    value = _as_in_a_file(value)
    if isinstance(value, Mapping):
        return Node({key: read_value(each, where, (*path, key), value) for key, each in value.items()}, where)
    if _is_list(value):
        return Node([read_value(each, where, (*path, at), value) for at, each in enumerate(value)], where)
    return Node(value if isinstance(value, bool | int | float | str | None) else Given(value), where, str(value))
