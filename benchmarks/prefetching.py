"""A PyTorch training step with and without a Prefetcher: python -m benchmarks.prefetching [--device cuda]"""

import argparse
import dataclasses
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

import shm_replay as sr
from benchmarks.timing import Job, figure, machine, print_table, race
from benchmarks.workloads import ALPHA, BATCH, BETA, WORKLOADS, Workload
from shm_replay.integrations.torch import Prefetcher, TensorBatch, to_tensors

ACTIONS = 6
IMAGE_ROWS = 4096  # 231 MB, which is far more than the caches hold


class Glance(nn.Module):
    """Reads a few pixels of each image. A step is then short beside its draw, as it is on a fast device."""

    def forward(self, frames: Tensor) -> Tensor:
        return frames[..., ::12, ::12].flatten(1)


class Scale(nn.Module):
    def forward(self, obs: Tensor) -> Tensor:
        return obs / 255


def mlp(inputs: int) -> nn.Module:
    return nn.Sequential(
        Scale(), nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ACTIONS)
    )


def dqn() -> nn.Module:
    return nn.Sequential(
        Scale(),
        *(nn.Conv2d(4, 32, 8, stride=4), nn.ReLU()),
        *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, ACTIONS)),
    )


def training(network: nn.Module, reader: sr.Reader, draw: Callable[[], TensorBatch]) -> Job:
    """One step of Q-learning without a target network, its priority update included."""
    optimizer = torch.optim.Adam(network.parameters(), 1e-5)

    def step() -> None:
        batch = draw()
        with torch.no_grad():
            target = batch["reward"] / 1000 + 0.9 * ~batch["done"] * network(batch["next_obs"]).amax(dim=1)
        errors = target - network(batch["obs"]).gather(1, batch["action"][:, None] % ACTIONS)[:, 0]
        optimizer.zero_grad()
        (batch.weights * errors**2).mean().backward()
        optimizer.step()
        if reader.update_priorities(batch.ids, errors.abs()) != batch.size:  # which also waits for a GPU
            raise AssertionError("a batch's priorities were not applied")

    return step


def compare(workload: Workload, network: nn.Module, size: int, device: str) -> list[str]:
    network.to(device)
    with sr.Manager() as manager:
        fields = {name: sr.Field(*column) for name, column in workload.columns.items()}
        buffer = manager.create("main", fields, capacity=workload.capacity, priority=sr.Prioritized(alpha=ALPHA))
        with buffer.writer() as writer:
            for numbers in np.array_split(np.arange(workload.capacity), 64):
                writer.extend(workload.rows(numbers))
        reader = buffer.reader(seed=0)

        def draw() -> TensorBatch:
            return to_tensors(reader.sample(size, beta=BETA), device)

        with Prefetcher(reader, size, device=device, beta=BETA) as batches:
            kept = draw()
            for batch in (kept, next(batches)):
                workload.check({name: tensor.cpu().numpy() for name, tensor in batch.items()})
            draws = {"none": lambda: kept, "direct": draw, "ahead": lambda: next(batches)}
            times = race({name: training(network, reader, each) for name, each in draws.items()})
    return [*map(figure, times.values()), f"{times['ahead'] / times['direct']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="where the network trains")
    device = parser.parse_args().device
    torch.set_num_threads(1)  # as in a launched learner, so that a core is left for the Prefetcher's thread
    print(f"{machine()}, PyTorch {torch.__version__} on {device}. Microseconds a step.\n")
    images = dataclasses.replace(WORKLOADS["image"], capacity=IMAGE_ROWS)
    cases = [
        ("Small", "MLP", WORKLOADS["small"], mlp(4), BATCH),
        ("(4, 84, 84)", "MLP on 196 of the pixels", images, nn.Sequential(Glance(), mlp(196)), BATCH),
        ("(4, 84, 84)", "DQN's", images, dqn(), 32),
    ]
    print_table(
        ["Rows", "Network", "Batch", "No draw", "`to_tensors(reader.sample(n))`", "`Prefetcher`", "Ratio of the two"],
        [
            [rows, name, str(size), *compare(workload, network, size, device)]
            for rows, name, workload, network, size in cases
        ],
    )


if __name__ == "__main__":
    main()
