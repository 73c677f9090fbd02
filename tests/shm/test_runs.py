"""Who owns a name, who removes it, and what a stranger finds."""

import contextlib
import os
import pickle
import stat
import subprocess
import sys
import uuid

import pytest

import shm_replay as sr
from shm_replay.shm.names import run_segment
from shm_replay.shm.run import remove_dead_runs
from tests.processes import PATIENCE
from tests.rows import EXACT, X, files_of


@pytest.fixture
def name():
    name = f"test-{uuid.uuid4().hex[:8]}"
    yield name
    sr.Manager(name).close()


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=PATIENCE, check=True)


def test_names_are_private_and_removed(name):
    with sr.Manager(name) as manager:
        manager.create("a", X, capacity=4, priority=EXACT)
        manager.create_weights("a").publish({"w": 1.0})
        assert len(files_of(name)) == 4
        assert {stat.S_IMODE(os.stat(f"/dev/shm/{file}").st_mode) for file in files_of(name)} == {0o600}
    assert files_of(name) == []


def test_closing_frees_descriptors_and_mappings(name):
    before = len(os.listdir("/proc/self/fd"))
    with sr.Manager(name) as manager:
        buffer, weights = manager.create("a", X, capacity=4, priority=EXACT), manager.create_weights("a")
        weights.publish({"w": 1.0})
        with buffer.writer() as writer, buffer.reader() as reader:
            writer.add(x=1)
            reader.sample(1)
    assert len(os.listdir("/proc/self/fd")) <= before
    with open("/proc/self/maps") as maps:
        assert name not in maps.read()


def test_a_second_terminal_attaches_and_removes_nothing(manager):
    buffer = manager.create("b", X, capacity=4)
    assert python(f"import shm_replay as sr; sr.attach({buffer.address!r}).writer().add(x=7)").stderr == ""
    assert sr.attach(buffer.address).reader().sample(1)["x"] == 7


def test_a_manager_that_is_never_closed_cleans_up_at_exit(name):
    python(f"import shm_replay as sr; sr.Manager({name!r}).create('b', {{'x': sr.Field('int8')}}, capacity=1)")
    assert files_of(name) == []


def test_importing_is_light():
    loaded = python("import sys, shm_replay; print(*sys.modules)").stdout.split()
    assert not {"gymnasium", "pydantic", "rich", "click", "yaml", "multiprocess", "lz4", "torch"} & set(loaded)


def test_names_in_use(manager):
    manager.create("b", X, capacity=4).writer().add(x=1)
    with pytest.raises(sr.NameInUse, match="in this process"):
        sr.Manager(manager.name)
    with pytest.raises(sr.NameInUse, match="exists already"):
        manager.create("b", X, capacity=4)
    assert len(sr.attach(f"{manager.name}/b")) == 1


def test_unknown_names_list_the_known(manager):
    manager.create("policy_0", X, capacity=4)
    with pytest.raises(sr.NotFound, match='Did you mean "policy_0"'):
        sr.attach(f"{manager.name}/policy0")
    with pytest.raises(sr.NotFound, match=f'runs are: .*"{manager.name}"'):
        sr.Inspector("no-such-run/policy_0")
    with pytest.raises(sr.NotFound, match="weights are: none"):
        sr.attach_weights(f"{manager.name}/policy_0")


def manage_with_a_child(line, name):
    sr.Manager(name).create("b", X, capacity=4).writer().add(x=1)
    if os.fork() == 0:
        line.receive()  # outlives its parent
        os._exit(0)
    line.send()
    os.wait()


def test_a_dead_run_is_replaced_with_a_warning(name, children, caplog):
    child = children.start(manage_with_a_child, name)
    child.receive()
    with pytest.raises(sr.NameInUse, match=f"process {child.pid}"):
        sr.Manager(name)
    os.kill(child.pid, 9)
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # a zombie is dead too
    old = sr.attach(f"{name}/b")
    with sr.Manager(name) as manager:
        child.send()
        assert "replacing" in caplog.text
        new = manager.create("b", X, capacity=4)
        old.writer().add(x=2)
        assert (len(old), len(new)) == (2, 0)
        with pytest.raises(sr.NotFound, match="replaced"):
            pickle.loads(pickle.dumps(old))
    assert files_of(name) == []


def close_inherited(line, manager):
    manager.close()
    with pytest.raises(sr.InvalidInput, match="only the process"):
        manager.create("c", X, capacity=1)


def test_a_forked_child_is_not_the_manager(manager, children):
    buffer = manager.create("b", X, capacity=4)
    children.start(close_inherited, manager).result()
    assert sr.Inspector(buffer.address).stats()["manager"] == "alive"


def race_for(line, name, folder):
    wins = 0
    while wins < 30:
        try:
            manager = sr.Manager(name)
        except sr.NameInUse:
            continue
        with manager:
            os.mkdir(folder)  # fails if another holds the name too
            assert len(sr.attach(manager.create("b", X, capacity=1).address)) == 0
            os.rmdir(folder)
        wins += 1


def test_one_manager_at_a_time_wins_a_name(name, children, tmp_path):
    for child in [children.start(race_for, name, tmp_path / "owner") for _ in range(4)]:
        child.result()
    assert files_of(name) == []


def test_a_removed_semaphore_is_explained_and_never_made_again(manager):
    buffer = manager.create("b", X, capacity=4, priority=EXACT)
    (semaphore,) = [file for file in files_of(manager.name) if file.startswith("sem.")]
    os.unlink(f"/dev/shm/{semaphore}")
    with pytest.raises(sr.NotFound, match="RemoveIPC"):
        sr.attach(buffer.address)
    assert semaphore not in files_of(manager.name)
    buffer.writer().add(x=1)
    assert buffer.reader().sample(1)["x"] == 1


def manage(line, name):
    sr.Manager(name).create("b", X, capacity=1000, priority=EXACT)
    line.send()
    line.receive()


@pytest.mark.parametrize("has_lost_its_name", [False, True])
def test_cleaning_removes_a_run_only_once_it_is_dead(name, children, has_lost_its_name):
    child = children.start(manage, name)
    child.receive()
    if has_lost_its_name:
        os.unlink(f"/dev/shm/{run_segment(name)}")
    before = files_of(name)
    assert remove_dead_runs([name]) == ({}, [name])
    child.kill()
    size = remove_dead_runs([name], dry_run=True)[0][name]
    assert sorted(files_of(name)) == sorted(before)
    assert remove_dead_runs([name]) == ({name: size}, [])
    assert size > 1000 * 8
    assert files_of(name) == []
    with pytest.raises(sr.NotFound):
        remove_dead_runs([name])


def clean_until_told(line, name):
    line.send()
    while not line.has_message():
        with contextlib.suppress(sr.NotFound):
            remove_dead_runs([name])


@pytest.mark.slow
def test_cleaning_never_harms_or_refuses_a_starting_manager(name, children):
    cleaner = children.start(clean_until_told, name)
    cleaner.receive()
    for _ in range(300):
        with sr.Manager(name) as manager:
            assert len(sr.attach(manager.create("b", X, capacity=1).address)) == 0
    cleaner.send()
    cleaner.result()
