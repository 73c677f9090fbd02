"""What cannot be a buffer's folder, or cannot be opened, is refused with the cause and left as it was."""

import errno
import json
import os
import resource
import signal

import numpy as np
import pytest

import shm_replay as sr
from tests.backings import unchanged
from tests.processes import eventually
from tests.replay.disk.kinds import KINDS
from tests.rows import X, files_of

KIND = KINDS["large rows"]


@pytest.fixture
def folder(tmp_path):
    with sr.Manager() as manager:
        KIND.write(KIND.create(manager, tmp_path / "b", capacity=20).writer(), np.arange(10))
    return tmp_path / "b"


def refused(manager, folder, error, words, **overrides):
    before = files_of(manager.name)
    with unchanged(folder), pytest.raises(error, match=words):
        manager.open("b", folder, **overrides)
    assert files_of(manager.name) == before


def flip(path, at):
    with open(path, "r+b") as file:
        fd, before = file.fileno(), path.stat().st_ctime_ns
        flipped = bytes([os.pread(fd, 1, at)[0] ^ 1])
        eventually(lambda: os.pwrite(fd, flipped, at) and path.stat().st_ctime_ns != before)  # its clock may be coarse


def rewrite_settings(folder, change):
    document = json.loads((folder / "buffer.json").read_text())
    change(document)
    (folder / "buffer.json").write_text(json.dumps(document))


