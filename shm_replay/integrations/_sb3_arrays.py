"""The arrays that a Stable-Baselines3 buffer shows. Ours cannot be edited, and say why."""

from typing import Any, NoReturn

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.values import Array


def refuse_edit(*_: Any, **__: Any) -> NoReturn:
    raise InvalidInput(
        "a SharedReplayBuffer's arrays are read-only: other processes may be reading its rows, which are written only "
        "once. Change a copy, or change the values before add() or after sample()."
    )


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, _ReadOnlyArray) else value


def _edit(name: str) -> Any:
    def method(array: Array, *arguments: Any, **keywords: Any) -> None:
        if not array.flags.writeable:
            refuse_edit()
        getattr(np.ndarray, name)(array, *arguments, **keywords)

    return method


def _view(name: str) -> Any:
    """Of SB3's contiguous arrays these give views. Of ours they give copies, in which an edit would be lost."""

    def method(array: Array, *arguments: Any, **keywords: Any) -> Array:
        result: Array = getattr(np.ndarray, name)(array, *arguments, **keywords)
        return result if array.flags.writeable else read_only(result)

    return method


class _ReadOnlyArray(np.ndarray[Any, Any]):
    """Only its views are of this class: what is computed or pickled from it is a plain array."""

    __setitem__, fill, put, sort = map(_edit, ("__setitem__", "fill", "put", "sort"))
    ravel, reshape = map(_view, ("ravel", "reshape"))

    def __getitem__(self, place: Any) -> Any:
        part = super().__getitem__(place)
        return _plain(part) if isinstance(part, np.ndarray) and part.flags.writeable else part

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        targets = inputs[:1] if method == "at" else keywords.get("out", ())
        if any(isinstance(target, _ReadOnlyArray) and not target.flags.writeable for target in targets):
            refuse_edit()
        if "out" in keywords:
            keywords["out"] = tuple(map(_plain, keywords["out"]))
        return getattr(ufunc, method)(*map(_plain, inputs), **{name: _plain(each) for name, each in keywords.items()})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def read_only(array: Array) -> Array:
    view = array.view(_ReadOnlyArray)
    view.flags.writeable = False
    return view


class ReadOnlyDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = clear = setdefault = refuse_edit

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
