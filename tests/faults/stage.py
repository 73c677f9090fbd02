"""A buffer with a surviving writer, reader and inspector, and the promises that must hold on it."""

from dataclasses import dataclass

import numpy as np

import shm_replay as sr
from shm_replay.debug.structure import check_structure
from tests import selfchecking
from tests.processes import PATIENCE
from tests.rows import EXACT, assert_frequencies

CAPACITY = 600  # enough for two levels of dirty bits and three of the tree
RAISED = 40  # the priority that victims write, far above any that a new row has
NOTE_WIDTH = 6
VICTIM = selfchecking.WRITER_SPAN  # victims number their rows from here


@dataclass(frozen=True)
class Kind:
    episodic: bool = False
    has_next: bool = False
    compressed: bool = False
    on_disk: bool = False

    @property
    def width(self):
        return 256 if self.compressed else 40 if self.on_disk else 3  # two chunks, or too large to stay in the row

    def create(self, manager):
        return manager.create(
            "b",
            selfchecking.fields(self.width, episodic=self.has_next, compress="lz4" if self.compressed else None),
            capacity=CAPACITY,
            priority=EXACT,
            episodic=self.episodic,
            annotations={"note": sr.Field("int64", NOTE_WIDTH)},
            compressed_bytes=128 * CAPACITY if self.compressed else None,  # so chunks run out before slots do
        )

    def rows(self, numbers):
        rows = selfchecking.rows(numbers, self.width, episodic=self.episodic)
        if not self.has_next:
            rows.pop("next_obs", None)
        return rows

    def write(self, writer, numbers):
        """Stores these rows, and returns the report of it."""
        numbers = np.asarray(numbers)
        ids = writer.extend(self.rows(numbers), priority=selfchecking.priority_of(numbers))
        return "added", ids.reshape(-1), numbers.reshape(-1)


def notes_for(numbers, version):
    return np.repeat(2 * numbers[:, None] + version, NOTE_WIDTH, axis=1)


def assert_whole(batch):
    if not batch.size:
        return
    numbers, priorities = batch["number"], batch.info["priority"]
    assert selfchecking.count_torn(batch) == 0
    assert ((priorities == selfchecking.priority_of(numbers)) | (priorities == RAISED)).all()
    notes = batch["note"]
    assert (notes == notes_for(numbers, notes[:, :1] % 2))[batch["has_note"]].all()


