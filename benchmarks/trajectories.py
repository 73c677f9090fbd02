"""The time that windows take, and the memory of an Atari step: python -m benchmarks.trajectories"""

import argparse
import base64
import contextlib
import pickle

import ale_py
import gymnasium as gym
import lz4.frame
import numpy as np

import shm_replay as sr
from benchmarks.contenders import plain_numpy
from benchmarks.timing import Job, figure, machine, print_table, race
from benchmarks.workloads import BATCH, BETA, WORKLOADS

GAMES = ("Pong", "Breakout", "Seaquest", "MsPacman")
STEPS = 50_000
STACKED = sr.Transitions(n_step=3, frame_stack=4)


def step_buffer(manager: sr.Manager, name: str, obs: sr.Field, capacity: int, budget: int | None = None) -> sr.Buffer:
    fields = {"obs": obs, "action": sr.Field("int64"), "reward": sr.Field("float32")}
    return manager.create(
        name, fields, capacity=capacity, episodic=True, priority=sr.Prioritized(), compressed_bytes=budget
    )


def store(buffer: sr.Buffer, episodes: list[np.ndarray]) -> None:
    with buffer.writer() as writer:
        for frames in episodes:
            zeros = np.zeros(len(frames) - 1, bool)
            last = np.arange(len(zeros)) == len(zeros) - 1
            writer.extend(
                obs=frames[:-1], next_obs=frames[1:], action=zeros, reward=zeros, terminated=last, truncated=zeros
            )


def play_randomly(game: str, steps: int = STEPS) -> tuple[list[np.ndarray], float]:
    """Episodes of 84x84 frames, and the bytes a step of RLlib's packing: both stacks, pickled, LZ4, base64."""
    gym.register_envs(ale_py)
    env = gym.make_vec(f"ALE/{game}-v5", num_envs=1)
    env.action_space.seed(0)
    stack, _ = env.reset(seed=0)
    episodes, packed, ended = [[stack[0, -1].copy()]], [], False
    for step in range(steps):
        stack, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if ended:
            episodes.append([])
        episodes[-1].append(stack[0, -1].copy())
        ended = terminated[0] or truncated[0]
        if step % 10 == 0:
            channels_last = np.ascontiguousarray(stack[0].transpose(1, 2, 0))
            packed.append(
                min(len(base64.b64encode(lz4.frame.compress(pickle.dumps(s)))) for s in (stack[0], channels_last))
            )
    env.close()
    return [np.array(frames) for frames in episodes if len(frames) > 1], 2 * float(np.mean(packed))


def frame(compress: bool) -> sr.Field:
    return sr.Field("uint8", (84, 84), next=True, compress="lz4" if compress else None)


def bytes_a_step(episodes: list[np.ndarray], *, compress: bool) -> float:
    """The whole segment over the steps in it, for the smallest buffer that holds them all (to one percent)."""
    rows = sum(map(len, episodes))
    low, high = (rows * 64, rows * 8192) if compress else (0, 0)
    while True:
        is_final = high - low <= high // 100
        budget = high if is_final else (low + high) // 2
        with sr.Manager() as manager:
            buffer = step_buffer(manager, "frames", frame(compress), rows, budget or None)
            store(buffer, episodes)
            if is_final:
                return sr.Inspector(buffer.address).stats()["bytes"] / len(buffer)
            low, high = (low, budget) if len(buffer) == rows - len(episodes) else (budget, high)


def sampling(buffer: sr.Buffer, window: sr.Transitions | sr.Sequences) -> Job:
    reader = buffer.reader(window, seed=0)
    return lambda: reader.sample(BATCH, beta=BETA)


def time_stacks(episodes: list[np.ndarray]) -> None:
    with contextlib.ExitStack() as stack:
        manager, image = stack.enter_context(sr.Manager()), WORKLOADS["image"]
        baseline = plain_numpy(image, stack)
        baseline.fill(image)
        jobs = {"numpy, image workload": baseline.jobs(image)["cycle"]}
        for name, budget in [("raw", None), ("lz4", 50_000_000)]:
            buffer = step_buffer(manager, name, frame(bool(budget)), image.capacity, budget)
            store(buffer, episodes)
            jobs[f"3 steps, stacks of 4, {name}"] = sampling(buffer, STACKED)
        print_times(race(jobs))


def time_sequences() -> None:
    episode = np.random.default_rng(0).random((201, 4), np.float32)
    with sr.Manager() as manager:
        jobs = {}
        for rows in (10_000, 1_000_000):
            buffer = step_buffer(manager, str(rows), sr.Field("float32", 4, next=True), rows)
            store(buffer, [episode] * (rows // 200))
            jobs[f"sequences of 4, {rows:,} rows"] = sampling(buffer, sr.Sequences(4))
        print_times(race(jobs))


def print_times(times: dict[str, float]) -> None:
    first = next(iter(times.values()))
    rows = [[name, figure(time), f"{time / first:.2f}"] for name, time in times.items()]
    print_table([f"a batch of {BATCH}", "microseconds", "over the first"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=GAMES)
    games = {game: play_randomly(game) for game in parser.parse_args().games}
    print(f"{machine()}\n")
    rows = []
    for game, (episodes, theirs) in games.items():
        raw, packed = (bytes_a_step(episodes, compress=compress) for compress in (False, True))
        rows.append([game, figure(raw), figure(packed), figure(theirs), f"{packed / theirs:.2f}"])
    print_table(["bytes a step", "raw", "lz4", "RLlib's packing", "lz4 / RLlib"], rows)
    time_stacks(next(iter(games.values()))[0])
    time_sequences()


if __name__ == "__main__":
    main()