DAMAGE = {
    '"values" has 4,096 bytes .* cut short': lambda folder: os.truncate(folder / "values", 4096),
    '"rows" has 0 bytes': lambda folder: os.truncate(folder / "rows", 0),
    '"state" has 4,096 bytes': lambda folder: os.truncate(folder / "state", 4096),
    '"rows" is missing': lambda folder: (folder / "rows").unlink(),
    'header of "state"': lambda folder: flip(folder / "state", 30),
    'counts in "state"': lambda folder: flip(folder / "state", 4096),
    "buffer.json cannot be read": lambda folder: os.truncate(folder / "buffer.json", 50),
    "buffer.json was changed": lambda folder: rewrite_settings(folder, lambda it: it["settings"].update(min_size=2)),
    "version 2, .* Upgrade": lambda folder: rewrite_settings(folder, lambda it: it.update(version=2)),
    "another program's": lambda folder: (folder / "buffer.json").write_text("[]"),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_damage(manager, folder, words):
    DAMAGE[words](folder)
    refused(manager, folder, sr.Damaged, words)
    with pytest.raises(sr.Damaged, match=words):
        sr.Inspector(folder)


@pytest.mark.parametrize(("file", "is_noticed"), [("rows", True), ("values", True), ("values", False)])
def test_a_damaged_row_is_reported_and_the_others_can_be_saved(manager, folder, file, is_noticed):
    if is_noticed:
        flip(folder / file, 0)
        refused(manager, folder, sr.Damaged, "closed with 10 steps and has 9 whole ones.*shm-replay save")
    else:  # as when the disk itself changes it, no time shows it
        manager.open("b", folder)
        flip(folder / file, 0)
        manager.remove("b")
    view = sr.Inspector(folder)
    assert [finding["kind"] for finding in view.check(watch=0) if finding["level"] == "damage"] == ["checksum"]
    view.save(folder.with_name("rest.npz"))
    rest = manager.load("b", folder.with_name("rest.npz"), folder=folder.with_name("new"))
    assert sr.Inspector(rest).rows()["number"].tolist() == list(range(1, 10))


def test_in_use(manager, folder, children):
    def doomed(line):
        line.send(sr.Manager().open("first", folder).address)
        line.receive()

    child = children.start(doomed)
    address = child.receive()
    refused(manager, folder, sr.NameInUse, f'live manager as "{address}"')
    survivor = sr.attach(address)
    writer = survivor.writer()
    child.kill()
    refused(manager, folder, sr.NameInUse, f"have writers or readers open: {os.getpid()}")
    KIND.write(writer, [10])
    assert sr.Inspector(folder).stats()["manager"] == "dead"
    writer.close()
    assert len(manager.open("b", folder)) == 11
    with pytest.raises(sr.Closed):
        survivor.writer()
    with pytest.raises(sr.NotFound, match="opened again"):
        sr.attach(address)
    sr.Manager(address.partition("/")[0]).close()


def test_places_for_a_new_buffer(manager, folder, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for place, error, words in [
        (folder, sr.NameInUse, "holds a buffer already"),
        (tmp_path, sr.InvalidInput, "is not empty"),
        (tmp_path / "notes.txt", sr.InvalidInput, "Not a directory"),
        (tmp_path / "notes.txt/below", sr.InvalidInput, "Not a directory"),
        ("/proc/replay", sr.InvalidInput, "type proc, where locks or reserved space cannot be trusted"),
        *((bad, sr.InvalidInput, "path of a folder") for bad in ("", 3, b"x", "a\0")),
    ]:
        with unchanged(folder), pytest.raises(error, match=words):
            manager.create("b", X, capacity=1, folder=place)
    assert sorted(os.listdir(tmp_path)) == ["b", "notes.txt"]
    for place in (tmp_path, tmp_path / "absent", tmp_path / "notes.txt"):
        with pytest.raises(sr.NotFound, match="holds no buffer"):
            manager.open("b", place)
    with pytest.raises(sr.InvalidInput, match=r"manager\.open"):
        manager.load("b", folder)


def test_another_users(manager, folder, monkeypatch):
    if os.geteuid():
        pytest.skip("only root can give a folder away")
    os.chown(folder, 12345, -1)
    refused(manager, folder, sr.InvalidInput, "belongs to another user")


def test_settings_that_would_move_rows(manager, folder):
    refused(manager, folder, sr.InvalidInput, 'cannot change "capacity".*shm-replay save', capacity=30)
    for priority in (None, {"other": sr.Prioritized()}, sr.Prioritized(default="stored")):
        refused(manager, folder, sr.InvalidInput, "priority trees", priority=priority)
    refused(manager, folder, sr.InvalidInput, "min_size", min_size=21)


def test_too_little_disk_leaves_nothing(manager, tmp_path):
    fields = {"x": sr.Field("uint8", 2**29)}
    with pytest.raises(sr.NoSpace, match=r"needs 562,9[\d,]+ bytes \(.+\) of disk, but [\d,]+ bytes .* are free"):
        manager.create("b", fields, capacity=2**20, folder=tmp_path / "new/b")
    assert not os.listdir(tmp_path)
    assert len(files_of(manager.name)) == 1


def test_a_load_that_fails_leaves_nothing(manager, folder, tmp_path):
    sr.Inspector(folder).save(path := tmp_path / "b.npz")
    flip(path, 5000)
    with pytest.raises(sr.Damaged):
        manager.load("b", path, folder=tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("kind", ["large rows", "compressed episodes", "a reservoir"])
def test_a_write_that_the_disk_refuses_is_an_error_and_tears_nothing(manager, tmp_path, children, kind):
    kind = KINDS[kind]
    buffer = kind.create(manager, tmp_path)

    def sampler(_):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        writer, limits = buffer.writer(on_gap="cut"), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "values").stat().st_size * 3 // 4, limits[1]))
        with pytest.raises(sr.NoSpace, match=r"refused a write: File too large. \d+ rows of this call") as refusal:
            kind.write(writer, np.arange(200))
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert f" {len(buffer)} rows" in str(refusal.value)
        kind.check(buffer)
        kind.write(writer, np.arange(1000, 1300))

    children.start(sampler).result()
    kind.check(buffer)


def test_after_a_flush_has_failed_it_is_not_marked_as_closed(folder, monkeypatch, caplog):
    def fail_once(fd):
        monkeypatch.undo()
        raise OSError(errno.EIO, "")

    with sr.Manager() as manager:
        buffer = manager.open("b", folder)
        monkeypatch.setattr(os, "fsync", fail_once)
        with pytest.raises(sr.ReplayError, match=os.strerror(errno.EIO)):
            buffer.flush()
    flip(folder / "values", 0)
    with sr.Manager() as manager:
        assert len(manager.open("b", folder)) == 9
    assert "1 rows and 0 annotations were left out" in caplog.text
