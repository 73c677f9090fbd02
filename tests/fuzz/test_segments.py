"""A damaged header is refused. A body has no checksum, so its damage may give wrong rows, but nothing worse."""

import contextlib
import struct
import zlib
from functools import partial

import numpy as np
import pytest

import shm_replay as sr
from shm_replay._core import native
from shm_replay.shm.memory import FOLDER
from shm_replay.shm.names import run_segment
from tests.fuzz import specimens
from tests.fuzz.cases import fuzz
from tests.fuzz.damage import damage_bytes, damage_json, damage_words
from tests.fuzz.specimens import SPECIMENS, exercise, refusable
from tests.rows import files_of

PREAMBLE, HINT, LENGTH_AT, PAGE = 24, (14, 15), 16, 4096


class Target:
    """A segment's file, and what it held before any damage."""

    def __init__(self, name):
        self.path = FOLDER / name
        self.whole = self.path.read_bytes()
        self.header_size = PREAMBLE + struct.unpack_from("<I", self.whole, LENGTH_AT)[0]
        self.description = self.whole[PREAMBLE : self.header_size]
        assert self.header_size < PAGE

    def write(self, data):
        with self.path.open("r+b") as file:
            file.write(data)
            file.truncate()

    def describe_as(self, text):
        header = self.whole[:LENGTH_AT] + struct.pack("<II", len(text), zlib.crc32(text)) + text
        self.write(header.ljust(PAGE, b"\0") + self.whole[PAGE:])


@pytest.fixture(autouse=True)
def _leaves_nothing(manager):
    yield
    manager.close()
    assert not files_of(manager.name)


@pytest.mark.parametrize("name", SPECIMENS)
def test_nothing_is_refused_without_damage(manager, children, tmp_path, monkeypatch, name):
    """Else the other tests might pass by never reaching the core."""
    monkeypatch.setattr(specimens, "refusable", contextlib.nullcontext)
    buffer = specimens.make(manager, name)
    target = Target(buffer._identity.segment)

    def case(random):
        target.write(target.whole)
        exercise(random, buffer, tmp_path)

    fuzz(children, case, 15)


def make_weights(manager):
    weights = manager.create_weights("policy")
    for version in range(4):
        weights.publish({"w": np.full(5, version)})
    return weights


def use_weights(address):
    weights = sr.attach_weights(address)
    weights.latest()
    with refusable():
        weights.publish({"w": np.zeros(5, int)}, timeout=0)
    return weights.latest()


@pytest.mark.parametrize("member", ["run", "buffer", "weights"])
def test_a_damaged_header_is_refused(manager, children, member):
    buffer, weights = specimens.make(manager, "compressed"), make_weights(manager)
    names = {"run": run_segment(manager.name), "buffer": buffer._identity.segment, "weights": weights._identity.segment}
    target = Target(names[member])
    checked = [at for at in range(target.header_size) if at not in HINT]

    def case(random):
        data = damage_bytes(random, target.whole, random.choice([checked, checked[: PREAMBLE - len(HINT)]]))
        if all(data[at : at + 1] == target.whole[at : at + 1] for at in checked):
            return "unchanged"
        target.write(data)
        try:
            if member == "weights":
                # Without its ready flag, it is weights that nobody has published yet.
                assert sr.attach_weights(weights.address).latest() is None
                assert data[12:13] in (b"", b"\0")
                return "unready"
            random.choice([sr.attach, sr.Inspector])(buffer.address)
        except sr.ReplayError:
            return "refused"
        raise AssertionError("it was accepted")

    try:
        assert fuzz(children, case, 300)["refused"]
    finally:
        target.write(target.whole)


@pytest.mark.parametrize("name", SPECIMENS)
def test_wrong_settings_under_a_right_checksum(manager, children, tmp_path, name):
    buffer = specimens.make(manager, name)
    target = Target(buffer._identity.segment)

    def case(random):
        target.describe_as((damage_json if random.random() < 0.8 else damage_bytes)(random, target.description))
        try:
            attached = sr.attach(buffer.address)
        except sr.Damaged:
            return "refused"
        exercise(random, attached, tmp_path)
        return "accepted"

    assert set(fuzz(children, case, 200)) == {"refused", "accepted"}


