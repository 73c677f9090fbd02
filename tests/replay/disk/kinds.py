"""Buffers that between them use every part of a folder, whose rows check themselves."""

from dataclasses import dataclass, field

import numpy as np

import shm_replay as sr
from tests import selfchecking
from tests.backings import plain
from tests.rows import EXACT

NOTE_WIDTH = 40


@dataclass(frozen=True)
class FolderKind:
    width: int = 100  # of int64 values, which lie apart from 33 on
    compress: str | None = None
    varies: bool = False
    has_next: bool = False
    settings: dict = field(default_factory=dict)

    @property
    def episodic(self):
        return self.has_next or self.settings.get("episodic", False)

    def create(self, manager, folder, capacity=200):
        fields = selfchecking.fields(self.width, episodic=self.has_next, compress=self.compress)
        fields |= selfchecking.VARYING if self.varies else {}
        fields["label"] = sr.Field("int64", NOTE_WIDTH, mutable=True)
        settings = {
            "priority": EXACT,
            "episodic": self.episodic,
            "annotations": {"note": sr.Field("int64", NOTE_WIDTH)},
        }
        return manager.create("b", fields, capacity=capacity, folder=folder, **settings | self.settings)

    def write(self, writer, numbers):
        numbers = np.asarray(numbers)
        rows = selfchecking.rows(numbers, self.width, episodic=self.episodic)
        rows |= selfchecking.varying_rows(numbers) if self.varies else {}
        if not self.has_next:
            rows.pop("next_obs", None)
        return writer.extend(rows | {"label": noted(numbers, 0)}, priority=1 + numbers % 5)

    def check(self, buffer):
        """No row is torn, and the buffer's structure is sound."""
        with sr.Inspector(buffer) as view:
            rows = view.rows()
            assert not [finding for finding in view.check(watch=0) if finding["level"] == "damage"]
        if not rows.size:
            return
        assert selfchecking.count_torn(rows) == 0
        assert not self.varies or selfchecking.count_torn_varying(rows) == 0
        for name, has in (("note", rows["has_note"]), ("label", slice(None))):
            assert (rows[name] == noted(rows["number"], rows[name][:, 0] % 10))[has].all()
        if self.has_next:
            with buffer.reader(selfchecking.WINDOW, consumer=next(iter(buffer.consumers), None)) as reader:
                assert selfchecking.count_torn_windows(reader.read(rows.ids)) == 0
        if self.episodic:
            with buffer.reader(sr.Episodes(include_cut=True), consumer=next(iter(buffer.consumers), None)) as reader:
                episodes = reader.read(rows.ids)
            assert (np.diff(episodes["number"], axis=1) == 1)[episodes["mask"][:, 1:]].all()


def noted(numbers, version):
    return np.repeat((10 * numbers + version)[:, None], NOTE_WIDTH, axis=1)


def edit(reader, rng, version):
    """Gives some rows new priorities, annotations and labels, and returns their ids."""
    rows = reader.read(rng.permutation(reader.ids())[:30])
    reader.update_priorities(rows.ids, np.full(rows.size, 10.0 + version))
    reader.annotate(rows.ids, note=noted(rows["number"], version), label=noted(rows["number"], version))
    return rows.ids


def contents(source):
    with sr.Inspector(source) as view:
        counts = {name: view.stats().get(name) for name in ("stored", "added", "removed", "taken", "consumers")}
        return counts | plain(view.rows())


KINDS = {
    "small rows": FolderKind(width=3),
    "large rows": FolderKind(width=1020),
    "episodes": FolderKind(has_next=True),
    "episodes without next": FolderKind(width=3, settings={"episodic": True}),
    "compressed episodes": FolderKind(has_next=True, compress="lz4", settings={"variable_bytes": 40_000}),
    "a queue": FolderKind(varies=True, settings={"variable_bytes": 150_000, "consumers": ["a", "b"]}),
    "a reservoir": FolderKind(varies=True, settings={"eviction": "reservoir", "variable_bytes": 500_000, "seed": 1}),
}
