"""Samplers for test_ray.py. They are told what to do, and say what they saw, through files in `folder`."""

import json
import os
import signal
import threading
import time
from itertools import count
from pathlib import Path

import numpy as np
from neighbour import WIDTH

import shm_replay as sr
from shm_replay.recipes import Normalizer, Routing
from tests import selfchecking


def say(folder, name, value):
    Path(folder, f"{name}.tmp").write_text(json.dumps(value))
    Path(folder, f"{name}.tmp").rename(Path(folder, name))


def count_up(context, folder):
    """Self-checking episodes, by add and by extend. Each life of each sampler has numbers of its own."""
    try:
        sr.attach(f"{context.run}/main")
        can_attach = True
    except sr.NotFound:
        can_attach = False
    say(folder, f"life-{context.index}-{context.restarts}", {"can_attach": can_attach, "pid": os.getpid()})
    writer, number = (
        context.buffers["main"].writer(),
        (10 * context.restarts + context.index) * selfchecking.WRITER_SPAN,
    )
    while not context.stopping:
        rows = selfchecking.rows(np.arange(number, number + 8), WIDTH, episodic=True)
        writer.extend({name: values[:7] for name, values in rows.items()})
        writer.add({name: values[7] for name, values in rows.items()})
        number += 8
        context.report(reached=number % selfchecking.WRITER_SPAN)
        time.sleep(0.004)
    say(folder, f"end-{context.index}", number)


def follow(context, folder):
    weights, version = context.weights["main"], 0
    while True:
        snapshot = weights.wait(newer_than=version)
        version = snapshot.version
        is_right = bool((snapshot["w"] == version).all()) and 0 <= snapshot.age < 600
        snapshot["w"][:] = 0  # it is ours to change
        is_right &= bool((weights.latest()["w"] == version).all()) and weights.latest(newer_than=version) is None
        say(folder, f"version-{version}-{context.index}", is_right)


def flood(context, folder):
    writer = context.buffers["main"].writer(timeout=0.2)
    for x in count():
        while True:
            try:
                writer.add(x=x)
                break
            except sr.Timeout as timeout:
                say(folder, "held", {"accepted": x, "message": str(timeout)})


def use_everything(context):
    assert threading.current_thread() is threading.main_thread()
    assert os.environ["OMP_NUM_THREADS"] == "3"
    (context.folder / "state").write_text("kept")
    buffer = context.buffers["main"]
    normalizer = Normalizer(buffer, [context.weights["moments"]], feed=0, field="x")
    for x in (1, 2, 3):
        normalizer.update(x)
    with Routing({"main": buffer}, {"a": "main", "b": "main"}) as routing:
        routing.add({"a": {"x": 1}, "b": {"x": 2}})
    writer = buffer.writer()
    assert writer.update_priorities(writer.add(x=3), 7) == 1
    assert buffer.remove(writer.add(x=99)) == 1
    while len(buffer) < 3:
        time.sleep(0.01)
    try:
        buffer.reader()
    except sr.InvalidInput as error:
        print("refused:", error)
    print("folder:", context.folder)
    print("normalised:", float(normalizer.normalize(4)))
    raise ValueError("the first life ends here")


def stop_after_restart(context):
    if not context.restarts:
        use_everything(context)
    context.buffers["main"].writer().add(x=4)
    context.stop(f"state {(context.folder / 'state').read_text()}")


def fail_while_held(context, folder):
    writer = context.buffers["main"].writer()
    for x in range(100):
        writer.add(x=x)
    raise ValueError("with steps unsent")


def crash_after_fork(context, folder):
    if not os.fork():
        time.sleep(600)
    os.kill(os.getpid(), signal.SIGKILL)


def hang(context, folder):
    say(folder, f"life-{context.index}-{context.restarts}", {"pid": os.getpid()})
    time.sleep(600)
