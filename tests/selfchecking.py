"""Rows and episodes whose every byte follows from one number, so that any tear or mix-up shows."""

import numpy as np

import shm_replay as sr

EPISODE_LENGTHS = (1, 2, 7, 3, 12)
PERIOD = sum(EPISODE_LENGTHS)
_STARTS = np.cumsum((0, *EPISODE_LENGTHS))
WRITER_SPAN = PERIOD * 10**9  # writer w numbers its rows from w * WRITER_SPAN


def fields(width, *, episodic=False, compress=None):
    return {
        "number": sr.Field("int64"),
        "obs": sr.Field("int64", width, next=episodic, compress=compress),
        "reward": sr.Field("float32"),
    }


def priority_of(numbers):
    return numbers % 5  # a fifth of the rows must never be drawn by priority


def _frames(values, width):
    return np.asarray(values)[..., None] + np.arange(width) // 8


def step_of(numbers):
    """Each step's index in its episode, and how many steps are left after it."""
    place = numbers % PERIOD
    episode = np.searchsorted(_STARTS, place, side="right") - 1
    return place - _STARTS[episode], _STARTS[episode + 1] - 1 - place


def rows(numbers, width, *, episodic=False):
    made = {"number": numbers, "obs": _frames(numbers, width), "reward": (numbers % 64).astype("float32")}
    if episodic:
        last = step_of(numbers)[1] == 0
        made["next_obs"] = _frames(np.where(last, -numbers - 1, numbers + 1), width)
        made["terminated"], made["truncated"] = last, np.zeros_like(last)
    return made


def count_torn(batch):
    """For a batch read without a window."""
    expected = rows(batch["number"], batch["obs"].shape[-1], episodic="next_obs" in batch)
    expected.pop("truncated", None)  # true where a writer was cut off
    wrong = [(batch[name] != values).reshape(batch.size, -1).any(axis=1) for name, values in expected.items()]
    return int(np.any(wrong, axis=0).sum())


WINDOW = sr.Transitions(n_step=3, gamma=0.5, frame_stack=2)


def count_torn_windows(batch):
    """For a batch read through WINDOW."""
    numbers, width = batch["number"], batch["obs"].shape[-1]
    index, left = step_of(numbers)
    cut_after = np.round(-np.log2(np.where(batch["truncated"], batch["discount"], 1))).astype(int)
    steps = np.where(batch["truncated"], cut_after, np.minimum(3, left + 1))
    last = rows(numbers + steps - 1, width, episodic=True)
    right = (batch["obs"] == _frames(np.stack([numbers - (index > 0), numbers], 1), width)).all(axis=(1, 2))
    right &= (batch["next_obs"] == np.stack([last["obs"], last["next_obs"]], 1)).all(axis=(1, 2))
    right &= batch["reward"] == sum((numbers + k) % 64 * 0.5**k * (k < steps) for k in range(3))
    right &= (batch["terminated"] == last["terminated"]) & (steps <= left + 1)
    right &= batch["discount"] == np.where(last["terminated"], 0, 0.5**steps)
    return int((~right).sum())


VARYING = {"number": sr.Field("int64"), "items": sr.Field("int64", (None,)), "word": sr.Field("text")}


def items_of(numbers):
    """An eighth are empty, and the others up to 2 kB."""
    lengths = np.where(numbers % 8, numbers * 37 % 256, 0)
    return sr.Ragged(np.repeat(numbers - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum()), lengths)


def varying_rows(numbers):
    return {"number": numbers, "items": items_of(numbers), "word": [f"{n}é" * (n % 3) for n in numbers.tolist()]}


def count_torn_varying(batch):
    expected, items = varying_rows(batch["number"]), batch["items"]
    is_wrong = (items.lengths != expected["items"].lengths) | (batch["word"] != np.array(expected["word"], object))
    if not (is_wrong.any() or np.array_equal(items.values, expected["items"].values)):
        is_wrong = [not np.array_equal(*pair) for pair in zip(items, expected["items"], strict=True)]
    return int(np.sum(is_wrong))
