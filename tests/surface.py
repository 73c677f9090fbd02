"""Lists all that is public, a line each. `python -m tests.surface > tests/public.txt` pins it."""

import abc
import ast
import dataclasses
import importlib
import inspect
import pkgutil
import textwrap
import typing
from dataclasses import dataclass

import click
import pydantic

import shm_replay.integrations
from shm_replay.cli import main
from shm_replay.launch.config import settings

MODULES = [
    "shm_replay",
    "shm_replay.datasets",
    "shm_replay.launch",
    "shm_replay.recipes",
    *(
        f"shm_replay.integrations.{module.name}"
        for module in pkgutil.iter_modules(shm_replay.integrations.__path__)
        if not module.name.startswith("_")
    ),
]
# Users are given these, and never make them, so their constructors are free to change.
HANDED_OUT = {
    *("Batch", "Buffer", "Combined", "Context", "Description", "Reader", "RecurrentBatch"),
    *("Saved", "Snapshot", "Source", "TensorBatch", "Weights", "Writer"),
}
PROTOCOLS = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__next__"}


@dataclass(frozen=True)
class Entry:
    line: str
    words: tuple[str, ...]  # what the manual must name


def _is_ours(kind):
    return kind.__module__.startswith("shm_replay")


def _callable(name, function, *, is_method=False):
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    # Of a function's arguments, the manual must name the options; the others it may describe in its own words.
    options = [each.name for each in parameters if each.default is not each.empty and each.kind != each.POSITIONAL_ONLY]
    return Entry(f"{name}{plain}", (name.rpartition(".")[2], *options))


def _attributes(kind):
    """Those that instances get, which the class itself does not show."""
    names = set()
    for base in filter(_is_ours, kind.__mro__):
        names |= vars(base).get("__annotations__", {}).keys()
        if not base.__module__.endswith(".native"):
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                    names |= {node.attr} if getattr(node.value, "id", None) == "self" else set()
    return names


def _class(name, kind):
    if issubclass(kind, Exception):
        yield Entry(f"{name}: {', '.join(base.__name__ for base in kind.__bases__)}", (kind.__name__,))
        return
    yield Entry(name, (kind.__name__,)) if kind.__name__ in HANDED_OUT else _callable(name, kind)
    foreign = [base for base in kind.__mro__ if not _is_ours(base) and base not in (object, abc.ABC, typing.Generic)]
    if foreign:
        yield Entry(f"{name} is a {foreign[0].__name__}", ())
    # What another library's base class has, that library's manual describes.
    theirs = {member for base in foreign for member in dir(base)}
    members = {member for base in filter(_is_ours, kind.__mro__) for member in vars(base)} | _attributes(kind)
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    for member in sorted(members - theirs):
        value = None if member in fields else inspect.getattr_static(kind, member, None)
        if member in PROTOCOLS:
            yield Entry(f"{name}.{member}", ())
        elif member.startswith("_"):
            continue
        elif isinstance(value, staticmethod | classmethod):
            yield _callable(f"{name}.{member}", getattr(kind, member))
        elif inspect.isfunction(value) or (inspect.ismethoddescriptor(value) and callable(value)):
            yield _callable(f"{name}.{member}", value, is_method=True)
        else:
            yield Entry(f"{name}.{member}", (member,))


def python_names():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield from _class(full, value)
            else:
                yield _callable(full, value) if callable(value) else Entry(full, (name,))


def commands():
    context = click.Context(main)
    for name in main.list_commands(context):
        parameters = main.get_command(context, name).params
        arguments = [each.make_metavar(context) for each in parameters if isinstance(each, click.Argument)]
        yield Entry(" ".join(["shm-replay", name, *arguments]), (name,))
        for option in parameters:
            if isinstance(option, click.Option):
                flags = sorted(option.opts + option.secondary_opts, key=len)
                yield Entry(f"shm-replay {name} {' '.join(flags)}{'' if option.is_flag else ' VALUE'}", (flags[-1],))


def config_keys():
    for name, section in sorted(vars(settings).items()):
        if inspect.isclass(section) and issubclass(section, pydantic.BaseModel):
            for key, field in section.model_fields.items():
                default = "" if field.is_required() or field.default_factory else f" = {field.default!r}"
                default = "" if isinstance(field.default, pydantic.BaseModel) else default
                yield Entry(f"config {name.removesuffix('Settings').lower()}: {key}{default}", (key,))


def entries():
    return [*python_names(), *commands(), *config_keys()]


if __name__ == "__main__":
    print(*(entry.line for entry in entries()), sep="\n")
