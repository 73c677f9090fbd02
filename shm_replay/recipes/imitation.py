"""Discounted returns, and copying episodes with them into a buffer for self-imitation."""

import reprlib
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from shm_replay.errors import InvalidInput, choices, quoted
from shm_replay.recipes.arrays import arrays_of, paths_within, real_steps
from shm_replay.recipes.returns import scan_backward
from shm_replay.replay import options
from shm_replay.replay.batch import Batch, RecurrentBatch, format_of
from shm_replay.replay.internal import destination_of, streams_of
from shm_replay.replay.schema.paths import nest
from shm_replay.replay.schema.values import Array, Target, as_array, conform
from shm_replay.replay.write.writer import Writer


def discounted_returns(rewards: Any, dones: Any, *, gamma: float = 0.99) -> Array:
    """G[t] = r[t] + gamma * (1 - done[t]) * G[t+1], with G = 0 past the end. Time is the first axis.

    `dones` has the shape of `rewards`, or of its first axes. The result is float32 unless `rewards` is a float64 array.

    gamma: the discount.
    """
    gamma = options.real(gamma, "gamma", 0, 1)
    try:
        shape, done_shape = as_array(rewards).shape, as_array(dones).shape
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInput(f"discounted_returns() takes arrays of rewards and dones, but: {error}") from None
    if not done_shape or shape[: len(done_shape)] != done_shape:
        raise InvalidInput(
            f"discounted_returns() needs a done for each step of the rewards, but got the shapes {shape} and "
            f"{done_shape}. Put time on the first axis of both."
        )
    terms = conform(rewards, Target("rewards", "discounted_returns", np.dtype(np.float64), shape))
    ends = conform(dones, Target("dones", "discounted_returns", np.dtype(bool), done_shape))
    is_wide = getattr(rewards, "dtype", None) == np.float64
    return scan_backward(terms, gamma * ~ends).astype(np.float64 if is_wide else np.float32)


def copy_with_returns(
    episodes: Batch,
    writer: Writer,
    *,
    gamma: float = 0.99,
    reward: str = "reward",
    into: str = "returns",
    priority: Callable[[dict[str, Any]], Any] | None = None,
) -> NDArray[np.int64]:
    """Store each step of a batch of whole episodes with its discounted return, and give the new ids.

    The writer's buffer has the field `into`, and its other fields say which of the batch's arrays are copied.

    episodes: a batch of `Episodes`, or a recurrent one.
    writer: of the buffer that gets the steps.
    gamma, reward: the discount, and the field that is summed.
    priority: given the rows that are about to be stored, returns their priorities.
    """
    form = format_of(episodes) if isinstance(episodes, Batch) else None
    if form is None or not (form.episodes or form.recurrent) or episodes.ids.ndim != 1:
        raise InvalidInput(
            f"copy_with_returns() needs whole episodes, but got {reprlib.repr(episodes)}. "
            "Take them with buffer.reader(sr.Episodes()).take(count)."
        )
    if not isinstance(writer, Writer) or streams_of(writer) is not None:
        raise InvalidInput(
            f"copy_with_returns() needs a writer of one stream, but got {writer!r}. Use buffer.writer()."
        )
    if priority is not None and not callable(priority):
        raise InvalidInput(f"priority must be a function of the rows, or None, but got {reprlib.repr(priority)}.")
    address, spec = destination_of(writer)
    paths = {leaf.name: leaf.path for leaf in spec.schema.leaves}
    if into not in paths:
        raise InvalidInput(
            f'{address} has no field "{into}" for the returns. Declare it as sr.Field("float32"), or name '
            f"another with into=. {choices(into, paths, 'fields')}"
        )
    have = form.pads
    if missing := [name for name in dict.fromkeys([reward, *paths]) if name not in have and name != into]:
        raise InvalidInput(
            f"copy_with_returns() needs {quoted(missing)} for every step, to fill {address}, but the episodes "
            f"have {quoted(have)}. Read them with those fields, or drop them from that buffer."
        )
    paths_within(arrays_of(episodes, "copy_with_returns()"), reward, "copy_with_returns()")  # refuses one that varies
    rewards = real_steps(episodes, reward).astype(np.float64)
    if form.recurrent:
        lengths = cast(RecurrentBatch, episodes).lengths
    else:
        lengths = episodes["lengths"] if form.concatenated else episodes["mask"].sum(axis=0 if form.time_major else 1)
    ends = np.zeros(len(rewards), bool)
    ends[np.cumsum(lengths) - 1] = True
    returns = discounted_returns(rewards, ends, gamma=gamma)
    if not len(returns):
        return np.empty(0, np.int64)
    if spec.schema.select([into], "into")[0].field.dtype == np.float32:
        returns = returns.astype(np.float32)  # so that `priority` sees what a batch will hold
    rows = nest((path, returns if name == into else real_steps(episodes, name)) for name, path in paths.items())
    return writer.extend(rows, priority=priority(rows) if priority else None)
