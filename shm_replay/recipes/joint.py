"""The observations of several policies as one dataset, as diversity methods need."""

import reprlib
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shm_replay.errors import Closed, InvalidInput, Timeout
from shm_replay.recipes.arrays import arrays_of, paths_within, real_steps
from shm_replay.replay import options
from shm_replay.replay.batch import Batch
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.paths import Path, name_of, nest, walk
from shm_replay.replay.schema.values import Array, as_array

_USER = "joint_dataset()"


def _observations(batch: Batch, field: str, policy: str) -> dict[Path, Array]:
    arrays = arrays_of(batch, _USER)
    return {
        path: real_steps(batch, name_of(path)) if name_of(path) in batch._format.pads else arrays[path]
        for path in paths_within(arrays, field, f'{_USER}, for the policy "{policy}",')
    }


def _check(sources: Mapping[str, Reader | Batch], field: str) -> None:
    """Before any draw, so that a refused call neither waits nor counts hits."""
    kinds = {}
    for policy, source in sources.items():
        if not isinstance(source, Reader) and not (isinstance(source, Batch) and source.ids.ndim == 1):
            raise InvalidInput(
                f'{_USER} takes a reader or a batch for each policy, but got {reprlib.repr(source)} for "{policy}".'
            )
        example = source.read([]) if isinstance(source, Reader) else source
        arrays = _observations(example, field, policy)
        if isinstance(source, Reader) and any(name_of(path) in example._format.pads for path in arrays):
            raise InvalidInput(
                f'{_USER} draws single steps, but the reader of "{policy}" cuts sequences or episodes. '
                "Pass a reader of steps, or a batch that you took."
            )
        kinds[policy] = ", ".join(f"{name_of(path)} {a.dtype}{list(a.shape[1:])}" for path, a in sorted(arrays.items()))
    if len(set(kinds.values())) > 1:
        found = "; ".join(f'"{policy}" has {kind}' for policy, kind in kinds.items())
        raise InvalidInput(f"{_USER} needs observations of one kind, but {found}. Join only policies that share it.")


def joint_dataset(
    sources: Mapping[str, Reader | Batch],
    size: int | None = None,
    *,
    field: str = "obs",
    act: Mapping[str, Callable[[Any], Any]] | None = None,
    timeout: float | None = None,
) -> dict[str, Any]:
    """`size` observations from each policy's reader, or all those of its batch, one policy after another.

    Returns "obs", and "policy": each one's source, as an index into `sources`.
    act: policies' names to functions of the observations. Adds "actions", with each one's result on all of them.
    """
    if not isinstance(sources, Mapping) or not sources:
        raise InvalidInput(f"{_USER} takes a mapping of policies' names to readers, but got {reprlib.repr(sources)}.")
    if act is not None and not (isinstance(act, Mapping) and all(map(callable, act.values()))):
        raise InvalidInput(f"act must map policies' names to functions, but got {reprlib.repr(act)}.")
    _check(sources, field)
    draws = any(isinstance(source, Reader) for source in sources.values())
    if size is not None and not draws:
        raise InvalidInput(f"{_USER} uses all of a batch, but got size={size!r}. Drop it, or pass readers.")
    count = options.whole(size, "size, the observations to draw from each reader,", 1) if draws else 0
    timeout, started = options.seconds(timeout), time.monotonic()

    each = []
    for policy, source in sources.items():
        left = None if timeout is None else max(timeout - (time.monotonic() - started), 0)
        try:
            batch = source.sample(count, timeout=left) if isinstance(source, Reader) else source
        except (Timeout, Closed) as error:
            raise type(error)(f'{_USER} got no observations of the policy "{policy}". Does it act? {error}') from None
        each.append(_observations(batch, field, policy))
    joined = nest((path, np.concatenate([arrays[path] for arrays in each])) for path in each[0])
    obs: Any = joined
    path = next(iter(each[0]))
    for key in next(path[:end] for end in range(1, len(path) + 1) if name_of(path[:end]) == field):
        obs = obs[key]
    policies = np.repeat(np.arange(len(each)), [len(arrays[path]) for arrays in each])
    dataset = {"obs": obs, "policy": policies}
    if act is not None:
        dataset["actions"] = {
            policy: _actions(function, obs, len(policies), policy) for policy, function in act.items()
        }
    return dataset


def _actions(function: Callable[[Any], Any], obs: Any, count: int, policy: str) -> Any:
    arrays = {path: as_array(value) for path, value in walk({"actions": function(obs)})}
    for array in arrays.values():
        if array.shape[:1] != (count,):
            raise InvalidInput(
                f'act["{policy}"] got {count:,} observations, but returned the shape {array.shape}. '
                "Return an action for each."
            )
    return nest(arrays.items())["actions"]
