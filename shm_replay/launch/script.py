"""The script that called `run`. Each worker imports it, so that what its top level registers is there too."""

import ast
import importlib
import linecache
import os
import sys
import threading
import traceback
from dataclasses import dataclass

from shm_replay.errors import InvalidInput

_being_imported: str | None = None


@dataclass(frozen=True)
class Script:
    file: str
    module: str | None  # if it was started with -m

    def import_as_main(self) -> None:
        global _being_imported
        how = {"init_main_from_name": self.module} if self.module else {"init_main_from_path": self.file}
        _being_imported = self.file
        try:
            importlib.import_module("multiprocessing.spawn").prepare(how)
        finally:
            _being_imported = None


def main_script() -> Script | None:
    """None in a notebook, at a prompt, and under a package's __main__.py. Refuses one without a guard."""
    main = sys.modules["__main__"]
    file, module = getattr(main, "__file__", ""), getattr(getattr(main, "__spec__", None), "name", None)
    is_script = file and os.path.isfile(file) and not (module or "").endswith("__main__")
    if unguarded := _being_imported or (is_script and not _is_guarded(file) and file):
        raise InvalidInput(
            f'{unguarded} calls run() outside `if __name__ == "__main__":`. Each worker imports that file, and would '
            "start a run of its own. Move the call under such a line."
        )
    return Script(os.path.abspath(file), module) if is_script else None


def _is_guarded(file: str) -> bool:
    """Whether the script, if it is what led here, came through a test of __name__."""
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    places = [(frame.f_code.co_name, line) for frame, line in stack if frame.f_code.co_filename == file]
    if all(name != "<module>" for name, _ in places):
        return True
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # it has been edited since it started, as the workers will say
        return True
    return any(
        guard.lineno <= line <= (guard.end_lineno or 0)
        for guard in ast.walk(tree)
        if isinstance(guard, ast.If) and any(getattr(each, "id", "") == "__name__" for each in ast.walk(guard.test))
        for _, line in places
    )
