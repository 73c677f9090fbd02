"""What is particular to HDF5, Parquet, JSON Lines, CSV and sets of files."""

import base64
import csv
import json
import pickle
import subprocess
import sys
import tracemalloc

import lz4.frame
import numpy as np
import pytest

import shm_replay as sr
from shm_replay.datasets import describe_file, import_file
from shm_replay.datasets.step_reader import StepReader
from tests.datasets.files import ROWS, lists_of, saved
from tests.datasets.saving import SAVERS, hdf5, imported, into_its_own, json_records, npz, steps_in, text, usual_buffer
from tests.processes import PATIENCE
from tests.rows import X

BATCH = {"obs": [0, 1, 10], "new_obs": [1, 2, 11], "actions": [0, 1, 0], "rewards": [1, 1, 1], "dones": [0, 1, 1]}
BATCH_STEPS = [(0, 0, 1, 1, ""), (1, 1, 1, 2, "T"), (10, 0, 1, 11, "T")]


@pytest.mark.parametrize("container", SAVERS)
def test_a_bad_value_is_placed_and_nothing_is_stored(container, flat, tmp_path):
    SAVERS[container](tmp_path / f"1.{container}", ROWS)
    SAVERS[container](tmp_path / f"2.{container}", ROWS | {"done": [0, 1, 2]})
    place = {"csv": "line 4", "jsonl": "line 3"}.get(container, "row 2")
    with pytest.raises(sr.InvalidInput, match=rf'2\.{container}, {place}.*"done"'):
        import_file(flat, tmp_path)
    assert len(flat) == 0
    import_file(flat, tmp_path / f"1.{container}")
    assert lists_of(flat) == ROWS


@pytest.mark.parametrize("container", ["hdf5", "parquet", "jsonl"])
def test_a_file_that_is_cut_short(container, flat, tmp_path):
    whole = SAVERS[container](tmp_path / "steps", ROWS).read_bytes()
    for size in range(9, len(whole) - 1, 41):
        if b"\n" not in whole[size - 1 : size + 1] or container != "jsonl":
            with pytest.raises((sr.Damaged, sr.InvalidInput), match=r"cut short|one whole object"):
                import_file(flat, saved(tmp_path, whole[:size]))
    assert len(flat) == 0


