"""Nested dicts and tuples, and the paths that lead to their leaves."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shm_replay.errors import InvalidInput

MAX_DEPTH = 8
MAX_KEY_LENGTH = 1000

Path = tuple[str | int, ...]  # an int is a place in a tuple


def name_of(path: Path) -> str:
    return "/".join(map(str, path))


def walk(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The leaves of nested mappings and tuples."""
    if not isinstance(node, Mapping | tuple):
        yield path, node
        return
    if len(path) >= MAX_DEPTH:
        raise InvalidInput(f'"{name_of(path)}" is nested too deeply. Fields nest {MAX_DEPTH} levels at most.')
    if not len(node.keys() if isinstance(node, Mapping) else node):  # the length of a TensorDict is its batch size
        raise InvalidInput(f'"{name_of(path)}" is empty. Give it a field.' if path else "a field is needed.")
    for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
        if isinstance(node, Mapping) and not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH):
            raise InvalidInput(
                f"{reprlib.repr(key)} cannot name a field. Use a string of 1 to {MAX_KEY_LENGTH:,} characters."
            )
        yield from walk(child, (*path, key))


def nest(leaves: Iterable[tuple[Path, Any]]) -> dict[str, Any]:
    """The inverse of `walk`. The places of a tuple that are left out hold None."""
    root: dict[Any, Any] = {}
    for path, value in leaves:
        node = root
        for key in path[:-1]:
            node = node.setdefault(key, {})
        node[path[-1]] = value

    def finish(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if isinstance(next(iter(node)), int):
            return tuple(finish(node.get(place)) for place in range(max(node) + 1))
        return {key: finish(child) for key, child in node.items()}

    return {key: finish(child) for key, child in root.items()}


def is_within(path: Path, name: str) -> bool:
    """Whether `name` names this leaf, or a dict or tuple around it."""
    return any(name_of(path[:end]) == name for end in range(1, len(path) + 1))


def flat_names(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested mappings as names such as "obs/goal". Unlike `walk`, it takes a tuple for a value."""
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flat_names(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value
