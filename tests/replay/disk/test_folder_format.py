"""The format is what the manual says, and a folder of every version opens, whole, for ever. Never make those again."""

import json
import struct
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh64_intdigest as xxh64

import shm_replay as sr
from tests.backings import files_in


@pytest.fixture
def version_1(tmp_path):
    with tarfile.open(Path(__file__).with_name("fixtures") / "version_1.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # which came with Python 3.11.4
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_version_1(manager, version_1, ending):
    buffer = manager.open("b", version_1 / ending)
    stats, reader = (
        sr.Inspector(buffer).stats(),
        buffer.reader(sr.Transitions(2, gamma=1), priority="a", consumer="one"),
    )
    assert [stats[name] for name in ("stored", "capacity", "added", "removed", "taken")] == [6, 8, 9, 1, 3]
    batch = reader.read(reader.ids())
    assert (
        batch["n"].tolist()
        == batch["obs/depth"][:, 99].tolist()
        == batch["obs/mask"][:, 15, 15].tolist()
        == [3, 4, 5, 6, 7]
    )
    assert batch["next_obs/depth"][:, 0].tolist() == [5, 5, 7, 8, 8]
    assert np.abs(batch["obs/camera"].astype(int) - 20 * batch["n"][:, None, None, None]).max() <= 1
    assert batch["word"].tolist() == ["é" * n for n in range(3, 8)]
    assert batch["reward"].tolist() == [44, 4, 11, 13, 7]
    assert batch["terminated"].tolist() == [True, True, False, False, False]
    assert batch["truncated"].tolist() == [False, False, False, True, True]
    assert batch["value"].tolist() == [30, -1, -1, -1, -1]
    assert batch.info["priority"].tolist() == [4, 5, 6, 7, 8]
    assert reader.take(8, at_least=0)["n"].tolist() == [5, 6, 7]
    assert buffer.reader(priority="b", consumer="two").take(8, at_least=0)["n"].tolist() == [3, 4, 5, 6, 7]


def test_version_1_of_a_reservoir(manager, version_1):
    buffer = manager.open("b", version_1 / "reservoir")
    twin = manager.create("twin", buffer.fields, capacity=4, eviction="reservoir", seed=7)
    twin.writer().extend(word=[str(n) for n in range(40)])
    buffer.writer().extend(word=[str(n) for n in range(20, 40)])
    assert sr.Inspector(buffer).rows()["word"].tolist() == sr.Inspector(twin).rows()["word"].tolist()


def chained(pieces, seed):
    for piece in pieces:
        seed = xxh64(piece, seed)
    return seed


@pytest.mark.parametrize("width", [257, 300, 1013, 4000])
def test_a_folder_can_be_read_by_the_manual_alone(tmp_path, width):
    large, text = bytes(index % 251 for index in range(width)), "é" * (width % 47)
    with sr.Manager() as manager:
        fields = {"large": sr.Field("uint8", width), "small": sr.Field("int16"), "text": sr.Field("text")}
        settings = {"priority": sr.Prioritized(), "annotations": {"value": sr.Field("int8", 3)}, "variable_bytes": 1280}
        buffer = manager.create("b", fields, capacity=2, folder=tmp_path, **settings)
        ids = buffer.writer().extend(large=[list(large)] * 2, small=[5, 6], text=["", text], priority=2)
        buffer.reader().annotate(ids[1:], value=[[1, 2, 3]])
    files, row_id = files_in(tmp_path), int(ids[1])

    magic, length, checksum = struct.unpack_from("<8sII", files["state"])
    header = files["state"][16 : 16 + length]
    assert (magic, checksum, len(files["state"])) == (b"SHMSTATE", zlib.crc32(header), 2 * 4096 + 1024 * 256)
    assert json.loads(header)["settings"] == zlib.crc32(files["buffer.json"])

    row = files["rows"][64:128]  # a header of 32 bytes, 18 of small fields padded to 24, and the checksum
    stamp, priority, tag, small, start, size, checksum = struct.unpack("<Q16xfIhQQ6xQ", row)
    assert (stamp, priority, tag, small) == (row_id, 2, row_id // 2 | 1 << 31, 6)
    record = 4096 if width == 4000 else width + -width % 8
    arena = files["values"][2 * record + -2 * record % 128 :]
    assert (files["values"][record:][:width], arena[start:][:size].decode()) == (large, text)
    assert checksum == chained([row[16:24] + bytes(24), row[32:56], large, text.encode()], row_id)

    version, value_tag, value, checksum = struct.unpack_from("<II3x3s2x8xQ", files["rows"], 128 + 32)
    assert (version, value_tag, value) == (1, tag, b"\1\2\3")
    assert checksum == chained([struct.pack("<I", 1), value], row_id)
