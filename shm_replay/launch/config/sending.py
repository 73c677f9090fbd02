"""Getting a function and its arguments into another process."""

import contextlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle

from shm_replay.errors import InvalidInput


def pack(function: Callable[..., object] | None, args: Mapping[str, Any]) -> bytes:
    """As one pickle, so that an argument's class is the very one that the function knows."""
    with _sent_whole(getattr(function, "__module__", None)):
        try:
            return bytes(cloudpickle.dumps((function, args)))
        except Exception as error:  # an object's own __reduce__ can raise anything
            raise InvalidInput(
                f"{_culprit(function, args)} cannot be sent to a worker's process: {str(error).rstrip('.')}. "
                "Make it inside the target instead."
            ) from None


def unpack(packed: bytes) -> tuple[Callable[..., object] | None, dict[str, Any]]:
    function, args = pickle.loads(packed)
    if (names := getattr(function, "__globals__", {})).get("__name__") == "__main__":
        # So that the worker can pickle objects of the classes that came with it, as torch.save does.
        vars(sys.modules["__main__"]).update({name: each for name, each in names.items() if inspect.isclass(each)})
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


def _can_be_sent(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _culprit(function: Callable[..., object] | None, args: Mapping[str, Any]) -> str:
    suspects = {f'the argument "{name}"': value for name, value in args.items()}
    if inspect.isfunction(function) and not _can_be_sent(function):
        used = inspect.getclosurevars(function)
        uses = {**used.globals, **used.nonlocals}
        suspects |= {f'"{name}", which {function.__name__}() uses,': value for name, value in uses.items()}
    return next((name for name, value in suspects.items() if not _can_be_sent(value)), "the target")
