"""The rows that are stored. Every field of a row derives from one number, so any batch can be checked."""

from dataclasses import dataclass

import numpy as np

ALPHA, BETA = 0.6, 0.4
BATCH, EXTEND = 256, 64


@dataclass(frozen=True)
class Workload:
    name: str
    dtype: str
    shape: tuple[int, ...]
    capacity: int

    @property
    def columns(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        observation = (self.dtype, self.shape)
        return {
            "obs": observation,
            "next_obs": observation,
            "action": ("int64", ()),
            "reward": ("float32", ()),
            "done": ("bool", ()),
        }

    def rewards(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers % 1000).astype(np.float32)

    def rows(self, numbers: np.ndarray, next_after: int = 1) -> dict[str, np.ndarray]:
        def spread(values: np.ndarray) -> np.ndarray:
            frames = np.empty((len(values), *self.shape), self.dtype)
            frames.reshape(len(values), -1)[:] = values[:, None] % 251
            return frames

        return {
            "obs": spread(numbers),
            "next_obs": spread(numbers + next_after),
            "action": numbers.astype(np.int64),
            "reward": self.rewards(numbers),
            "done": numbers % 7 == 0,
        }

    def check(self, batch: dict[str, np.ndarray]) -> None:
        expected = self.rows(np.asarray(batch["action"]).reshape(-1))
        for name, values in expected.items():
            if not np.array_equal(np.asarray(batch[name]).reshape(values.shape), values):
                raise AssertionError(f"{name} is not what was stored")


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("small", "float32", (4,), 1_000_000),
        Workload("medium", "float32", (376,), 200_000),
        Workload("image", "uint8", (4, 84, 84), 20_000),
    )
}