@pytest.mark.parametrize(("container", "library"), [("hdf5", "h5py"), ("parquet", "pyarrow")])
def test_a_missing_library_is_named(container, library, tmp_path):
    program = (
        f"import sys; sys.modules[{library!r}] = None; import shm_replay.datasets as d; d.describe_file(sys.argv[1])"
    )
    command = [sys.executable, "-c", program, SAVERS[container](tmp_path / "steps", ROWS)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert f"Run `pip install {library}`, or install shm_replay with its `{container}` extra" in done.stderr


def test_robomimic(manager, tmp_path):
    columns = {"mask/train": [b"demo_2"]}
    for number in (10, 2):
        demo = {"obs/object": [[number], [1.0]], "next_obs/object": [[1.0], [2.0]], "states": [3, 4]}
        demo |= {"actions": [[0.5], [0.5]], "rewards": [0.0, 1.0], "dones": [0, number == 10]}
        columns |= {f"data/demo_{number}/{name}": values for name, values in demo.items()}
    path = hdf5(tmp_path / "demos.hdf5", columns)
    assert describe_file(path).steps == 4
    buffer = into_its_own(manager, path, episodic=True)
    expected = [([2], [1], ""), ([1], [2], "cut"), ([10], [1], ""), ([1], [2], "T")]
    assert steps_in(buffer, ("obs/object", "next_obs/object")) == expected
    hdf5(path, columns | {"data/demo_10/dones": [0, 3]})
    with pytest.raises(sr.InvalidInput, match='group /data/demo_10, row 1 of array "dones"'):
        describe_file(path, episodic=True)


def test_groups_alone_mark_episodes(manager, tmp_path, caplog):
    episode = {"observations": [0, 1, 2], "actions": [3, 4, 5], "rewards": [6, 7, 8]}
    columns = {f"episode_{number}/{name}": values for number in range(2) for name, values in episode.items()}
    path = hdf5(tmp_path / "demos.hdf5", columns | {"seeds": [1, 2]})
    assert imported(manager, path) == [(0, 3, 6, 1, ""), (1, 4, 7, 2, "cut")] * 2
    assert '"seeds" outside its episodes' in caplog.text
    hdf5(path, {name: values if "obs" in name else values[:2] for name, values in columns.items()})
    assert imported(manager, path) == [(0, 3, 6, 1, ""), (1, 4, 7, 2, "cut")] * 2


def test_hdf5_arrays_of_every_kind(manager, tmp_path, tiny_chunks):
    import h5py

    with h5py.File(tmp_path / "steps", "w", userblock_size=512) as file:
        file.create_dataset("obs/0/x", data=np.arange(10, dtype=">i2").reshape(5, 2), chunks=(2, 1), compression="gzip")
        file["infos/0/x"] = range(5)
        file["again"] = file["obs/0/x"]
        file["metadata/algorithm"] = "SAC"
    rows = lists_of(into_its_own(manager, tmp_path / "steps"))
    assert rows["obs/0/x"] == rows["again"] == np.arange(10).reshape(5, 2).tolist()
    with h5py.File(tmp_path / "steps", "a") as file:
        file["task"] = ["lift"] * 5
        file["info"] = np.frombuffer(pickle.dumps({}), np.int8)
        file["info"].attrs["__data_type__"] = "pickled_ndarray"
    with pytest.raises(sr.InvalidInput, match='"info" holds pickled'):
        describe_file(tmp_path / "steps")
    assert describe_file(tmp_path / "steps", columns={"info": None}).fields["task"] == sr.Field("text")


def test_parquet_keeps_its_types(manager, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    frames = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    columns = {
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(frames),
        "nested": pa.array(frames.tolist(), pa.large_list(pa.list_(pa.uint8(), 2))),
        "obs": pa.array([{"id": 2**63 + 1, "on": True}] * 3, pa.struct({"id": pa.uint64(), "on": pa.bool_()})),
        "__index_level_0__": [4, 5, 6],
        "agent_id": [None] * 3,
        "when": pa.array([1, 2, 3], pa.timestamp("ns")),
    }
    pq.write_table(pa.table(columns), tmp_path / "steps", row_group_size=2)
    assert describe_file(tmp_path / "steps").fields["when"] == sr.Field("text")
    buffer = into_its_own(manager, tmp_path / "steps", columns={"when": None})
    frame, obs = sr.Field("uint8", (2, 2)), {"id": sr.Field("uint64"), "on": sr.Field("bool")}
    assert buffer.fields == {"tensor": frame, "nested": frame, "obs": obs}
    rows = lists_of(buffer)
    assert (rows["tensor"], rows["nested"], rows["obs/id"]) == (frames.tolist(), frames.tolist(), [2**63 + 1] * 3)


@pytest.mark.parametrize("container", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, None], "missing or null"),
        ([[1, 2], [1, None]], "missing or null"),
        ([[[1], [2]], [[1], [2, 3]]], "different lengths"),
    ],
)
def test_what_is_no_array_of_numbers(values, words, container, tmp_path):
    with pytest.raises(sr.InvalidInput, match=rf'(row|line) \d.*"x" .*{words}'):
        describe_file(SAVERS[container](tmp_path / "steps", {"x": values}))


@pytest.mark.parametrize("container", ["parquet", "jsonl"])
@pytest.mark.parametrize(("values", "words"), [([[1, 2], [1]], "has shape"), (["007", "1.5"], "the text '007'")])
def test_what_has_any_length_is_refused_by_a_fixed_field(values, words, container, manager, tmp_path):
    buffer = manager.create("b", {"x": sr.Field("float32", np.shape(values[0]))}, capacity=4)
    with pytest.raises(sr.InvalidInput, match=rf'(row|line) \d.*"x" .*{words}'):
        import_file(buffer, SAVERS[container](tmp_path / "steps", {"x": values}))


