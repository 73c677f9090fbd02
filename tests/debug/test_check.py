"""Each planted mistake and each kind of damage is named, and nothing else is."""

import json
import struct

import numpy as np
import pytest

import shm_replay as sr
from shm_replay._core import native
from tests.debug.looking import FIELDS, call, filled, kinds, memory_of, steps
from tests.rows import EXACT, X


def test_healthy_data_has_no_findings(manager):
    rows = steps(3000) | {"reward": np.ones(3000)}  # as in CartPole
    buffer, _ = filled(manager, rows)
    reader = buffer.reader()
    for seed in range(20):
        reader.update_priorities(reader.sample(64).ids, np.random.default_rng(seed).exponential(size=64))
    assert kinds(buffer) == kinds(manager.create("empty", X, capacity=1)) == set()
    assert "no damage, 0 warnings" in call("check", manager.name).stdout


@pytest.mark.parametrize(("field", "row", "value"), [("reward", 7, np.nan), ("next_obs", 19, -np.inf)])
def test_not_finite(manager, field, row, value):
    rows = steps(400)
    rows[field][row] = value
    buffer, ids = filled(manager, rows)
    (finding,) = sr.Inspector(buffer).check()
    assert (finding["level"], finding["kind"]) == ("warning", "not_finite")
    assert f'"{field}" is NaN or infinite in 1 of 400 rows, first at id {ids[row]}' in finding["message"]
    assert "Likely cause: A policy" in call("check", buffer.address).stdout


def test_an_absent_annotation_is_not_its_padding(manager):
    buffer = manager.create("b", X, capacity=8, annotations={"value": sr.Field("float32", pad=np.nan)})
    ids = buffer.writer().extend(x=[1, 2, 3])
    buffer.reader().annotate(ids[:1], value=[5])
    assert kinds(buffer) == set()
    assert sr.Inspector(buffer).describe()["value"].items() >= {"rows": 1, "mean": 5, "nan": 0}.items()
    buffer.reader().annotate(ids[:1], value=[np.inf])
    assert kinds(buffer) == {"not_finite"}


@pytest.mark.parametrize("field", ["action", "reward"])
def test_a_constant_field(manager, field):
    (finding,) = sr.Inspector(filled(manager, steps(400) | {field: np.zeros(400)})[0]).check()
    assert (finding["kind"], finding["message"]) == ("constant_field", f'"{field}" is 0 in all 400 rows.')


def test_an_observation_that_was_changed_in_place(manager):
    buffer = manager.create("b", {"obs": sr.Field("int64"), "next_obs": sr.Field("int64")}, capacity=200)
    buffer.writer().extend(obs=np.arange(200), next_obs=np.arange(200))
    assert kinds(buffer) == {"next_equals_current"}


def test_episodes_that_never_end(manager):
    buffer, _ = filled(manager, steps(1500, length=10**9), capacity=300)  # its writer's close is no ending
    assert kinds(buffer) == {"endless_episodes"}
    mixed, _ = filled(manager, name="mixed")
    mixed.writer().extend(**steps(1200, length=10**9))
    assert kinds(mixed) == {"endless_episodes"}
    assert kinds(filled(manager, steps(1900, length=1200), name="long")[0]) == set()
    plain = manager.create("plain", {**X, "done": sr.Field("float32")}, capacity=2000)
    plain.writer().extend(x=np.arange(2000), done=np.zeros(2000))
    assert kinds(plain) == {"endless_episodes"}


def test_a_few_rows_with_most_of_the_mass(manager):
    priorities = np.ones(400)
    priorities[[5, 50]] = 1e6, 2e6
    buffer, ids = filled(manager, priority=priorities)
    (finding,) = sr.Inspector(buffer).check()
    assert finding["kind"] == "concentrated_mass"
    assert f"2 of 400 rows; the likeliest has id {ids[50]}" in finding["message"]


@pytest.mark.parametrize("tiny", [0, 1e-9])
def test_a_few_tiny_priorities_that_crush_the_weights(manager, tiny):
    priorities = np.linspace(0.001, 2, 400)
    assert not kinds(filled(manager, name="tapering", priority=priorities)[0])
    priorities[[5, 50]] = tiny
    buffer, ids = filled(manager, priority=priorities)
    (finding,) = sr.Inspector(buffer).check(watch=0)
    assert finding["kind"] == "tiny_priorities"
    assert "of 2 of 400 rows" in finding["message"]
    buffer.remove(ids[[5, 50]])
    assert not kinds(buffer)


def test_priorities_that_are_never_updated(manager):
    buffer, _ = filled(manager)
    reader = buffer.reader()
    batches = [reader.sample(4) for _ in range(10)]
    assert kinds(buffer) == {"priorities_never_updated"}
    reader.update_priorities(np.arange(4), np.ones(4))
    assert "other than batch.ids" in sr.Inspector(buffer).check()[0]["cause"]
    reader.update_priorities(batches[0].ids, np.ones(4))
    assert kinds(buffer) == set()


def _hang(line, buffer):
    with buffer.writer():
        line.send()
        line.receive()


def test_a_silent_sampler(manager, children, monkeypatch):
    buffer = manager.create("b", X, capacity=50)
    writer, child = buffer.writer(), children.start(_hang, buffer)
    child.receive()
    assert kinds(buffer, watch=0.02) == set()  # nothing moves, so nobody stands out
    with monkeypatch.context() as patch:
        patch.setattr("shm_replay.debug.mistakes.check_priorities", lambda _: writer.add(x=1) and [])
        (finding,) = sr.Inspector(buffer).check(watch=0.02)
    assert finding["kind"] == "silent_sampler"
    assert f"process {child.pid} " in finding["message"]
    child.stop()
    assert "is stopped" in call("check", buffer.address, "--watch", 0.02).stdout


