"""A small clean file, and ways to look at what became of it."""

import numpy as np

import shm_replay as sr

CLEAN = "1,2\t0.5\t1\t3,4\tFalse\t2\n3,4\t-1.5\t0\t5,6.5\tTrue\t0.25\n7,8\t0\t-2\t9,10\t0\t1\n"
OBS = sr.Field("float32", 2)
FLAT = {
    "obs": OBS,
    "action": sr.Field("float32"),
    "reward": sr.Field("float32"),
    "next_obs": OBS,
    "done": sr.Field("bool"),
}
EPISODIC = {"obs": sr.Field("float32", 2, next=True), "action": FLAT["action"], "reward": FLAT["reward"]}
ROWS = {
    "obs": [[1, 2], [3, 4], [7, 8]],
    "action": [0.5, -1.5, 0],
    "reward": [1, 0, -2],
    "next_obs": [[3, 4], [5, 6.5], [9, 10]],
    "done": [False, True, False],
    "priority": [2, 0.25, 1],
}


def saved(folder, content, name="steps.tsv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def arrays_of(buffer):
    rows = sr.Inspector(buffer.address).rows()
    return {**rows._leaves(), "priority": rows.info["priority"]}


def lists_of(buffer):
    return {name: array.tolist() for name, array in arrays_of(buffer).items()}


def bits_of(buffer):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays_of(buffer).items()}


def buffer_for(manager, found, name="made"):
    return manager.create(name, found.fields, capacity=found.capacity, priority=found.priority, episodic=found.episodic)


def loaded(path):
    with np.load(path) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}