def test_a_lerobot_folder(manager, tmp_path, caplog):
    for folder in ("meta", "videos", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    saved(tmp_path, "{}", "meta/info.json")
    saved(tmp_path, '{"task": "lift"}', "meta/tasks.jsonl")
    columns = {"observation.state": [[0.0, 1], [2, 3], [4, 5]], "action": [[0.5]] * 3, "frame_index": [0, 1, 2]}
    for number in range(2):
        path = tmp_path / f"data/chunk-000/episode_00000{number}.parquet"
        SAVERS["parquet"](path, columns | {"episode_index": [number] * 3})
    assert describe_file(path).steps == 3
    buffer = into_its_own(manager, tmp_path, episodic=True)
    assert steps_in(buffer, ["next_observation.state"]) == [([2, 3], ""), ([4, 5], "cut")] * 2
    assert "has videos, which are left out" in caplog.text
    SAVERS["parquet"](path, {"observation.image": [{"bytes": b"\x89PNG"}]})
    assert describe_file(path).fields == {"observation.image": {"bytes": sr.Field("bytes")}}


@pytest.mark.parametrize(
    "line",
    [
        {"type": "SampleBatch", **BATCH},
        {"type": "SampleBatch", **BATCH, "infos": [{}, {}, {}], "eps_id": [5, 5, 6], "unroll_id": [0, 0, 0]},
        {"type": "MultiAgentBatch", "count": 3, "policy_batches": {"default_policy": BATCH}},
        BATCH,
    ],
)
def test_rllib_s_batches(line, manager, tmp_path):
    assert imported(manager, json_records(tmp_path / "output.json", [line] * 2)) == BATCH_STEPS * 2


def test_a_time_limit_in_rllib_s_infos(manager, tmp_path):
    lines = [BATCH | {"infos": [{}, {}, {}]}, BATCH | {"infos": [{}, {"TimeLimit.truncated": True}, {}]}]
    endings = [step[-1] for step in imported(manager, json_records(tmp_path / "output.json", lines))]
    assert endings == ["", "T", "T", "", "cut", "T"]


def test_lists_alone_make_no_batch(tmp_path):
    assert describe_file(json_records(tmp_path / "agents.json", [BATCH] * 2)).fields["obs"] == sr.Field("int64", 3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"obs": base64.b64encode(lz4.frame.compress(pickle.dumps([0]))).decode()}, "pickled.*output_compress"),
        ({"dones": True}, 'line 2: "dones" is one value'),
        ({"rewards": [1, "x", 1]}, "line 2, entry 1"),
        ({"rewards": [1]}, '"rewards" has 1'),
        ({"type": "MultiAgentBatch", "policy_batches": {"a": BATCH, "b": BATCH}}, 'the policies "a", "b"'),
    ],
)
def test_a_bad_batch(change, words, manager, tmp_path):
    line = {"type": "SampleBatch", **BATCH}
    with pytest.raises(sr.InvalidInput, match=words):
        imported(manager, json_records(tmp_path / "output.json", [line, line | change]))


def test_json_as_people_save_it(manager, tmp_path):
    lines = '# run 3\r\n{"x": 9007199254740993, "o": {"y": 1}}\r\n\r\n// next\r\n{"o": {"y": 0.1}, "x": 2}'
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        buffer = into_its_own(manager, saved(tmp_path, lines.encode(encoding)))
        assert buffer.fields == {"x": sr.Field("int64"), "o": {"y": sr.Field("float32")}}
        assert lists_of(buffer)["x"] == [2**53 + 1, 2]
    import_file(buffer := manager.create("b", X, capacity=2), saved(tmp_path, '{"x": 9007199254740993}\n{"x": 2.0}'))
    assert lists_of(buffer)["x"] == [2**53 + 1, 2]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[\n{"x": 1}\n]', "line 1 is a JSON array"),
        (json.dumps({"x": 1}, indent=2), "line 1, column 2: .*one whole object on each line"),
        ("{'x': 1}", "double quotes"),
        ('{"x": 1, "x": 2}', '"x" twice'),
        ('{"x": 1}\n{"x": 2, "y": 3}', 'line 1: "y" is missing'),
        ('{"x": 1e999}', "infinite"),
        (b"\0\0\0 ftypisom", "video"),
    ],
)
def test_bad_json(content, words, tmp_path):
    with pytest.raises(sr.InvalidInput, match=words):
        describe_file(saved(tmp_path, content))


