"""A damaged checkpoint is refused or loads exactly. With mended checksums it may load wrongly, but nothing worse."""

import io
import re
import uuid
import zipfile

import numpy as np
import pytest

import shm_replay as sr
from tests.fuzz import specimens
from tests.fuzz.cases import fuzz
from tests.fuzz.damage import damage_bytes, damage_json, damage_words
from tests.fuzz.specimens import SPECIMENS, exercise
from tests.rows import files_of

MANIFEST = "manifest.json"


def _compared(array):
    if isinstance(array, sr.Ragged):
        return array.values.tobytes(), array.lengths.tolist()
    return array.tolist() if array.dtype == object else array.tobytes()


def contents(buffers, weights):
    """All that was saved, in a form that == compares."""
    found = {name: (each.version, each.latest()["w"].tolist()) for name, each in weights.items()}
    for name, buffer in buffers.items():
        with buffer.reader(priority="seen") as reader:
            batch = reader.read(reader.ids())
        arrays = {**batch, **batch.info, "ids": batch.ids}
        found[name] = len(buffer), buffer.capacity, {key: _compared(array) for key, array in arrays.items()}
        if buffer.consumers:
            found[name] += (sr.Inspector(buffer).stats()["consumers"],)
    return found


class Specimen:
    """A saved run of one buffer and some weights."""

    def __init__(self, name, folder):
        self.name, self.folder, self.path = name, folder, folder / "run.npz"
        self.run = f"fuzz-{uuid.uuid4().hex[:12]}"
        with sr.Manager(self.run) as manager:
            buffer, weights = specimens.make(manager, name), manager.create_weights("policy")
            weights.publish({"w": np.arange(5)})
            sr.save_run(self.run, self.path)
            self.contents = contents({name: buffer}, {"policy": weights})
        self.whole = self.path.read_bytes()
        with zipfile.ZipFile(self.path) as archive:
            self.members = {member: archive.read(member) for member in archive.namelist()}

    def repack(self, member, data):
        with zipfile.ZipFile(self.path, "w") as archive:
            for name, value in (self.members | {member: data}).items():
                if value is not None:
                    archive.writestr(name, value)

    def load(self, use, **overrides):
        with sr.Manager(self.run) as manager:
            before = files_of(self.run)
            try:
                if overrides:
                    loaded = {self.name: manager.load(self.name, self.path, **overrides)}, {}
                else:
                    loaded = manager.load_run(self.path)
            except sr.ReplayError:
                assert files_of(self.run) == before
                return "refused"
            use(*loaded)
        assert not files_of(self.run)
        return "loaded"

    def load_and_exercise(self, random):
        def use(buffers, weights):
            for each in weights.values():
                each.latest()
            for buffer in buffers.values():
                with buffer.reader(uniform=True) as reader:
                    assert len(reader.ids()) == len(buffer)
                exercise(random, buffer, self.folder)

        return self.load(use, **random.choice([{}, {}, {"capacity": 7}, {"capacity": 600}]))


@pytest.fixture(params=SPECIMENS)
def specimen(request, tmp_path):
    specimen = Specimen(request.param, tmp_path)
    yield specimen
    sr.Manager(specimen.run).close()  # what a child that crashed has left


def test_damaged_bytes_are_refused_or_harmless(specimen, children):
    # Rows would take most of the hits, so half go to ZIP's records and the headers that follow them.
    records = [match.start() for match in re.finditer(rb"PK(\x01\x02|\x03\x04|\x05\x06)", specimen.whole)]
    structure = [at for start in records for at in range(start, min(start + 100, len(specimen.whole)))]

    def is_exact(buffers, weights):
        assert contents(buffers, weights) == specimen.contents

    def case(random):
        specimen.path.write_bytes(damage_bytes(random, specimen.whole, random.choice([structure, None])))
        return specimen.load(is_exact)

    assert set(fuzz(children, case, 200)) == {"refused", "loaded"}


def test_a_wrong_manifest_under_a_right_checksum(specimen, children):
    def case(random):
        damage = damage_json if random.random() < 0.9 else damage_bytes
        specimen.repack(MANIFEST, damage(random, specimen.members[MANIFEST]))
        return specimen.load_and_exercise(random)

    assert set(fuzz(children, case, 150)) == {"refused", "loaded"}


def damage_rows(random, data):
    """Aims at the rows' headers and chunk places."""
    rows = np.load(io.BytesIO(data))
    words = rows.view(np.uint64)
    fields, start = rows.dtype.fields["fields"]
    columns = list(range(start // 8))
    for dtype, offset in fields.fields.values():
        columns += [(start + offset) // 8 + word for word in (0, 1) if dtype.names]
    places = range(random.choice(columns), len(words), rows.itemsize // 8)
    damage_words(random, words, places, len(rows))
    return data[: -rows.nbytes] + words.tobytes()


def test_wrong_arrays_under_right_checksums(specimen, children):
    arrays = [member for member in specimen.members if member != MANIFEST]
    (rows,) = (member for member in arrays if member.endswith("rows.npy"))

    def case(random):
        member, chance = random.choice(arrays), random.random()
        if chance < 0.6:
            specimen.repack(rows, damage_rows(random, specimen.members[rows]))
        elif chance < 0.95:
            specimen.repack(member, damage_bytes(random, specimen.members[member]))
        else:
            specimen.repack(member, random.choice([None, b"", *specimen.members.values()]))
        return specimen.load_and_exercise(random)

    assert set(fuzz(children, case, 100)) == {"refused", "loaded"}
