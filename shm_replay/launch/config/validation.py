"""Checks a part of a config against its section, and words pydantic's findings for the config's author."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import UnionType
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shm_replay.errors import InvalidInput
from shm_replay.launch.config.document import KeyPath, Node
from shm_replay.launch.config.problems import ConfigError, quote, suggest
from shm_replay.launch.config.settings import Section

S = TypeVar("S", bound=Section)

_MOST_PROBLEMS = 10
_EXPECTED = {
    "int_type": "a whole number, such as 1000, 100_000 or 1e6",
    "float_type": "a number, such as 60, 0.5 or 1e-4",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "string_type": "text (put it in quotes)",
    "list_type": 'a list (start each entry with "- ", or write [a, b])',
    "dict_type": 'a mapping (indented "key: value" lines, or {{key: value}})',
    "model_type": 'a mapping (indented "key: value" lines, or {{key: value}})',
    "string_pattern_mismatch": "a folder's path",
    "literal_error": "{expected}",
    "greater_than": "a number above {gt}",
    "greater_than_equal": "{ge} or more",
    "less_than_equal": "{le} or less",
}
_EXAMPLES = {
    "name": "name: my_run",
    "buffers": "buffers: {policy_0: {env: CartPole-v1, capacity: 1e5}}",
    "capacity": "capacity: 1e5",
    "target": "target: agent.py:collect",
    "dtype": "dtype: float32",
    "count": "count: 3",
    "samples_per_insert": "samples_per_insert: 8",
    "tolerance": "tolerance: 10_000",
}
# Those that people are apt to give a bare number, flag or path.
_SECTIONS: dict[str | int, str] = {
    "fields_from": "fields_from: {target: agent.py:fields, args: {size: 4}}",
    "restart": "restart: {count: 3, backoff: 1}",
    "checkpoint": "checkpoint: {folder: runs, seconds: 600}",
    "rate_limit": "rate_limit: {samples_per_insert: 8, tolerance: 10_000}",
}


def validate(section: type[S], data: object, root: Node, path: KeyPath = ()) -> S:
    """Check data, which stands at a path in the tree, or raise with a line for each problem."""
    try:
        return section.model_validate(data)
    except ValidationError as error:
        findings = error.errors()
    unknown = [finding["loc"] for finding in findings if finding["type"] == "extra_forbidden"]
    findings = [finding for finding in findings if not _only_misspelled(finding, unknown)]
    lines = [root.describe((*path, *each["loc"]), _explain(section, each)) for each in findings[:_MOST_PROBLEMS]]
    if len(findings) > _MOST_PROBLEMS:
        lines.append(f"... and {len(findings) - _MOST_PROBLEMS} more.")
    raise ConfigError("\n".join(lines))


@contextmanager
def located(root: Node, path: KeyPath) -> Iterator[None]:
    """Give the library's own refusals the place of the setting that caused them."""
    try:
        yield
    except ConfigError:
        raise
    except InvalidInput as error:
        section = root.nearest(path).value
        keys = section if isinstance(section, dict) else {}
        named = [word for word in re.findall(r"\w+", str(error)) if word in keys]
        raise ConfigError(root.describe((*path, *named[:1]), str(error))) from None


def _only_misspelled(finding: ErrorDetails, unknown: list[KeyPath]) -> bool:
    """A misspelled key is one problem, not an unknown key and a missing one."""
    if finding["type"] != "missing":
        return False
    siblings = [str(path[-1]).lower() for path in unknown if path[:-1] == finding["loc"][:-1]]
    return bool(difflib.get_close_matches(str(finding["loc"][-1]), siblings))


def _explain(section: type[Section], finding: ErrorDetails) -> str:
    kind, path = finding["type"], finding["loc"]
    if kind == "extra_forbidden":
        keys = _section_at(section, path[:-1]).model_fields
        return f"unknown key. {suggest(str(path[-1]), keys, 'keys here')}"
    if kind in ("missing", "too_short"):
        return f'is required. Add, for example, "{_EXAMPLES[str(path[-1])]}".'
    if finding["input"] is None:
        return "has no value. Write one after the colon, or remove the key."
    if kind == "model_type" and path and path[-1] in _SECTIONS:
        return f'expected a mapping, as in "{_SECTIONS[path[-1]]}", but got {quote(finding["input"])}.'
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind].format(**finding.get('ctx', {}))}, but got {quote(finding['input'])}."
    return f"{finding['msg']}, but got {quote(finding['input'])}."


def _section_at(section: type[Section], path: KeyPath) -> type[Section]:
    annotation: Any = section
    for key in path:
        if members := get_args(annotation):  # a list or a dict of sections
            annotation = members[-1]
        else:
            annotation = annotation.model_fields[key].annotation
        if isinstance(annotation, UnionType):  # a section or None
            annotation = get_args(annotation)[0]
    assert issubclass(annotation, Section)
    return annotation  # type: ignore[no-any-return]
