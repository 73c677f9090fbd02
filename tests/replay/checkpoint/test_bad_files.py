"""Places that cannot be written, and files that are no checkpoints."""

import errno
import json
import os
import resource
import signal
import zipfile

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.replay.checkpoint import atomic
from tests.rows import X, files_of


@pytest.fixture
def buffer(manager):
    buffer = manager.create("b", X, capacity=10_000)
    buffer.writer().extend(x=np.arange(10_000))
    return buffer


@pytest.fixture
def path(buffer, tmp_path):
    buffer.save(tmp_path / "b.npz")
    return tmp_path / "b.npz"


def save_onto_a_full_disk(line, buffer, path, has_unnamed_files):
    if not has_unnamed_files:
        atomic._open_unnamed = lambda folder: None
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    with pytest.raises(sr.NoSpace, match="earlier file of that name is whole"):
        buffer.save(path)


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_a_full_disk_leaves_the_earlier_checkpoint_and_no_litter(buffer, path, children, has_unnamed_files):
    before = path.read_bytes()
    buffer.writer().add(x=-1)
    children.start(save_onto_a_full_disk, buffer, path, has_unnamed_files).result()
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_failed_sync_leaves_the_earlier_checkpoint(buffer, path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    before = path.read_bytes()
    buffer.writer().add(x=-1)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(sr.ReplayError, match="Input/output"):
        buffer.save(path)
    assert path.read_bytes() == before


def test_a_save_removes_what_killed_ones_left_and_not_what_a_live_one_is_writing(buffer, path, monkeypatch):
    monkeypatch.setattr(atomic, "_open_unnamed", lambda folder: None)
    path.with_name(f".{path.name}.0123abcd.partial").touch()
    with atomic.replacing(path) as file:
        buffer.save(path)
        file.write(b"last")
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"last")


def test_links_and_permissions_are_kept(manager, buffer, path):
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    buffer.writer().add(x=-1)
    buffer.save(str(link))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert sr.Inspector(manager.load("c", path).address).tail(1)["x"] == -1


def test_bad_paths(manager, buffer, path):
    for place in path.parent, path / "below-a-file", 7, "/dev/null":
        with pytest.raises(sr.InvalidInput):
            buffer.save(place)
    with pytest.raises(sr.NotFound, match="no checkpoint"):
        manager.load("c", path.with_name("other"))
    with pytest.raises(sr.InvalidInput, match="folder"):
        manager.load("c", path.parent)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def with_version(path, version):
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("manifest.json"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest | {"version": version}))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: flip(path, 200_000), "fails its checksum"),
        (lambda path: flip(path, -400), "fails its checksum"),
        (lambda path: os.truncate(path, 200_000), "cut short"),
        (lambda path: path.write_bytes(b""), "no shm_replay checkpoint"),
        (lambda path: np.savez(path, obs=np.zeros(3)), "shm-replay import"),
        (lambda path: with_version(path, 3), "version 3.*Upgrade"),
        (lambda path: with_version(path, 1), "is missing"),
    ],
)
def test_a_bad_file_loads_nothing(manager, path, damage, said):
    before = files_of(manager.name)
    damage(path)
    with pytest.raises(sr.Damaged, match=said):
        manager.load("c", path)
    assert sorted(files_of(manager.name)) == sorted(before)
