"""A folder is the same buffer, and is there again after a close or a kill."""

import itertools
import mmap
import os
import pickle
import shutil
import stat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shm_replay as sr
from shm_replay.datasets import export_file
from shm_replay.replay.disk.remains import Remains
from tests import selfchecking
from tests.backings import DiskManager, files_in, plain, unchanged
from tests.effort import cases
from tests.processes import PATIENCE
from tests.replay.disk.kinds import KINDS, contents, edit
from tests.replay.test_model import windows
from tests.rows import X, assert_frequencies

each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def live(buffer, kind, first, count):
    """Two writers' rows, edits, removals and takes. One writer stays open."""
    rng, consumer = np.random.default_rng(first), next(iter(buffer.consumers), None)
    writers = [buffer.writer(), buffer.writer()]
    for start in range(first, first + count, 10):
        for index, writer in enumerate(writers):
            kind.write(writer, index * selfchecking.WRITER_SPAN + np.arange(start, start + 10))
    with buffer.reader(seed=0, consumer=consumer) as reader:
        edit(reader, rng, 1)
        if "eviction" not in kind.settings:
            reader.take(5, timeout=0)
        buffer.remove(reader.sample(3).ids)
    writers[0].close()
    return writers[1]


@pytest.fixture
def verifications(monkeypatch):
    """Whether each opening so far had to read the values."""
    found, survey = [], Remains.survey
    monkeypatch.setattr(Remains, "survey", lambda *args: found.append((made := survey(*args)).is_verified) or made)
    return found


@each_kind
@pytest.mark.parametrize("count", [30, 300])
def test_it_opens_as_it_was_closed_time_after_time(kind, count, tmp_path, verifications):
    expected, highest = None, 0
    for turn in range(3):
        with sr.Manager() as manager:
            buffer = manager.open("b", tmp_path / "b") if turn else kind.create(manager, tmp_path / "b")
            assert not turn or (contents(buffer), buffer.full) == expected
            live(buffer, kind, 1000 * turn, count).close()
            kind.check(buffer)
            expected = contents(buffer), buffer.full
            assert max(expected[0]["ids"]) > highest
            highest = max(expected[0]["ids"])
    with unchanged(tmp_path / "b"):
        assert contents(tmp_path / "b") == expected[0]
    assert verifications == [False] * 3


@each_kind
def test_after_a_kill_it_has_all_that_a_checkpoint_of_the_dead_run_has(kind, tmp_path, children, verifications):
    def doomed(line):
        buffer = kind.create(manager := sr.Manager(), tmp_path / "b")
        writer = live(buffer, kind, 0, 300)
        line.send((manager.name, len(buffer)))
        line.receive()
        return writer

    child = children.start(doomed)
    run, steps = child.receive()
    child.kill()
    sr.save_run(run, tmp_path / "dead.npz")
    shutil.copytree(tmp_path / "b", tmp_path / "copy")
    with sr.Manager(run) as manager:  # which removes the dead run, and not its folder
        expected = contents(manager.load("loaded", tmp_path / "dead.npz"))
        for folder in ("b", "copy"):
            with unchanged(tmp_path / folder):
                assert contents(tmp_path / folder) == expected
            buffer = manager.open(folder, tmp_path / folder)
            assert (len(buffer), contents(buffer)) == (steps, expected)
            live(buffer, kind, 1000, 300)
            kind.check(buffer)
    assert verifications == [False, False, True, True]


def test_draws_follow_the_priorities_that_were_kept(tmp_path):
    with sr.Manager() as manager:
        buffer = manager.create("b", X, capacity=4, priority=sr.Prioritized(alpha=1, epsilon=0), folder=tmp_path)
        buffer.writer().extend(x=range(3), priority=[1, 4, 16])
    for alpha, shares in ((0.5, [1, 2, 4]), (None, [1, 4, 16])):  # an override is for one run
        with sr.Manager() as manager:
            overrides = {"priority": sr.Prioritized(alpha=alpha, epsilon=0)} if alpha else {}
            buffer = manager.open("other", tmp_path, **overrides)
            assert_frequencies(sr.attach(buffer.address).reader(seed=0).sample(5000)["x"], shares)
            if not alpha:
                assert buffer.reader().read([buffer.writer().add(x=3)]).info["priority"] == 16