def test_settings_in_json_above_a_table_are_a_title(tmp_path):
    assert describe_file(saved(tmp_path, '{"env": "CartPole"}\nx\ty\n1\t2\n')).steps == 1


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("shape", [(8,), (2, 2, 9)])
def test_arrays_that_numpy_wrapped(shape, delimiter, manager, tmp_path):
    states = np.random.default_rng(0).normal(size=(4, *shape)).astype("float32")
    with open(tmp_path / "log.csv", "w", newline="") as file:
        out = csv.writer(file, delimiter=delimiter)
        out.writerow(["state", "action", "reward", "done", "next\nstate"])
        out.writerows([states[t], 1, 0.5, t == 2, states[t + 1]] for t in range(3))
    steps = imported(manager, tmp_path / "log.csv", shape)
    np.testing.assert_allclose([step[0] for step in steps] + [steps[-1][3]], states, atol=1e-6)


@pytest.mark.parametrize("delimiter", ",\t")
def test_notes_in_quotes_stay_in_their_cell(delimiter, manager, tmp_path):
    with open(tmp_path / "log.csv", "w", newline="") as file:
        notes = ["fine", 'a "b",\n\n# c\n7,d', "sad :(", "a\tb"]
        csv.writer(file, delimiter=delimiter).writerows(
            [("x", "note", "y"), *zip(range(4), notes, range(4), strict=True)]
        )
    assert lists_of(into_its_own(manager, tmp_path / "log.csv", columns={"note": None}))["y"] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "content", ['x\ty\tnote\n0\t0\t"\n1\t1\t"\n2\t2\tok\n', '"Run 3\nx\ty\tnote\n0\t0\ta\n1\t1\ta\n2\t2\ta']
)
def test_a_stray_quote_swallows_no_row(content, manager, tmp_path):
    assert lists_of(into_its_own(manager, saved(tmp_path, content), columns={"note": None}))["x"] == [0, 1, 2]


@pytest.mark.parametrize("container", SAVERS)
@pytest.mark.parametrize(("form", "first"), [("{}_{}", 0), ("{}[{}]", 0), ("{}.{}", 1), ("{}{}", 0)])
def test_a_column_for_each_component(form, first, container, manager, tmp_path):
    states = np.arange(36).reshape(3, 12) + np.arange(12) % 2 / 2
    columns = {"action": [0, 1], "reward": [1, 1], "done": [0, 1]}
    for name, values in (("obs", states[:2]), ("next_obs", states[1:])):
        columns |= {form.format(name, place + first): values[:, place] for place in reversed(range(12))}
    path = SAVERS[container](tmp_path / "log", columns)
    expected = [(states[t].tolist(), t, 1, states[t + 1].tolist(), "T" * t) for t in range(2)]
    assert imported(manager, path, 12) == steps_in(into_its_own(manager, path, episodic=True)) == expected
    with pytest.raises(sr.InvalidInput, match=r"12 columns for.*has 11 numbers"):
        imported(manager, path, 11)


def test_components_are_mapped_and_follow(manager, tmp_path):
    columns = {"s_0": [0, 2, 4], "s_1": [1, 3, 5], "action": [0] * 3, "reward": [1] * 3, "episode": [0] * 3}
    expected = [([0, 1], 0, 1, [2, 3], ""), ([2, 3], 0, 1, [4, 5], "cut")]
    path = text(tmp_path / "log.csv", columns)
    assert imported(manager, path, 2, columns={"s": "obs"}) == expected
    assert steps_in(into_its_own(manager, path, episodic=True, columns={"s_0": "obs_0", "s_1": "obs_1"})) == expected
    with pytest.raises(sr.InvalidInput, match="numbered from 0 to 2"):
        imported(manager, path, 2, columns={"s_0": "obs_0", "s_1": "obs_2"})
    with pytest.raises(sr.InvalidInput, match="line 4, column 2"):
        imported(manager, text(path, columns | {"s_1": [1, 3, "x"]}), 2, columns={"s": "obs"})


