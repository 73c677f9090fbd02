"""The fields that a buffer can have here, and the model's rows as the arrays of a batch."""

from collections.abc import Mapping

import numpy as np

import shm_replay as sr
from shm_replay.recipes import Lockstep, recurrent_fields
from tests.model import PAD

AGENTS = {"red_0": "red", "red_1": "red", "blue_0": "blue"}
MOVES = 4
MOVE_FIELDS = {"plain": "move", "nested": "move/0", "joint": "red/move"}
RECURRENT_STEPS = 3
ENDINGS = ("terminated", "truncated")


def fields_of(combination, compressed):
    if combination.layout == "recurrent":
        return recurrent_fields({"team": {"agents": 2, "obs": 1, "continuous": 1}}, steps=RECURRENT_STEPS)
    obs = sr.Field("int64", next=combination.has_next, pad=PAD, compress="lz4" if compressed else None)
    reward = sr.Field("float32", mutable=combination.is_mutable)
    fields = {"obs": obs, "action": sr.Field("int64"), "reward": reward, "move": sr.Field("uint8")}
    if combination.layout == "nested":
        fields["obs"] = {"achieved_goal": obs, "desired_goal": sr.Field("int64", next=combination.has_next, pad=PAD)}
        fields["move"] = sr.Field("uint8"), sr.Field("float64", 2)
    if combination.varies:
        fields |= {"trail": sr.Field("int32", (None, 2)), "word": sr.Field("text")}
    if combination.layout == "joint":
        fields |= dict.fromkeys(ENDINGS if combination.episodic else (), sr.Field("bool"))
        return Lockstep.fields({"red": fields, "blue": fields}, AGENTS, shared=["obs", "action", "reward"])
    return fields


class Trail(list):
    """The value of any length that stands for a number."""

    def __init__(self, number):
        super().__init__([[number, -number]] * (1 + number % 3))


def _number_in(value):
    """0 for an empty one."""
    if isinstance(value, str):
        return int(value or 0)
    assert not len(value) or value.tolist() == Trail(int(value[0, 0]))
    return int(value[0, 0]) if len(value) else 0


def _as_numbers(node):
    if isinstance(node, list):
        return np.stack([_as_numbers(each) for each in node])
    if isinstance(node, sr.Ragged):
        values = sr.Ragged(node.values, node.lengths.reshape(-1))
        return np.reshape([_number_in(value) for value in values], node.shape)
    array = np.asarray(node)
    return np.vectorize(_number_in, [int])(array) if array.dtype == object else array


def goals(obs):
    """A nested observation. Padding stays as it is."""
    return {"achieved_goal": obs, "desired_goal": np.where(np.greater(obs, 0), np.add(obs, 10**6), obs)}


def as_declared(values, combination):
    """What the model has cut, under the names of the buffer's fields."""
    absent = (() if combination.episodic else ENDINGS) + (() if combination.annotated else ("note", "has_note"))
    row = {}
    for name, value in values.items():
        own = name.removeprefix("neighbours/")
        if combination.layout == "nested" and own in ("obs", "next_obs"):
            row |= {f"{name}/{key}": each for key, each in goals(value).items()}
        elif name.startswith("team/") if combination.layout == "recurrent" else own not in absent:
            row[name] = value
    return row


def leaves(node, name=""):
    """The arrays of a batch, or of one of tensors, by name."""
    if not isinstance(node, Mapping | tuple):
        return {name: _as_numbers(node)}
    children = node.items() if isinstance(node, Mapping) else enumerate(node)
    return {key: leaf for at, child in children for key, leaf in leaves(child, f"{name}/{at}".lstrip("/")).items()}


def has_time_axis(name, window):
    if isinstance(window, sr.Neighbours):
        return name == "mask" or name.startswith("neighbours/")
    return isinstance(window, sr.Sequences | sr.Episodes) and name not in window.first_only


def pad_of(name):
    return PAD if name.startswith(("obs", "next_obs")) else -1 if name in ("episode", "step", "step_ids") else 0


def stacked(rows, window, least_steps):
    """The arrays of a batch of these rows."""
    arrays, is_concatenated = {}, getattr(window, "concatenate", False)
    for name in rows[0]:
        each = [np.asarray(row[name]) for row in rows]
        if name.startswith("team/"):
            arrays[name] = np.stack(each, axis=-2)
        elif not has_time_axis(name, window):
            arrays[name] = np.stack(each)
        elif is_concatenated and name == "mask":
            arrays["lengths"] = np.array([len(one) for one in each])
        elif is_concatenated:
            arrays[name] = np.concatenate(each)
        else:
            padded = np.full((len(each), max(least_steps, *map(len, each)), *each[0].shape[1:]), pad_of(name), float)
            for place, one in enumerate(each):
                padded[place, : len(one)] = one
            arrays[name] = padded.swapaxes(0, 1) if getattr(window, "time_major", False) else padded
    return arrays


def assert_arrays(batch, expected):
    got = leaves(batch)
    assert set(got) == set(expected)
    for name, array in expected.items():
        assert np.array_equal(got[name], array), f"{name} is {got[name].tolist()}, and not {array.tolist()}"
