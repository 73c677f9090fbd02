"""A damaged copy of a closed folder is refused, or has every value exactly. No damage crashes or hangs anything."""

import contextlib
import shutil
import uuid
import zlib
from dataclasses import replace

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.shm.folder import Files
from shm_replay.shm.state_header import HEADER_ROOM, StateHeader
from tests.backings import DiskManager, files_in, plain, write_files
from tests.fuzz import specimens
from tests.fuzz.cases import fuzz
from tests.fuzz.damage import damage_bytes, damage_json, damage_words
from tests.fuzz.specimens import SPECIMENS, exercise


def values_in(buffer):
    """Priorities, hits, marks and forward links change in place, and so have no checksum."""
    rows = plain(sr.Inspector(buffer).rows(fields=[name for name in buffer.fields if name != "truncated"]))
    return {name: rows[name] for name in rows.keys() - {"priority", "hits", "value", "has_value"}}


class Specimen:
    def __init__(self, name, scratch):
        self.scratch, self.folder, self.run = scratch, scratch / "b", f"fuzz-{uuid.uuid4().hex[:12]}"
        with DiskManager() as manager:
            buffer = specimens.make(manager, name)
            self.values, self.capacity = values_in(buffer), buffer.capacity
            manager.remove(buffer)
            self.files = files_in(buffer.folder)

    def write(self, changes):
        shutil.rmtree(self.folder, ignore_errors=True)
        write_files(self.folder, self.files | changes)

    def mend_header(self, *, is_trusted):
        """As if it had been left like this by a kill, or by a power cut."""
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(open(self.folder / name, "r+b")).fileno() for name in Files._fields]
            header = replace(
                StateHeader.read(files[0]), settings=zlib.crc32((self.folder / "buffer.json").read_bytes())
            )
            header.claimed(files, is_trusted=is_trusted).write(files[0])

    def open(self, use):
        before = files_in(self.folder)
        with specimens.refusable(), sr.Inspector(self.folder) as view:
            view.rows(), view.check(watch=0)
        assert files_in(self.folder) == before
        with sr.Manager(self.run) as manager:
            try:
                buffer = manager.open("b", self.folder)
            except sr.ReplayError:
                assert files_in(self.folder) == before
                return "refused"
            use(buffer)
        return "opened"


@pytest.fixture(params=SPECIMENS)
def specimen(request, tmp_path, monkeypatch):
    for name in ("fsync", "fdatasync"):  # which would take most of the time
        monkeypatch.setattr(f"os.{name}", lambda fd: None)
    monkeypatch.setattr(specimens, "WIDTH", 40)  # too wide to stay in the row
    yield (specimen := Specimen(request.param, tmp_path))
    sr.Manager(specimen.run).close()  # what a child that crashed has left


def test_damaged_bytes_are_refused_or_harmless(specimen, children):
    def is_exact(buffer):
        assert values_in(buffer) == specimen.values

    def case(random):
        name = random.choice(sorted(specimen.files))
        in_use = [*range(300), *range(HEADER_ROOM, HEADER_ROOM + 1500), *range(2 * HEADER_ROOM, 2 * HEADER_ROOM + 256)]
        specimen.write({name: damage_bytes(random, specimen.files[name], in_use if name == "state" else None)})
        return specimen.open(is_exact)

    assert set(fuzz(children, case, 60)) == {"refused", "opened"}


def test_wrong_words_and_settings_under_a_right_header(specimen, children):
    def case(random):
        name = random.choice(["rows", "rows", "state", "buffer.json"])
        if name == "buffer.json":
            data = damage_json(random, specimen.files[name])
        else:
            words = np.frombuffer(specimen.files[name], np.uint64).copy()
            places = range(len(words)) if name == "rows" else [at for at in range(512, len(words)) if words[at]]
            damage_words(random, words, list(places)[:: random.choice([1, 7])], specimen.capacity)
            data = words.tobytes()
        specimen.write({name: data})
        specimen.mend_header(is_trusted=random.random() < 0.5)
        return specimen.open(lambda buffer: exercise(random, buffer, specimen.scratch))

    assert set(fuzz(children, case, 60)) == {"refused", "opened"}
