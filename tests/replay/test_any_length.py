"""Values of any length, and their budget."""

import contextlib
import itertools
import logging
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shm_replay as sr
from tests.effort import cases
from tests.model import Model
from tests.replay.test_model import rows_spanned, windows
from tests.selfchecking import VARYING, count_torn_varying, varying_rows

CHUNK, PAYLOAD = 128, 120
BLOBS = {"x": sr.Field("bytes")}
GOING_ON = {"terminated": False, "truncated": False}


def text_of(number):
    return f"{number}é" * (1 + number % 40)


def numbers_in(words):
    """As the model has them. An empty text is padding."""
    numbers = np.vectorize(lambda word: int(word.split("é")[0] or 0), [int])(words)
    assert np.ravel(words).tolist() == [text_of(number) if number else "" for number in numbers.ravel().tolist()]
    return numbers


@settings(max_examples=cases(150))
@given(window=windows(), chunks=st.integers(6, 60), data=st.data())
def test_windows_of_text_are_the_models(window, chunks, data):
    capacity, numbers, stream = rows_spanned(window, True) + 20, itertools.count(1), []
    model, obs = Model(capacity, has_next=True), next(numbers)
    fields = {"obs": sr.Field("text", next=True), "action": sr.Field("int64"), "reward": sr.Field("float32")}
    with sr.Manager() as manager:
        buffer = manager.create("b", fields, capacity=capacity, episodic=True, variable_bytes=chunks * CHUNK)
        writer, reader, view, sizes = buffer.writer(), buffer.reader(window), sr.Inspector(buffer), []
        for end in data.draw(st.lists(st.sampled_from([None] * 4 + ["terminated", "truncated"]), max_size=60)):
            following, ends = next(numbers), {name: name == end for name in GOING_ON}
            row_id = writer.add(obs=text_of(obs), next_obs=text_of(following), action=-obs, reward=obs % 5, **ends)
            model.add(stream, row_id, obs, following, obs % 5, end, 1)
            sizes += [-(-len(text_of(each).encode()) // PAYLOAD) for each in [obs, following][: 1 + bool(end)]]
            obs = next(numbers) if end else following
        model.oldest_row = max(model.oldest_row, int((np.cumsum(sizes[::-1]) > chunks).sum()))
        assert view.rows(fields="action").ids.tolist() == [step.id for step in model.stored()]
        expected, batch = model.windows(window), reader.read(sorted(model.steps))
        assert batch.ids.tolist() == list(expected)
        for (row, values), name in itertools.product(enumerate(expected.values()), ["obs", "next_obs"]):
            got = numbers_in(batch[name][:, row] if getattr(window, "time_major", False) else batch[name][row])
            want = np.maximum(values[name], 0)
            assert (got[: len(want)] if want.ndim else got).tolist() == want.tolist()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"nodes": np.ones((2, 4))}, r'"nodes" .*has shape \(None, 3\)'),
        ({"nodes": 5}, '"nodes" .*has shape'),
        ({"nodes": [[1, 2, 300]]}, '"nodes"'),
        ({"nodes": np.ones((5000, 3))}, "variable_bytes"),
        ({"nodes": np.broadcast_to(np.uint8(1), (1 << 29, 3))}, "up to 1,073,741,824 bytes"),
        ({"word": b"a"}, '"word" .*takes a str'),
        ({"word": 7}, '"word" .*takes a str'),
        ({"word": "\ud800"}, "surrogate"),
        ({"blob": "a"}, '"blob" .*takes bytes'),
    ],
)
def test_a_bad_value_stores_nothing(manager, change, words):
    fields = {"nodes": sr.Field("uint8", (None, 3)), "word": sr.Field("text"), "blob": sr.Field("bytes")}
    buffer = manager.create("b", fields, capacity=9, variable_bytes=10_000)
    good, writer = {"nodes": [], "word": "\0", "blob": bytearray(2)}, buffer.writer()
    with pytest.raises(sr.InvalidInput, match=words):
        writer.add(good | change)
    with pytest.raises(sr.InvalidInput, match=words):
        writer.extend({name: [value, (good | change)[name]] for name, value in good.items()})
    writer.add(good)
    batch = buffer.reader().take(9, at_least=0)
    assert (batch["nodes"].lengths.tolist(), *batch["word"], *batch["blob"]) == ([0], "\0", b"\0\0")


