"""A field with a size of 0 holds nothing, and goes wherever a field does."""

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.datasets import export_file, import_file

WINDOWS = {
    "transitions": (sr.Transitions(n_step=2, frame_stack=3), (3,)),
    "sequences": (sr.Sequences(4), (4,)),
    "episodes": (sr.Episodes(), (5,)),
}


def filled(manager, shape, compress=None):
    obs = {"none": sr.Field("float32", shape, next=True, compress=compress), "step": sr.Field("int64", next=True)}
    fields = {"obs": obs, "action": sr.Field("int8", 0), "reward": sr.Field("float32")}
    buffer = manager.create("b", fields, capacity=50, episodic=True)
    writer = buffer.writer()
    for step in range(20):
        obs, next_obs = ({"none": np.zeros(shape), "step": at} for at in (step, step + 1))
        writer.add(obs=obs, next_obs=next_obs, action=[], reward=1, terminated=step % 5 == 4, truncated=False)
    return buffer


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("compress", [None, "lz4"])
@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 2)])
def test_it_is_drawn_saved_and_loaded(manager, tmp_path, name, compress, shape):
    window, axes = WINDOWS[name]
    buffer = filled(manager, shape, compress)
    buffer.save(tmp_path / "b.npz")
    loaded = manager.load("loaded", tmp_path / "b.npz")
    first, second = (each.reader(window, seed=0, threads=2).sample(8, timeout=0) for each in (buffer, loaded))
    for batch in (first, second):
        assert batch["obs/none"].shape == (8, *axes, *shape)
        assert batch["obs/step"].shape == (8, *axes)
    assert "none" in str(first)
    assert not sr.Inspector(buffer).check()


@pytest.mark.parametrize("name", ["rows.npz", "rows-v0"])
def test_it_is_exported_and_imported(manager, tmp_path, name):
    buffer = filled(manager, (2, 0))
    export_file(buffer, tmp_path / name)
    copy = manager.create("copy", buffer.fields, capacity=50, episodic=True)
    assert import_file(copy, tmp_path / name) == 20
    batch = copy.reader().sample(8)
    assert (batch["obs/none"].shape, batch["action"].shape) == ((8, 2, 0), (8, 0))
    assert (batch["next_obs/step"] == batch["obs/step"] + 1).all()


def test_text_cannot_hold_it(manager, tmp_path):
    with pytest.raises(sr.InvalidInput, match='empty "obs/none"'):
        export_file(filled(manager, (0,)), tmp_path / "rows.tsv")
    assert not list(tmp_path.iterdir())


def test_a_row_can_be_nothing_else(manager):
    buffer = manager.create("b", {"none": sr.Field("float32", 0)}, capacity=9)
    assert len(buffer.writer().extend(none=np.zeros((3, 0)))) == len(buffer) == 3
    assert buffer.reader().sample(4)["none"].shape == (4, 0)
    with pytest.raises(sr.InvalidInput, match="shape"):
        buffer.writer().add(none=[1.0])
