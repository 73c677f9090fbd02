"""`--set buffers.policy_0.capacity=2e5`: changes to a config from the command line."""

import re
from dataclasses import replace

from shm_replay.launch.config.document import MAX_DEPTH, Node, read_text
from shm_replay.launch.config.problems import ConfigError, quote


def apply_override(root: Node, override: str) -> Node:
    """A copy of the tree with one value replaced or added."""
    where = f"--set {override if len(override) <= 80 else override[:77] + '...'}"
    path, equals, text = override.partition("=")
    keys = re.sub(r"\[([0-9]+)\]", r".\1", path.strip()).split(".")
    if not equals or not all(keys):
        raise ConfigError(f"{where}: expected KEY=VALUE, as in --set stop.seconds=60.")
    if len(keys) > MAX_DEPTH:
        raise ConfigError(f"{where}: nested more than {MAX_DEPTH} levels deep, which is the limit. Flatten it.")
    return _with_value(root, keys, 0, read_text(text, where))


def _with_value(node: Node, keys: list[str], level: int, value: Node) -> Node:
    if level == len(keys):
        return value
    key, parent = keys[level], ".".join(keys[:level]) or "the config"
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
            f"{value.where}: {parent} is {quote(node.value)}, which has no key {quote(key)}. Set {parent} as a whole."
        )
    children = node.value or {}
    child = children.get(key, Node(None, value.where))
    return replace(node, value=children | {key: _with_value(child, keys, level + 1, value)})
