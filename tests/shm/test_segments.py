"""Too little memory, and damaged headers."""

import errno
import json
import os
import struct
import subprocess
import sys
import zlib

import pytest

import shm_replay as sr
from shm_replay.shm import memory
from tests.processes import PATIENCE
from tests.rows import EXACT, X, files_of


def test_more_than_the_machine_has(manager):
    before = files_of(manager.name)
    with pytest.raises(sr.NoSpace, match=r"needs [\d,]+ bytes.* but [\d,]+ bytes.*--shm-size"):
        manager.create("b", {"x": sr.Field("uint8", 2**20)}, capacity=2**30)
    assert files_of(manager.name) == before
    assert manager.create("b", X, capacity=4).capacity == 4


SMALL_SHM = """
import os, numpy as np, shm_replay as sr
with sr.Manager("small") as manager:
    fields = {"x": sr.Field("uint8", 1000)}
    first = manager.create("first", fields, capacity=10_000)
    try:
        manager.create("second", fields, capacity=10_000)
    except sr.NoSpace as error:
        print(error)
    first.writer().extend(x=np.ones((10_000, 1000), "uint8"))
print(os.listdir("/dev/shm"))
"""


def test_a_small_dev_shm_as_in_docker():
    command = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs /dev/shm && exec "$@"', "-"]
    if subprocess.run([*command, "true"], capture_output=True, timeout=PATIENCE).returncode:
        pytest.skip("mount namespaces are not allowed here")
    done = subprocess.run([*command, sys.executable, "-c", SMALL_SHM], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert "small/second needs 10," in done.stdout
    assert "--shm-size" in done.stdout
    assert done.stdout.endswith("[]\n")


def test_memory_that_goes_while_it_is_being_reserved(manager, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = files_of(manager.name)
    monkeypatch.setattr(os, "posix_fallocate", no_space)
    with pytest.raises(sr.NoSpace):
        manager.create("b", X, capacity=4, priority=EXACT)
    assert files_of(manager.name) == before


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used", "prefix"),
    [
        ("0::/job/task", "job", "memory.max", "memory.current", ""),
        ("4:memory:/job/task", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_a_control_groups_limit_counts(tmp_path, monkeypatch, line, folder, limit, used, prefix):
    for path, text in {
        "self/cgroup": line,
        "meminfo": "MemAvailable: 999999 kB\nSwapFree: 0 kB",
        f"{folder}/{limit}": "5000",
        f"{folder}/{used}": "4500",
        f"{folder}/memory.stat": f"{prefix}inactive_file 300\n{prefix}active_file 200",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    memory.check_room(1000, "it")
    with pytest.raises(sr.NoSpace, match=r"1,000 bytes .*memory limit"):
        memory.check_room(1001, "it")


@pytest.fixture
def segment(manager):
    manager.create("b", X, capacity=100, priority=EXACT)
    (name,) = [name for name in files_of(manager.name) if name.endswith(":b") and not name.startswith("sem.")]
    with open(f"/dev/shm/{name}", "r+b", buffering=0) as file:
        yield file.fileno()


def redescribe(fd, change):
    """Changes the description and mends its checksum, as only another program could."""
    (length,) = struct.unpack("<I", os.pread(fd, 4, 16))
    text = json.dumps(change(json.loads(os.pread(fd, length, 24)))).encode()
    os.pwrite(fd, struct.pack("<II", len(text), zlib.crc32(text)) + text, 16)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda fd: os.pwrite(fd, b"X", 0), "does not start"),
        (lambda fd: os.pwrite(fd, b"\x09", 8), "format version 9.*upgrading"),
        (lambda fd: os.pwrite(fd, b"\xff\xff\xff\xff", 16), "checksum"),
        (lambda fd: os.pwrite(fd, b"X", 40), "checksum"),
        (lambda fd: os.ftruncate(fd, 8192), "should have"),
        (lambda fd: redescribe(fd, lambda old: {**old, "capacity": 10**9}), "should have"),
        (lambda fd: redescribe(fd, lambda old: {**old, "capacity": -1}), "capacity"),
        (lambda fd: redescribe(fd, lambda old: {**old, "fields": [[["x"], "O", [], {}]]}), "dtype"),
        (lambda fd: redescribe(fd, lambda old: {**old, "fields": 7}), "settings"),
        (lambda fd: redescribe(fd, lambda old: [old]), "description"),
    ],
)
def test_a_damaged_header_is_an_error(manager, segment, damage, said):
    damage(segment)
    for open_it in sr.attach, sr.Inspector:
        with pytest.raises(sr.Damaged, match=said):
            open_it(f"{manager.name}/b")


def test_a_buffer_is_not_found_until_it_is_ready(manager, segment):
    os.pwrite(segment, b"\0", 12)
    with pytest.raises(sr.NotFound, match="being created"):
        sr.attach(f"{manager.name}/b")
