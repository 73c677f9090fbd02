import numpy as np
import pytest

import shm_replay as sr
from shm_replay.datasets import describe_file, export_file, import_file
from shm_replay.datasets.spool import Spool
from tests.datasets.files import CLEAN, FLAT, ROWS, bits_of, buffer_for, lists_of, loaded, saved
from tests.rows import STEP, X, play

both_formats = pytest.mark.parametrize("name", ["steps.npz", "steps.tsv"])


def hard_values(dtype, count):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.arange(count) % 3 == 0
    if dtype.kind == "c":
        return hard_values(f"f{dtype.itemsize // 2}", 2 * count).view(dtype)
    values = np.random.default_rng(0).integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "f":
        values[np.isnan(values)] = np.nan
        values[:6] = [-0.0, np.inf, -np.inf, -np.nan, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal]
        if dtype == "float32":
            values.view(np.uint32)[6:8] = [0x15AE43FD, 0x15AE43FE]  # the shortest text of one reads as the other
    else:
        values[:3] = [np.iinfo(dtype).min, np.iinfo(dtype).max, min(2**53 + 1, np.iinfo(dtype).max)]
    return values


@both_formats
def test_every_type_comes_back_bit_for_bit(name, manager, tmp_path):
    types = ["bool", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64", "complex64", "complex128"]
    row = {
        "scalar": {dtype: hard_values(dtype, 200) for dtype in types},
        "matrix": tuple(hard_values(dtype, 1200).reshape(200, 2, 3) for dtype in types),
        "single": hard_values("float32", 200).reshape(200, 1),
    }
    fields = {
        "scalar": {dtype: sr.Field(dtype) for dtype in types},
        "matrix": tuple(sr.Field(dtype, (2, 3)) for dtype in types),
        "single": sr.Field("float32", 1),
    }
    source, copy = (manager.create(each, fields, capacity=200, priority=sr.Prioritized()) for each in "ab")
    source.writer().extend(row, priority=np.random.default_rng(0).random(200))
    assert export_file(source, tmp_path / name) == import_file(copy, tmp_path / name) == 200
    assert bits_of(copy) == bits_of(source)
    found = describe_file(tmp_path / name)
    assert found.fields == fields if name.endswith("npz") else found.fields["matrix"][3] == fields["matrix"][3]


def test_the_standard_text(flat, tmp_path):
    import_file(flat, saved(tmp_path, CLEAN))
    export_file(flat, tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text().splitlines()[0] == "1.0,2.0\t0.5\t1.0\t3.0,4.0\tFalse\t2.0"


def test_a_uniform_buffer_makes_the_round_trip_with_weights_of_one(manager, tmp_path):
    source, copy = (manager.create(each, FLAT, capacity=3) for each in "ab")
    source.writer().extend({name: ROWS[name] for name in FLAT})
    export_file(source, tmp_path / "out.tsv")
    import_file(copy, tmp_path / "out.tsv")
    assert bits_of(copy) == bits_of(source)


@both_formats
@pytest.mark.parametrize("is_chunked", [False, True])
def test_streams_come_out_as_whole_episodes(name, is_chunked, manager, tmp_path, request):
    if is_chunked:
        request.getfixturevalue("tiny_chunks")
    source = manager.create("source", STEP, capacity=99, episodic=True)
    writer = source.writer(streams=2)
    for step in range(5):
        obs = np.array([step, 100 + step])
        ended = {"terminated": [step == 1, False], "truncated": [False, step == 2]}
        writer.add(obs=obs, next_obs=obs + 1, action=-obs, reward=[0.5, 1], **ended)
    assert export_file(source.address, tmp_path / name) == 8  # each stream's newest step has no next_obs yet
    copy = buffer_for(manager, describe_file(tmp_path / name))
    import_file(copy, tmp_path / name)
    rows = lists_of(copy)
    assert copy.fields == source.fields
    assert rows["obs"] == [0, 1, 100, 101, 102, 2, 3, 103]
    assert rows["next_obs"] == [obs + 1 for obs in rows["obs"]]
    assert np.flatnonzero(rows["terminated"]).tolist() == [1]
    assert np.flatnonzero(rows["truncated"]).tolist() == [4, 6, 7]


def test_steps_overwritten_meanwhile_end_their_episode(manager, tmp_path, tiny_chunks, monkeypatch, caplog):
    source = manager.create("source", STEP, capacity=8, episodic=True)
    play(source.writer(), range(8))
    append = Spool._append

    def overwrite_once(*arguments):
        monkeypatch.setattr(Spool, "_append", append)
        play(source.writer(), range(50, 54))
        append(*arguments)

    monkeypatch.setattr(Spool, "_append", overwrite_once)
    assert export_file(source, tmp_path / "out.npz") == 5
    rows = loaded(tmp_path / "out.npz")
    assert (rows["obs"], rows["truncated"]) == ([0, 1, 4, 5, 6], [False, True, False, False, False])
    assert "overwrote 2" in caplog.text


@both_formats
def test_named_trees_and_a_field_called_priority(name, manager, tmp_path):
    fields, trees = {"priority": sr.Field("int64"), "weight": sr.Field("int64")}, dict.fromkeys("pq", sr.Prioritized())
    source = manager.create("source", fields, capacity=2, priority=trees)
    ids = source.writer().extend({"priority": [7, 8], "weight": [5, 6]}, priority={"p": [1, 2], "q": [3, 4]})
    source.reader(priority="q").update_priorities(ids[:1], [9])
    export_file(source, tmp_path / name)
    copy = buffer_for(manager, describe_file(tmp_path / name))
    import_file(copy, tmp_path / name)
    export_file(copy, tmp_path / "again.npz")
    expected = {"priority": [7, 8], "weight": [5, 6], "_priority/p": [1, 2], "_priority/q": [9, 4]}
    assert loaded(tmp_path / "again.npz") == expected


def test_chosen_columns(episodic, flat, tmp_path):
    import_file(episodic, saved(tmp_path, CLEAN))
    export_file(episodic, tmp_path / "out.tsv", columns=["obs", "action", "reward", "next_obs", "done", "weight"])
    assert "obs" not in (tmp_path / "out.tsv").read_text()
    import_file(flat, tmp_path / "out.tsv")
    assert lists_of(flat) == ROWS
    with pytest.raises(sr.InvalidInput, match='Did you mean "reward"'):
        export_file(episodic, tmp_path / "out.tsv", columns=["rewards"])


def test_an_empty_buffer(episodic, tmp_path):
    assert export_file(episodic, tmp_path / "out.npz") == import_file(episodic, tmp_path / "out.npz") == 0
    assert describe_file(tmp_path / "out.npz").fields == episodic.fields


def test_a_checkpoint(manager, flat, episodic, tmp_path):
    import_file(flat, saved(tmp_path, CLEAN))
    manager.save(run := tmp_path / "run.npz")
    with pytest.raises(sr.InvalidInput, match='"flat", "episodic"'):
        export_file(run, tmp_path / "out.npz")
    export_file(run, tmp_path / "out.npz", name="flat")
    assert loaded(tmp_path / "out.npz") == ROWS
    with pytest.raises(sr.InvalidInput, match="is a checkpoint"):
        export_file(flat, run)
    with pytest.raises(sr.ReplayError, match="shm-replay import"):
        export_file(tmp_path / "out.npz", tmp_path / "out.tsv")


def test_a_failure_leaves_the_old_file(manager, tmp_path, monkeypatch):
    def fail(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("shm_replay.datasets.exporting.write_text", fail)
    path = saved(tmp_path, "old")
    with pytest.raises(sr.NoSpace):
        export_file(manager.create("b", X, capacity=1), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_progress_goes_to_standard_error(flat, tmp_path, capsys):
    import_file(flat, saved(tmp_path, CLEAN), progress=True)
    export_file(flat, tmp_path / "out.npz", progress=True)
    out, errors = capsys.readouterr()
    assert not out
    assert "Importing" in errors
    assert "Writing" in errors