class Stage:
    """Its handles are open before any fault, since opening one clears up after the dead."""

    def __init__(self, manager, kind, rows):
        self.kind, self.buffer = kind, kind.create(manager)
        self.writer, self.reader = self.buffer.writer(), self.buffer.reader(seed=0)
        self.view = sr.Inspector(self.buffer.address)
        self._next_number = 0
        self._added, self._raised, self._noted = {}, set(), {}
        self._untouchable, self._doomed, self._removed = set(), set(), set()
        self.write(rows - 100)
        self.reader.sample(1, timeout=PATIENCE)
        self.write(100)  # these are not in the tree yet

    def hear(self, reports):
        """Takes note of calls that have returned."""
        for what, ids, values in reports:
            if what == "added":
                self._added.update(zip(ids.tolist(), values.tolist(), strict=True))
            elif what == "raised":
                self._raised.update(ids.tolist())
            elif what in ("doomed", "removed"):  # before a call of remove, and after
                (self._doomed if what == "doomed" else self._removed).update(ids.tolist())
            else:
                self._noted.update(dict.fromkeys(ids.tolist(), values))

    def next_numbers(self, count):
        self._next_number += count
        return np.arange(self._next_number - count, self._next_number)

    def write(self, count):
        report = self.kind.write(self.writer, self.next_numbers(count))
        self.hear([report])
        return report

    def lap(self, children):
        """Overwrites the whole ring from another process, whose end is awaited for a bounded time only."""
        report = children.start(lambda _: self._lap_in_child()).result()
        self.hear([report])
        self._untouchable.update(report[1].tolist())

    def _lap_in_child(self):
        with self.buffer.writer() as writer:
            return self.kind.write(writer, 9 * selfchecking.WRITER_SPAN + np.arange(CAPACITY + 50))

    def check_rows(self):
        """Nothing is torn, what was removed stays away, and what was written back stays, on its own row."""
        assert not [finding for finding in check_structure(self.view._viewed) if finding["level"] == "damage"]
        rows = self.view.rows()
        assert_whole(rows)
        assert self._removed.isdisjoint(rows.ids.tolist())
        raised, noted = rows.info["priority"] == RAISED, rows["has_note"]
        assert raised[np.isin(rows.ids, list(self._raised))].all()
        assert not (raised | noted)[np.isin(rows.ids, list(self._untouchable))].any()
        for at in np.flatnonzero(np.isin(rows.ids, list(self._noted))):
            assert noted[at]
            assert rows["note"][at, 0] % 2 >= self._noted[rows.ids[at]]

    def check_len(self):
        assert len(self.buffer) == self.view.rows(fields="number").size

    def check_kept(self):
        """Every row whose add returned is there, unless its slot's turn has come again."""
        newest = self.write(1)[1][0]
        added, span = list(self._added.items()), CAPACITY - 1  # less one, for a tail after the newest
        if self.kind.compressed:  # chunks are reused in the order of writing, which after a stop is not that of ids
            added, span = added[-CAPACITY // 4 :], CAPACITY // 4
        due = {row_id: number for row_id, number in added if row_id > newest - span and row_id not in self._doomed}
        assert self.view.rows(ids=list(due), fields=["number"])["number"].tolist() == list(due.values())

    def _draw(self, count):
        with self.buffer.reader(seed=1, fields="number") as reader:
            return reader.sample(count, beta=1, timeout=PATIENCE)

    def check_draws(self):
        drawn = self._draw(20_000)
        with self.buffer.reader(fields="number") as reader:
            rows = reader.read(reader.ids())
        priorities = rows.info["priority"]
        assert np.isin(drawn.ids, rows.ids).all()
        at = np.searchsorted(rows.ids, drawn.ids)
        assert_frequencies(at, priorities)
        np.testing.assert_allclose(drawn.weights * priorities[at], 1, rtol=1e-5)
        # One wrong sum is too little for frequencies to show. But setting every priority to what it is recomputes
        # every node, after which the same seed must draw the same rows.
        assert self.reader.update_priorities(rows.ids, priorities, timeout=PATIENCE) == rows.size
        assert (self._draw(20_000).ids == drawn.ids).all()

    def check_episodes(self, *, lapped):
        """Each episode of a victim has ended, at the last step whose next observation is stored."""
        steps, rows = self.view.rows(fields="number"), self.view.rows()
        theirs = np.isin(rows["number"] // VICTIM, (1, 2))
        episodes, ended = rows.info["episode"][theirs], (rows["terminated"] | rows["truncated"])[theirs]
        for episode in set(episodes):
            assert np.flatnonzero(ended[episodes == episode]).tolist() == [(episodes == episode).sum() - 1]
        if not self.kind.has_next:
            return
        with self.buffer.reader(selfchecking.WINDOW) as reader:
            windows = reader.read(steps.ids)
        assert selfchecking.count_torn_windows(windows) == 0
        if not lapped:
            assert np.isin(rows.ids[theirs], windows.ids).all()
            for stream in (1, 2):
                assert np.isin(steps.ids[steps["number"] // VICTIM == stream][:-1], rows.ids).all()

    def check_slots(self):
        """A lap passes over no slot or chunk, and leaves no older row."""
        _, ids, numbers = self.write(CAPACITY)
        tails = self.kind.has_next * (selfchecking.step_of(numbers[:-1])[1] == 0)
        assert (np.diff(ids) == 1 + tails).all()
        assert np.isin(self.view.rows(fields="number").ids, ids).all()

    def check_all(self, *, lapped=False):
        """For when every victim is dead or done."""
        self.check_rows()
        self.check_len()  # before anyone has cleared up
        assert_whole(self.reader.sample(64, timeout=PATIENCE))
        self.check_draws()
        self.check_len()
        if self.kind.episodic:
            self.check_episodes(lapped=lapped)
        self.check_rows()
        self.check_kept()
        self.check_slots()
        self.check_len()
        seats = self.buffer._store.ring.seats()
        assert np.count_nonzero(seats[:, 0]) == 2, "a dead handle keeps its seat"
