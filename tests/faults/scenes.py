"""What victims do to a buffer. A script that passes a new fault point is all that it takes to test that point."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests import selfchecking
from tests.faults.stage import CAPACITY, RAISED, VICTIM, Kind, assert_whole, notes_for
from tests.processes import PATIENCE

PLAIN = Kind()
EPISODES = Kind(episodic=True, has_next=True)
EPISODES_WITHOUT_NEXT = Kind(episodic=True)
COMPRESSED = Kind(compressed=True)
COMPRESSED_EPISODES = Kind(episodic=True, has_next=True, compressed=True)
EPISODES_ON_DISK = Kind(episodic=True, has_next=True, on_disk=True)


def write_rows(sr, address, kind):
    writer = sr.attach(address).writer()
    yield
    yield (report := kind.write(writer, [VICTIM + 1]))
    writer.update_priorities(report[1], [RAISED])
    yield "raised", report[1], None
    yield kind.write(writer, VICTIM + 2 + np.arange(270))  # more than one handful of tickets


def write_episodes(sr, address, kind):
    writer = sr.attach(address).writer()
    yield
    for number in range(1, 5):  # a whole episode, and the start of the next
        yield kind.write(writer, [VICTIM + number])
    writer.end_episode()
    yield kind.write(writer, VICTIM + np.arange(10, 12))
    writer.close()


def write_two_streams(sr, address, kind):
    writer = sr.attach(address).writer(streams=2)
    yield
    for number in range(3, 7):
        yield kind.write(writer, [[VICTIM + number, 2 * VICTIM + number]])


def learn(sr, address, kind):
    reader = sr.attach(address).reader(seed=0)
    rows = reader.read(reader.ids()[-200::40])
    yield
    assert_whole(reader.sample(8, timeout=PATIENCE))
    reader.update_priorities(rows.ids, np.full(rows.size, RAISED), timeout=PATIENCE)
    yield "raised", rows.ids, None
    for version in (0, 1):
        reader.annotate(rows.ids[:2], note=notes_for(rows["number"][:2], version), timeout=PATIENCE)
        yield "noted", rows.ids[:2], version


def remove_rows(sr, address, kind):
    buffer = sr.attach(address)
    ids = sr.Inspector(address).rows(fields="number").ids[-160::50]  # some are in the tree, and some not yet
    yield
    yield "doomed", ids, None
    for some in (ids[:1], ids[1:]):
        buffer.remove(some, timeout=PATIENCE)
        yield "removed", some, None


def remove_endings(sr, address, kind):
    """Their tails go too."""
    buffer, ids = sr.attach(address), sr.Inspector(address).rows(last=2, where={"terminated": True}).ids
    yield
    yield "doomed", ids, None
    buffer.remove(ids, where={"terminated": True}, timeout=PATIENCE)
    yield "removed", ids, None


def draw_windows(sr, address, kind):
    reader = sr.attach(address).reader(sr.Transitions(n_step=3, gamma=0.5, frame_stack=2), seed=0)
    yield
    assert selfchecking.count_torn_windows(reader.sample(4, timeout=PATIENCE)) == 0


def draw_in_vain(sr, address, kind):
    """No episode is long enough, so the reader hides one row after another."""
    reader = sr.attach(address).reader(sr.Sequences(max(selfchecking.EPISODE_LENGTHS) + 1, full=True), seed=0)
    yield
    with contextlib.suppress(sr.Timeout):
        reader.sample(4, timeout=0)


def inspect(sr, address, kind):
    view = sr.Inspector(address)
    yield
    assert_whole(view.tail(3))


def recover(sr, address, kind):
    buffer = sr.attach(address)
    yield
    assert_whole(buffer.reader(seed=0).sample(1, timeout=PATIENCE))


@dataclass(frozen=True)
class Scene:
    kind: Kind
    script: Callable
    rows: int = 2 * CAPACITY - 100  # stored beforehand; the victim's rows then cross the end of the ring
    earlier_death: tuple | None = None  # a script, and the place at which it is killed
    first_passes: int = 1

    @property
    def takes_the_lock(self):
        return self.script in (learn, remove_rows, remove_endings, draw_windows, draw_in_vain, recover)


def after(kind, script, point, nth):
    return Scene(kind, recover, earlier_death=(script, (point, nth)))


SCENES = {
    "rows": Scene(PLAIN, write_rows),
    "rows in empty slots": Scene(PLAIN, write_rows, rows=200),
    "compressed rows": Scene(COMPRESSED, write_rows),
    "episodes": Scene(EPISODES, write_episodes, first_passes=4),
    "episodes without next": Scene(EPISODES_WITHOUT_NEXT, write_episodes),
    "compressed episodes": Scene(COMPRESSED_EPISODES, write_episodes),
    "episodes on disk": Scene(EPISODES_ON_DISK, write_episodes),
    "compressed rows on disk": Scene(Kind(compressed=True, on_disk=True), write_rows),
    "learning on disk": Scene(Kind(on_disk=True), learn),
    "learning": Scene(PLAIN, learn, first_passes=2),
    "removal": Scene(PLAIN, remove_rows, first_passes=2),
    "removal of endings": Scene(COMPRESSED_EPISODES, remove_endings, first_passes=2),
    "removal after one that was not counted": Scene(PLAIN, remove_rows, earlier_death=(remove_rows, ("uncount", 2))),
    "windows": Scene(EPISODES, draw_windows),
    "sieving": Scene(EPISODES, draw_in_vain),
    "inspecting": Scene(EPISODES, inspect),
    "recovery of a half-copied row": after(PLAIN, write_rows, "copy", 8),
    "recovery of a counted row": Scene(PLAIN, recover, 200, (write_rows, ("count", 3))),
    "recovery of an unlinked step": after(EPISODES, write_two_streams, "publish", 6),
    "recovery of an unlinked tail": after(EPISODES, write_episodes, "publish", 6),
    "recovery of the lock": after(PLAIN, learn, "update", 2),
}