@pytest.mark.parametrize("note", ["2024-01-01 12:00", "1; 2", "a | b c"])
def test_the_header_tells_the_separator(note, manager, tmp_path):
    columns = {"note": [note] * 2, "obs_0": [1, 3], "obs_1": [2, 4], "action": [0, 1], "reward": [5, 6], "done": [0, 1]}
    steps = imported(manager, text(tmp_path / "log.csv", columns), 2, columns={"note": None})
    assert steps == [([1, 2], 0, 5, [3, 4], ""), ([3, 4], 1, 6, [3, 4], "T")]


def test_numbered_arrays_are_no_components(tmp_path):
    columns = {name: np.ones((1, 3)) for name in ("obs_0", "obs_1", "next_obs_0", "next_obs_1")}
    path = npz(tmp_path / "agents.npz", columns | {"action_0": [1], "action_1": [2], "done": [1]})
    fields = describe_file(path, episodic=True).fields
    assert (fields["obs_1"], fields["action"]) == (sr.Field("float64", 3, next=True), sr.Field("int64", 2))


def test_the_files_of_a_folder(manager, tmp_path, caplog):
    text(tmp_path / "a.csv", {"x": [1], "y": [2]})
    text(tmp_path / "b.csv", {"y": [4.5], "x": [3]})
    saved(tmp_path, "notes", "README.txt")
    saved(tmp_path, '{"env": "CartPole"}', "metadata.json")
    saved(tmp_path, b"\0", "._a.csv")
    rows = lists_of(into_its_own(manager, tmp_path))
    assert (rows["x"], rows["y"]) == ([1, 3], [2, 4.5])
    assert "README.txt" in caplog.text
    text(tmp_path / "c.csv", {"x": [5], "y": [6], "z": [7]})
    with pytest.raises(sr.InvalidInput, match=r'a\.csv has no columns "z"'):
        describe_file(tmp_path)
    assert describe_file(tmp_path, columns={"z": None}).steps == 3
    npz(tmp_path / "d.npz", {"x": [1], "y": [2]})
    for path, words in (
        (tmp_path, "Choose with a pattern"),
        (tmp_path / "?.*", "another kind"),
        (tmp_path / "*.h5", "none matches"),
    ):
        with pytest.raises(sr.ReplayError, match=words):
            describe_file(path)


def test_a_name_with_brackets_is_no_pattern(tmp_path):
    (folder := tmp_path / "run[1]").mkdir()
    assert describe_file(npz(folder / "a[1].npz", ROWS)).steps == describe_file(folder).steps == 3


def test_a_file_of_a_folder_that_changes_meanwhile(flat, tmp_path, monkeypatch):
    check = StepReader.check

    def check_then_rewrite(*arguments, **options):
        needs = check(*arguments, **options)
        text(tmp_path / "b.csv", ROWS | {"done": "bad"})
        return needs

    for name in "ab":
        text(tmp_path / f"{name}.csv", ROWS)
    monkeypatch.setattr(StepReader, "check", check_then_rewrite)
    with pytest.raises(sr.InvalidInput, match="changed while"):
        import_file(flat, tmp_path)
    assert len(flat) == 0


@pytest.mark.slow
@pytest.mark.parametrize("container", SAVERS)
def test_ten_times_the_file_takes_the_same_memory(container, manager, tmp_path, monkeypatch):
    monkeypatch.setattr("shm_replay.datasets.table.CHUNK_BYTES", 1 << 17)
    peaks = []
    for rows in (10, 600, 6000):  # the first loads the modules
        steps = np.arange(rows)
        columns = {"obs": np.ones((rows, 50)), "action": steps, "reward": steps, "done": steps % 10 == 9}
        path, buffer = SAVERS[container](tmp_path / "steps", columns), usual_buffer(manager, 50, 2 * rows)
        tracemalloc.start()
        try:
            assert import_file(buffer, path) == rows
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


def test_a_whole_tianshou_buffer_is_refused_since_some_of_its_rows_are_no_steps(tmp_path):
    import h5py

    with h5py.File(tmp_path / "ring.hdf5", "w") as file:
        file.attrs.update(maxsize=3, _size=2)
        file["_meta/obs"], file["_meta/act"] = [1.0, 2.0, 0.0], [1, 1, 0]
    with pytest.raises(sr.InvalidInput, match=r"unfilled rows.*sample_indices"):
        describe_file(tmp_path / "ring.hdf5")
