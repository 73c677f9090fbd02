"""Windows that look to an episode's end, from long episodes and from short: scripts/benchmark.sh long_episodes

The buffers are of one size, and nothing is added while they are drawn from.
"""

import argparse
import contextlib
import functools
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.checking import require
from benchmarks.timing import figure, machine, print_table, race
from benchmarks.workloads import ALPHA, BATCH

LENGTHS, STEPS, STREAMS = (1000, 27_000), 1_080_000, 4


def _reached(achieved: np.ndarray, goal: np.ndarray) -> np.ndarray:
    return (achieved[..., 0] == goal[..., 0]).astype(np.float32)


def _hindsight(strategy: str, **options: Any) -> sr.Transitions:
    return sr.Transitions(hindsight=sr.Hindsight(_reached, strategy=strategy), **options)


WINDOWS = {
    "plain transitions": sr.Transitions(),
    "to_go, gamma 0.99": sr.Transitions(to_go=True),
    "to_go, gamma 1": sr.Transitions(to_go=True, gamma=1),
    "hindsight, future": _hindsight("future"),
    "hindsight, final": _hindsight("final"),
    "hindsight, episode": _hindsight("episode"),
    "hindsight, future, with to_go": _hindsight("future", to_go=True),
}


def filled(manager: sr.Manager, length: int, steps: int) -> sr.Buffer:
    """A step's action is its index in the episode. It achieves the goal (index + 1, episode), and earns 1."""
    goal = sr.Field("float32", 2, next=True)
    fields = {
        "obs": {"achieved_goal": goal, "desired_goal": goal},
        "action": sr.Field("int64"),
        "reward": sr.Field("f4"),
    }
    capacity = steps + steps // length
    buffer = manager.create(str(length), fields, capacity=capacity, episodic=True, priority=sr.Prioritized(ALPHA))
    indexes = np.repeat(np.arange(length + 1)[:, None], STREAMS, axis=1)
    last = indexes[1:] == length
    with buffer.writer(streams=STREAMS) as writer:
        for first in range(0, steps // length, STREAMS):
            achieved = np.stack(np.broadcast_arrays(indexes, first + np.arange(STREAMS)), -1).astype(np.float32)
            obs, next_obs = (
                {"achieved_goal": goals, "desired_goal": np.full_like(goals, -1)}
                for goals in (achieved[:-1], achieved[1:])
            )
            flags = {"terminated": last, "truncated": np.zeros_like(last)}
            writer.extend(obs=obs, next_obs=next_obs, action=indexes[:-1], reward=np.ones(last.shape, "f4"), **flags)
    return buffer


def check(batch: sr.Batch, window: sr.Transitions, length: int) -> None:
    index, achieved, (goal, episode) = batch["action"], batch["obs"]["achieved_goal"], batch["obs"]["desired_goal"].T
    relabelled = batch["relabelled"] if window.hindsight else np.zeros(BATCH, bool)
    require(np.array_equal(achieved[:, 0], index), "obs is not what was stored")
    require(np.array_equal(batch["reward"], np.where(relabelled, goal == index + 1, 1)), "the rewards are wrong")
    if window.hindsight:
        earliest = {"future": index + 1, "final": length, "episode": 0}[window.hindsight.strategy]
        right = (episode == achieved[:, 1]) & (earliest <= goal) & (goal <= length)
        require(relabelled.mean() > 0.7 and right[relabelled].all(), "the goals are wrong")
    if window.to_go:
        powers = window.gamma ** np.arange(length)
        to_goal = powers[np.where(relabelled, goal - index - 1, 0).astype(int)]
        expected = np.where(relabelled, to_goal, powers.cumsum()[length - index - 1])
        require(np.allclose(batch["reward_to_go"], expected, rtol=1e-3, atol=1e-6), "reward_to_go is wrong")


def measure(lengths: tuple[int, int], steps: int, **timing: float) -> list[list[str]]:
    rows = []
    with sr.Manager() as manager:
        buffers = {length: filled(manager, length, steps) for length in lengths}
        for name, window in WINDOWS.items():
            with contextlib.ExitStack() as stack:
                readers = {length: stack.enter_context(buffers[length].reader(window, seed=0)) for length in lengths}
                jobs = {str(length): functools.partial(reader.sample, BATCH) for length, reader in readers.items()}
                short, long = race(jobs, **timing).values()
                for length, reader in readers.items():
                    check(reader.sample(BATCH), window, length)
            rows.append([name, figure(short), figure(long), f"{long / short:.2f}"])
    return rows


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"Microseconds a prioritized batch of {BATCH}, from {STEPS:,} steps in {STREAMS} streams. {machine()}\n")
    head = ["window", *(f"episodes of {length:,}" for length in LENGTHS), "long / short"]
    print_table(head, measure(LENGTHS, STEPS, turn=0.05))


if __name__ == "__main__":
    main()
