"""Lists all that is public, a line each. `python -m tests.surface > tests/public.txt` pins it."""

import abc
import ast
import dataclasses
import importlib
import inspect
import pkgutil
import textwrap
import typing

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


def is_ours(kind):
    return kind.__module__.startswith("shm_replay")


def signature_of(function, *, is_method=False):
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def _attributes(kind):
    """Those that instances get, which the class itself does not show."""
    names = set()
    for base in filter(is_ours, kind.__mro__):
        names |= inspect.get_annotations(base).keys()
        if not base.__module__.endswith(".native"):
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                    names |= {node.attr} if getattr(node.value, "id", None) == "self" else set()
    return names


def _foreign_bases(kind):
    return [base for base in kind.__mro__ if not is_ours(base) and base not in (object, abc.ABC, typing.Generic)]


def members_of(kind):
    """Each name, with its signature if it is a method. What another library's base class has is left out."""
    theirs = {member for base in _foreign_bases(kind) for member in dir(base)}
    members = {member for base in filter(is_ours, kind.__mro__) for member in vars(base)} | _attributes(kind)
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    for member in sorted(members - theirs):
        value = None if member in fields or member in PROTOCOLS else inspect.getattr_static(kind, member, None)
        if member.startswith("_") and member not in PROTOCOLS:
            continue
        if isinstance(value, staticmethod | classmethod):
            yield member, signature_of(getattr(kind, member))
        elif inspect.isfunction(value) or (inspect.ismethoddescriptor(value) and callable(value)):
            yield member, signature_of(value, is_method=True)
        else:
            yield member, None


def _class(name, kind):
    if issubclass(kind, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in kind.__bases__)}"
        return
    yield name if kind.__name__ in HANDED_OUT else f"{name}{signature_of(kind)}"
    if foreign := _foreign_bases(kind):
        yield f"{name} is a {foreign[0].__name__}"
    yield from (f"{name}.{member}{signature or ''}" for member, signature in members_of(kind))


def python_names(module_name):
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__):
        value, full = getattr(module, name), f"{module_name}.{name}"
        if inspect.isclass(value):
            yield from _class(full, value)
        else:
            yield f"{full}{signature_of(value)}" if callable(value) else full


def commands():
    context = click.Context(main)
    for name in main.list_commands(context):
        parameters = main.get_command(context, name).params
        arguments = [each.make_metavar(context) for each in parameters if isinstance(each, click.Argument)]
        yield " ".join(["shm-replay", name, *arguments])
        for option in parameters:
            if isinstance(option, click.Option):
                flags = sorted(option.opts + option.secondary_opts, key=len)
                yield f"shm-replay {name} {' '.join(flags)}{'' if option.is_flag else ' VALUE'}"


def config_keys():
    for name, section in sorted(vars(settings).items()):
        if inspect.isclass(section) and issubclass(section, pydantic.BaseModel):
            for key, field in section.model_fields.items():
                default = "" if field.is_required() or field.default_factory else f" = {field.default!r}"
                default = "" if isinstance(field.default, pydantic.BaseModel) else default
                yield f"config {name.removesuffix('Settings').lower()}: {key}{default}"


def lines():
    return [*(line for module in MODULES for line in python_names(module)), *commands(), *config_keys()]


if __name__ == "__main__":
    print(*lines(), sep="\n")
