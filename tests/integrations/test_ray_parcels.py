"""The way from a remote writer into a buffer, with a function call in place of Ray's."""

import asyncio
import contextlib
import functools
import itertools
import os
import pickle
import queue
import signal
import sys
import threading
import time

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shm_replay as sr
from shm_replay._core import native
from shm_replay.integrations.gymnasium import fields, record
from shm_replay.integrations.ray.gateway import Gateway
from shm_replay.integrations.ray.inbox import Inbox
from shm_replay.integrations.ray.ledger import Ledger
from shm_replay.integrations.ray.messages import MOST_BYTES, REMEMBERED_IDS, Report, Steps
from shm_replay.integrations.ray.outbox import Outbox
from shm_replay.integrations.ray.remote_writer import RemoteBuffer
from shm_replay.replay.internal import token_of_run
from tests import selfchecking
from tests.effort import cases
from tests.processes import PATIENCE, eventually

X = {"x": sr.Field("int64")}


def inbox_of(buffer):
    return Inbox(buffer, Ledger(buffer._identity.run, buffer._identity.token), 0)


def store(inbox, parcel):
    deadline = time.monotonic() + PATIENCE
    for _ in inbox.store(parcel):
        assert time.monotonic() < deadline
        time.sleep(0.001)


@contextlib.contextmanager
def remote(buffer, deliver=None, *, rows=16, seconds=PATIENCE, held=lambda: None):
    """Leaving it sends all that is left."""
    inbox = None
    if deliver is None:
        inbox = inbox_of(buffer)

        def deliver(parcel):
            for _ in range(2):  # as when an answer is lost
                store(inbox, pickle.loads(pickle.dumps(parcel)))

    outbox = Outbox(buffer.address, buffer._spec, deliver, held, rows=rows, seconds=seconds)
    try:
        yield RemoteBuffer(
            buffer._identity,
            buffer._spec,
            outbox,
            lambda: (len(buffer), buffer.full),
            lambda removal: inbox.with_real_ids(removal).carry_out(buffer),
        )
    finally:
        outbox.finish()
        outbox.join()


def steps_in(parcel):
    return sum(order.active.size for order in parcel.orders if isinstance(order, Steps))


@pytest.mark.parametrize("compress", [None, "lz4"])
def test_an_empty_field_travels(manager, compress):
    buffer = manager.create("b", X | {"none": sr.Field("float32", (2, 0), compress=compress)}, capacity=9)
    with remote(buffer) as far:
        far.writer().extend(x=[1, 2, 3], none=np.zeros((3, 2, 0)))
    rows = sr.Inspector(buffer).rows()
    assert (rows["x"].tolist(), rows["none"].shape) == ([1, 2, 3], (3, 2, 0))


def test_a_sampler_removes_by_its_own_ids_what_it_has_not_even_sent(manager):
    buffer = manager.create("b", X, capacity=50, episodic=True)
    ending = {"terminated": [0, 0, 1], "truncated": [0, 0, 0]}
    with remote(buffer) as far:
        with far.writer() as closed:
            first = closed.extend(ending, x=[1, 2, 3])
        second = far.writer().extend(ending, x=[4, 5, 6])
        assert (far.remove(first[1], episodes=True), far.remove(second, where={"x": (np.int8(6), None)})) == (3, 1)
        with pytest.raises(sr.InvalidInput, match="needs ids or where="):
            far.remove()
        assert sr.Inspector(buffer).rows()["x"].tolist() == [4, 5]
        far.writer().extend(ending, x=[7, 8, 9])
        far.clear()
    assert not len(buffer)


