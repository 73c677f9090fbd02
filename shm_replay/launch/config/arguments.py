"""What each target is called with: its own `args`, and those of the config that it has a use for."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shm_replay.launch.config.document import KeyPath, Node
from shm_replay.launch.config.problems import ConfigError, quote, suggest
from shm_replay.launch.config.targets import TargetFunction, find_target
from shm_replay.launch.config.validation import located


@dataclass(frozen=True)
class BoundTarget:
    target: TargetFunction
    function: Callable[..., Any]
    args: dict[str, Any]


class Binder:
    """Finds a config's targets, and shares its `args` out among them."""

    def __init__(self, root: Node, folder: Path, shared: Mapping[str, Any]) -> None:
        self._root, self._folder, self._shared = root, folder, shared
        self._named: set[str] = set()  # by any target
        self._has_taker_of_all = False

    def bind(self, path: KeyPath, given: object, own: Mapping[str, Any], first: str | None) -> BoundTarget:
        """path: of the section that has `target` and `args`. first: what it is given before those, if anything."""
        with located(self._root, (*path, "target")):
            target, function = find_target(given, self._folder)
        try:
            signature = inspect.signature(function, follow_wrapped=False)
        except (TypeError, ValueError):  # as for some built-in ones
            return BoundTarget(target, function, dict(own))
        name, leading = target.function.rpartition(".")[2], [None] * bool(first)
        try:
            named, takes_any = _keywords(signature, leading)
        except TypeError:
            problem = f"{name}() must take the {first} first. Define it as {name}({first}, ...)."
            raise self._refusal((*path, "target"), problem) from None
        # A wrapper that passes **kwargs on takes what the function inside it does.
        wanted, wants_all = (named, takes_any) if not takes_any else _keywords_within(function, named, leading)
        self._named |= wanted.keys()
        self._has_taker_of_all |= wants_all
        args = {key: value for key, value in self._shared.items() if wants_all or key in wanted} | dict(own)
        for key, value in args.items():
            place = (*path, "args", key) if key in own else ("args", key)
            if key not in named and not takes_any:
                raise self._refusal(place, f"{name}() has no such argument. {suggest(key, named, 'arguments')}")
            if key in named and isinstance(value, str) and _is_number(named[key]):
                raise self._refusal(place, f"{name}() expects a number, such as 1000 or 0.5, but got {quote(value)}.")
        try:
            signature.bind(*leading, **args)
        except TypeError as error:
            call = f"{name}({f'{first}, ' if first else ''}**args)"
            problem = f"{call} cannot be called: {error}. Change args or the function."
            raise self._refusal((*path, "target"), problem) from None
        return BoundTarget(target, function, args)

    def check_all_are_taken(self) -> None:
        for key in self._shared:
            if key not in self._named and not self._has_taker_of_all:
                known = suggest(key, sorted(self._named), "arguments that they take")
                raise self._refusal(("args", key), f"no target takes this argument. {known}")

    def _refusal(self, path: KeyPath, problem: str) -> ConfigError:
        return ConfigError(self._root.describe(path, problem))


def _keywords(signature: inspect.Signature, leading: list[None]) -> tuple[dict[str, inspect.Parameter], bool]:
    """Those that it names after the leading arguments, and whether it has **kwargs."""
    taken = signature.bind_partial(*leading).arguments
    rest = [parameter for parameter in signature.parameters.values() if parameter.name not in taken]
    named = {each.name: each for each in rest if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    return named, any(each.kind == each.VAR_KEYWORD for each in rest)


def _keywords_within(
    function: Callable[..., Any], named: dict[str, inspect.Parameter], leading: list[None]
) -> tuple[dict[str, inspect.Parameter], bool]:
    try:
        inner, takes_any = _keywords(inspect.signature(function), leading)
    except (TypeError, ValueError):
        return named, True
    return named | inner, takes_any


def _is_number(parameter: inspect.Parameter) -> bool:
    return any(parameter.annotation is kind or parameter.annotation == kind.__name__ for kind in (int, float)) or (
        parameter.annotation is parameter.empty and type(parameter.default) in (int, float)
    )
