"""Recurrent episodes against plain numpy indexing of the same arrays: python -m benchmarks.recurrent"""

import argparse
from collections.abc import Mapping

import numpy as np

import shm_replay as sr
from benchmarks.timing import figure, machine, print_table, race
from shm_replay.recipes import RecurrentReader, RecurrentWriter, recurrent_fields

BATCH, AGENTS, STEPS = 32, 8, 120
POLICIES = {
    "small": {"obs": 16, "share_obs": 32, "discrete": 5},
    "large": {"obs": 80, "share_obs": 168, "discrete": 14},
}

Arrays = Mapping[str, np.ndarray]


def make_episodes(count: int, obs: int, share_obs: int, discrete: int) -> Arrays:
    """As (time, episode, agent, dim), which is also how a QMIX buffer in one process keeps them."""
    rng = np.random.default_rng(0)
    ends = np.zeros((STEPS, count, 1), np.float32)
    ends[-1] = 1
    return {
        "obs": rng.random((STEPS + 1, count, AGENTS, obs), np.float32),
        "share_obs": rng.random((STEPS + 1, count, share_obs), np.float32),
        "acts": np.eye(discrete, dtype=np.float32)[rng.integers(discrete, size=(STEPS, count, AGENTS))],
        "rewards": rng.random((STEPS, count, AGENTS, 1), np.float32),
        "dones": np.repeat(ends[:, :, None], AGENTS, axis=2),
        "dones_env": ends,
        "avail_acts": (rng.random((STEPS + 1, count, AGENTS, discrete), np.float32) < 0.8).astype(np.float32),
    }


def agents_first(array: np.ndarray) -> np.ndarray:
    return array.transpose(2, 0, 1, 3) if array.ndim == 4 else array


def measure(name: str, capacity: int, rounds: int) -> list[list[str]]:
    arrays, rng = make_episodes(capacity, **POLICIES[name]), np.random.default_rng(0)
    in_output_order = {key: np.ascontiguousarray(agents_first(array)) for key, array in arrays.items()}

    def numpy_views(chosen: np.ndarray) -> Arrays:
        return {key: agents_first(array[:, chosen]) for key, array in arrays.items()}

    def numpy_contiguous(chosen: np.ndarray) -> Arrays:
        """Stored in the order of the output, so that a single copy does it."""
        return {key: array.take(chosen, axis=-2) for key, array in in_output_order.items()}

    policy = {"agents": AGENTS, "common_share_obs": True, "avail_acts": True, **POLICIES[name]}
    with sr.Manager() as manager:
        buffer = manager.create("episodes", recurrent_fields({"team": policy}, steps=STEPS), capacity=capacity)
        with RecurrentWriter(buffer) as writer:
            ids = np.concatenate(
                [
                    writer.extend({"team": {key: array[:, start : start + BATCH] for key, array in arrays.items()}})
                    for start in range(0, capacity, BATCH)
                ]
            )
        views, contiguous = RecurrentReader(buffer), RecurrentReader(buffer, contiguous=True)
        normalized = RecurrentReader(buffer, normalize_rewards=True)
        for reader, baseline in ((views, numpy_views), (contiguous, numpy_contiguous)):
            batch = reader.sample(BATCH)
            np.testing.assert_equal(batch["team"], baseline(np.searchsorted(ids, batch.ids)))
        size = f"{name}, {sum(array.nbytes for array in batch['team'].values()) / 1e6:.1f} MB"
        times = race(
            {
                "views": lambda: views.sample(BATCH),
                "views, rewards normalised": lambda: normalized.sample(BATCH),
                "contiguous": lambda: contiguous.sample(BATCH),
                "numpy views": lambda: numpy_views(rng.integers(capacity, size=BATCH)),
                "numpy contiguous": lambda: numpy_contiguous(rng.integers(capacity, size=BATCH)),
            },
            rounds=rounds,
        )
    rows = []
    for kind in ("views", "views, rewards normalised", "contiguous"):
        ours, theirs = times[kind], times[f"numpy {kind.partition(',')[0]}"]
        rows.append([size, kind, figure(ours), figure(theirs), f"{ours / theirs:.2f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=1000, help="episodes; they are held three times")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print(f"{machine()}\n{BATCH} of {arguments.capacity:,} episodes, {AGENTS} agents, {STEPS} steps\n")
    rows = [row for name in POLICIES for row in measure(name, arguments.capacity, arguments.rounds)]
    print_table(["Batch", "Arrays", "RecurrentReader, µs", "numpy, µs", "Ratio"], rows)


if __name__ == "__main__":
    main()