def test_rows_that_were_held_can_be_taken_again_and_acknowledged_ones_cannot(tmp_path):
    with sr.Manager() as manager:
        buffer = manager.create("b", X, capacity=4, consumers=["a"], back_pressure="steps", folder=tmp_path)
        buffer.writer().extend(x=range(4))
        reader = buffer.reader(consumer="a", acknowledge=True)
        reader.acknowledge(reader.take(3).ids[:1])
    with sr.Manager() as manager:
        buffer = manager.open("b", tmp_path)
        writer = buffer.writer(timeout=0)
        writer.add(x=4)
        with pytest.raises(sr.Timeout):
            writer.add(x=5)
        assert buffer.reader(consumer="a").take(4, timeout=0)["x"].tolist() == [1, 2, 3, 4]


@settings(max_examples=cases(60))
@given(window=windows(), threads=st.sampled_from([1, 2]), width=st.sampled_from([40, 512, 3000]), packed=st.booleans())
def test_windows_of_large_values_are_those_of_shared_memory(window, threads, width, packed):
    fields = {
        "obs": sr.Field("int64", width, next=True, compress="lz4" if packed else None),
        "action": sr.Field("int64", 50, mutable=True),
        "reward": sr.Field("float32", 80),
    }
    rows = selfchecking.rows(np.arange(90), width, episodic=True)
    rows |= {"action": np.tile(rows.pop("number")[:, None], 50), "reward": np.tile(rows["reward"][:, None], 80)}
    batches = []
    for manager in (sr.Manager(), DiskManager()):
        with manager:
            buffer = manager.create("b", fields, capacity=64, episodic=True, priority=sr.Prioritized())
            ids = buffer.writer().extend(rows)
            reader = buffer.reader(window, seed=0, threads=threads)
            reader.annotate(ids[::3], action=-rows["action"][::3])
            batches.append(reader.sample(24, timeout=0))
    np.testing.assert_equal(*map(dict, batches))


@each_kind
def test_checkpoints_and_exports_go_both_ways(kind, manager, tmp_path):
    buffer = kind.create(manager, None)
    live(buffer, kind, 0, 300).close()
    buffer.save(tmp_path / "memory.npz")
    loaded = manager.load("loaded", tmp_path / "memory.npz", folder=tmp_path / "b")
    assert contents(loaded) == contents(buffer)
    kind.check(loaded)
    kind.check(manager.load("smaller", tmp_path / "memory.npz", folder=tmp_path / "smaller", capacity=50))
    manager.remove(loaded)
    sr.Inspector(tmp_path / "b").save(tmp_path / "disk.npz")
    assert contents(manager.load("back", tmp_path / "disk.npz")) == contents(buffer)
    for name, source in (("one", buffer), ("other", tmp_path / "b")):
        export_file(source, tmp_path / f"{name}.npz")
    one, other = np.load(tmp_path / "one.npz"), np.load(tmp_path / "other.npz")
    assert {name: one[name].tobytes() for name in one} == {name: other[name].tobytes() for name in other}


def test_other_processes_write_learn_and_flush(manager, tmp_path, children, monkeypatch):
    kind = KINDS["episodes"]
    monkeypatch.chdir(tmp_path)
    buffer = kind.create(manager, "deep/down")
    monkeypatch.chdir("/")

    def sampler(_, sent, index):
        buffer = pickle.loads(sent)
        with buffer.writer() as writer:
            for start in range(0, 2000, 10):
                kind.write(writer, index * selfchecking.WRITER_SPAN + np.arange(start, start + 10))
        buffer.flush()
        return buffer.folder

    samplers = [children.start(sampler, pickle.dumps(buffer), index) for index in range(2)]
    reader = buffer.reader(selfchecking.WINDOW)
    for _ in range(200):
        assert selfchecking.count_torn_windows(reader.sample(16, timeout=PATIENCE)) == 0
    assert [each.result() for each in samplers] == [tmp_path / "deep/down"] * 2
    assert f"in {buffer.folder}" in str(buffer)
    kind.check(buffer)


