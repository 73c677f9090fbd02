"""The starter's steps/s and updates/s, with our buffer and with cpprb's: scripts/benchmark.sh starter

The network, environment, settings and loops are the starter's, less the learner's evaluation episodes, whose cost
depends on how well the policy happens to play. Every side passes its weights through shm_replay.
"""

import argparse
import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import yaml

import shm_replay as sr
from benchmarks.timing import machine, print_table
from shm_replay.integrations.gymnasium import fields, record
from shm_replay.launch.starter import agent

CONFIG = yaml.safe_load(Path(agent.__file__).with_name("config.yaml").read_bytes())
BUFFER, SAMPLERS, LEARNER = CONFIG["buffers"][agent.POLICY], CONFIG["samplers"][0], CONFIG["learners"][0]["args"]
CAPACITY, ALPHA = int(float(BUFFER["capacity"])), BUFFER["priority"]["alpha"]
N_STEP, GAMMA = 3, 0.99
SPAWN = multiprocessing.get_context("spawn")


class Replay(Protocol):
    """All that differs between the sides."""

    def __len__(self) -> int: ...
    def record(self, env: gym.Env) -> gym.Env: ...
    def reader(self) -> Any: ...


class Ours:
    def __init__(self, manager: sr.Manager, env: gym.Env) -> None:
        priority = sr.Prioritized(ALPHA)
        self.buffer = manager.create("steps", fields(env), capacity=CAPACITY, priority=priority, episodic=True)

    def __len__(self) -> int:
        return len(self.buffer)

    def record(self, env: gym.Env) -> gym.Env:
        return record(env, self.buffer)

    def reader(self) -> sr.Reader:
        return self.buffer.reader(sr.Transitions(n_step=N_STEP, gamma=GAMMA), seed=0)


def collect(replay: Replay, weights: sr.Weights, index: int, counts: Any, stopping: Any) -> None:
    rng = np.random.default_rng(index)
    epsilon = SAMPLERS["args"]["epsilon"] ** (1 + 3 * index / max(SAMPLERS["count"] - 1, 1))
    network = weights.wait()
    with replay.record(gym.make(BUFFER["env"])) as env:
        env.action_space.seed(index)
        while not stopping.value:
            network = weights.latest(newer_than=network.version) or network
            counts[index] += round(agent.play(env, network, rng, epsilon))  # CartPole pays 1 a step


def learn(replay: Replay, weights: sr.Weights, counts: Any, stopping: Any) -> None:
    network = target = weights.wait()
    adam, beta = agent.Adam(float(LEARNER["learning_rate"])), sr.LinearSchedule(0.4, 1.0, 20_000)
    while len(replay) < BUFFER["min_size"]:
        time.sleep(0.01)
    reader = replay.reader()
    while not stopping.value:
        step = counts[-1]
        if step % 25 == 0:
            weights.publish(network)
            target = network
        batch = reader.sample(LEARNER["batch_size"], beta=beta(step))
        errors, gradients = agent.td_gradients(network, target, batch)
        reader.update_priorities(batch.ids, np.abs(errors))
        network = adam.step(network, gradients)
        counts[-1] += 1
    check(reader.sample(1000, beta=1.0))


def check(batch: sr.Batch) -> None:
    """As each step pays 1, a window's return follows from its length."""
    returns = np.cumsum(GAMMA ** np.arange(N_STEP))
    rewards, whole = batch["reward"], np.isclose(batch["discount"], GAMMA**N_STEP)
    possible = np.isclose(rewards[:, None], returns).any(axis=1)
    if not (possible.all() and whole.any() and np.allclose(rewards[whole], returns[-1])):
        raise AssertionError(f"the rewards are not {N_STEP}-step returns")


def watch(workers: Sequence[Any], counts: Any, seconds: float) -> tuple[float, float]:
    """Steps and updates a second, from when every worker is under way."""
    while not all(counts) and all(worker.is_alive() for worker in workers):
        time.sleep(0.05)
    before, start = np.array(counts), time.perf_counter()
    time.sleep(seconds)
    rates = (np.array(counts) - before) / (time.perf_counter() - start)
    return rates[:-1].sum(), rates[-1]


def measure(make: Callable[[sr.Manager, gym.Env], Replay], seconds: float) -> tuple[float, float]:
    with sr.Manager() as manager, gym.make(BUFFER["env"]) as env, contextlib.ExitStack() as stack:
        replay, weights = make(manager, env), manager.create_weights("policy")
        sizes = [env.observation_space.shape[0], *agent.HIDDEN, env.action_space.n]
        weights.publish(agent.new_network(sizes, np.random.default_rng(0)))
        # Each sampler's steps, then the learner's updates.
        counts, stopping = SPAWN.RawArray("q", SAMPLERS["count"] + 1), SPAWN.RawValue("b")
        jobs = [partial(collect, replay, weights, index) for index in range(SAMPLERS["count"])]
        jobs.append(partial(learn, replay, weights))
        workers = [SPAWN.Process(target=job, args=(counts, stopping)) for job in jobs]
        for worker in workers:
            worker.start()
            stack.callback(worker.kill)
        rates = watch(workers, counts, seconds)
        stopping.value = True
        for worker in workers:
            worker.join(10)
            if worker.exitcode != 0:
                raise RuntimeError("a worker failed or hung")
        return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each buffer")
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")  # as the launcher does
    sides: dict[str, Callable[[sr.Manager, gym.Env], Replay]] = {"shm_replay": Ours}
    if find_spec("cpprb"):
        from benchmarks.starter_cpprb import Cpprb

        def cpprb(_: sr.Manager, env: gym.Env, *, by_episode: bool) -> Replay:
            return Cpprb(env, CAPACITY, ALPHA, N_STEP, GAMMA, SPAWN, by_episode)

        sides["cpprb MP, n-step at each step"] = partial(cpprb, by_episode=False)
        sides["cpprb MP, n-step once an episode"] = partial(cpprb, by_episode=True)
    else:
        print("cpprb did not run: it is not installed.\n")
    rows = [[name, *(f"{rate:,.0f}" for rate in measure(make, arguments.seconds))] for name, make in sides.items()]
    print(f"{BUFFER['env']}, {SAMPLERS['count']} samplers and a learner, {arguments.seconds:g} s each. {machine()}\n")
    print_table(["buffer", "steps/s", "updates/s"], rows)


if __name__ == "__main__":
    main()
