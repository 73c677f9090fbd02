"""Columns into each kind of container, by that container's own library, and the steps that an import makes of them."""

import csv
import itertools
import json

import numpy as np

import shm_replay as sr
from shm_replay.datasets import describe_file, import_file
from tests.datasets.files import buffer_for, lists_of

_numbers = itertools.count()


def rows_of(columns):
    lists = [values.tolist() if isinstance(values, np.ndarray) else values for values in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def npz(path, columns):
    with open(path, "wb") as file:
        np.savez(file, **columns)
    return path


def hdf5(path, columns):
    import h5py

    with h5py.File(path, "w") as file:
        file.update(columns)
    return path


def parquet(path, columns):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(rows_of(columns)), path, row_group_size=1000)
    return path


def json_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def jsonl(path, columns):
    return json_records(path, rows_of(columns))


def text(path, columns):
    with open(path, "w", newline="") as file:
        out = csv.DictWriter(file, list(columns))
        out.writeheader()
        out.writerows(rows_of(columns))
    return path


SAVERS = {"npz": npz, "hdf5": hdf5, "parquet": parquet, "jsonl": jsonl, "csv": text}


def usual_buffer(manager, shape=(), capacity=50):
    fields = {"obs": sr.Field("float32", shape, next=True), "action": sr.Field("int64"), "reward": sr.Field("float32")}
    return manager.create(f"usual_{next(_numbers)}", fields, capacity=capacity, episodic=True)


def steps_in(buffer, names=("obs", "action", "reward", "next_obs")):
    """Each with its ending: "T" if it terminated, and "cut" if it was only truncated."""
    rows = lists_of(buffer)
    endings = ["T" if a else "cut" if b else "" for a, b in zip(rows["terminated"], rows["truncated"], strict=True)]
    return list(zip(*(rows[name] for name in names), endings, strict=True))


def imported(manager, path, shape=(), **options):
    buffer = usual_buffer(manager, shape)
    assert import_file(buffer, path, **options) == len(buffer)
    return steps_in(buffer)


def into_its_own(manager, path, *, episodic=None, **options):
    found = describe_file(path, episodic=episodic, **options)
    buffer = buffer_for(manager, found, f"own_{next(_numbers)}")
    assert import_file(buffer, path, **options) == found.steps == len(buffer)
    return buffer
