"""Targets for the tests. A copy lies beside each test's config; the working folder is the test's own."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import shm_replay as sr


def announce(pid=None):
    Path(f"{pid or os.getpid()}.pid").touch()


def collect(context):
    announce()
    with context.buffers["main"].writer() as writer:
        while not context.stopping:
            writer.add(x=context.index)
            context.report(episode_return=21)
            time.sleep(0.001)
    print("sampler done")


def starve(context):
    """Waits in sample() for rows that never come."""
    reader = context.buffers["main"].reader()
    announce()
    try:
        reader.sample(1)
    finally:
        print("learner done")


def echo_weights(context):
    snapshot = context.weights["main"].wait()
    with context.buffers["main"].writer() as writer:
        writer.add(x=snapshot["w"][0] + context.index)


def publish_and_read(context):
    context.weights["main"].publish({"w": np.array([40])})
    reader, seen = context.buffers["main"].reader(seed=context.seed), set()
    while len(seen) < 2:
        seen.update(reader.sample(8)["x"].tolist())
    context.stop(f"saw {sorted(seen)}")


def describe(context, **args):
    own = {key: getattr(context, key) for key in ("run", "role", "index", "count", "seed")}
    threads = [os.environ[f"{library}_NUM_THREADS"] for library in ("OMP", "OPENBLAS", "MKL")]
    names = {"buffers": list(context.buffers), "weights": list(context.weights)}
    print(json.dumps(own | names | {"args": args, "threads": threads, "draw": np.random.random()}))


def stubborn(context):
    """Has a child, and never looks at the stop signal."""
    announce(subprocess.Popen(["sleep", "120"]).pid)
    announce()
    time.sleep(120)


def fail(context, how):
    if how == "raise":
        raise RuntimeError("on purpose \x1b[2J")
    if how == "name":
        context.buffers["mian"]
    if how == "exit":
        sys.exit("giving up")
    if how == "_exit":
        os._exit(3)
    if how == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    os.kill(os.getpid(), signal.SIGKILL)


def decorate(context):
    context.report({"[bold]loss\x1b[2J\n": 0.25})
    print("from the worker")
    print("unfinished", end="")


def flaky(context, deaths, how):
    """Dies so many times, and then returns. Each life says what it knows of the earlier ones."""
    diary = context.folder / "seeds"
    earlier = diary.read_text().split() if diary.exists() else []
    diary.write_text(" ".join([*earlier, str(context.seed)]))
    life = {"restarts": context.restarts, "resumed": context.resumed, "seed": context.seed}
    print(json.dumps(life | {"earlier": list(map(int, earlier)), "folder": str(context.folder)}))
    with context.buffers["main"].writer() as writer:
        writer.add(x=context.restarts)
        if context.restarts < deaths:
            fail(context, how)


def fail_and_linger(context):
    if not context.restarts:
        threading.Thread(target=time.sleep, args=[120]).start()
        raise RuntimeError("on purpose")


def fail_at_the_stop(context):
    context.stop()
    raise RuntimeError("on purpose")


def add_and_publish(context, steps, stay=False):
    """Says what it found in the run, and adds the next so many whole numbers."""
    buffer, weights = context.buffers["main"], context.weights["main"]
    with sr.Inspector(buffer.address) as view:
        rows = view.rows()["x"].tolist()
    snapshot = weights.latest()
    print(json.dumps({"rows": rows, "capacity": buffer.capacity, "w": snapshot and snapshot["w"].tolist()}))
    first = max(rows, default=-1) + 1
    with buffer.writer() as writer:
        writer.extend(x=np.arange(first, first + steps))
    weights.publish({"w": np.array([first + steps])})
    announce()
    while stay and not context.stopping:
        time.sleep(0.01)


def flood(context):
    """Never looks at the stop signal, so only the end of a wait can stop it."""
    with context.buffers["main"].writer() as writer:
        while True:
            writer.add(x=0)


def score_and_fail(context):
    with context.buffers["main"].writer() as writer:
        writer.extend(x=[1, 2, 3])
    context.report(score=1, broken=float("nan"))
    context.report(score=5)
    raise RuntimeError("on purpose")


def pause(context, times=1):
    secret = 1000 + context.index
    for _ in range(times):
        breakpoint()
        secret += 100
    Path(f"went-on-{context.index}").touch()
    context.report(secret=secret)
    while not context.stopping:
        time.sleep(0.01)


def chatter(context):
    count = 0
    while not context.stopping:
        print("chatter")
        Path("chattered").write_text(str(count := count + 1))
        time.sleep(0.01)


def linger(context):
    threading.Thread(target=time.sleep, args=[120]).start()
    context.stop()


def show_environment(context, names):
    print(json.dumps([context.role, context.index, *map(os.environ.get, names)]))


def count_to(context, total):
    """Goes on from the buffer's last number. Its first life waits halfway."""
    buffer = context.buffers["main"]
    with buffer.writer() as writer:
        writer.extend(x=np.arange(len(buffer), total if context.resumed else total // 2))
    announce()
    while not (context.stopping or context.resumed):
        time.sleep(0.01)


def count_up(context):
    count = 0
    while not context.stopping:
        context.report(count=(count := count + 0.37))
        time.sleep(0.01)


def pause_in_threads(context):
    def pause_once(number):
        breakpoint()
        Path(f"went-on-{number}").touch()

    threads = [threading.Thread(target=pause_once, args=[number]) for number in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    breakpoint()
