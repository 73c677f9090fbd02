"""How a vector environment begins its next episode, and where it leaves the last observation of the one before."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorObservationWrapper, VectorWrapper

from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay.schema.values import as_array

_KEY = "autoreset_mode"
# Gymnasium's, that of its older versions and of simulators, and Stable-Baselines3's and SuperSuit's.
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


def as_mode(given: Any) -> AutoresetMode:
    """The mode itself, its value ("SameStep") or its name ("same_step")."""
    for mode in AutoresetMode:
        if given is mode or (isinstance(given, str) and given in (mode.value, mode.name, mode.name.lower())):
            return mode
    names = quoted([mode.name.lower() for mode in AutoresetMode])
    raise InvalidInput(f"autoreset must be an AutoresetMode or one of {names}, but got {given!r}.")


def named_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode | None:
    """Metadata can be shared by a whole class, and then has the mode of whichever environment was made last."""
    while isinstance(env, VectorWrapper):
        own, env = env.metadata, env.env
        if _KEY in own and own[_KEY] != getattr(env, "metadata", {}).get(_KEY):  # the wrapper resets in its own way
            return as_mode(own[_KEY])
    named = getattr(env, _KEY, None) or getattr(env, "metadata", {}).get(_KEY)
    return None if named is None else as_mode(named)


def blind_wrapper(env: Any) -> Any:
    """A wrapper, if any, that is known to change observations and to leave the infos alone."""
    while isinstance(env, VectorWrapper):
        if type(env).step is VectorObservationWrapper.step:
            return env
        env = env.env
    return None


def as_arrays(value: Any) -> Any:
    """A copy in numpy, nested alike."""
    if isinstance(value, Mapping):
        return {key: as_arrays(part) for key, part in value.items()}
    return tuple(map(as_arrays, value)) if isinstance(value, tuple) else np.array(as_array(value))


def entry(batched: Any, index: int) -> Any:
    """One environment's part."""
    if isinstance(batched, Mapping):
        return {key: entry(part, index) for key, part in batched.items()}
    return tuple(entry(part, index) for part in batched) if isinstance(batched, tuple) else batched[index]


def put(batched: Any, index: Any, single: Any) -> None:
    """Into arrays or tensors."""
    if isinstance(batched, Mapping | tuple):
        for key in batched.keys() if isinstance(batched, Mapping) else range(len(batched)):
            put(batched[key], index, single[key])
    elif isinstance(batched, np.ndarray) and batched.dtype == object:  # a value of any length for each
        batched[index] = single
    else:
        batched[index] = batched.new_tensor(as_array(single)) if hasattr(batched, "new_tensor") else as_array(single)


def final_observation(info: Any, obs: Any, index: int) -> Any:
    """Of an environment whose episode has just ended, or None if `info` has none."""
    for key in _FINAL_KEYS:
        if not isinstance(info, Mapping):
            found = info[index].get(key) if info else None
        elif (each := info.get(key)) is None:
            found = None
        else:  # nested as `obs` is, or an item for each environment
            found = entry(each, index) if isinstance(each, Mapping) or type(each) is type(obs) else each[index]
        if found is not None:
            return found
    return None


def are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping | tuple):
        keys = one.keys() if isinstance(one, Mapping) else range(len(one))
        return all(are_equal(one[key], other[key]) for key in keys)
    if isinstance(one, str):
        return bool(one == other)
    first, second = as_array(one), as_array(other)
    return not (first.size or second.size) or np.array_equal(first, second.astype(first.dtype), equal_nan=True)
