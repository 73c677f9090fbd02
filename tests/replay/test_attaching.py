"""Waiting for a run, and outliving its manager."""

import contextlib
import pickle
import re
import time
import uuid

import numpy as np
import pytest

import shm_replay as sr
from shm_replay.shm.run import remove_dead_runs
from tests.cli.project import ROOT
from tests.processes import PATIENCE, eventually
from tests.rows import X


@pytest.fixture
def name():
    yield (name := f"test-{uuid.uuid4().hex[:12]}")
    with contextlib.suppress(sr.NotFound):
        remove_dead_runs([name])


def _manage(line, name):
    manager = sr.Manager(name)
    manager.create("b", X, capacity=1000)
    manager.create_weights("b").publish({"w": np.zeros(2)})
    line.receive()


def is_closed(call):
    try:
        call()
    except sr.Closed as error:
        return "died" in str(error)
    return False


@pytest.mark.parametrize("attach", [sr.attach, sr.attach_weights])
def test_it_waits_for_a_run_only_if_asked(children, name, attach):
    with pytest.raises(sr.NotFound):
        attach(f"{name}/b")
    with pytest.raises(sr.Timeout, match=f'waited 0.05 s for it .there is no run "{name}"'):
        attach(f"{name}/b", timeout=0.05)
    with pytest.raises(sr.InvalidInput):
        attach(name, timeout=None)
    owner = children.start(_manage, name)
    assert attach(f"{name}/b", timeout=PATIENCE).address == f"{name}/b"
    owner.kill()


def test_handles_that_need_the_manager_end_with_it(children, name):
    owner, address = children.start(_manage, name), f"{name}/b"
    buffer = pickle.loads(pickle.dumps(sr.attach(address, timeout=PATIENCE, needs_manager=True)))
    weights = pickle.loads(pickle.dumps(sr.attach_weights(address, timeout=PATIENCE, needs_manager=True)))
    writer, reader, bystander = buffer.writer(), buffer.reader(), sr.attach(address).writer()
    writer.add(x=1)
    snapshot = weights.wait(timeout=PATIENCE)
    owner.kill()
    time.sleep(0.5)  # twice the longest that a handle goes without looking
    calls = [lambda: writer.add(x=2), lambda: writer.extend(x=[2]), lambda: reader.sample(1), reader.ids]
    calls += [buffer.writer, lambda: len(buffer), weights.latest, lambda: weights.publish(snapshot)]
    assert [is_closed(call) for call in calls * 2] == [True] * 16
    assert "closed" in repr(buffer)
    writer.close()
    assert bystander.add(x=3) > 0
    for attach in (sr.attach, sr.attach_weights):
        assert is_closed(lambda: attach(address, needs_manager=True))  # noqa: B023
        with pytest.raises(sr.Timeout, match="died"):
            attach(address, timeout=0.05, needs_manager=True)


@pytest.mark.parametrize("fate", ["replaced", "cleaned"])
def test_a_sampler_that_nobody_can_reach_says_so_once(children, name, caplog, fate):
    owner = children.start(_manage, name)
    writers = [sr.attach(f"{name}/b", timeout=PATIENCE).writer() for _ in range(2)]
    owner.kill()

    def add_after_a_look():
        time.sleep(0.3)
        assert all(writer.add(x=1) > 0 for writer in writers)
        return caplog.text.count("replaced or cleaned away")

    assert add_after_a_look() == 0  # it can still be saved
    sr.Manager(name).close() if fate == "replaced" else remove_dead_runs([name])
    assert add_after_a_look() == add_after_a_look() == 1


def _serve(_, address):
    manual = re.findall(r"```python\n(.*?)```", (ROOT / "docs/launching.md").read_text(), re.DOTALL)
    exec(next(block for block in manual if "def serve" in block), names := {})
    names["serve"](address, lambda: {"x": time.sleep(0.001) or 1})


def test_the_manuals_sampler_serves_one_run_after_another(children, name):
    children.start(_serve, f"{name}/b")
    for _ in range(2):
        owner = children.start(_manage, name)
        buffer = sr.attach(f"{name}/b", timeout=PATIENCE, needs_manager=True)
        eventually(lambda: len(buffer))  # noqa: B023
        owner.kill()
    for _ in range(2):
        with sr.Manager(name) as manager:
            buffer = manager.create("b", X, capacity=9)
            eventually(lambda: len(buffer))  # noqa: B023


def test_a_manager_replaces_only_this_processs_own(children, name):
    first = sr.Manager(name)
    writer = first.create("b", X, capacity=9).writer()
    with pytest.raises(sr.NameInUse, match="replace=True"):
        sr.Manager(name)

    def replace_in_a_child(_):
        with pytest.raises(sr.NameInUse):
            sr.Manager(name, replace=True)

    children.start(replace_in_a_child).result()
    with sr.Manager(name, replace=True) as second:
        first.close()
        assert second.create("b", X, capacity=9) == sr.attach(f"{name}/b")
    with pytest.raises(sr.Closed):
        writer.add(x=1)
