"""How priorities become probabilities, and checking the ones that users give."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices
from shm_replay.replay import options
from shm_replay.replay.schema.values import Array, Shape, Target, as_array, conform

MAX_MASS_LOG2 = native.MAX_MASS_LOG2
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Prioritized:
    """Rows are drawn in proportion to their mass, (priority + epsilon) ** alpha.

    alpha: how much priorities count, from 0 to 16. 0 draws uniformly.
    epsilon: lets a row of priority 0 be drawn too. It is from 0 to 16.
    default: a row added without a priority gets the highest "seen" so far, or the highest that a row still "stored" was
        given; at least 1 either way. With the second, what a row only inherited counts for at most a lap, and in an
        episodic buffer not at all, so one spike does not last for ever.
    starts: only an episode's first step ("episode"), or every nth step of an episode, has mass.
    """

    alpha: float = 0.6
    epsilon: float = 1e-6
    _: KW_ONLY
    default: Literal["seen", "stored"] = "seen"
    starts: int | Literal["episode"] = 1

    def __post_init__(self) -> None:
        options.settle(
            self,
            alpha=options.real(self.alpha, "alpha", 0, 16),
            epsilon=options.real(self.epsilon, "epsilon", 0, 16),
            default=options.one_of(self.default, "default", ["seen", "stored"]),
            starts=options.one_of(self.starts, "starts, unless a number,", ["episode"])
            if isinstance(self.starts, str)
            else options.whole(self.starts, "starts", 1, 2**31),
        )


def highest_priority(tree: Prioritized) -> float:
    """The highest that float32 holds and whose mass is allowed."""
    if tree.alpha * math.log2(_FLOAT32_MAX) <= MAX_MASS_LOG2:
        return _FLOAT32_MAX
    return math.pow(2, MAX_MASS_LOG2 / tree.alpha) - tree.epsilon


@dataclass(frozen=True)
class LinearSchedule:
    """Called with a step, it goes from `start` to `end` in `steps` steps and stays there. Made for beta."""

    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        options.settle(
            self,
            start=options.real(self.start, "start", -math.inf),
            end=options.real(self.end, "end", -math.inf),
            steps=options.whole(self.steps, "steps", 1),
        )

    def __call__(self, step: float) -> float:
        if step >= self.steps:
            return self.end
        return self.start + (self.end - self.start) * max(step, 0) / self.steps


def conform_priority(
    value: Any, tree: Prioritized, subject: str, verb: str, leading: Shape, active: Array | None = None
) -> Array:
    """One float64 priority per row, from those or from one number for all rows."""
    target = Target(f"the priority of {subject}", verb, np.dtype(np.float64), leading=leading, finite=True)
    try:
        if leading and (single := as_array(value)).ndim == 0:
            value = np.broadcast_to(single, leading)
    except (TypeError, ValueError, RuntimeError):
        pass  # conform says what is wrong with it
    priorities = conform(value, target, active)
    if (lowest := priorities.min(initial=0)) < 0:
        raise target.refusal("cannot be negative", lowest, "Pass the absolute error.")
    if (highest := priorities.max(initial=0)) > highest_priority(tree):
        raise target.refusal(
            f"is at most {highest_priority(tree):.4g} (a float32, with a mass of at most 2^{MAX_MASS_LOG2})",
            highest,
            "Clip it, and check whether training has diverged.",
        )
    return priorities


def no_priorities(subject: str, verb: str) -> InvalidInput:
    return InvalidInput(
        f"{subject} is uniform, but {verb}() got a priority. "
        "Create the buffer with priority=sr.Prioritized(), or pass none."
    )


def conform_for_trees(
    value: Any,
    trees: Mapping[str, Prioritized],
    subject: str,
    verb: str,
    leading: Shape,
    active: Array | None,
) -> list[Array | None]:
    """A writer's priorities, for every tree or, in a mapping, for the trees that it names."""
    if not trees:
        raise no_priorities(subject, verb)
    given = value if isinstance(value, Mapping) else dict.fromkeys(trees, value)
    for name in given:
        if name not in trees:
            raise unknown_tree(name, trees, subject)
    return [
        conform_priority(given[name], tree, subject, verb, leading, active) if name in given else None
        for name, tree in trees.items()
    ]


def unknown_tree(name: object, trees: Mapping[str, Prioritized], subject: str) -> InvalidInput:
    return InvalidInput(f"{subject} has no priority tree {name!r}. {choices(name, trees, 'trees')}")
