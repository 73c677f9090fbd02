"""Stable-Baselines3 with its own buffer and with ours: python -m benchmarks.sb3 [--seeds 3] [--steps 8000]"""

import argparse
import itertools
import statistics
import time
from typing import Any

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env.util import dict_to_obs, obs_space_info

from benchmarks.timing import Job, figure, machine, print_table, race
from shm_replay.integrations.sb3 import SharedReplayBuffer

VECTOR, ACTION = spaces.Box(-1, 1, (17,)), spaces.Box(-1, 1, (6,))
EPISODE = 100
TURN = 20  # steps of one SAC before the other's
# The observations, SB3's buffer, its size, the batch size, and the keywords.
CASES: dict[str, tuple[spaces.Space[Any], type[ReplayBuffer], int, int, dict[str, Any]]] = {
    "17 floats": (VECTOR, ReplayBuffer, 200_000, 256, {}),
    "8 environments": (VECTOR, ReplayBuffer, 200_000, 256, {"n_envs": 8}),
    "3-step returns": (VECTOR, NStepReplayBuffer, 200_000, 256, {"n_steps": 3, "gamma": 0.99}),
    "Dict of two": (spaces.Dict({"body": VECTOR, "goal": ACTION}), DictReplayBuffer, 200_000, 256, {}),
    "(4, 84, 84) images": (spaces.Box(0, 255, (4, 84, 84), np.uint8), ReplayBuffer, 10_000, 32, {}),
}


def episode(space: spaces.Space[Any], n_envs: int) -> list[tuple[Any, ...]]:
    """The arguments of `add` for each step."""
    keys, shapes, dtypes = obs_space_info(space)
    random = np.random.default_rng(0)
    obs = [
        dict_to_obs(space, {key: (255 * random.random((n_envs, *shapes[key]))).astype(dtypes[key]) for key in keys})
        for _ in range(EPISODE + 1)
    ]
    return [
        (
            obs[step],
            obs[step + 1],
            random.random((n_envs, *ACTION.shape), np.float32),
            random.random(n_envs, np.float32),
            np.full(n_envs, step == EPISODE - 1),
            [{"TimeLimit.truncated": step == EPISODE - 1}] * n_envs,
        )
        for step in range(EPISODE)
    ]


def jobs_of(buffer: ReplayBuffer, batch_size: int) -> tuple[Job, Job]:
    """Fills the buffer first."""
    steps = itertools.cycle(episode(buffer.observation_space, buffer.n_envs))
    while not buffer.full:
        buffer.add(*next(steps))
    return lambda: buffer.add(*next(steps)), lambda: buffer.sample(batch_size)


def cost_of_calls() -> None:
    rows = []
    for case, (space, kind, size, batch_size, keywords) in CASES.items():
        jobs, batches = {}, []
        for name, each in (("SB3", kind), ("ours", SharedReplayBuffer)):
            add, sample = jobs_of(each(size, space, ACTION, "cpu", **keywords), batch_size)
            jobs |= {f"{name} add": add, f"{name} sample": sample}
            np.random.seed(0)
            batches.append(sample())
        torch.testing.assert_close(*batches, rtol=0, atol=0)  # neither wins by skipping work
        times = race(jobs, turn=0.05)
        both = [times[f"{name} add"] + times[f"{name} sample"] for name in ("SB3", "ours")]
        cells = [times[f"{name} {call}"] for call in ("add", "sample") for name in ("SB3", "ours")]
        rows.append([f"{case}, batches of {batch_size}", *map(figure, cells), f"{both[1] / both[0]:.2f}"])
    print_table(["Microseconds", "SB3's add", "Our add", "SB3's sample", "Our sample", "Both, ours / SB3's"], rows)


class Trainee:
    """A SAC that learns in turns, each time from where its own random streams were."""

    def __init__(self, kind: type[ReplayBuffer] | None, seed: int) -> None:
        start = time.perf_counter()
        self.model = SAC(
            "MlpPolicy",
            "Pendulum-v1",
            learning_rate=2e-3,
            replay_buffer_class=kind,
            policy_kwargs={"net_arch": [64, 64]},
            seed=seed,
            device="cpu",
        )
        self.set_up, self.seconds = time.perf_counter() - start, 0.0
        self.model.set_logger(Logger(None, []))  # or each turn would make a folder
        self._streams = np.random.get_state(), torch.get_rng_state()

    def learn(self, steps: int) -> None:
        np.random.set_state(self._streams[0])
        torch.set_rng_state(self._streams[1])
        start = time.perf_counter()
        self.model.learn(steps, reset_num_timesteps=False)
        self.seconds += time.perf_counter() - start
        self._streams = np.random.get_state(), torch.get_rng_state()

    def score(self) -> Any:
        return evaluate_policy(self.model, make_vec_env("Pendulum-v1", 10, seed=1000), 10)[0]


def sac_on_pendulum(seeds: int, steps: int) -> None:
    Trainee(None, 0).learn(200)  # PyTorch's first steps are slow
    rows, ratios, set_ups = [], [], []
    for seed in range(seeds):
        theirs, ours = pair = Trainee(None, seed), Trainee(SharedReplayBuffer, seed)
        for turn in range(-(-steps // TURN)):
            for trainee in pair[:: 1 if turn % 2 else -1]:  # in both orders, so that a drift cancels
                trainee.learn(TURN)
        is_same = all(map(torch.equal, theirs.model.policy.parameters(), ours.model.policy.parameters()))
        scores, seconds = [f"{each.score():.1f}" for each in pair], [f"{each.seconds:.2f}" for each in pair]
        rows.append([str(seed), *scores, "yes" if is_same else "no", *seconds])
        ratios.append(ours.seconds / theirs.seconds)
        set_ups.append([each.set_up for each in pair])
    head = [f"Seed, {steps:,} steps", "SB3's return", "Our return", "Same parameters", "SB3's seconds", "Our seconds"]
    print_table(head, rows)
    their_set_up, our_set_up = np.median(set_ups, axis=0)
    print(f"Learning took {statistics.mean(ratios):.3f} of SB3's time.")
    print(f"Making the model, with a buffer of a million steps, took {our_set_up:.3f} s against {their_set_up:.3f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="of SAC; 0 times only the calls")
    parser.add_argument("--steps", type=int, default=8000, help="of each SAC")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{machine()}, PyTorch {torch.__version__}, Stable-Baselines3 {stable_baselines3.__version__}", end="\n\n")
    cost_of_calls()
    if arguments.seeds > 0:
        sac_on_pendulum(arguments.seeds, max(arguments.steps, 1))


if __name__ == "__main__":
    main()