def test_learning_changes_nothing_in_the_file_of_values(manager, tmp_path):
    kind = KINDS["large rows"]
    buffer = kind.create(manager, tmp_path)
    kind.write(buffer.writer(), np.arange(200))
    before, values = files_in(tmp_path), (tmp_path / "values").stat()
    with buffer.reader() as reader:
        reader.sample(64), reader.take(8), edit(reader, np.random.default_rng(0), 1)
    assert [name for name, data in sorted(files_in(tmp_path).items()) if data != before[name]] == ["rows", "state"]
    assert (tmp_path / "values").stat().st_mtime_ns == values.st_mtime_ns
    with open("/proc/self/maps") as maps:
        assert {line.split()[1] for line in maps if line.endswith(f"{tmp_path}/values\n")} == {"r--s"}


def test_it_is_private_and_its_room_is_reserved_even_in_a_sparse_copy(manager, tmp_path):
    folder, umask = tmp_path / "b", os.umask(0)
    try:
        KINDS["large rows"].create(manager, folder)
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    manager.remove("b")
    size = (folder / "values").stat().st_size
    for length in (0, size):
        os.truncate(folder / "values", length)
    folder.chmod(0o755)
    manager.open("b", folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert all(path.stat().st_blocks * 512 >= path.stat().st_size for path in folder.iterdir())


def test_handles_and_inspectors_of_an_earlier_run_end_when_it_is_opened_again(manager, tmp_path):
    buffer = manager.create("b", X, capacity=4, folder=tmp_path)
    other, writer, of_run = sr.attach(buffer.address), buffer.writer(), sr.Inspector(tmp_path)
    writer.add(x=1)
    assert of_run.stats()["manager"] == "alive"
    manager.close()
    of_folder = sr.Inspector(tmp_path)
    assert plain(of_run.rows()) == plain(of_folder.rows())
    with sr.Manager() as later:
        later.open("b", tmp_path).writer().add(x=2)
        calls = [lambda: writer.add(x=3), other.writer, other.clear, other.flush, of_run.rows, of_folder.rows]
        for call in [*calls, lambda: of_folder.save(tmp_path.with_suffix(".npz"))]:
            with pytest.raises(sr.Closed):
                call()
        assert sr.Inspector(tmp_path).rows()["x"].tolist() == [1, 2]


def test_a_cleared_reservoir_goes_on_filling(tmp_path):
    numbers = itertools.count()
    for turn in range(4):
        with sr.Manager() as manager:
            create = {"capacity": 6, "eviction": "reservoir", "folder": tmp_path}
            buffer = manager.open("b", tmp_path) if turn else manager.create("b", X, **create)
            if not turn:
                buffer.writer().extend(x=np.full(50, -1))
                buffer.clear()
                continue
            buffer.writer().extend(x=[next(numbers), next(numbers)])
            assert sr.Inspector(buffer).rows()["x"].tolist() == list(range(2 * turn))


def test_in_memory_there_is_no_folder_and_nothing_to_flush(manager):
    buffer = manager.create("b", X, capacity=1)
    assert (buffer.folder, buffer.flush(), "folder" in sr.Inspector(buffer).stats()) == (None, None, False)


def test_a_backup_that_is_copied_over_the_files_gets_fresh_ids(tmp_path):
    with sr.Manager() as manager:
        manager.create("b", X, capacity=4, folder=tmp_path).writer().add(x=0)
    backup, ids = files_in(tmp_path), []
    for turn in range(6):  # after two openings, ext4 gives the state its first inode again
        for name, data in backup.items() if turn % 3 == 2 else ():
            (tmp_path / name).write_bytes(data)
        with sr.Manager() as manager:
            ids.append(manager.open("b", tmp_path).writer().add(x=1))
    assert len(set(ids)) == 6


def test_an_array_that_changes_while_it_is_added_leaves_a_row_that_agrees_with_its_checksum(
    manager, tmp_path, children
):
    frame = np.frombuffer(mmap.mmap(-1, 1 << 17), np.uint8)  # as a camera's is
    field = sr.Field("uint8", frame.shape)
    buffer = manager.create("b", {"x": field}, capacity=100, annotations={"y": field}, folder=tmp_path / "b")

    def camera(line):
        line.send()
        for brightness in itertools.cycle(range(256)):
            frame[:] = brightness

    children.start(camera).receive()
    with buffer.writer() as writer, buffer.reader() as reader:
        for _ in range(100):
            reader.annotate([writer.add(x=frame)], y=frame[None])
    manager.remove(buffer)
    assert (
        sr.Inspector(manager.open("b", shutil.copytree(tmp_path / "b", tmp_path / "copy"))).rows()["has_y"].sum() == 100
    )
