"""Targets for the tests. A copy lies beside each test's config; the working folder is the test's own."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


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
    os.kill(os.getpid(), signal.SIGKILL)


def decorate(context):
    context.report({"[bold]loss\x1b[2J\n": 0.25})
    print("from the worker")
    print("unfinished", end="")
