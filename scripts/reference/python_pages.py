"""The pages of the Python names."""

import importlib
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from scripts.reference.docstrings import Docstring
from scripts.reference.markdown import anchor, document, escaped, sentence, table
from tests import surface

TITLES = {
    "core.md": "shm_replay",
    "recipes.md": "shm_replay.recipes",
    "datasets.md": "shm_replay.datasets",
    "launch.md": "shm_replay.launch",
    "integrations.md": "shm_replay.integrations",
}
# The first that a newcomer needs, in that order. The rest follow by name.
_FIRST = ["Manager", "Field", "Prioritized", "Buffer", "attach", "Writer", "Reader", "Batch", "Weights", "Snapshot"]
_WIDTH = 100


@dataclass
class Item:
    """A class, a function or a method."""

    heading: str
    docstring: Docstring
    signature: inspect.Signature | None = None
    attributes: dict[str, str | None] = field(default_factory=dict)  # each with its own docstring, if it has one
    methods: list["Item"] = field(default_factory=list)


def _function(heading: str, function: Any, signature: inspect.Signature) -> Item:
    return Item(heading, Docstring.parse(inspect.getdoc(function), signature.parameters), signature)


def _class(heading: str, kind: type) -> Item:
    if issubclass(kind, Exception):
        bases = " and ".join(f"`{base.__name__}`" for base in kind.__bases__)
        return Item(heading, Docstring.parse(f"{inspect.getdoc(kind)}\n\nIt derives from {bases}.", ()))
    signature = None if kind.__name__ in surface.HANDED_OUT else surface.signature_of(kind)
    members = {name: each for name, each in surface.members_of(kind) if name not in surface.PROTOCOLS}
    known = {*members, *(signature.parameters if signature else ())}
    item = Item(heading, Docstring.parse(kind.__doc__, known), signature)
    for base in filter(surface.is_ours, kind.__mro__[1:]):
        for names, text in Docstring.parse(base.__doc__, known).entries.items():
            if not any(names[0] in own for own in item.docstring.entries):
                item.docstring.entries[names] = text
    for name, method in members.items():
        value = inspect.getattr_static(kind, name, None)
        if method:
            item.methods.append(_function(f"{heading}.{name}", getattr(kind, name), method))
        else:
            is_described = hasattr(value, "__get__") and not inspect.ismemberdescriptor(value)
            item.attributes[name] = inspect.getdoc(value) if is_described else None
    item.methods.sort(key=lambda method: _place_in(kind, method.heading.rpartition(".")[2]))
    return item


def _place_in(kind: type, name: str) -> int:
    """In the order of the source, with what is inherited first."""
    return [each for base in reversed(kind.__mro__) for each in vars(base)].index(name) if name != "close" else 10**6


def _items(module_name: str) -> Iterator[Item]:
    module = importlib.import_module(module_name)
    prefix = module_name.rpartition(".")[2] + "." if module_name.count(".") > 1 else ""

    def place(name: str) -> tuple[int, bool, str]:
        is_error = inspect.isclass(value := getattr(module, name)) and issubclass(value, Exception)
        return _FIRST.index(name) if name in _FIRST else len(_FIRST), is_error, name.lower()

    for name in sorted(module.__all__, key=place):
        if inspect.isclass(value := getattr(module, name)):
            yield _class(prefix + name, value)
        elif callable(value):
            yield _function(prefix + name, value, surface.signature_of(value))


def _items_on(page_name: str) -> list[Item]:
    package = TITLES[page_name]
    modules = (
        [package] if package in surface.MODULES else [each for each in surface.MODULES if each.startswith(package)]
    )
    return [item for module in modules for item in _items(module)]


def unexplained(module_name: str) -> list[str]:
    missing = []
    for item in (each for top in _items(module_name) for each in (top, *top.methods)):
        names = [*(item.signature.parameters if item.signature else ())]
        names += [name for name, own in item.attributes.items() if not own]
        missing += [f"{name} of {item.heading}" for name in names if not item.docstring.explains(name)]
        missing += [] if item.docstring.prose else [item.heading]
    return missing


def _signature(item: Item) -> str:
    name, parts = item.heading.rpartition(".")[2], str(item.signature)[1:-1].replace("'", '"')
    if len(name) + len(parts) <= _WIDTH:
        return f"```text\n{name}({parts})\n```"
    lines = [""]
    for part in parts.split(", "):
        lines += [""] if len(lines[-1]) + len(part) > _WIDTH - 6 else []
        lines[-1] += f" {part},"
    return "\n".join(["```text", f"{name}(", *(f"   {line}" for line in lines), ")", "```"])


def _blocks(item: Item, level: str) -> Iterator[str]:
    yield f"{level} {item.heading}"
    if item.signature:
        yield _signature(item)
    yield from ("\n".join(map(escaped, paragraph.splitlines())) for paragraph in item.docstring.prose)
    arguments, attributes = [], []
    for names, text in item.docstring.entries.items():
        is_argument = item.signature and names[0] in item.signature.parameters
        (arguments if is_argument else attributes).append(
            [", ".join(f"`{name}`" for name in names), escaped(sentence(text))]
        )
    attributes += [[f"`{name}`", escaped(own)] for name, own in item.attributes.items() if own]
    yield from table(["Argument", "Meaning"], arguments)
    yield from table(["Attribute", "Meaning"], attributes)
    for method in item.methods:
        yield from _blocks(method, level + "#")


def page(name: str) -> str:
    items = _items_on(name)
    contents = " · ".join(f"[{item.heading}](#{anchor(item.heading)})" for item in items)
    return document(TITLES[name], contents, *(block for item in items for block in _blocks(item, "##")))


def index() -> str:
    blocks = [
        "These pages list all that is public, and it keeps working in later releases. See also the "
        "[commands](commands.md) and the [config's keys](config.md).",
        "The manual writes `import shm_replay as sr`, and `sr.__version__` is its version. Pass options by "
        "keyword. A class that is shown without arguments is one that you are handed, so its constructor is private.",
    ]
    for name, title in TITLES.items():
        rows = [
            [
                f"[`{item.heading}`]({name}#{anchor(item.heading)})",
                escaped(re.split(r"(?<=\.) (?=[A-Z`])", item.docstring.prose[0])[0]),
            ]
            for item in _items_on(name)
        ]
        blocks += [f"## {title}", *table(["Name", "What it is"], rows)]
    return document("Reference", *blocks)
