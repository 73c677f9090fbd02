import numpy as np
import pytest

import shm_replay as sr
from shm_replay._core import native
from shm_replay.replay.schema.spec import BufferSpec
from tests.rows import EXACT, assert_frequencies


def frames(count, noise, seed=0):
    """Frames of 4,000 bytes, of which `noise` do not compress."""
    made = np.zeros((count, 4000), "uint8")
    made[:, :noise] = np.random.default_rng(seed).integers(256, size=(count, noise))
    return made


@pytest.mark.parametrize("noise", [0, native.CHUNK_PAYLOAD - 1, native.CHUNK_PAYLOAD, 1000, 4000])
def test_lossless_whether_or_not_it_compresses(manager, noise):
    fields = {name: sr.Field("uint8", 4000, compress="lz4") for name in "ab"}
    buffer = manager.create("b", fields, capacity=16, compressed_bytes=200_000)
    a, b = frames(40, noise), frames(40, noise, seed=1)
    buffer.writer().extend(a=a, b=b)
    rows = sr.Inspector(buffer.address).rows()
    assert np.array_equal(rows["a"], a[-16:])
    assert np.array_equal(rows["b"], b[-16:])


def test_the_oldest_rows_go_when_the_budget_is_used_up(manager):
    fields = {"frame": sr.Field("uint8", 4000, compress="lz4"), "x": sr.Field("int64")}
    buffer = manager.create("b", fields, capacity=1000, compressed_bytes=50_000, priority=EXACT, min_size=500)
    writer, reader = buffer.writer(), buffer.reader(seed=0)
    writer.extend(frame=frames(100, 100), x=np.arange(100))
    assert (len(buffer), buffer.full) == (100, False)
    ids = writer.extend(frame=frames(20, 4000), x=np.arange(100, 120))
    kept = len(buffer)
    chunks_a_frame = 4000 // native.CHUNK_PAYLOAD + 1
    assert (kept, buffer.full) == (50_000 // native.CHUNK_BYTES // chunks_a_frame, True)
    assert_frequencies(reader.sample(5000, timeout=0)["x"], np.arange(120) >= 120 - kept)
    assert reader.update_priorities(ids, 1) == kept


def test_stacks_of_compressed_frames_equal_raw_ones(manager):
    video, batches = frames(31, 300), []
    for compress in (None, "lz4"):
        fields = {"obs": sr.Field("uint8", 4000, next=True, compress=compress), "reward": sr.Field("float32")}
        buffer = manager.create(str(compress), fields, capacity=64, episodic=True, compressed_bytes=compress and 10**5)
        ends = np.arange(30) % 10 == 9
        buffer.writer().extend(obs=video[:-1], next_obs=video[1:], reward=ends, terminated=ends, truncated=ends * 0)
        batches.append(buffer.reader(sr.Transitions(3, frame_stack=4), seed=0).sample(200))
    np.testing.assert_equal(dict(batches[0]), dict(batches[1]))


def test_the_default_budget(manager):
    fields = {"frame": sr.Field("uint8", 4000, compress="lz4")}
    small = manager.create("small", fields, capacity=50)
    small.writer().extend(frame=frames(120, 4000))
    assert len(small) == 50
    assert 0.25 < BufferSpec(fields, capacity=10**6).nbytes / (4000 * 10**6) < 0.31
