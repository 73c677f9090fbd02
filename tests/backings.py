"""Running a test's buffers in shared memory or in folders, and making folders of all ages."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import shm_replay as sr

PAGE = 4096


class DiskManager(sr.Manager):
    """Gives each buffer that it creates a folder, which goes when it is closed."""

    def __init__(self, name=None):
        super().__init__(name)
        self._root, self._pid = tempfile.mkdtemp(prefix="shm_replay-test-"), os.getpid()

    def create(self, name, fields, **settings):
        return super().create(name, fields, **{"folder": tempfile.mkdtemp(dir=self._root)} | settings)

    def close(self):
        super().close()
        if self._pid == os.getpid():
            shutil.rmtree(self._root, ignore_errors=True)


def manager_for(on_disk):
    return DiskManager() if on_disk else sr.Manager()


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def write_files(folder, files):
    Path(folder).mkdir()
    for name, data in files.items():
        Path(folder, name).write_bytes(data)
    return folder


@contextlib.contextmanager
def unchanged(folder):
    before = files_in(folder)
    yield
    assert files_in(folder) == before


def after_a_power_cut(rng, moments):
    """`moments` are a folder's files at a flush and after it. Each page is that of any of them."""
    shares = rng.dirichlet(np.full(len(moments), 0.5))
    mixed = {}
    for name, data in moments[0].items():
        picks = rng.choice(len(moments), -(-len(data) // PAGE), p=shares)
        mixed[name] = b"".join(moments[pick][name][at * PAGE : (at + 1) * PAGE] for at, pick in enumerate(picks))
    return mixed


def plain(batch):
    """All that a batch holds, in a form that == compares."""

    def listed(array):
        return (array.values.tolist(), array.lengths.tolist()) if isinstance(array, sr.Ragged) else array.tolist()

    return {name: listed(array) for name, array in {**batch, **batch.info, "ids": batch.ids}.items()}
