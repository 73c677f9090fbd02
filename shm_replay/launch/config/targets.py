"""Finds the function that a `target:` names, in the launcher to check it and in the worker to call it."""

import glob
import importlib
import importlib.util
import inspect
import os
import sys
import threading
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from shm_replay.errors import InvalidInput
from shm_replay.launch.config.problems import quote, suggest

_importing = threading.RLock()  # runs in several threads share sys.path
_read_at: dict[Path, int] = {}  # each imported file's time of change


@dataclass(frozen=True)
class TargetFunction:
    source: str  # a file that ends in .py, or a dotted module name
    function: str
    folder: Path  # the config's, to which both kinds of source are relative
    is_given: bool = False  # as a function, which is sent and not imported

    @classmethod
    def parse(cls, text: object, folder: Path) -> "TargetFunction":
        source, _, function = (part.strip() for part in (text if isinstance(text, str) else "").rpartition(":"))
        is_module = all(part.isidentifier() for part in source.split("."))
        if not (source.endswith(".py") or is_module) or not function.isidentifier() or "\0" in source:
            raise InvalidInput(f'expected "file.py:function" or "package.module:function", but got {quote(text)}.')
        return cls(source, function, folder)

    def __str__(self) -> str:
        return f"{self.source}:{self.function}"

    @property
    def file(self) -> Path | None:
        return self.folder / os.path.expanduser(self.source) if self.source.endswith(".py") else None

    def load(self) -> Callable[..., object] | None:
        """Import the function, unless it is given. Its neighbours become importable, as they are for a script."""
        _search_first(self.folder)
        return None if self.is_given else self._import()

    def _import(self) -> Callable[..., object]:
        module = _import_file(self.file) if self.file else importlib.import_module(self.source)
        function: Callable[..., object] | None = getattr(module, self.function, None)
        if not callable(function):
            own = [name for name, value in vars(module).items() if _defined_in(module, value)]
            raise _Missing(
                f'{self.source} has no function "{self.function}". {suggest(self.function, own, "functions")}'
            )
        return function

    def check(self) -> Callable[..., object]:
        """Import it, within `importing_from`. Whatever goes wrong becomes a short message."""
        if self.file and not os.path.isfile(self.file):
            files = sorted(glob.glob("*.py", root_dir=self.file.parent))
            raise InvalidInput(
                f"there is no file {self.file} (targets are relative to the config's file, or without one to the "
                "working folder). " + suggest(self.file.name, files, "Python files there")
            )
        try:
            return self._import()
        except _Missing:
            raise
        except (Exception, SystemExit) as error:
            raise InvalidInput(self._import_failure(error)) from None

    def _import_failure(self, error: BaseException) -> str:
        if isinstance(error, ModuleNotFoundError) and f"{self.source}.".startswith(f"{error.name}."):
            return (
                f'there is no module "{error.name}", installed or in {self.folder}. '
                'Check the spelling, install it, or name a file, as in "agent.py:collect".'
            )
        if isinstance(error, SyntaxError):
            return f"{error.filename}:{error.lineno} is not valid Python: {error.msg}. Correct that line."
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
        if isinstance(error, ModuleNotFoundError):
            remedy = f"Install it for {sys.executable}."
        else:
            remedy = 'Correct that line, or move code that is not for workers under `if __name__ == "__main__":`.'
        return f"importing {self.source} raised {type(error).__name__}{place}: {error}. {remedy}"


class _Missing(InvalidInput):
    """The module was imported, but the function is not in it."""


def find_target(given: object, folder: Path) -> tuple[TargetFunction, Callable[..., object]]:
    function: Callable[..., object]
    if callable(given):
        named = getattr(given, "func", given)  # of a partial
        name = getattr(named, "__name__", type(named).__name__)
        target, function = TargetFunction(getattr(named, "__module__", None) or "", name, folder, True), given
    else:
        target = TargetFunction.parse(given, folder)
        function = target.check()
    lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(test(function) for test in lazy):
        raise InvalidInput(f"calling {target} would run nothing. Make it a plain function, without yield or async.")
    return target, function


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Search the config's folder for a while. Left first in sys.path, it could shadow a worker's start-up."""
    with _importing:
        before = list(sys.path)
        _search_first(folder)
        try:
            yield
        finally:
            sys.path[:] = before


@contextmanager
def also_importing_from(folder: Path) -> Iterator[None]:
    """Search it last, which can go on while workers start."""
    with _importing:
        sys.path.append(entry := os.path.join(folder, ""))  # a new object, which no other entry is
    try:
        yield
    finally:
        with _importing:
            sys.path[:] = [each for each in sys.path if each is not entry]


def _defined_in(module: ModuleType, value: object) -> bool:
    return inspect.isfunction(value) and value.__module__ == module.__name__


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path[:1]:
        sys.path.insert(0, str(folder))


def _import_file(file: Path) -> ModuleType:
    file = file.resolve()
    _search_first(file.parent)
    if os.path.realpath(getattr(main := sys.modules["__main__"], "__file__", None) or "") == str(file):
        return main  # or it would have two of each class
    # Under its own name, a neighbour's `import agent` gets this same module, and its classes pickle.
    name = file.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file):
        name = f"{name}_{zlib.crc32(bytes(file)):08x}"
    changed = file.stat().st_mtime_ns  # it may have been edited since this process's last run
    if name in sys.modules and _read_at.get(file, changed) == changed:
        return sys.modules[name]
    _read_at[file] = changed
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
