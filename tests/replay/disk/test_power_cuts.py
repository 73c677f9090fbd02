"""Pages reach a disk in any order. So these open copies of a folder in which each page has an age of its own."""

import os

import numpy as np
import pytest

import shm_replay as sr
from tests import selfchecking
from tests.backings import PAGE, after_a_power_cut, files_in, write_files
from tests.effort import cases
from tests.replay.disk.kinds import KINDS, contents, edit
from tests.rows import STEP, X, play

CUTS = int(os.environ.get("SHM_REPLAY_CUTS", cases(4)))


def stored(buffer):
    rows = sr.Inspector(buffer).rows(fields=["number", "note"])
    parts = rows["number"], rows.info["priority"], rows["note"][:, 0]
    return dict(zip(rows.ids.tolist(), zip(*(part.tolist() for part in parts), strict=True), strict=True))


class History:
    """A buffer that is flushed and then goes on."""

    def __init__(self, buffer, kind, rng, first):
        self.kind, self.rng, self.number, self.ids = kind, rng, first, []
        self.writers = [buffer.writer(), buffer.writer()]
        self.reader = buffer.reader(consumer=next(iter(buffer.consumers), None))
        self.write(rng.choice([20, 150]))
        edit(self.reader, rng, 1)
        self.removed = self.reader.ids()[-7:-5]
        buffer.remove(self.removed)
        buffer.flush()
        flushed, self.moments, edited = stored(buffer), [files_in(buffer.folder)], set()
        for version in range(2, 7):
            self.write(rng.choice([1, 5, 12, 12, 60]))
            edited |= set(edit(self.reader, rng, version).tolist())
            self.moments.append(files_in(buffer.folder))
        self.owed = {row_id: flushed[row_id] for row_id in flushed.keys() & stored(buffer).keys()}
        self.unedited = self.owed.keys() - edited

    def write(self, count):
        for _ in range(count):
            self.number += 1
            for index, writer in enumerate(self.writers):
                self.ids += self.kind.write(writer, [index * selfchecking.WRITER_SPAN + self.number]).tolist()


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_no_row_is_torn_and_what_was_flushed_is_there(kind, tmp_path, caplog):
    for seed in range(CUTS):
        rng = np.random.default_rng(seed)
        with sr.Manager() as manager:
            buffer = kind.create(manager, tmp_path / str(seed))
            for cut in range(2):  # the second strikes what was recovered from the first
                history = History(buffer, kind, rng, 1000 * cut)
                manager.remove(buffer)
                folder = write_files(tmp_path / f"{seed}.{cut}", after_a_power_cut(rng, history.moments))
                seen = contents(folder)
                buffer = manager.open("b", folder)
                kind.check(buffer)
                found = stored(buffer)
                assert contents(buffer) == seen
                assert len(buffer) == len(found)
                assert all(found[row_id][0] == number for row_id, (number, _, _) in history.owed.items())
                assert all(found[row_id] == history.owed[row_id] for row_id in history.unedited)
                assert found.keys().isdisjoint(history.removed.tolist())
                with buffer.writer() as writer:
                    ids = kind.write(writer, np.arange(500, 505) + 1000 * cut)
                assert set(ids.tolist()).isdisjoint(set(history.ids) - {-1})
            with buffer.writer() as writer:
                kind.write(writer, np.arange(5000, 5300))
            kind.check(buffer)
    assert "had not reached the disk" in caplog.text


def test_another_boot_is_verified(tmp_path, monkeypatch):
    """The same files, whose newest values the disk never got."""
    kind = KINDS["large rows"]
    with sr.Manager() as manager:
        buffer = kind.create(manager, tmp_path)
        kind.write(buffer.writer(), np.arange(5))
        buffer.flush()
        values = (tmp_path / "values").read_bytes()
        kind.write(buffer.writer(), np.arange(5, 8))
        state = (tmp_path / "state").read_bytes()
    for name, data in (("values", values), ("state", state)):
        with open(tmp_path / name, "r+b") as file:
            file.write(data)
    monkeypatch.setattr("shm_replay.shm.state_header._boot", lambda: "another")
    with sr.Manager() as manager:
        assert sr.Inspector(manager.open("b", tmp_path)).rows()["number"].tolist() == [0, 1, 2, 3, 4]


def test_a_reservoir_whose_state_is_older_than_its_rows_fills_its_free_slots_first(manager, tmp_path):
    buffer = manager.create("b", X, capacity=100, eviction="reservoir", folder=tmp_path / "b")
    buffer.remove(buffer.writer().extend(x=range(10))[:1])
    state = files_in(tmp_path / "b")["state"]
    buffer.writer().extend(x=range(10, 50))
    buffer = manager.open("cut", write_files(tmp_path / "cut", files_in(tmp_path / "b") | {"state": state}))
    buffer.writer().extend(x=range(50, 80))
    assert sr.Inspector(buffer).rows()["x"].tolist() == list(range(1, 80))


def test_an_episode_is_cut_whichever_of_its_last_two_rows_the_disk_got(manager, tmp_path):
    for steps in range(44, 50):  # for one of these, a page ends between the two
        folder = tmp_path / str(steps)
        buffer = manager.create("b", STEP, capacity=60, episodic=True, folder=folder)
        play(writer := buffer.writer(), range(steps + 1), end=None)
        before = files_in(folder)
        manager.remove("b")
        writer.close()
        manager.open("b", folder)
        after = files_in(folder)
        manager.remove("b")
        for index, (one, other) in enumerate([(before, after), (after, before)]):
            mixed = after | {"rows": one["rows"][:PAGE] + other["rows"][PAGE:]}
            buffer = manager.open("b", write_files(tmp_path / f"{steps}.{index}", mixed))
            assert buffer.reader(sr.Episodes(include_cut=True)).take(1, timeout=0)["mask"].sum() == steps - 1
            manager.remove("b")