def _words(buffer, part):
    """The word that holds this part of each slot's header."""
    slots = buffer._store.slots()
    return slots.view(np.uint64).reshape(buffer.capacity, -1)[:, slots.dtype.fields[part][1] // 8]


STAMP, HITS, NEXT, PREVIOUS, EPISODE, STEP = "id", "hits", "next", "previous", "episode", "step"
PRIORITY = "priority_0"


@pytest.mark.parametrize(
    ("word", "value", "kind"),
    [
        (STAMP, lambda old: old + 1, "stamp"),
        (STAMP, lambda old: old + 2000, "stamp"),
        (STAMP, lambda old: native.BUSY + native.MAX_SEATS + 5, "stamp"),
        (HITS, lambda old: old + 2**32, "header"),
        (PRIORITY, lambda old: old + 2**32, "header"),
        (PRIORITY, lambda old: old | 0x7FC00000, "header"),
        (PRIORITY, lambda old: old | 0x7F800000, "header"),
        (PRIORITY, lambda old: old + 2**20, "tree_leaf"),
        (NEXT, lambda old: old + 1, "link"),
        (NEXT, lambda old: 17, "link"),
        (PREVIOUS, lambda old: old - 1, "link"),
        (EPISODE, lambda old: old + 1, "link"),
        (STEP, lambda old: old + 1, "link"),
    ],
)
def test_damage_to_a_row(manager, word, value, kind):
    buffer, _ = filled(manager)
    buffer.reader().sample(1)
    _words(buffer, word)[5] = value(int(_words(buffer, word)[5]))
    assert kind in kinds(buffer, "damage")
    report = json.loads(call("check", buffer.address, "--json", status=1).stdout)
    assert report["damaged"]
    assert kind in [finding["kind"] for finding in report["buffers"][0]["findings"]]


def test_a_row_that_vanished(manager):
    buffer = manager.create("b", X, capacity=8)
    buffer.writer().extend(x=[1, 2, 3])
    _words(buffer, STAMP)[1] = 0
    assert kinds(buffer) == {"count"}


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        (77, 78, {"tree_leaf", "tree_sum"}),
        (77, np.nan, {"tree_leaf", "tree_sum"}),
        (77 + (native.FAN - 1) * 3, 123, {"tree_sum"}),
        (77 + (native.FAN**2 - 1) * 3, 0, {"tree_sum"}),
        (77, 77.0001, set()),
    ],
)
def test_damage_to_a_tree(manager, old, new, found):
    buffer = manager.create("b", X, capacity=1000, priority=EXACT)
    priorities = np.full(1000, 3)
    priorities[[300, 900]] = 77, 99  # the highest is also stored as the default
    buffer.writer().extend(x=np.arange(1000), priority=priorities)
    buffer.reader().sample(1)
    with memory_of(buffer) as memory:
        place = memory.find(struct.pack("f", old), *buffer._store.ring.regions()["index"])
        assert place > 0
        memory[place : place + 4] = struct.pack("f", new)
    assert kinds(buffer) == found


def test_marks_that_no_learner_would_find(manager):
    """A write marks its slot on several levels. Each mark in turn is taken back."""
    buffer = manager.create("b", X, capacity=1024, priority=EXACT)
    writer, (start, end), found = buffer.writer(), buffer._store.ring.regions()["index"], []
    with memory_of(buffer) as memory:
        before = memory[:]
        writer.add(x=1)
        for place in [place for place in range(start, end) if memory[place] != before[place]]:
            mark, memory[place] = memory[place], before[place]
            found.append(kinds(buffer))
            memory[place] = mark
    assert {"tree_mark"} in found
    assert not kinds(buffer)


def test_a_compressed_value_that_cannot_be_unpacked(manager):
    buffer = manager.create("b", {"x": sr.Field("uint8", 64, compress="lz4")}, capacity=8, compressed_bytes=4096)
    buffer.writer().add(x=np.arange(64))
    with memory_of(buffer) as memory:
        memory[memory.rfind(bytes(range(64))) - 1] = 0  # the length of the literals
    assert kinds(buffer) == {"compressed"}


def test_a_damaged_checkpoint(manager, tmp_path):
    buffer = manager.create("b", FIELDS, capacity=500, episodic=True)
    buffer.writer().extend(**steps(400))
    buffer.save(path := tmp_path / "b.npz")
    call("check", path)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    for content in (data, data[:100]):
        path.write_bytes(content)
        assert "damage unreadable" in call("check", path, status=1).stdout


@pytest.mark.filterwarnings("error")
def test_any_damage_gives_findings_and_no_exception(manager):
    buffer, _ = filled(manager, steps(90), capacity=70)
    buffer.reader().sample(1)
    view, rng = sr.Inspector(buffer), np.random.default_rng(0)
    with memory_of(buffer) as memory:
        whole = memory[:]
        start, _ = buffer._store.ring.regions()["control"]
        used = start + 8 * np.flatnonzero(np.frombuffer(whole, np.uint64, offset=start))
        for _ in range(40):
            for place in rng.choice(used, 4):
                memory[place : place + 8] = rng.choice([rng.bytes(8), b"\xff" * 8]).ljust(8, b"\0")
            view.check(watch=0), view.describe(), view.highest(), str(view.tail())
            memory[:] = whole
