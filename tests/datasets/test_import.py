import os
import threading
import tracemalloc

import numpy as np
import pytest

import shm_replay as sr
from shm_replay._core import native
from shm_replay.datasets import describe_file, export_file, import_file
from shm_replay.datasets.step_reader import StepReader
from tests.datasets.files import CLEAN, EPISODIC, FLAT, ROWS, buffer_for, lists_of, saved
from tests.rows import X

GAP = CLEAN.replace("True", "False")


def npz(folder, **arrays):
    np.savez(folder / "steps.npz", **arrays)
    return folder / "steps.npz"


def test_done_terminates_and_the_unfinished_episode_is_cut(episodic, tmp_path):
    import_file(episodic, saved(tmp_path, CLEAN))
    rows = lists_of(episodic)
    assert (rows["terminated"], rows["truncated"]) == ([False, True, False], [False, False, True])
    assert rows["next_obs"] == ROWS["next_obs"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_gaps(is_chunked, episodic, tmp_path, request):
    if is_chunked:
        request.getfixturevalue("tiny_chunks")
    path = saved(tmp_path, GAP)
    with pytest.raises(sr.InvalidInput, match=r'line 3, column 1: "obs" differs.*on_gap'):
        import_file(episodic, path)
    assert len(episodic) == 0
    import_file(episodic, path, on_gap="cut")
    assert lists_of(episodic)["truncated"] == [False, True, True]
    found = describe_file(path, episodic=True)
    assert (found.steps, found.capacity, found.fields["obs"]) == (3, 5, EPISODIC["obs"])


def test_a_file_that_does_not_fit(manager, tmp_path):
    buffer = manager.create("b", EPISODIC, capacity=4, episodic=True, priority=sr.Prioritized())
    with pytest.raises(sr.InvalidInput, match=r"needs 5 rows.*is 4.*keep_last"):
        import_file(buffer, saved(tmp_path, CLEAN))
    assert len(buffer) == 0
    assert import_file(buffer, saved(tmp_path, CLEAN), keep_last=True) == 3
    assert lists_of(buffer)["obs"] == ROWS["obs"][1:]


def test_the_compressed_size_is_known_beforehand(manager, tmp_path):
    frames = np.random.default_rng(0).integers(0, 4, (21, 500), np.uint8)
    path = npz(tmp_path, obs=frames[:-1], next_obs=frames[1:], done=np.arange(20) % 5 == 4)
    fields = {"obs": sr.Field("uint8", 500, next=True, compress="lz4")}
    small = manager.create("small", fields, capacity=99, episodic=True, compressed_bytes=3000)
    with pytest.raises(sr.InvalidInput, match="compressed bytes") as refusal:
        import_file(small, path)
    needed = int(str(refusal.value).split("needs ")[1].split()[0].replace(",", ""))
    exact = manager.create("exact", fields, capacity=99, episodic=True, compressed_bytes=needed)
    short = manager.create("short", fields, capacity=99, episodic=True, compressed_bytes=needed - native.CHUNK_BYTES)
    import_file(exact, path)
    import_file(short, path, keep_last=True)
    assert (len(small), len(short), len(exact)) == (0, 19, 20)


def test_a_uniform_buffer_drops_no_priority_silently(manager, tmp_path):
    buffer = manager.create("b", FLAT, capacity=9)
    with pytest.raises(sr.InvalidInput, match=r"line 1, column 6.*uniform"):
        import_file(buffer, saved(tmp_path, CLEAN))
    assert import_file(buffer, saved(tmp_path, CLEAN), columns={"weight": None}) == 3


def test_d4rl_names(manager, episodic, tmp_path):
    names = {"observations": "obs", "actions": "action", "rewards": "reward", "next_observations": "next_obs"}
    arrays = {name: ROWS[ours] for name, ours in names.items()}
    path = npz(tmp_path, **arrays, terminals=ROWS["done"], timeouts=[0.0, 0.0, 1.0])
    import_file(episodic, path)
    assert lists_of(episodic)["terminated"] == ROWS["done"]
    made = buffer_for(manager, describe_file(path))
    import_file(made, path)
    assert made.episodic
    assert lists_of(made)["next_observations"] == ROWS["next_obs"]


def test_compressed_fortran_and_big_endian_arrays(flat, tmp_path, tiny_chunks):
    arrays = {**ROWS, "obs": np.asfortranarray(ROWS["obs"], ">f8"), "reward": np.reshape(ROWS["reward"], (3, 1))}
    np.savez_compressed(tmp_path / "steps.npz", **arrays)
    import_file(flat, tmp_path / "steps.npz")
    assert lists_of(flat) == ROWS


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"done": [0, 1, 2]}, 'row 2 of array "done".*holds 0 to 1'),
        ({"priority": [1, -1, 1]}, 'row 1 of array "priority".*negative'),
        ({"obs": np.zeros((3, 3))}, r"has shape \(2,\), but the file has \(3,\)"),
        ({"obs": np.zeros((4, 2))}, '"obs" has 4, "action" has 3'),
        ({"reward": 1.0}, "leading axis"),
        ({"reward": ["a", "b", "c"]}, "numbers"),
        ({"infos": [1, 2, 3]}, "no such field"),
        ({"reward": None}, 'no column for "reward"'),
    ],
)
def test_bad_arrays(change, words, flat, tmp_path):
    arrays = {name: array for name, array in (ROWS | change).items() if array is not None}
    with pytest.raises(sr.InvalidInput, match=words):
        import_file(flat, npz(tmp_path, **arrays))
    assert len(flat) == 0


