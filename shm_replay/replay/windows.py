"""Windows: what to cut from the stored steps around each drawn one. These classes only hold checked options."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from shm_replay.errors import InvalidInput
from shm_replay.replay import options

MAX_STEPS = 2**31


@dataclass(frozen=True, kw_only=True)
class Window:
    """The options of every window.

    frame_stack: give each stacked field, and its next value, an axis of this many frames, oldest first.
    stacked: the fields to stack; by default those with next=True.
    stack_padding: before the episode's start, "repeat" its first frame or use "zeros".
    gamma: the discount of `reward`.
    reward: the field or annotation, or several, that are summed, in float32 unless they are float64. A window needs
        each step's value of an annotation.
    to_go: add `<reward>_to_go`, the discounted return to the episode's end. Only finished episodes are drawn.
    position: add `episode` (the id of its first step) and `step` (the index in it), padded with -1.
    """

    frame_stack: int | None = None
    stacked: str | Sequence[str] | None = None
    stack_padding: Literal["repeat", "zeros"] = "repeat"
    gamma: float = 0.99
    reward: str | Sequence[str] = "reward"
    to_go: bool = False
    position: bool = False

    def __post_init__(self) -> None:
        if self.frame_stack is not None:
            options.settle(self, frame_stack=options.whole(self.frame_stack, "frame_stack", 1, MAX_STEPS))
        if self.stacked is not None:
            if self.frame_stack is None:
                raise InvalidInput("stacked names the fields of a frame stack: set frame_stack too.")
            options.settle(self, stacked=options.name_list(self.stacked, "stacked"))
        options.settle(
            self,
            stack_padding=options.one_of(self.stack_padding, "stack_padding", ["repeat", "zeros"]),
            gamma=options.real(self.gamma, "gamma", 0, 1),
            reward=options.name_list(self.reward, "reward"),
        )
        self._check_flags("to_go", "position")

    def _check_flags(self, *names: str) -> None:
        options.settle(self, **{name: options.flag(getattr(self, name), name) for name in names})


def _unless_named(next_action: object) -> list[str]:
    return [] if isinstance(next_action, str) else ["next_action"]


@dataclass(frozen=True)
class Hindsight:
    """Gives a share of each batch a goal that was achieved in its episode. For Transitions(hindsight=...).

    reward: called as reward(achieved, goal) with arrays of goals; returns a reward for each. If it requires a third
        argument, as a goal environment's `compute_reward` does, that is a dict of the steps' fields.
    terminated: called likewise; says whether each step ends its episode under the new goal. By default none changes.
    strategy: the goal is achieved by this or a "future" step, by the "final" one, or by any of the "episode".
    share: of a batch's rows. Their count is rounded at random, and they are chosen at random.
    achieved, desired: the fields that hold the goals. `achieved` needs next=True.
    """

    reward: Callable[..., Any]
    terminated: Callable[..., Any] | None = None
    _: KW_ONLY
    strategy: Literal["future", "final", "episode"] = "future"
    share: float = 0.8
    achieved: str = "obs/achieved_goal"
    desired: str = "obs/desired_goal"

    def __post_init__(self) -> None:
        if not callable(self.reward):
            raise InvalidInput(f"Hindsight takes a function reward(achieved, goal), but got {self.reward!r}.")
        if self.terminated is not None and not callable(self.terminated):
            raise InvalidInput(
                f"terminated must be a function terminated(achieved, goal), but got {self.terminated!r}."
            )
        options.one_of(self.strategy, "strategy", ["future", "final", "episode"])
        options.settle(self, share=options.real(self.share, "share", 0, 1))


@dataclass(frozen=True)
class Transitions(Window):
    """The drawn step and where it led after k = min(n_step, steps to the episode's end) steps.

    `reward` is the discounted sum of k rewards; `next_*`, `terminated` and `truncated` are the k-th step's;
    `discount` is gamma ** k, or 0 if that step terminated.

    n_step: how many rewards are summed, at most.
    next_action: add `next_action` (or `next_<name>` for the field named), zero after a terminal step.
        Steps whose next action is unknown, such as truncated ones, are not drawn.
    episode_first: draw a finished, wholly stored episode uniformly, then one of its steps, with a weight of 1.
    hindsight: relabel goals, and add `relabelled`. Only finished episodes are drawn.
    """

    n_step: int = 1
    _: KW_ONLY
    next_action: bool | str = False
    episode_first: bool = False
    hindsight: Hindsight | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.settle(self, n_step=options.whole(self.n_step, "n_step", 1, MAX_STEPS))
        self._check_flags("episode_first", *_unless_named(self.next_action))
        if not isinstance(self.hindsight, Hindsight | None):
            raise InvalidInput(f"hindsight must be sr.Hindsight(...) or None, but got {self.hindsight!r}.")


@dataclass(frozen=True)
class Sequences(Window):
    """`burn_in` steps before the drawn one and `length` from it on. Padding is false in `mask`.

    stride: start only at steps whose index in the episode is a multiple of this. With `Prioritized(starts=stride)`, the
        steps between have no say in the weights.
    full: draw only sequences without padding.
    cross_episodes: go on into the stream's other episodes, and add `is_first`.
    time_major: the axes are (time, batch, ...).
    first_only: fields to return for the first real step only, such as a recurrent state.
    step_ids: add each step's id, for `annotate` and `update_priorities`. It is -1 in padding.
    next_action: add `next_action` (or `next_<name>` for the field named), zero after an episode's last step, and
        `has_next_action`, which is false where that step was truncated, and in padding.
    """

    length: int
    _: KW_ONLY
    burn_in: int = 0
    stride: int = 1
    full: bool = False
    cross_episodes: bool = False
    time_major: bool = False
    first_only: str | Sequence[str] = ()
    step_ids: bool = False
    next_action: bool | str = False

    def __post_init__(self) -> None:
        super().__post_init__()
        options.settle(
            self,
            length=options.whole(self.length, "length", 1, MAX_STEPS),
            burn_in=options.whole(self.burn_in, "burn_in", 0, MAX_STEPS),
            stride=options.whole(self.stride, "stride", 1, MAX_STEPS),
            first_only=options.name_list(self.first_only, "first_only"),
        )
        self._check_flags("full", "cross_episodes", "time_major", "step_ids", *_unless_named(self.next_action))


@dataclass(frozen=True, kw_only=True)
class Episodes(Window):
    """Finished episodes that are wholly stored, padded to the batch's longest, with `mask`.

    concatenate: no padding and no batch axis; `lengths` says where each episode ends.
    include_cut: also draw episodes that did not reach their end, because the writer closed, died or ended them.
    time_major, first_only, step_ids, next_action: as for Sequences.
    """

    concatenate: bool = False
    include_cut: bool = False
    time_major: bool = False
    first_only: str | Sequence[str] = ()
    step_ids: bool = False
    next_action: bool | str = False

    def __post_init__(self) -> None:
        super().__post_init__()
        options.settle(self, first_only=options.name_list(self.first_only, "first_only"))
        self._check_flags("concatenate", "include_cut", "time_major", "step_ids", *_unless_named(self.next_action))
        if self.concatenate and self.time_major:
            raise InvalidInput("concatenated episodes have no batch axis, so time_major cannot apply. Drop one.")


@dataclass(frozen=True)
class Neighbours(Window):
    """The drawn step, and under `neighbours` the steps up to `distance` away, without the step itself.

    `mask` is false for those outside the episode.

    side: "both", or only "before" or "after".
    """

    distance: int
    _: KW_ONLY
    side: Literal["both", "before", "after"] = "both"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.settle(self, distance=options.whole(self.distance, "distance", 1, MAX_STEPS))
        options.one_of(self.side, "side", ["both", "before", "after"])
