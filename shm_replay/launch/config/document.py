"""A YAML file as a tree whose nodes remember where they were written.

The tree is built from the parser's events rather than by yaml.load, so that duplicate keys are seen and a
file that is too deep or too large is refused before it has been expanded.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from shm_replay.launch.config.problems import ConfigError, quote
from shm_replay.launch.config.scalars import Scalar, read_scalar

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 20_000  # an alias counts as all that it stands for
MAX_EXPANDED_CHARACTERS = 4 * MAX_BYTES

KeyPath = tuple[str | int, ...]

_UNDECODABLE = "\ufffd"
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u3000\ufeff]")
_NOT_YAML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKS = [  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


@dataclass(frozen=True, eq=False)
class Given:
    """An object from Python, such as a function, which is not looked into."""

    value: object


@dataclass(frozen=True)
class Node:
    """A value and its origin. Aliases share nodes, so they are never changed in place."""

    value: "Scalar | Given | list[Node] | dict[str, Node]"
    where: str  # "config.yaml:12", or the override that set it
    text: str = ""  # a scalar as it was typed
    anchor: str | None = None  # by which other places may share it

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value.value if isinstance(self.value, Given) else self.value

    def nearest(self, path: Sequence[str | int]) -> "Node":
        """The node at a path, or its closest ancestor that exists."""
        node = self
        for key in path:
            children: Any = dict(enumerate(node.value)) if isinstance(node.value, list) else node.value
            if not isinstance(children, dict) or key not in children:
                break
            node = children[key]
        return node

    def describe(self, path: Sequence[str | int], problem: str) -> str:
        """A line of an error message about the setting at a path."""
        setting = ".".join(map(str, path))
        return f"{self.nearest(path).where}: {setting + ': ' if setting else ''}{problem}"


def read_file(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file. `shm-replay init DIR` writes a config to start from.") from None
    except IsADirectoryError:
        example = next(iter(sorted(path.glob("*.y*ml"))), path / "config.yaml")
        raise ConfigError(f"{path}: this is a folder. Name a YAML file, such as {example}.") from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    if path.suffix.lower() == ".py":
        nearby = sorted(path.parent.glob("*.y*ml"))
        remedy = f"Try {nearby[0]}." if nearby else "`shm-replay init DIR` writes one to start from."
        raise ConfigError(
            f"{path}: this is a Python file, but a config is a YAML file that names its functions, "
            f'as in "samplers: [{{target: {path.name}:collect}}]". {remedy}'
        )
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path}: a config may be at most 1 MB. Keep data in a file of its own and name it in args.")
    return _Builder(_decode(data), str(path), numbered=True).build()


def read_text(text: str, where: str) -> Node:
    """Read the value of an override."""
    return _Builder(text, where, numbered=False).build()


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:4].count(0) == 2:  # UTF-16 with no mark; a config starts in ASCII
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    # Bytes of some other encoding do no harm in a comment. In a value they are refused later, by line.
    text = data.decode(encoding, errors="replace").lstrip("\ufeff").removesuffix("\x1a")
    return re.sub("\r{0,2}\n|\r", "\n", text)


class _Builder:
    def __init__(self, text: str, source: str, *, numbered: bool) -> None:
        self._text = text
        self._source = source
        self._numbered = numbered
        self._events: Iterator[Any] = iter(())
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0

    def build(self) -> Node:
        if odd := _NOT_YAML.search(self._text):
            raise self._error(
                self._text.count("\n", 0, odd.start()),
                f"the control character {quote(odd[0])} is not allowed. Save the file as plain text.",
            )
        self._events = iter(yaml.parse(self._text, Loader=yaml.SafeLoader))
        root = Node(None, self._where(0))
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    document = self._node(next(self._events), depth=0)
                    if root.value is None:
                        root = document
                    elif document.value is not None:
                        raise self._error(event, 'a second document starts here. Remove the "---" or split the file.')
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except ConfigError:
            raise
        except (ValueError, OverflowError):  # PyYAML lets chr() fail on an escape such as "\U99999999"
            line = self._text.count("\n", 0, max(self._text.find("\\U"), 0))
            raise self._error(line, "not valid YAML: a bad escape. Put the text in single quotes.") from None
        return root

    def _node(self, event: Any, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        self._count(event, depth, getattr(event, "value", ""))
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise self._error(event, f"the tag {quote(tag)} is not supported. Write the plain value without it.")
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._node(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
            node = Node(items, self._where(event))
        else:
            node = Node(self._mapping(depth + 1, in_braces=bool(event.flow_style)), self._where(event))
        if event.anchor:
            node = self._anchors[event.anchor] = replace(node, anchor=event.anchor)
        return node

    def _scalar(self, event: Any) -> Node:
        text = event.value
        if _UNDECODABLE in text:
            raise self._error(event, f"{quote(text)} is not valid UTF-8. Save the file as UTF-8.")
        if event.style is not None or event.tag is not None:
            return Node(text, self._where(event), text)
        if text and text[0] in _CURLY_QUOTES:
            raise self._error(event, f"{text[:60]} starts with a curly quote. Use straight quotes, or none.")
        if _ODD_SPACE.search(text):
            raise self._error(event, f"{quote(text)} holds a no-break or invisible space. Type ordinary spaces.")
        return Node(read_scalar(text), self._where(event), text)

    def _mapping(self, depth: int, *, in_braces: bool) -> dict[str, Node]:
        own: dict[str, Node] = {}
        for event in self._until(yaml.MappingEndEvent):
            key = self._node(event, depth)
            if isinstance(key.value, dict | list):
                raise self._error(event, "a key must be a name, not a list or a mapping. Check the brackets.")
            if key.text in own:
                first = own[key.text].where
                raise self._error(event, f"duplicate key {quote(key.text)}, already set at {first}. Remove one.")
            value = self._node(next(self._events), depth)
            if in_braces and value.value is None and not value.text:
                self._refuse_fragment(event, key.text)
            own[key.text] = replace(value, where=key.where)
        return self._merge(own)

    def _refuse_fragment(self, event: Any, key: str) -> None:
        """Between braces a comma ends the value, so {steps: 1,000} would silently mean one step."""
        if re.fullmatch(r"[0-9][0-9.eE+-]*\)?|\)", key):
            raise self._error(
                event,
                f"a comma splits a value before {quote(key)}. Write numbers as 100_000 or 0.5, and lists as [84, 84].",
            )
        if ":" in key or "=" in key:
            fixed = re.sub(" *[:=] *", ": ", key, count=1)
            raise self._error(event, f"{quote(key)} is read as a key with no value. Write {quote(fixed)}.")

    def _merge(self, own: dict[str, Node]) -> dict[str, Node]:
        if (merge := own.pop("<<", None)) is None:
            return own
        inherited: dict[str, Node] = {}
        for source in merge.value if isinstance(merge.value, list) else [merge]:
            if not isinstance(source.value, dict):
                raise ConfigError(f'{merge.where}: "<<" merges mappings only. Write it as "<<: *name".')
            inherited = source.value | inherited
        return inherited | own

    def _alias(self, event: Any, depth: int) -> Node:
        # An anchor is known only once its node is complete, so a cycle ends here too.
        if event.anchor not in self._anchors:
            raise self._error(
                event,
                f"the alias *{event.anchor} refers to itself or to nothing. Define &{event.anchor} above it, "
                "or put the value in quotes.",
            )
        pending = [(self._anchors[event.anchor], depth)]
        while pending:
            node, level = pending.pop()
            self._count(event, level, node.text)
            if isinstance(node.value, dict):
                self._characters += sum(map(len, node.value))
                pending += [(child, level + 1) for child in node.value.values()]
            elif isinstance(node.value, list):
                pending += [(child, level + 1) for child in node.value]
        return self._anchors[event.anchor]

    def _count(self, event: Any, depth: int, text: str) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} levels deep, which is the limit. Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_EXPANDED_CHARACTERS:
            raise self._error(
                event,
                f"past the limit of {MAX_VALUES:,} values or 4 MB of text, with aliases expanded. "
                "Keep data in a file of its own and name it in args.",
            )

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        problem = error.problem or "cannot be parsed"
        opened = error.context_mark.line if error.context_mark else line
        context = error.context or ""
        if "'\\t'" in problem:
            return self._error(line, "a tab is not allowed here. Use spaces.")
        for number, text in enumerate(self._text.split("\n")[: line + 1]):
            if text.startswith("```"):
                return self._error(number, "``` is Markdown, not YAML. Remove this line and the one that closes it.")
            if _ODD_SPACE.search(text.partition("#")[0]):
                return self._error(number, "this line holds a no-break or invisible space. Type ordinary spaces.")
        if "flow" in context:
            line, remedy = opened, "Check the commas, and that the bracket opened on this line is closed."
        elif "cannot start any token" in problem:
            remedy = "Put the value in quotes."
        elif "escape" in problem:
            remedy = "Put text that holds backslashes in single quotes."
        elif "quoted" in context:
            line, remedy = opened, "Close the quote opened on this line."
        elif "simple key" in context:
            line, remedy = opened, 'Write "key: value", with a space after the colon.'
        else:
            remedy = 'Check the indentation, and that this line and the one above read "key: value".'
        return self._error(line, f"not valid YAML: {problem}. {remedy}")

    def _where(self, at: Any) -> str:
        """The place of an event, or of a line counted from 0."""
        line = at if isinstance(at, int) else at.start_mark.line
        return f"{self._source}:{line + 1}" if self._numbered else self._source

    def _error(self, at: Any, problem: str) -> ConfigError:
        return ConfigError(f"{self._where(at)}: {problem}")