def play(buffer, streams, on_gap, calls):
    """Makes the calls with two writers, and returns what each gave or raised."""
    writers = [buffer.writer(streams=streams, on_gap=on_gap) for _ in range(2)]
    clocks, made, outcomes, serial = np.zeros((2, streams or 1)), [[], []], [], 0
    for which, verb, seed in calls:
        rng, writer = np.random.default_rng(seed), writers[which]
        leading = (int(rng.integers(0, 12)),) * (verb == "extend") + (streams,) * bool(streams)
        try:
            if verb == "cut":
                writer.end_episode(active=rng.random(leading) < 0.7)
            elif verb == "prioritize":
                ids = rng.permutation(np.array(made[which], np.int64))[:3]
                trees = [["a"], ["b"], ["a", "b"]][rng.integers(3)]
                outcomes.append(writer.update_priorities(ids, {tree: rng.random(len(ids)) for tree in trees}))
            else:
                active = rng.random(leading) < rng.choice([0.6, 1])
                moves = active.reshape(-1, streams or 1)
                after = (clocks[which] + np.cumsum(moves, axis=0)).reshape(leading)
                jump = rng.random(leading) < 0.03
                numbers, serial = serial + np.arange(active.size).reshape(leading), serial + active.size

                def obs(time):
                    return {"wide": np.repeat(np.asarray(time)[..., None], 70, -1), "time": time}

                ids = getattr(writer, verb)(
                    number=numbers + 0.5 * (rng.random() < 0.05),
                    obs=obs(after - 1 + jump),
                    next_obs=obs(after),
                    terminated=rng.random(leading) < 0.1,
                    truncated=rng.random(leading) < 0.05,
                    active=None if active.all() else active,
                    # All below 1, or the default would depend on the order between the writers, which is not kept.
                    priority=[None, 0.5, {"b": rng.random(leading)}][rng.integers(3)],
                )
                clocks[which] += moves.sum(axis=0)
                made[which] += np.ravel(ids).tolist()
                outcomes.append((type(ids), np.shape(ids), (np.asarray(ids) >= 0).tolist()))
        except sr.InvalidInput as error:
            outcomes.append(str(error).replace(buffer.address, ""))
    for writer in writers:
        writer.close()
    return outcomes


def contents(buffer):
    found = {}
    for tree in "ab":
        reader = buffer.reader(priority=tree)
        batch = reader.read(reader.ids())
        order = np.argsort(batch["number"])
        found |= {name: array[order].tolist() for name, array in batch._leaves().items()}
        found[tree] = batch.info["priority"][order].tolist()
        found["step"] = batch.info["step"][order].tolist()
    return found, sr.Inspector(buffer).stats()["cuts"]


@settings(max_examples=cases(150))
@given(
    st.sampled_from([None, 1, 3]),
    st.sampled_from(["refuse", "cut"]),
    st.sampled_from([1, 5, 100]),
    st.lists(
        st.tuples(
            st.integers(0, 1), st.sampled_from(["add", "add", "extend", "cut", "prioritize"]), st.integers(0, 999)
        ),
        max_size=40,
    ),
)
def test_remote_writers_store_and_refuse_what_local_ones_do(streams, on_gap, rows, calls):
    obs = {"wide": sr.Field("float32", 70, next=True, compress="lz4"), "time": sr.Field("int16", next=True)}
    with sr.Manager() as manager:
        near, far = (
            manager.create(
                name,
                {"number": sr.Field("int64"), "obs": obs},
                capacity=2000,
                episodic=True,
                priority={"a": sr.Prioritized(), "b": sr.Prioritized()},
            )
            for name in ("near", "far")
        )
        with remote(far, rows=rows) as buffer:
            assert play(buffer, streams, on_gap, calls) == play(near, streams, on_gap, calls)
        assert contents(far) == contents(near)


def test_values_arrive_bit_for_bit_and_are_copied_at_once(manager):
    buffer = manager.create("b", {"obs": sr.Field("float32", 64, next=True)}, capacity=10, episodic=True)
    frames = np.array([[np.nan] * 64, [0.0] * 64, [-0.0] * 64, [1] * 64], np.float32)
    reused = np.empty((2, 64), np.float32)
    with remote(buffer) as far, far.writer() as writer:
        for now, then, is_last in ((0, 0, False), (0, 1, True), (2, 3, True)):
            reused[:] = frames[[now, then]]
            writer.add(obs=reused[0], next_obs=reused[1], terminated=is_last, truncated=False)
    assert sr.Inspector(buffer).rows()["obs"].tobytes() == frames[[0, 0, 2]].tobytes()


