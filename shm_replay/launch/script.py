"""The script that called `run`. Each worker runs its top level too, and so has what that defines and registers."""

import ast
import functools
import importlib.util
import os
import sys
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from shm_replay.errors import InvalidInput

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_being_imported: str | None = None


@dataclass(frozen=True)
class Script:
    file: str
    module: str | None  # if it was started with -m
    source: bytes  # as of its first run, so that editing it harms no restart or later run

    def import_as_main(self) -> None:
        """Under the name that multiprocessing gives it, so that the worker's own children find its functions."""
        global _being_imported
        main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__mp_main__")
        main.__file__ = _being_imported = self.file
        if self.module:
            main.__spec__, main.__package__ = importlib.util.find_spec(self.module), self.module.rpartition(".")[0]
        try:
            exec(compile(self.source, self.file, "exec", dont_inherit=True), vars(main))
        finally:
            _being_imported = None

    def guards(self) -> list[ast.If]:
        return [node for node in ast.walk(ast.parse(self.source)) if isinstance(node, ast.If) and _is_guard(node)]

    def top_level(self) -> dict[str, set[str]]:
        """The names that a worker's import is sure to bind, each with those that its definition, if any, mentions."""
        names: dict[str, set[str]] = {}
        for statement in ast.parse(self.source).body:
            if isinstance(statement, _DEFINITIONS):
                names[statement.name] = _names_in(statement)
            elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                names |= {name: set() for name in _names_in(statement, ast.Store)}
        return names


def _names_in(node: ast.AST, use: type[ast.AST] = ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def _is_guard(node: ast.If) -> bool:
    return "__name__" in _names_in(node.test)


@functools.cache
def _script_at(file: str, module: str | None) -> Script:
    return Script(os.path.abspath(file), module, Path(file).read_bytes())


def main_script() -> Script | None:
    """None in a notebook, at a prompt, and under a package's __main__.py. Refuses one without a guard."""
    if _being_imported:
        raise _unguarded(_being_imported)
    main = sys.modules["__main__"]
    file, module = getattr(main, "__file__", None) or "", getattr(getattr(main, "__spec__", None), "name", None)
    if not os.path.isfile(file) or (module or "").endswith("__main__"):
        return None
    if "IPython" in sys.modules:  # whose %run starts a script anew in the same process
        _script_at.cache_clear()
    script = _script_at(file, module)
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    places = [(frame.f_code.co_name, line) for frame, line in stack if frame.f_code.co_filename == file]
    try:
        guards = script.guards()
    except (SyntaxError, ValueError):  # it is compiled, or was being edited as it started
        return None
    is_guarded = any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards for _, line in places)
    if not is_guarded and any(name == "<module>" for name, _ in places):
        raise _unguarded(file)
    return script


def _unguarded(file: str) -> InvalidInput:
    return InvalidInput(
        f'{file} calls run() outside `if __name__ == "__main__":`. Each worker imports that file, and would start a '
        "run of its own. Move the call under such a line."
    )
