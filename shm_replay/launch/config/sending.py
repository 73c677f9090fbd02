"""Getting a function and its arguments into another process.

What the top level of the caller's script defines goes by name, with the present values of the variables that it uses.
Whatever else a worker could not import, such as a closure or a notebook's class, goes whole.
"""

import contextlib
import importlib
import inspect
import io
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

import cloudpickle

from shm_replay.errors import InvalidInput
from shm_replay.launch.script import Script


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """top_level: see Script."""

    def __init__(self, file: io.BytesIO, top_level: Mapping[str, set[str]]) -> None:
        super().__init__(file)
        self._top_level, self._main = top_level, vars(sys.modules["__main__"])
        self.definitions: dict[str, object] = {}  # of __main__, that went whole
        self.sources: dict[str, list[str]] = {}  # that are in no file

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, which tracebacks and pdb need
            if not os.path.exists(value.co_filename):
                self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        name = getattr(value, "__name__", None) if inspect.isfunction(value) or inspect.isclass(value) else None
        if name and value.__module__ in ("__main__", "__mp_main__") and self._main.get(name) is value:
            if name in self._top_level:
                return _from_main, (name,), self._used_by(name), None, None, _set_in_main
            self.definitions[name] = value
        return super().reducer_override(value)

    def _used_by(self, definition: str) -> dict[str, object]:
        """A lock, say, that the top level makes need not be sent: the worker has made its own."""
        used = {name: self._main[name] for name in self._top_level[definition] if name in self._main}
        return {
            name: value
            for name, value in used.items()
            if not (name.startswith("__") or inspect.ismodule(value))
            and (self._top_level.get(name) != set() or _can_be_sent(value, {}))
        }


def _from_main(name: str) -> Any:
    return getattr(sys.modules["__main__"], name)


def _set_in_main(_: object, values: Mapping[str, object]) -> None:
    vars(sys.modules["__main__"]).update(values)


def pack(function: Callable[..., object] | None, args: Mapping[str, Any], script: Script | None) -> bytes:
    """script: that which the worker will have imported."""
    top_level = script.top_level() if script else {}
    packer = _Packer(file := io.BytesIO(), top_level)
    # The proxies of a multiprocessing.Manager need their maker's key.
    has_proxies = "multiprocessing.managers" in sys.modules
    packer.dump(bytes(sys.modules["multiprocessing"].current_process().authkey) if has_proxies else None)
    with _sent_whole(getattr(function, "__module__", None)):
        try:
            packer.dump((function, args))
            packer.dump((dict(packer.definitions), dict(packer.sources)))
        except Exception as error:  # an object's own __reduce__ can raise anything
            raise InvalidInput(
                f"{_culprit(function, args, top_level)} cannot be sent to a worker's process: "
                f"{str(error).rstrip('.')}. Make it inside the target instead."
            ) from None
    return file.getvalue()


def unpack(packed: bytes) -> tuple[Callable[..., object] | None, dict[str, Any]]:
    load = pickle.Unpickler(io.BytesIO(packed)).load
    if key := load():
        importlib.import_module("multiprocessing").current_process().authkey = key
    (function, args), (definitions, sources) = load(), load()
    _set_in_main(None, definitions)  # so that the worker can pickle them in turn, as torch.save and pools do
    linecache.cache.update({name: (0, None, lines, name) for name, lines in sources.items()})
    return function, args


@contextlib.contextmanager
def _sent_whole(name: str | None) -> Iterator[None]:
    """A module's functions go by name, unless a worker could not import it, as when it was loaded from a path."""
    top = (name or "__main__").partition(".")[0]
    module = sys.modules.get(name or "")
    if module is None or top == "__main__" or any(finder.find_spec(top, None) for finder in sys.meta_path):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # another thread's run was quicker
            cloudpickle.unregister_pickle_by_value(module)


def _can_be_sent(value: object, top_level: Mapping[str, set[str]]) -> bool:
    try:
        _Packer(io.BytesIO(), top_level).dump(value)
    except Exception:
        return False
    return True


def _culprit(function: Callable[..., object] | None, args: Mapping[str, Any], top_level: Mapping[str, set[str]]) -> str:
    suspects = {f'the argument "{name}"': value for name, value in args.items()}
    if inspect.isfunction(function) and not _can_be_sent(function, top_level):
        used = inspect.getclosurevars(function)
        uses = {**used.nonlocals, **used.globals}
        suspects |= {f'"{name}", which {function.__name__}() uses,': value for name, value in uses.items()}
    return next((name for name, value in suspects.items() if not _can_be_sent(value, top_level)), "the target")