def test_values_of_any_length_travel(manager):
    buffer = manager.create("b", selfchecking.VARYING, capacity=99)
    with remote(buffer) as far, far.writer() as writer:
        writer.extend(selfchecking.varying_rows(np.arange(50)))  # in several parcels
        writer.add(number=72, items=[], word="")
        with pytest.raises(sr.InvalidInput, match="takes a str"):
            writer.add(number=0, items=[], word=5)
    rows = sr.Inspector(buffer).rows()
    assert (rows["number"].tolist(), selfchecking.count_torn_varying(rows)) == ([*range(50), 72], 0)


def test_an_observation_crosses_the_network_once(manager):
    buffer = manager.create("b", selfchecking.fields(1000, episodic=True), capacity=1000, episodic=True)
    sizes = []
    with remote(buffer, lambda parcel: sizes.append(len(pickle.dumps(parcel))), rows=100) as far:
        far.writer().extend(selfchecking.rows(np.arange(13, 25), 1000, episodic=True))  # one episode of 12 steps
    assert 13 * 8000 < sum(sizes) < 14 * 8000


def test_parcels_are_bounded_in_rows_and_bytes(manager):
    for width, most in ((1, 100), (12_500, MOST_BYTES // 100_001)):
        buffer = manager.create(f"b{width}", {"x": sr.Field("int64", width)}, capacity=10)
        parcels = []
        with remote(buffer, parcels.append, rows=100) as far, far.writer() as writer:
            for count in (30, 30, 30, 30, 250, 1):
                writer.extend(x=np.zeros((count, width), np.int64))
        sizes = list(map(steps_in, parcels))
        assert (sum(sizes), max(sizes)) == (371, most)


def test_a_lone_step_is_sent_when_its_time_is_up(manager):
    buffer = manager.create("b", X, capacity=10)
    with remote(buffer, seconds=0.01) as far, far.writer() as writer:
        for count in (1, 2):
            writer.add(x=1)
            eventually(lambda: len(buffer) == count)  # noqa: B023


def test_a_writer_gets_no_further_ahead_than_two_parcels(manager):
    buffer, gate, parcels = manager.create("b", X, capacity=100), threading.Event(), queue.SimpleQueue()

    def deliver(parcel):
        parcels.put(parcel)
        assert gate.wait(PATIENCE)

    with remote(buffer, deliver, rows=4, held=lambda: None if parcels.empty() else "the rate limit") as far:
        writer = far.writer(timeout=0)
        writer.extend(x=range(4))
        eventually(lambda: not parcels.empty())
        writer.extend(x=range(4, 8))
        with pytest.raises(sr.Timeout, match="for the rate limit"):
            writer.add(x=99)
        gate.set()
    sent = [parcels.get_nowait() for _ in range(2)]
    assert [parcel.orders[0].values[0].ravel().tolist() for parcel in sent] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_call_too_large_for_the_rate_limit_is_refused_at_once(manager):
    buffer = manager.create("b", X, capacity=100, rate_limit=sr.RateLimit(2, 10))
    with remote(buffer) as far, pytest.raises(sr.InvalidInput, match="6 steps in one call could deadlock"):
        far.writer().extend(x=range(6))


def test_under_back_pressure_a_parcel_may_exceed_the_capacity(manager):
    schema = selfchecking.fields(4, episodic=True)
    buffer = manager.create("b", schema, capacity=16, episodic=True, back_pressure="episodes")
    reader, count = buffer.reader(sr.Episodes(concatenate=True)), 4 * selfchecking.PERIOD
    with remote(buffer, rows=1000, seconds=0) as far, far.writer() as writer:
        writer.extend(selfchecking.rows(np.arange(count), 4, episodic=True))
        taken = [reader.take(1, timeout=PATIENCE)["number"] for _ in range(4 * len(selfchecking.EPISODE_LENGTHS))]
    assert np.concatenate(taken).tolist() == list(range(count))


def test_under_back_pressure_writers_that_take_turns_need_room_for_one_episode(manager):
    buffer = manager.create("b", X, capacity=16, episodic=True, back_pressure="episodes")
    reader, ends = buffer.reader(sr.Episodes(concatenate=True)), np.arange(1, 35) % 12 == 0
    with remote(buffer, rows=34) as far, far.writer() as first, far.writer() as second:
        for writer, piece in ((first, slice(12)), (second, slice(12, 24)), (first, slice(24, 34))):
            writer.extend(x=np.arange(34)[piece], terminated=ends[piece], truncated=ends[piece])
        taken = [reader.take(1, timeout=PATIENCE)["x"] for _ in range(2)]
    assert np.concatenate(taken).tolist() == list(range(24))


def test_a_thread_that_goes_on_writing_cannot_keep_a_sampler_from_ending(manager):
    buffer, gate, parcels = manager.create("b", X, capacity=100), threading.Event(), []

    def deliver(parcel):
        assert gate.wait(PATIENCE)
        parcels.append(parcel)

    with remote(buffer, deliver) as far:
        writer = far.writer()
        writer.add(x=0)
        far._outbox.finish()
        try:
            with pytest.raises(sr.Closed, match="the sampler has returned"):
                writer.add(x=1)
        finally:
            gate.set()
    assert sum(map(steps_in, parcels)) == 1


def interrupted(call, moment):
    """Raises as the nth function within the call returns, as a signal's handler may. Returns whether it did."""
    moments = itertools.count()

    def profile(frame, event, _):
        if event == "c_return" and frame.f_code.co_name in ("_commit", "put") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("verb", ["add", "extend"])
def test_an_interrupted_call_joins_no_episodes_and_misplaces_no_priority(manager, verb):
    ledger = Ledger(manager.name, token_of_run(manager))
    for moment in itertools.count():
        buffer = manager.create(f"b{moment}", X, capacity=10, episodic=True, priority=sr.Prioritized())
        with remote(buffer, functools.partial(store, Inbox(buffer, ledger, moment))) as far, far.writer() as writer:
            writer.add(x=0, terminated=False, truncated=False)
            end = {"x": 1, "terminated": True, "truncated": False}
            end = end if verb == "add" else {name: [value] for name, value in end.items()}
            was_hit = interrupted(functools.partial(getattr(writer, verb), end), moment)
            has_ended = not native.Writer._cut(writer, np.ones(1, bool))  # as far as the writer itself knows
            ids = writer.extend(x=[2, 3], terminated=[False, True], truncated=[False, False])
            writer.update_priorities(ids[0], 7)
        rows = sr.Inspector(buffer).rows()
        assert rows["x"][rows.info["priority"] == 7].tolist() == [2]
        assert not has_ended or rows.info["step"][rows["x"] == 2] == 0
        if not was_hit:
            break
    assert moment > 3


def test_a_lone_step_is_sent_even_if_the_sender_missed_its_arrival(manager, monkeypatch):
    buffer = manager.create("b", X, capacity=10)
    with remote(buffer, seconds=0.01) as far, far.writer() as writer:
        changed = far._outbox._changed
        eventually(lambda: changed._waiters)
        with monkeypatch.context() as patch:  # as when a writer is collected in the middle of `put`
            patch.setattr(changed, "notify_all", lambda: None)
            writer.add(x=1)
        eventually(lambda: len(buffer) == 1)


def test_the_gateways_error_reaches_the_sampler(manager):
    schema = selfchecking.fields(4, episodic=True)
    buffer = manager.create("b", schema, capacity=2, episodic=True, back_pressure="steps")

    def write():
        with remote(buffer, seconds=0) as far, far.writer(streams=3) as writer:
            eventually(lambda: writer.add(selfchecking.rows(np.arange(3), 4, episodic=True), active=[1, 1, 1]) is None)

    with pytest.raises(sr.NoSpace, match="can never make room"):
        write()


def test_only_a_writers_own_recent_ids_take_priorities(manager):
    buffer = manager.create("b", X, capacity=2 * REMEMBERED_IDS, priority=sr.Prioritized(alpha=0.7))
    own_id = buffer.writer().add(x=-1)
    with remote(buffer, rows=50_000) as far, far.writer() as writer, far.writer() as other:
        ids = writer.extend(x=np.arange(REMEMBERED_IDS + 1), priority=0.5)
        assert other.update_priorities(ids[-1], 9) == 0
        assert writer.update_priorities([own_id, -1, ids[0], ids[1], ids[-1]], 2) == 2
        assert buffer.reader().update_priorities(ids, 9) == 0
    rows = sr.Inspector(buffer).rows()
    assert rows["x"][rows.info["priority"] >= 2].tolist() == [1, REMEMBERED_IDS]


def test_a_dropped_writer_cuts_its_episode(manager):
    buffer = manager.create("b", fields(gym.make("CartPole-v1")), capacity=100, episodic=True)
    with remote(buffer) as far:
        env = record(gym.make("CartPole-v1"), far)
        env.reset(seed=0)
        env.step(0)
        del env
    assert sr.Inspector(buffer).rows()["truncated"].tolist() == [True]


def test_a_forked_child_is_refused(manager, children):
    def write(_):
        with pytest.raises(sr.Closed, match="not a forked child"):
            writer.add(x=1)

    buffer = manager.create("b", X, capacity=10)
    with remote(buffer) as far, far.writer() as writer:
        writer.add(x=0)
        children.start(write).result()
    assert len(buffer) == 1


def test_a_gateway_that_nobody_asks_keeps_only_the_newest_messages(manager):
    async def unheard(count):
        gateway = Gateway(manager.name, token_of_run(manager), [], [])
        await gateway.brief([0], [], False)
        for number in range(count):
            await gateway.exchange(0, Report([{"stop": number}], {}, {}, None))
        return (await gateway.brief([0], [], False)).messages

    messages = asyncio.run(unheard(60_000))
    assert (len(messages) < 60_000, messages[-2]) == (True, (0, {"stop": 59_999}))


def _store_until_killed(_, buffer, parcels, fatal_write):
    """Dies just before or just after the ledger's nth write."""
    write, moments = Ledger.write, iter(range(10**6))

    def mortal_write(*arguments):
        for act in (lambda: write(*arguments), lambda: None):
            if next(moments) == fatal_write:
                os.kill(os.getpid(), signal.SIGKILL)
            act()

    Ledger.write = mortal_write
    inbox = inbox_of(buffer)
    for parcel in parcels:
        store(inbox, parcel)


@pytest.mark.parametrize("fatal_write", range(14))
def test_a_gateway_that_is_killed_at_any_moment_loses_one_piece_at_most(manager, children, fatal_write):
    buffer = manager.create("b", selfchecking.fields(40, episodic=True), capacity=100, episodic=True)
    parcels = []
    with remote(buffer, parcels.append, rows=6) as far, far.writer() as writer:
        writer.extend(selfchecking.rows(np.arange(25), 40, episodic=True))
    assert children.start(_store_until_killed, buffer, parcels, fatal_write).join() == -signal.SIGKILL
    inbox = inbox_of(buffer)
    for parcel in parcels:
        store(inbox, parcel)
    view = sr.Inspector(buffer)
    numbers = view.rows(fields=["number"])["number"].tolist()
    assert numbers == sorted(set(numbers))
    assert len({number // 6 for number in set(range(25)) - set(numbers)}) <= 2  # the piece, and the step before it
    assert 25 - 6 <= inbox._ledger.read(0)[1] <= view.stats()["added"]
    assert selfchecking.count_torn(view.rows()) == 0


def test_gateways_that_are_killed_at_random_store_nothing_twice(manager, children):
    buffer = manager.create("b", selfchecking.fields(200), capacity=40_000)
    parcels = []
    with remote(buffer, parcels.append, rows=100) as far, far.writer() as writer:
        writer.extend(selfchecking.rows(np.arange(30_000), 200))
    for kill in range(1, 21):
        child = children.start(_store_until_killed, buffer, parcels, -1)
        eventually(lambda: len(buffer) >= 1000 * kill)  # noqa: B023
        child.kill()
    children.start(_store_until_killed, buffer, parcels, -1).result()
    rows = sr.Inspector(buffer).rows()
    assert (np.diff(rows["number"]) > 0).all()
    assert rows.size >= 30_000 - 20 * 100
    assert selfchecking.count_torn(rows) == 0
