"""compress="jpeg": what comes back is what libjpeg-turbo makes of each image, through every window and thread."""

import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
import simplejpeg

import shm_replay as sr
from shm_replay.datasets import export_file, import_file
from shm_replay.integrations.gymnasium import fields
from tests.backings import manager_for

SHAPE = (48, 64, 3)


def pictures(count, shape=SHAPE):
    """Smooth, and each of its own brightness."""
    waves = sum(np.sin(axis / (7 + index)) for index, axis in enumerate(np.indices(shape)))
    return (64 + 12 * waves + np.arange(count).reshape(-1, *[1] * len(shape))).astype(np.uint8)


def through_jpeg(images, quality=90):
    encoded = (simplejpeg.encode_jpeg(image, quality, colorsubsampling="420", fastdct=False) for image in images)
    return np.stack([simplejpeg.decode_jpeg(data) for data in encoded])


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("threads", [1, 2])
def test_next_values_frame_stacks_and_threads(on_disk, threads, tmp_path):
    images, field = pictures(41), sr.Field("uint8", SHAPE, next=True, compress="jpeg")
    expected, steps = through_jpeg(images), np.arange(40)
    with manager_for(on_disk) as manager:
        buffer = manager.create("b", {"obs": field, "n": sr.Field("int64")}, capacity=64, episodic=True)
        with buffer.writer() as writer:
            for n in steps:  # each obs is the next_obs before it as it was given, and not as it is stored
                writer.add(obs=images[n], next_obs=images[n + 1], n=n, terminated=False, truncated=False)
        buffer.save(tmp_path / "b.npz")
        for each in (buffer, manager.load("loaded", tmp_path / "b.npz")):
            batch = each.reader(sr.Transitions(frame_stack=2, reward=()), threads=threads).sample(200)
            stack = np.stack([np.maximum(batch["n"] - 1, 0), batch["n"]], 1)
            assert np.array_equal(batch["obs"], expected[stack])
            assert np.array_equal(batch["next_obs"][:, 1], expected[batch["n"] + 1])
            assert not [finding for finding in sr.Inspector(each).check(watch=0) if finding["level"] == "damage"]
    assert 0 < np.abs(expected.astype(int) - images).mean() < 2


@pytest.mark.parametrize("shape", [(40, 48), (40, 48, 1), (3, 40, 48), (2, 32, 48, 3), (1, 1, 3), (17, 5)])
def test_shapes(manager, shape):
    images = pictures(3, shape)
    buffer = manager.create("b", {"x": sr.Field("uint8", shape, compress="jpeg", quality=95)}, capacity=3)
    got = buffer.reader().read(buffer.writer().extend(x=images))["x"]
    assert got.shape == images.shape
    assert np.abs(got.astype(int) - images).mean() < 2


def test_quality_decides_what_the_budget_holds_and_noise_still_fits(manager):
    held = []
    for quality in (20, 100):
        field = sr.Field("uint8", SHAPE, compress="jpeg", quality=quality)
        buffer = manager.create(f"q{quality}", {"x": field}, capacity=100, variable_bytes=50_000)
        buffer.writer().extend(x=pictures(100))
        held.append(len(buffer))
        assert np.array_equal(sr.Inspector(buffer).tail(1)["x"], through_jpeg(pictures(100)[-1:], quality))
    assert held[0] > 2 * held[1]
    noise = np.random.default_rng(0).integers(256, size=(5, 32, 32), dtype=np.uint8)
    buffer = manager.create("noise", {"x": sr.Field("uint8", (32, 32), compress="jpeg", quality=100)}, capacity=5)
    assert np.array_equal(buffer.reader().read(buffer.writer().extend(x=noise))["x"], noise)


def test_a_writer_that_an_error_closes_stores_its_last_image_and_keeps_the_error(manager):
    field, images = sr.Field("uint8", SHAPE, next=True, compress="jpeg"), pictures(2)
    buffer = manager.create("b", {"obs": field}, capacity=4, episodic=True)

    def opened():
        writer = buffer.writer()
        writer.add(obs=images[0], next_obs=images[1], terminated=False, truncated=False)
        return writer

    with pytest.raises(ZeroDivisionError):
        print(opened(), 1 / 0)
    assert np.array_equal(sr.Inspector(buffer).rows()["next_obs"], through_jpeg(images[1:]))


def test_an_import_counts_the_bytes_that_jpeg_takes(manager, tmp_path):
    np.savez(tmp_path / "in.npz", x=pictures(30))
    field = {"x": sr.Field("uint8", SHAPE, compress="jpeg")}
    buffer = manager.create("b", field, capacity=30, variable_bytes=60_000)
    assert import_file(buffer, tmp_path / "in.npz") == 30
    export_file(buffer, tmp_path / "out.npz")
    assert np.array_equal(np.load(tmp_path / "out.npz")["x"], through_jpeg(pictures(30)))


def test_an_environments_images_alone_are_compressed():
    env = gym.Env()
    camera, scan = gym.spaces.Box(0, 255, SHAPE, np.uint8), gym.spaces.Box(0, 1, (400,))
    env.observation_space, env.action_space = gym.spaces.Dict(camera=camera, scan=scan), gym.spaces.Discrete(2)
    assert {name: field.compress for name, field in fields(env, compress="jpeg")["obs"].items()} == {
        "camera": "jpeg",
        "scan": None,
    }


def test_fields():
    field = sr.Field("uint8", SHAPE, compress="jpeg")
    assert field == pickle.loads(pickle.dumps(field)) == sr.Field("uint8", SHAPE, compress="jpeg", quality=90)
    assert field != sr.Field("uint8", SHAPE, compress="jpeg", quality=80)
    for dtype, shape in [
        ("float32", SHAPE),
        ("uint8", (8, 8, 4)),
        ("uint8", 300),
        ("uint8", (70_000, 8)),
        ("uint8", (0, 8)),
    ]:
        with pytest.raises(sr.InvalidInput, match="is for uint8 images"):
            sr.Field(dtype, shape, compress="jpeg")
    for options in ({"compress": "jpeg", "quality": 0}, {"compress": "jpeg", "quality": 0.9}, {"quality": 50}):
        with pytest.raises(sr.InvalidInput, match="quality"):
            sr.Field("uint8", SHAPE, **options)


def test_without_the_library_it_says_what_to_install(manager, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    with pytest.raises(sr.ReplayError, match="pip install simplejpeg"):
        manager.create("b", {"x": sr.Field("uint8", SHAPE, compress="jpeg")}, capacity=4, folder=tmp_path / "b")
    assert not (tmp_path / "b").exists()