def parts_of(store, words):
    """Where each part of the ring lies, as indexes of the segment's words."""
    region = {name: range(start // 8, end // 8) for name, (start, end) in store.ring.regions().items()}
    header, row_size, offsets = store.ring.row_layout()
    rows, columns = region["rows"][:: row_size // 8], zip(store.spec.schema.columns, offsets, strict=True)
    packed = [offset for leaf, offset in columns if leaf.field.compress or leaf.field.varies]
    return {
        "control": list(region["control"]),
        "control in use": [at for at in region["control"] if words[at]],  # much of the rest is padding
        "seats": list(region["seats"][: 3 * len(region["seats"]) // native.MAX_SEATS]),
        "evictions": list(region["evictions"]),
        "index": list(region["index"]),
        "stamps": list(rows),
        "links and priorities": [row + word for row in rows for word in range(1, header // 8)],
        "chunk places": [row + (at + part) // 8 for row in rows for at in packed for *_, part in native.PACKED_PARTS],
        "owners": list(region["owners"]),
        "arena": list(region["arena"]),
        "annotations": list(region["annotations"]),
    }


def body_damager(target, store):
    words = np.memmap(target.path, np.uint64)
    parts = [places for places in parts_of(store, words).values() if places]

    def damage(random):
        for places in random.sample(parts, random.choice([1, 1, 2, 3])):
            damage_words(random, words, places, store.spec.capacity)

    return damage


@pytest.mark.parametrize("name", SPECIMENS)
def test_a_damaged_body_does_no_harm(manager, children, tmp_path, name):
    buffer = specimens.make(manager, name)
    target = Target(buffer._identity.segment)
    damage = body_damager(target, buffer._store)

    def case(random):
        target.write(target.whole)
        # These two are open as the damage is done; `exercise` opens its own afterwards.
        with buffer.writer() as writer, buffer.reader(priority="stored", seed=0) as reader:
            specimens.add_steps(writer, 2, buffer)
            damage(random)
            specimens.learn(reader, buffer)
            exercise(random, buffer, tmp_path)

    fuzz(children, case, 120)


def test_damage_to_long_episodes_does_no_harm_to_those_who_outline_them(manager, children):
    fields = {"obs": sr.Field("int64", next=True), "goal": sr.Field("int64"), "reward": sr.Field("float32")}
    buffer, steps = manager.create("long", fields, capacity=400, episodic=True), np.arange(500)
    ends = {"terminated": steps % 150 == 149, "truncated": steps < 0}
    buffer.writer().extend(obs=steps, next_obs=steps + 1, goal=steps, reward=steps, **ends)
    windows = [sr.Transitions(3, to_go=True, episode_first=True), sr.Sequences(5, to_go=True, cross_episodes=True)]
    for strategy in ("future", "final", "episode"):
        windows += [sr.Transitions(hindsight=sr.Hindsight(np.equal, strategy=strategy, achieved="obs", desired="goal"))]
    target = Target(buffer._identity.segment)
    damage = body_damager(target, buffer._store)

    def case(random):
        target.write(target.whole)
        with buffer.reader(random.choice(windows), seed=0) as reader:
            assert reader.sample(random.choice([1, 50]), timeout=0).size
            for _ in range(3):
                damage(random)
                for call in (partial(reader.sample, 50), partial(reader.take, 50, at_least=0)):
                    with refusable():
                        call(timeout=0)

    fuzz(children, case, 120)


def test_damaged_weights_do_no_harm(manager, children):
    weights = make_weights(manager)
    target = Target(weights._identity.segment)
    damage = body_damager(target, weights._mapped[0])

    def case(random):
        target.write(target.whole)
        damage(random)
        with refusable():
            use_weights(weights.address)

    fuzz(children, case, 200)
