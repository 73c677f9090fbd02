"""A two-policy lockstep batch beside a plain batch of the same bytes: python -m benchmarks.lockstep"""

import argparse
from typing import Any

import numpy as np

import shm_replay as sr
from benchmarks.timing import figure, machine, print_table, race
from benchmarks.workloads import BATCH, WORKLOADS, Workload
from shm_replay.recipes import Lockstep

AGENTS = {"red_0": "red", "red_1": "red", "blue_0": "blue", "blue_1": "blue"}
CHUNK = 500


def nbytes(node: Any) -> int:
    return node.nbytes if isinstance(node, np.ndarray) else sum(map(nbytes, node.values()))


def measure(workload: Workload) -> tuple[int, dict[str, float]]:
    """The bytes of a batch, and microseconds for each kind."""
    count = len(AGENTS)
    capacity = workload.capacity // count
    own = {name: sr.Field(dtype, shape) for name, (dtype, shape) in workload.columns.items()}
    # The plain buffer is flat, with one array for each field of all agents.
    flat = {name: sr.Field(field.dtype, (count, *field.shape)) for name, field in own.items()}
    with sr.Manager() as manager:
        joint = manager.create("joint", Lockstep.fields(dict.fromkeys(AGENTS.values(), own), AGENTS), capacity=capacity)
        plain = manager.create("plain", flat | {"present": sr.Field("bool", count)}, capacity=capacity)
        with Lockstep(joint, AGENTS, seed=0) as lockstep, plain.writer() as writer, plain.reader(seed=0) as reader:
            for start in range(0, capacity, CHUNK):
                numbers = np.arange(start, start + CHUNK) * count
                rows = {agent: workload.rows(numbers + place) for place, agent in enumerate(AGENTS)}
                lockstep.extend(rows)
                stacked = {name: np.stack([row[name] for row in rows.values()], axis=1) for name in own}
                writer.extend(stacked, present=np.ones((CHUNK, count), bool))
            batch = lockstep.sample(BATCH)
            for policy in lockstep.agents:
                workload.check(batch[policy])
            if nbytes(batch) != nbytes(reader.sample(BATCH)):
                raise AssertionError("the two batches differ in size")
            if not np.array_equal(batch["red"]["action"] + 2, batch["blue"]["action"]):
                raise AssertionError("the policies got different steps")
            jobs = {"lockstep": lambda: lockstep.sample(BATCH), "plain": lambda: reader.sample(BATCH)}
            return nbytes(batch), race(jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    rows = []
    for name in parser.parse_args().workloads:
        size, times = measure(WORKLOADS[name])
        rows.append([name, f"{size:,}", *map(figure, times.values()), f"{times['lockstep'] / times['plain']:.2f}"])
    print(f"Microseconds for a batch of {BATCH} steps of two policies with two agents each. {machine()}\n")
    print_table(["workload", "bytes", "lockstep", "plain", "lockstep / plain"], rows)


if __name__ == "__main__":
    main()