@pytest.mark.parametrize("compress", [None, "lz4"])
def test_a_budget_that_evicts_says_once_what_would_do(manager, caplog, compress):
    fields = {"x": sr.Field("uint8", 1000 if compress else (None,), compress=compress)}
    frames = np.random.default_rng(0).integers(0, 256, (300, 1000), np.uint8)

    def filled(name, budget):
        buffer = manager.create(name, fields, capacity=100, variable_bytes=budget)
        with buffer.writer() as writer:
            for frame in frames:
                writer.add(x=frame)
        return buffer

    with caplog.at_level(logging.WARNING, "shm_replay"):
        (finding,) = [each for each in sr.Inspector(filled("small", 40_000)).check() if "variable_bytes" in str(each)]
        (record,) = caplog.records
        size = re.findall(r"variable_bytes=([\d,e.]*\d)", record.getMessage())[-1]
        assert size in str(finding)
        assert 100 * 1000 < (enough := float(size.replace(",", ""))) < 100 * 1500
        assert len(filled("large", enough)) == 100
    assert len(caplog.records) == 1


def test_back_pressure_holds_writers_for_bytes(manager):
    buffer = manager.create("b", BLOBS, capacity=100, variable_bytes=4 * CHUNK, back_pressure="steps")
    writer, reader = buffer.writer(timeout=0), buffer.reader()
    for lap in range(5):
        blobs = [bytes([lap, at]) * 100 for at in range(2)]
        writer.extend(x=blobs)
        with pytest.raises(sr.Timeout):
            writer.add(x=b"a")
        assert reader.take(9, at_least=0)["x"].tolist() == blobs
    with pytest.raises(sr.NoSpace, match="never"):
        writer.extend(x=[b"a"] * 5)


@pytest.mark.parametrize("back_pressure", ["steps", "episodes"])
def test_a_writer_that_has_filled_the_budget_can_still_end_its_episode(manager, back_pressure):
    settings = {"episodic": True, "back_pressure": back_pressure, "variable_bytes": 8 * CHUNK}
    buffer = manager.create("b", {"x": sr.Field("bytes", next=True)}, capacity=100, **settings)
    with buffer.writer(timeout=0) as writer, contextlib.suppress(sr.Timeout, sr.NoSpace):
        for added in range(99):
            writer.add(x=bytes([added]), next_x=bytes([added + 1]), **GOING_ON)
    window = sr.Episodes(include_cut=True) if back_pressure == "episodes" else None
    assert 6 <= added <= 8
    assert b"".join(buffer.reader(window).take(9, at_least=0)["next_x"].flat) == bytes(range(1, added + 1))


def hold_an_episode_open(line, buffer):
    writer = buffer.writer()
    for _ in range(7):
        writer.add(x=b"a", **GOING_ON)
    line.send()
    line.receive()


def test_the_bytes_of_another_writers_open_episode_are_waited_for(manager, children):
    settings = {"episodic": True, "back_pressure": "episodes", "variable_bytes": 8 * CHUNK}
    buffer = manager.create("b", BLOBS, capacity=100, **settings)
    writer, other = buffer.writer(timeout=0), children.start(hold_an_episode_open, buffer)
    other.receive()
    for strike in (lambda: None, other.kill):
        strike()
        with pytest.raises(sr.Timeout):
            writer.add(x=b"a" * 200, **GOING_ON)
    assert buffer.reader(sr.Episodes(include_cut=True)).take(1, timeout=60)["mask"].sum() == 7
    writer.add(x=b"a" * 200, **GOING_ON)


def test_a_reservoir_favours_no_length(manager):
    buffer = manager.create("b", VARYING, capacity=1000, eviction="reservoir", variable_bytes=2.2e6, seed=0)
    buffer.writer().extend(varying_rows(np.arange(20_000)))
    rows, offered = sr.Inspector(buffer).rows(), varying_rows(np.arange(20_000))["items"].lengths
    assert (rows.size, count_torn_varying(rows)) == (1000, 0)
    assert abs(rows["items"].lengths.mean() - offered.mean()) < 4 * offered.std() / 1000**0.5
    with pytest.raises(sr.InvalidInput, match="variable_bytes"):
        buffer.writer().add(number=0, items=range(300), word="")


@pytest.mark.parametrize("overrides", [{}, {"capacity": 10}, {"capacity": 500}, {"variable_bytes": 9000}])
def test_a_checkpoint_keeps_the_newest_that_fit(manager, tmp_path, overrides):
    buffer = manager.create("b", VARYING, capacity=100, variable_bytes=60_000)
    buffer.writer().extend(varying_rows(np.arange(250)))
    buffer.save(tmp_path / "saved.npz")
    loaded = manager.load("loaded", tmp_path / "saved.npz", **overrides)
    rows = sr.Inspector(loaded).rows()
    numbers = [
        number for number in rows["number"].tolist() if number % 24
    ]  # the others have no bytes to be evicted for
    assert numbers == [number for number in range(numbers[0], 250) if number % 24]
    assert count_torn_varying(rows) == 0
    assert 4 < rows.size < 20 if "variable_bytes" in overrides else rows.size == min(len(buffer), loaded.capacity)
    loaded.writer().extend(varying_rows(np.arange(250, 400)))
    assert count_torn_varying(sr.Inspector(loaded).rows()) == 0
