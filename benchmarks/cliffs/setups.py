"""The buffers on which calls are measured, and the cases in which each is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import shm_replay as sr

FALLEN = 1e-4
STEP = {
    "obs": sr.Field("float32", 2, next=True),
    "goal": sr.Field("float32", 2, next=True),
    "action": sr.Field("int64"),
    "reward": sr.Field("float32"),
}
ROW = {"obs": sr.Field("float32", 4), "action": sr.Field("int64"), "reward": sr.Field("float32")}


class Case(NamedTuple):
    rows: int
    length: int  # of every episode
    fallen: bool = False

    def __str__(self) -> str:
        return f"{self.rows:,} rows, episodes of {self.length:,}, {'fallen' if self.fallen else 'fresh'}"


@dataclass(frozen=True, eq=False)
class Setup:
    """A kind of buffer. It is full, and a sampler goes on writing to it. Calls with the same setup share a buffer."""

    options: Mapping[str, Any] = field(default_factory=dict)  # of manager.create
    fields: Mapping[str, Any] = field(default_factory=lambda: STEP)
    episodic: bool = True
    window: Any = None  # the learner's, which decides whose priorities fall
    falls: bool = True  # False for a prioritized buffer whose calls do not draw
    taken: bool = False  # its rows were taken as they came
    share: float = 1.1  # of the capacity, that was written
    few_rows: bool = False  # it holds as many rows at any capacity: by a byte budget if compressed, else it is not full
    loaded: bool = False  # it comes from a checkpoint
    on_disk: bool = False
    learning_starts_full: bool = False  # min_size is near the capacity, so that a rate limit lets it fill

    @property
    def compressed(self) -> bool:
        return any(getattr(each, "compress", None) for each in self.fields.values())


def prioritized(window: Any = None, tree: Any = None, **others: Any) -> Setup:
    return Setup({"priority": tree or sr.Prioritized()}, window=window, **others)


def flat(**options: Any) -> Setup:
    return Setup(options, ROW, episodic=False)
