"""Descriptors and address space run out at every point of every call that takes some, under the system's own limits."""

import contextlib
import errno
import itertools
import os
import pickle
import resource
import uuid
from pathlib import Path

import multiprocess
import numpy as np
import pytest

import shm_replay as sr
from tests.processes import Children
from tests.rows import EXACT, files_of

FIELDS = {"x": sr.Field("uint8", 1000)}
ROWS = 3000
ARRAYS = {"w": np.ones(ROWS * 1000, "uint8")}
GATHERING = ("latest", "wait", "sample", "read")  # their memory is the core's to ask for
STEP = int(os.environ.get("SHM_REPLAY_ADDRESS_STEP", 1 << 19))  # smaller for a longer run than CI's


@contextlib.contextmanager
def limited(kind, soft):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextlib.contextmanager
def descriptors(free):
    taken = []
    with limited(resource.RLIMIT_NOFILE, max(map(int, os.listdir("/proc/self/fd"))) + 1 + free):
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.dup(0))
        for _ in range(free):
            os.close(taken.pop())
        try:
            yield
        finally:
            for each in taken:
                os.close(each)


def address_space(steps):
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    return limited(resource.RLIMIT_AS, pages * resource.getpagesize() + steps * STEP)


LIMITS = {descriptors: (errno.EMFILE, "ulimit -n"), address_space: (errno.ENOMEM, "ulimit -v")}


def calls(run, own, folder, bars=False):
    """By name, what prepares a call and returns it. `run` is another process's, and `own` is a name for ours."""
    saved, target = folder / "saved.npz", folder / "target.npz"
    buffer, weights = f"{run}/b", f"{run}/w"

    def unpickle(handle):
        data = pickle.dumps(handle)
        return lambda: pickle.loads(data)

    def bound(method, *arguments, **keywords):
        return lambda: method(*arguments, **keywords)

    def first_version():
        return bound(sr.Manager(own).create_weights("w").publish, ARRAYS)

    def save_own():
        manager = sr.Manager(own)
        manager.load_run(saved)
        return bound(manager.save, target)

    strided = {"w": np.ones(2 * ROWS * 1000, "int16")[::2]}
    return {
        "Manager": lambda: bound(sr.Manager, own),
        "create": lambda: bound(sr.Manager(own).create, "b", FIELDS, capacity=ROWS, priority=EXACT),
        "create_weights": lambda: bound(sr.Manager(own).create_weights, "w", example=ARRAYS),
        "load": lambda: bound(sr.Manager(own).load, "b", saved),
        "load smaller": lambda: bound(sr.Manager(own).load, "b", saved, capacity=ROWS - 1, progress=bars),
        "load_weights": lambda: bound(sr.Manager(own).load_weights, "w", saved),
        "load_run": lambda: bound(sr.Manager(own).load_run, saved),
        "Manager.save": save_own,
        "Buffer.save": lambda: bound(sr.attach(buffer).save, target, progress=bars),
        "save_run": lambda: bound(sr.save_run, run, target),
        "attach": lambda: bound(sr.attach, buffer),
        "attach_weights": lambda: bound(sr.attach_weights, weights),
        "unpickle a buffer": lambda: unpickle(sr.attach(buffer)),
        "unpickle weights": lambda: unpickle(sr.attach_weights(weights)),
        "writer": lambda: sr.attach(buffer).writer,
        "reader": lambda: sr.attach(buffer).reader,
        "extend": lambda: bound(sr.attach(buffer).writer().extend, x=strided["w"].reshape(ROWS, 1000)),
        "first publish": first_version,
        "publish": lambda: bound(sr.attach_weights(weights).publish, strided),
        "latest": lambda: sr.attach_weights(weights).latest,
        "wait": lambda: bound(sr.attach_weights(weights).wait, timeout=0),
        "sample": lambda: bound(sr.attach(buffer).reader().sample, ROWS),
        "read": lambda: bound((reader := sr.attach(buffer).reader()).read, reader.ids()),
        "Inspector": lambda: bound(sr.Inspector, buffer),
        "Inspector of a checkpoint": lambda: bound(sr.Inspector, saved),
        "Inspector.rows": lambda: sr.Inspector(buffer).rows,
        "Inspector.sample": lambda: bound(sr.Inspector(buffer).sample, ROWS),
        "Inspector.describe": lambda: sr.Inspector(buffer).describe,
        "Inspector.check": lambda: bound(sr.Inspector(buffer).check, watch=0),
    }


