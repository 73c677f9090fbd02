"""`--set buffers.policy_0.capacity=2e5`: changes to a config from the command line, or from Python."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shm_replay.launch.config.document import MAX_DEPTH, Given, Node, read_text
from shm_replay.launch.config.mappings import read_value
from shm_replay.launch.config.problems import ConfigError, quote

Overrides = Sequence[str] | Mapping[str, Any]


def apply_overrides(root: Node, overrides: Overrides) -> tuple[Node, list[str]]:
    """A copy of the tree with values replaced or added, and what its author should be told."""
    notes = []
    for keys, value in _read(overrides):
        if anchor := _anchor_over(root, keys):
            notes.append(
                f"{value.where} changes only that place, and not the others that share &{anchor}. To give several "
                "targets one value, move it to the config's own args, and set it there."
            )
        root = _with_value(root, keys, 0, value)
    return root, notes


def _read(overrides: Overrides) -> Iterator[tuple[list[str], Node]]:
    if isinstance(overrides, Mapping):
        for path, value in overrides.items():
            keys = _keys(str(path), where := f"the override {quote(path)}")
            yield keys, read_value(value, where, tuple(keys), overrides)
        return
    for override in [overrides] if isinstance(overrides, str) else overrides:
        if not isinstance(override, str):
            raise ConfigError(f'overrides are texts such as "seed=1", or a mapping, but one is {quote(override)}.')
        where = f"--set {override if len(override) <= 80 else override[:77] + '...'}"
        path, equals, text = override.partition("=")
        yield _keys(path if equals else "", where), read_text(text, where)


def _keys(path: str, where: str) -> list[str]:
    keys = re.sub(r"\[([0-9]+)\]", r".\1", path.strip()).split(".")
    if not all(keys):
        raise ConfigError(f"{where}: expected KEY=VALUE, as in --set stop.seconds=60.")
    if len(keys) > MAX_DEPTH:
        raise ConfigError(f"{where}: nested more than {MAX_DEPTH} levels deep, which is the limit. Flatten it.")
    return keys


def _anchor_over(node: Node, keys: list[str]) -> str | None:
    for key in keys:
        children = {str(at): each for at, each in enumerate(node.value)} if isinstance(node.value, list) else node.value
        if not isinstance(children, dict) or key not in children:
            break
        if (node := children[key]).anchor:
            return node.anchor
    return None


def _opened(node: Node) -> Node:
    """An argument that is a plain dict or list can be set in part."""
    value = node.value.value if isinstance(node.value, Given) else None
    if type(value) is dict:
        return replace(node, value={key: Node(Given(each), node.where) for key, each in value.items()})
    return replace(node, value=[Node(Given(each), node.where) for each in value]) if type(value) is list else node


def _with_value(node: Node, keys: list[str], level: int, value: Node) -> Node:
    if level == len(keys):
        return value
    node, key, parent = _opened(node), keys[level], ".".join(keys[:level]) or "the config"
    if isinstance(node.value, list):
        if key not in map(str, range(len(node.value))):
            example = ".".join([parent, "0", *keys[level + key.isdigit() :]])
            raise ConfigError(
                f"{value.where}: {parent} is a list of {len(node.value)} and has no entry {quote(key)}. "
                f"Entries are numbered from 0, as in {example}."
            )
        items = list(node.value)
        items[int(key)] = _with_value(items[int(key)], keys, level + 1, value)
        return replace(node, value=items)
    if node.value is not None and not isinstance(node.value, dict):
        raise ConfigError(
            f"{value.where}: {parent} is {quote(node.plain())}, which has no key {quote(key)}. Set {parent} as a whole."
        )
    children = node.value or {}
    child = children.get(key, Node(None, value.where))
    return replace(node, value=children | {key: _with_value(child, keys, level + 1, value)})
