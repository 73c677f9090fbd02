"""One gateway beside Ray's own actor calls, between two nodes: python -m benchmarks.gateway [--seconds 3] [--rounds 3]

Ray runs as in the tests, with both nodes on this machine and nothing but loopback between them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.timing import figure, machine, print_table
from benchmarks.workloads import EXTEND, WORKLOADS
from shm_replay.integrations.ray.messages import MOST_BYTES
from shm_replay.launch import Context
from shm_replay.launch.config.settings import RaySettings
from shm_replay.replay.internal import store_of
from tests import ray_cluster

WARM_UP = 1.5
POOL = 4 * EXTEND  # different rows, sent again and again
Rows = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    workload: str  # one of WORKLOADS, or "atari": episodes of single frames, as configs/atari.yaml stores them
    verb: str
    pause: float = 0  # between calls, to measure what many slow samplers cost
    samplers: int = 2


CASES = {
    "small, add": Case("small", "add"),
    "small, extend": Case("small", "extend"),
    "image, add": Case("image", "add"),
    "image, extend": Case("image", "extend"),
    "Atari, flat out": Case("atari", "add"),
    "Atari, 4 samplers at 2,000 steps/s": Case("atari", "add", pause=8 / 2000, samplers=4),
}
STREAMS = 8  # of an Atari sampler


def make_rows(workload: str) -> Rows:
    if workload != "atari":
        return WORKLOADS[workload].rows(np.arange(POOL))
    frames = np.load(os.environ["FRAMES"])[: POOL * STREAMS].reshape(STREAMS, POOL, 84, 84).swapaxes(0, 1).copy()
    flags = np.zeros((POOL, STREAMS), bool)
    numbers = np.broadcast_to(np.arange(POOL)[:, None], flags.shape).copy()
    return {
        "obs": frames,
        "next_obs": np.roll(frames, -1, 0),
        "action": numbers,
        "terminated": flags,
        "truncated": flags,
    }


def record_frames(path: Path) -> None:
    import ale_py
    import gymnasium as gym

    gym.register_envs(ale_py)
    env = gym.make_vec("ALE/Pong-v5", 1, stack_num=1)
    env.reset(seed=0)
    np.save(path, [env.step(env.action_space.sample())[0][0, 0] for _ in range(POOL * STREAMS)])


def buffer_of(workload: str) -> dict[str, Any]:
    if workload == "atari":
        frame = {"dtype": "uint8", "shape": [84, 84], "next": True, "compress": "lz4"}
        return {"fields": {"obs": frame, "action": "int64"}, "capacity": 100_000, "episodic": True, "priority": {}}
    columns = WORKLOADS[workload].columns
    fields = {name: {"dtype": dtype, "shape": list(shape)} for name, (dtype, shape) in columns.items()}
    return {"fields": fields, "capacity": WORKLOADS[workload].capacity, "priority": {}}


def send(context: Context, workload: str, verb: str, pause: float) -> None:
    """The sampler."""
    rows, size = make_rows(workload), EXTEND if verb == "extend" else 1
    calls = [
        {name: values[at : at + size] if verb == "extend" else values[at] for name, values in rows.items()}
        for at in range(0, POOL, size)
    ]
    write = getattr(context.buffers["main"].writer(streams=STREAMS if workload == "atari" else None), verb)
    due = time.monotonic()
    while not context.stopping:
        for call in calls:
            write(call)
            if pause:
                due += pause
                time.sleep(max(due - time.monotonic(), 0))


def processor_seconds(pid: int) -> float:
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


def rate_of(counts: Callable[[], tuple[float, ...]], seconds: float) -> list[float]:
    time.sleep(WARM_UP)
    started, before = time.monotonic(), counts()
    time.sleep(seconds)
    return [(now - then) / (time.monotonic() - started) for now, then in zip(counts(), before, strict=True)]


def through_gateway(case: Case, seconds: float) -> list[float]:
    """Rows a second, the share of a core that the gateway took, and bytes a second on the network."""
    name = f"benchmark-{uuid.uuid4().hex[:8]}"
    arguments = {"workload": case.workload, "verb": case.verb, "pause": case.pause}
    group = {"target": "benchmarks.gateway:send", "count": case.samplers, "args": arguments}
    config = {"name": name, "buffers": {"main": buffer_of(case.workload)}, "metrics": None, "stop": {"seconds": 120}}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(json.dumps(config | {"samplers": [group | {"ray": {"address": ray_cluster.ADDRESS}}]}))
        command = [sys.executable, "-m", "shm_replay", "run", path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
            assert launcher.stderr is not None
            assert any("started" in line for line in launcher.stderr), "the run did not start"
            buffer = sr.attach(f"{name}/main")
            view = sr.Inspector(buffer)
            while not len(buffer):
                time.sleep(0.05)
            gateway = next(seat.pid for seat in store_of(buffer).seats() if seat.alive)
            rates = rate_of(lambda: (view.stats()["added"], processor_seconds(gateway), bytes_sent()), seconds)
            check(case.workload, view.sample(256))
            launcher.terminate()
            launcher.communicate()
    return rates


def check(workload: str, batch: sr.Batch) -> None:
    if workload != "atari":
        WORKLOADS[workload].check(dict(batch))
        return
    expected = make_rows(workload)
    for name in ("obs", "next_obs"):
        assert np.array_equal(batch[name], expected[name][batch["action"], batch.info["stream"] % STREAMS])


def bytes_sent() -> int:
    return int(Path("/proc/net/dev").read_text().partition(" lo:")[2].split()[0])


def by_actor_calls(workload: str, seconds: float) -> float:
    """Rows a second, ready in arrays, to an actor on the other node that neither checks nor stores them."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=0)
    class Sink:
        def take(self, rows: Rows) -> int:
            return len(rows["action"])

    @ray.remote(num_cpus=1)
    def source(sink: Any, rows: Rows, in_flight: int) -> float:
        rows, pending, moved = {name: values.copy() for name, values in rows.items()}, [], 0
        started = time.monotonic() + WARM_UP
        while (now := time.monotonic()) < started + seconds:
            pending.append(sink.take.remote(rows))
            if len(pending) >= in_flight:
                moved += ray.get(pending.pop(0)) * (now > started)
        return moved / seconds

    row_bytes = sum(values.nbytes for values in WORKLOADS[workload].rows(np.arange(1)).values())
    count = min(RaySettings().batch_rows, MOST_BYTES // row_bytes)  # as large as the gateway's calls
    rows = WORKLOADS[workload].rows(np.arange(count))
    with ray.init(ray_cluster.ADDRESS, logging_level="ERROR"):
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        sink = Sink.options(scheduling_strategy=here).remote()
        return float(max(ray.get(source.remote(sink, rows, in_flight)) for in_flight in (1, 4)))


def measure(cases: list[str], seconds: float, rounds: int) -> None:
    ours: dict[str, list[list[float]]] = {name: [] for name in cases}
    theirs: dict[str, list[float]] = {CASES[name].workload: [] for name in cases if CASES[name].workload in WORKLOADS}
    for _ in range(rounds):
        for workload, rates in theirs.items():
            rates.append(by_actor_calls(workload, seconds))
        for name in cases:
            ours[name].append(through_gateway(CASES[name], seconds))
    table = []
    for name in cases:
        rate, load, sent = np.median(ours[name], axis=0)
        plain = statistics.median(theirs.get(CASES[name].workload, [np.nan]))
        beside = ["", ""] if np.isnan(plain) else [figure(plain), figure(rate / plain)]
        table.append([name, figure(rate), *beside, f"{load:.1%}", figure(sent / rate)])
    print(f"{machine()}\n")
    print_table(["Rows", "Rows/s", "Ray's calls, rows/s", "Ratio", "Gateway's core", "Bytes sent a row"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="of each turn")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the cases whose names have these words")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        measure([name for name in CASES if options.only in name], options.seconds, options.rounds)
        return
    if why := ray_cluster.why_not():
        sys.exit(why)
    with ray_cluster.Sandbox() as sandbox:
        sandbox.env["FRAMES"] = str(sandbox.home / "frames.npy")
        record_frames(sandbox.home / "frames.npy")
        sandbox.start_head()
        sandbox.start_node(cpus=4)
        command = [sys.executable, "-m", "benchmarks.gateway", "--inside", *sys.argv[1:]]
        sys.exit(sandbox.call(*command, capture_output=False, timeout=None).returncode)


if __name__ == "__main__":
    main()
