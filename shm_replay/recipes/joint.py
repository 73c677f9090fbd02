"""The observations of several policies as one dataset, as diversity methods need."""

import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shm_replay.errors import Closed, InvalidInput, Timeout
from shm_replay.recipes.arrays import arrays_of, paths_within, presence_for, real_steps
from shm_replay.replay import options
from shm_replay.replay.batch import Batch, format_of
from shm_replay.replay.joining import give_back
from shm_replay.replay.schema.paths import Path, is_within, name_of, nest, walk
from shm_replay.replay.schema.values import Array, as_array
from shm_replay.replay.source import Source, example_of
from shm_replay.replay.waiting import Waiter

_USER = "joint_dataset()"


def _observations(batch: object, field: str, policy: str, *, is_drawn: bool) -> dict[Path, Array]:
    if not isinstance(batch, Batch) or batch.ids.ndim != 1:
        raise InvalidInput(
            f'{_USER} takes a reader or a batch for each policy, but got {reprlib.repr(batch)} for "{policy}".'
        )
    arrays, timed = arrays_of(batch, _USER), format_of(batch).pads
    # Lockstep and recurrent batches have each policy's fields under its name.
    own, anywhere = (any(is_within(path, name) for path in arrays) for name in (f"{policy}/{field}", field))
    depth = int(own and not anywhere)
    paths = paths_within(arrays, f"{policy}/{field}" if depth else field, f'{_USER}, for the policy "{policy}",')
    if is_drawn and any(name_of(path) in timed for path in paths):
        raise InvalidInput(
            f'{_USER} draws single steps, but the reader of "{policy}" cuts sequences or episodes. '
            "Pass a reader of steps, or a batch that you took."
        )
    steps = {path[depth:]: real_steps(batch, name_of(path)) for path in paths}
    if depth and (present := presence_for(paths[0], arrays)):
        return {path: array[real_steps(batch, name_of(present))] for path, array in steps.items()}
    return steps


def _check_kinds(each: Mapping[str, dict[Path, Array]]) -> None:
    kinds = {
        policy: ", ".join(f"{name_of(path)} {a.dtype}{list(a.shape[1:])}" for path, a in sorted(arrays.items()))
        for policy, arrays in each.items()
    }
    if len(set(kinds.values())) > 1:
        found = "; ".join(f'"{policy}" has {kind}' for policy, kind in kinds.items())
        raise InvalidInput(f"{_USER} needs observations of one kind, but {found}. Join only policies that share it.")


def _draw(source: Source, count: int, timeout: float | None, policy: str) -> Batch:
    try:
        return source.sample(count, timeout=timeout)
    except (Timeout, Closed) as error:
        raise type(error)(f'{_USER} got no observations of the policy "{policy}". Does it act? {error}') from None


def joint_dataset(
    sources: Mapping[str, Source | Batch],
    size: int | None = None,
    *,
    field: str = "obs",
    act: Mapping[str, Callable[[Any], Any]] | None = None,
    timeout: float | None = None,
) -> dict[str, Any]:
    """`size` observations from each policy's source, or all those of its batch, one policy after another.

    Returns "obs", and "policy": each one's policy, as an index into `sources`.

    field: the one that is returned as "obs".
    act: policies' names to functions of the observations. Adds "actions", with each one's result on all of them.
    timeout: for the draws.
    """
    if not isinstance(sources, Mapping) or not sources:
        raise InvalidInput(f"{_USER} takes a mapping of policies' names to readers, but got {reprlib.repr(sources)}.")
    if act is not None and not (isinstance(act, Mapping) and all(map(callable, act.values()))):
        raise InvalidInput(f"act must map policies' names to functions, but got {reprlib.repr(act)}.")
    readers: dict[str, Any] = {policy: source for policy, source in sources.items() if hasattr(source, "sample")}
    # As far as can be told before any draw, so that a refused call neither waits nor counts hits.
    known = {policy: example_of(source) if policy in readers else source for policy, source in sources.items()}
    found = {
        policy: _observations(batch, field, policy, is_drawn=policy in readers)
        for policy, batch in known.items()
        if batch is not None or policy not in readers
    }
    _check_kinds(found)
    if size is not None and not readers:
        raise InvalidInput(f"{_USER} uses all of a batch, but got size={size!r}. Drop it, or pass readers.")
    count = options.whole(size, "size, the observations to draw from each reader,", 1) if readers else 0

    clock, drawn = Waiter(_USER, options.seconds(timeout), lambda: None), []
    try:
        for policy, source in readers.items():
            drawn.append(_draw(source, count, clock.remaining(), policy))
            found[policy] = _observations(drawn[-1], field, policy, is_drawn=True)
        if any(batch is None for batch in known.values()):
            _check_kinds(found)
    except BaseException:
        give_back(drawn)
        raise
    each = [found[policy] for policy in sources]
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