def holdings(own, folder):
    return sorted(files_of(own)), sorted(os.listdir(folder)), len(os.listdir("/proc/self/fd"))


def raise_the_limit_until_it_works(line, limit, name, run, own, folder):
    call = calls(run, own, folder, bars=limit is descriptors)[
        name
    ]()  # Python itself may crash importing with no memory
    number, remedy = LIMITS[limit]
    for room in itertools.count():
        before = holdings(own, folder)
        try:
            with limit(room):
                call()
        except sr.NoSpace as error:
            assert remedy in str(error)  # noqa: PT017
            assert (error.errno, isinstance(error, OSError)) == (number, True)  # noqa: PT017
            after = holdings(own, folder)  # while the error is still at hand
            assert after[:2] == before[:2]
            # Weights keep their mapping for the next try.
            assert after[2] == before[2] or name in ("first publish", "publish", "latest", "wait")
        else:
            return room


def try_every_call(line, limit, run, folder):
    """Each in a fork of a fresh interpreter, which has no memory to spare and has not yet imported what is lazy."""
    multiprocess.current_process().daemon = False
    refusals = {}
    with Children() as children:
        for name in calls(run, run, folder):
            if limit is address_space and name in GATHERING:
                continue
            own = f"short-{uuid.uuid4().hex[:8]}"
            child = children.start(raise_the_limit_until_it_works, limit, name, run, own, folder)
            try:
                refusals[name] = child.result()
            except (AssertionError, EOFError) as error:
                refusals[name] = f"{error} It ended with {child.join()}."
            if left := files_of(own):
                refusals[name] = f"{refusals[name]} It left {left}."
                sr.Manager(own).close()
    return refusals


@pytest.mark.parametrize("limit", LIMITS)
def test_every_call_says_what_ran_out_and_leaves_nothing(limit, manager, children, tmp_path):
    manager.create("b", FIELDS, capacity=ROWS, priority=EXACT).writer().extend(x=np.ones((ROWS, 1000), "uint8"))
    manager.create_weights("w").publish(ARRAYS)
    manager.save(tmp_path / "saved.npz")
    refusals = children.start(try_every_call, limit, manager.name, tmp_path, method="spawn").result()
    print(refusals)
    assert not "\n".join(f"{name}: {each}" for name, each in refusals.items() if isinstance(each, str))
    assert all(refusals[name] for name in ("create", "load", "save_run", "attach", "Inspector"))


def close_with_no_room(line, limit, name):
    manager = sr.Manager(name)
    manager.create("b", FIELDS, capacity=ROWS, priority=EXACT)
    manager.create_weights("w")
    line.send()
    line.receive()
    with limited(limit, 0):
        manager.close()


@pytest.mark.parametrize("limit", [resource.RLIMIT_NOFILE, resource.RLIMIT_AS])
def test_closing_needs_no_room(limit, children):
    name = f"short-{uuid.uuid4().hex[:8]}"
    child = children.start(close_with_no_room, limit, name)
    child.receive()
    buffer, weights = sr.attach(f"{name}/b"), sr.attach_weights(f"{name}/w")
    weights.publish(ARRAYS)  # so the manager has yet to map them
    child.send()
    child.result()
    assert not files_of(name)
    with pytest.raises(sr.Closed):
        buffer.writer()
    with pytest.raises(sr.Closed):
        weights.wait(newer_than=1)


def test_an_earlier_shortage_is_not_blamed_for_a_later_error(manager, tmp_path):
    try:
        raise OSError(errno.EMFILE, "Too many open files")
    except OSError:
        with pytest.raises(sr.NotFound):
            manager.load("b", tmp_path / "absent.npz")


def test_the_error_crosses_to_another_process(manager):
    with pytest.raises(sr.NoSpace) as caught, descriptors(0):
        manager.create_weights("w")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.errno, str(copy)) == (caught.type, errno.EMFILE, str(caught.value))
