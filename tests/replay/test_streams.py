"""Writing episodes: gaps, cuts, vector writers, and writers that die."""

import numpy as np
import pytest

import shm_replay as sr
from tests.rows import EXACT, STEP, X, play


@pytest.fixture
def buffer(manager):
    return manager.create("b", STEP, capacity=64, episodic=True, priority=EXACT)


def steps(buffer):
    """(obs, next_obs, truncated) of every step that can be drawn."""
    reader = buffer.reader()
    rows = reader.read(reader.ids())
    return list(zip(rows["obs"].tolist(), rows["next_obs"].tolist(), rows["truncated"].tolist(), strict=True))


def test_a_step_waits_for_its_successor_or_its_end(buffer):
    writer, reader = buffer.writer(), buffer.reader()
    play(writer, [1, 2], end=None)
    assert len(buffer) == 1
    with pytest.raises(sr.Timeout):
        reader.sample(1, timeout=0)
    play(writer, [2, 3], end=None)
    assert set(reader.sample(50)["obs"]) == {1}
    play(writer, [3, 4])
    assert set(reader.sample(200)["obs"]) == {1, 2, 3}


def test_capacity_counts_rows_and_len_counts_steps(manager):
    buffer = manager.create("b", STEP, capacity=6, episodic=True, min_size=6)
    writer = buffer.writer()
    for start in (0, 10):
        play(writer, [start, start + 1, start + 2])
    assert (len(buffer), buffer.full) == (4, True)
    assert buffer.reader().sample(1, timeout=0).size == 1


def test_a_gap_is_refused_and_nothing_is_lost(buffer):
    writer = buffer.writer()
    play(writer, [1, 2, 3], end=None)
    with pytest.raises(sr.InvalidInput, match=r'"obs".*reset.*normaliser.*on_gap="cut"'):
        play(writer, [9, 10], end=None)
    with pytest.raises(sr.InvalidInput, match="in row 2"):
        writer.extend(
            obs=[3, 4, 6], next_obs=[4, 5, 7], action=[0] * 3, reward=[0] * 3, terminated=[0] * 3, truncated=[0] * 3
        )
    play(writer, [3, 4])
    assert steps(buffer) == [(1, 2, False), (2, 3, False), (3, 4, False)]


def test_every_way_to_cut_counts_as_truncated(buffer):
    with buffer.writer(on_gap="cut") as writer:
        play(writer, [1, 2], end=None)
        play(writer, [10, 11], end=None)
        writer.end_episode()
        writer.end_episode()
        play(writer, [20, 21], end=None)
    play(buffer.writer(), [30, 31], end=None)  # closed by being dropped
    assert steps(buffer) == [(1, 2, True), (10, 11, True), (20, 21, True), (30, 31, True)]
    assert sr.Inspector(buffer.address).stats()["cuts"] == 4


def test_inactive_entries_are_not_checked_and_pause_their_stream(buffer):
    writer, no = buffer.writer(streams=2), [False, False]
    first = writer.add(obs=[1, 10], next_obs=[2, 11], action=[0, 0], reward=[0, 0], terminated=no, truncated=no)
    junk = {"action": [0, 3.7], "reward": [0, 1e99], "terminated": [0, 5], "priority": [1, np.nan]}
    second = writer.add(obs=[2, None], next_obs=[3, 99], truncated=no, active=[True, False], **junk)
    with pytest.raises(sr.InvalidInput, match="of stream 1"):
        writer.add(obs=[3, 12], next_obs=[4, 13], action=[0, 0], reward=[0, 0], terminated=no, truncated=no)
    writer.add(obs=[3, 11], next_obs=[4, 12], action=[0, 0], reward=[0, 0], terminated=[1, 1], truncated=no)
    assert (first.shape, second[1]) == ((2,), -1)
    episodes = buffer.reader(sr.Episodes()).read(first)
    assert episodes["obs"].tolist() == [[1, 2, 3], [10, 11, 0]]
    assert episodes.info["stream"].tolist() == [0, 1]
    assert episodes.info["episode"].tolist() == first.tolist()


def test_vector_writers_on_a_buffer_without_episodes(manager):
    buffer = manager.create("b", X, capacity=8)
    assert (buffer.writer(streams=3).add(x=[1, 2, 3], active=[1, 0, 1]) == -1).tolist() == [False, True, False]
    assert buffer.writer().add(x=4, active=False) == -1
    assert sr.Inspector(buffer.address).rows()["x"].tolist() == [1, 3]
    with pytest.raises(sr.InvalidInput, match="episodic=True"):
        buffer.writer().end_episode()


def play_and_hang(line, buffer, has_next):
    writer = buffer.writer()
    for obs in (1, 2, 3):
        following = {"next_obs": obs + 1} if has_next else {}
        writer.add(obs=obs, action=0, reward=1, terminated=False, truncated=False, **following)
    line.send()
    line.receive()


@pytest.mark.parametrize("has_next", [True, False])
def test_a_dead_writers_episode_ends_truncated(manager, children, has_next):
    fields = {**STEP, "obs": sr.Field("int64", next=has_next)}
    buffer = manager.create("b", fields, capacity=16, episodic=True, priority=EXACT)
    reader = buffer.reader(sr.Episodes(include_cut=True))
    child = children.start(play_and_hang, buffer, has_next)
    child.receive()
    with pytest.raises(sr.Timeout):
        reader.sample(1, timeout=0)
    child.kill()
    batch = reader.sample(1, timeout=30)
    assert batch["obs"].tolist() == [[1, 2] if has_next else [1, 2, 3]]
    assert batch["truncated"][0].tolist()[-2:] == [False, True]
    assert not has_next or batch["next_obs"].tolist() == [[2, 3]]
    assert len(buffer) == 3
    crossing = buffer.reader(sr.Sequences(4, cross_episodes=True)).read(batch.ids)
    assert crossing["mask"].tolist() == [[True, True, not has_next, False]]