class Witness:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(flat, tmp_path):
    path = npz(tmp_path, **ROWS, infos=np.array([Witness(tmp_path / "ran")] * 3))
    with pytest.raises(sr.InvalidInput, match="pickled"):
        describe_file(path)
    assert import_file(flat, path, columns={"infos": None}) == 3
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_gives_an_error_and_imports_nothing(save, manager, tmp_path):
    save(tmp_path / "steps.npz", x=np.arange(20))
    whole = (tmp_path / "steps.npz").read_bytes()
    buffer = manager.create("b", X, capacity=100_000)
    for at in range(len(whole)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x4C]) + whole[at + 1 :]):
            before = len(buffer)
            try:
                import_file(buffer, saved(tmp_path, content))
            except sr.ReplayError:
                assert len(buffer) == before
    assert lists_of(buffer)["x"] == list(range(20)) * (len(buffer) // 20)


def test_mistaken_arguments(flat, tmp_path):
    path = saved(tmp_path, CLEAN)
    flat.save(tmp_path / "checkpoint.npz")
    for call, words in [
        (lambda: import_file(flat, tmp_path / "checkpoint.npz"), r"is a checkpoint.*manager\.load"),
        (lambda: import_file(path, flat), "a Buffer and then a path"),
        (lambda: import_file(flat, tmp_path), "folder"),
        (lambda: import_file(flat, tmp_path / "none"), "no file"),
        (lambda: import_file(flat, path, columns="obs,action"), "list of names"),
        (lambda: import_file(flat, path, columns={"wieght": None}), 'Did you mean "weight"'),
        (lambda: import_file(flat, npz(tmp_path, **ROWS), columns=["obs"]), "no order"),
    ]:
        with pytest.raises(sr.ReplayError, match=words):
            call()


def test_a_file_that_grows_meanwhile(flat, tmp_path, monkeypatch):
    path, check = saved(tmp_path, CLEAN), StepReader.check

    def check_then_append(*arguments, **options):
        needs = check(*arguments, **options)
        with path.open("a") as file:
            file.write("half a li")
        return needs

    monkeypatch.setattr(StepReader, "check", check_then_append)
    with pytest.raises(sr.InvalidInput, match="changed while"):
        import_file(flat, path)
    assert len(flat) == 0


def test_a_pipe(flat):
    out, into = os.pipe()
    os.write(into, CLEAN.encode())
    os.close(into)
    assert import_file(flat, f"/dev/fd/{out}") == 3
    os.close(out)


def test_a_rate_limit_paces_the_import(manager, tmp_path):
    path = npz(tmp_path, x=np.arange(100))
    limit = sr.RateLimit(samples_per_insert=1, tolerance=10)
    alone = manager.create("alone", X, capacity=100, rate_limit=limit)
    with pytest.raises(sr.Timeout) as waited:
        import_file(alone, path, timeout=0)
    assert f"the first {len(alone)} were added" in str(waited.value)

    buffer = manager.create("b", X, capacity=100, rate_limit=limit)
    importer = threading.Thread(target=import_file, args=(buffer, path), kwargs={"timeout": 30})
    importer.start()
    reader = buffer.reader()
    for _ in range(95):
        reader.sample(1, timeout=30)
    importer.join()
    assert lists_of(buffer)["x"] == list(range(100))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows", "limit"), [("big.npz", 24_000, 30e6), ("big.tsv", 60, 4e6)])
def test_memory_does_not_grow_with_the_file(name, rows, limit, manager, tmp_path, monkeypatch):
    monkeypatch.setattr("shm_replay.datasets.table.CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr("shm_replay.datasets.exporting.CHUNK_BYTES", 1 << 18)
    source, copy = (manager.create(each, {"x": sr.Field("int16", 1000)}, capacity=rows) for each in "ab")
    source.writer().extend(x=np.full((rows, 1000), 1234, np.int16))
    tracemalloc.start()
    try:
        export_file(source, tmp_path / name)
        assert import_file(copy, tmp_path / name) == rows
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
