"""From a window and a schema to what the core should walk and copy."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from typing import Any

import numpy as np

from shm_replay._core import native
from shm_replay.errors import InvalidInput, choices
from shm_replay.replay import options
from shm_replay.replay.batch import STEP_IDS
from shm_replay.replay.schema.fields import ENDINGS, Field, Leaf, item_form, with_just
from shm_replay.replay.schema.paths import Path, is_within, name_of
from shm_replay.replay.schema.spec import EPISODE_STRIDE, BufferSpec
from shm_replay.replay.windows import Episodes, Hindsight, Neighbours, Sequences, Transitions, Window

_BOOL, _INDEX = Field("bool"), Field("int64", pad=-1)
_GOALS = {"future": native.FUTURE_GOAL, "final": native.FINAL_GOAL, "episode": native.EPISODE_GOAL}


@dataclass(frozen=True)
class Output:
    """One array of a batch. Output in read/plan.h is its twin."""

    path: Path
    what: int
    where: int
    field: Field  # the type, shape and padding of one value
    source: Leaf | None = None  # None for what the window makes up
    frames: int | None = None
    zero_frames: bool = False
    following: bool = False  # the value of the episode's step after

    @property
    def shape(self) -> tuple[int, ...]:
        """In the core, which gathers where values of any length are as it does other values."""
        own = (native.PACKED_BYTES // 8,) if self.field.varies else self.field.shape
        return own if self.frames is None else (self.frames, *own)

    def for_core(self) -> tuple[Any, ...]:
        source = self.source or Leaf((), self.field, 0)
        pad = np.zeros((), np.uint64) if self.field.varies else np.array(self.field.pad, self.field.dtype)
        return (
            self.what,
            self.where,
            source.column,
            source.is_next,
            self.following,
            self.frames or 1,
            self.zero_frames,
            source.field.dtype.kind,
            source.field.dtype.itemsize,
            pad.tobytes(),
            pad.dtype,
            self.shape,
            (self.field._varying, *item_form(self.field)),
        )


_LENGTHS = Output(("lengths",), native.LENGTH, native.AT_ANCHOR, _INDEX)


@dataclass
class Draft:
    """Of a native.Plan, whose keywords `walk` holds. `helpers` are copied too, but do not go into the batch."""

    outputs: list[Output] = dataclass_field(default_factory=list)
    helpers: list[Output] = dataclass_field(default_factory=list)
    walk: dict[str, Any] = dataclass_field(default_factory=dict)


def takes_fields(function: Callable[..., Any] | None) -> bool:
    """Whether one of hindsight's functions cannot do without a third argument."""
    try:
        parameters = inspect.signature(function).parameters.values() if function else ()
    except (TypeError, ValueError):  # as for some built-in ones
        return False
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters) > 2


class _Planner:
    def __init__(self, spec: BufferSpec, window: Window, subject: str) -> None:
        self.spec, self.schema, self.window, self.subject = spec, spec.schema, window, subject
        self.name = type(window).__name__
        self.stacked = self._stacked_columns()
        self.draft = Draft(
            walk={
                "needs_next": self.schema.has_next,
                "frames": window.frame_stack or 1,
                "gamma": window.gamma,
                "to_end": window.to_go,
            }
        )

    def select(self, names: str | Sequence[str], option: str, others: Sequence[Leaf] = ()) -> list[Leaf]:
        named, among = options.name_list(names, option), [*self.schema.columns, *others]
        return self.schema.select(named, f"{self.name}({option}=...) on {self.subject}", among)

    def rewards(self) -> list[Leaf]:
        """The window then needs those that are annotations."""
        leaves = self.select(self.window.reward, "reward", self.spec.annotation_leaves)
        self.draft.walk["needed"] = tuple(leaf.column for leaf in leaves if leaf in self.spec.annotation_leaves)
        return leaves

    def _stacked_columns(self) -> set[int]:
        if self.window.frame_stack is None:
            return set()
        if self.window.stacked is None:
            leaves = [leaf for leaf in self.schema.columns if leaf.field.next]
        else:
            leaves = self.select(self.window.stacked, "stacked")
        if not leaves or any(leaf.name in ENDINGS for leaf in leaves):
            raise InvalidInput(
                f"{self.name}(frame_stack=...) has no field of {self.subject} to stack. Declare the observation "
                "with next=True, or name fields other than terminated and truncated in stacked=."
            )
        return {leaf.column for leaf in leaves}

    def copy(self, leaf: Leaf, where: int, prefix: Path = ()) -> Output:
        is_truncated = self.spec.episodic and leaf.name == "truncated"
        return Output(
            (*prefix, *leaf.path),
            native.TRUNCATED if is_truncated else native.FIELD,
            where,
            leaf.field,
            leaf,
            self.window.frame_stack if leaf.column in self.stacked else None,
            self.window.stack_padding == "zeros",
        )

    def summed(self, leaf: Leaf, what: int, where: int, path: Path) -> Output:
        field = leaf.field
        if (
            field.compress
            or field.varies
            or field.dtype.kind not in "biuf"
            or leaf.column in self.stacked
            or leaf.name in ENDINGS
        ):
            raise InvalidInput(
                f'{self.name} cannot sum "{leaf.name}" of {self.subject}: a reward is a real number of a fixed '
                "shape, and not bfloat16, compressed or stacked. Name another field in reward=."
            )
        dtype = "float64" if field.dtype == np.float64 else "float32"
        return Output(path, what, where, Field(dtype, field.shape), leaf)

    def add_steps(self, where: int, *, first_only: str | Sequence[str] = (), prefix: Path = ()) -> None:
        once = {leaf.column for leaf in self.select(first_only, "first_only", self.spec.annotation_leaves)}
        # A field's next value comes straight after it, so that a compressed frame is unpacked once for both.
        for leaf in sorted(self.schema.leaves, key=lambda leaf: leaf.column):
            self.draft.outputs.append(self.copy(leaf, native.AT_FIRST if leaf.column in once else where, prefix))
        for leaf in self.spec.annotation_leaves:
            own = native.AT_FIRST if leaf.column in once else where
            self.draft.outputs.append(Output((*prefix, leaf.name), native.ANNOTATION, own, leaf.field, leaf))
            self.draft.outputs.append(Output((*prefix, f"has_{leaf.name}"), native.HAS_ANNOTATION, own, _BOOL, leaf))

    def add(self, name: str, what: int, where: int, field: Field) -> None:
        self.draft.outputs.append(Output((name,), what, where, field))

    def add_shared_options(self, where: int) -> None:
        if self.window.position:
            self.add("episode", native.EPISODE, where, _INDEX)
            self.add("step", native.STEP, where, _INDEX)
        if self.window.reward != ("reward",) and self.spec.annotations.keys() & set(self.window.reward):
            self.rewards()  # though nothing may be summed
        for leaf in self.rewards() if self.window.to_go else ():
            path = (f"{leaf.path[0]}_to_go", *leaf.path[1:])
            self.draft.outputs.append(self.summed(leaf, native.TO_GO, where, path))

    def add_next_action(self, named: bool | str, where: int) -> None:
        if not named:
            return
        leaves = self.select("action" if named is True else named, "next_action")
        for leaf in leaves:
            path, field = (f"next_{leaf.path[0]}", *leaf.path[1:]), with_just(leaf.field)
            self.draft.outputs.append(Output(path, native.FIELD, where, field, leaf, following=True))
        is_one_step = where == native.AT_LAST
        self.draft.walk.update(needs_following=True, skips_truncated=is_one_step)
        if not is_one_step:
            self.add(f"has_next_{leaves[0].path[0]}", native.HAS_FOLLOWING, where, _BOOL)

    def add_step_options(self, window: Sequences | Episodes, where: int) -> None:
        self.add_shared_options(where)
        self.add_next_action(window.next_action, where)
        if window.step_ids:
            self.add(STEP_IDS, native.ID, where, _INDEX)

    def transitions(self, window: Transitions) -> None:
        needs_reward = window.n_step > 1 or window.reward != ("reward",)
        rewards = self.rewards() if needs_reward else []
        self.add_steps(native.AT_ANCHOR)
        for place, output in enumerate(self.draft.outputs):
            leaf = output.source
            if leaf is None or output.what not in (native.FIELD, native.TRUNCATED, native.ANNOTATION):
                continue
            if leaf.is_next or leaf.name in ENDINGS:
                self.draft.outputs[place] = replace(output, where=native.AT_LAST)
            if leaf in rewards and window.n_step > 1:
                self.draft.outputs[place] = self.summed(leaf, native.REWARD_SUM, native.AT_ANCHOR, leaf.path)
        self.add("discount", native.DISCOUNT, native.AT_LAST, Field("float32"))
        self.add_shared_options(native.AT_ANCHOR)
        self.draft.walk["after"] = window.n_step
        self.add_next_action(window.next_action, native.AT_LAST)
        if window.hindsight:
            self._hindsight(window.hindsight)

    def _hindsight(self, hindsight: Hindsight) -> None:
        achieved, desired = (
            self.select(hindsight.achieved, "achieved"),
            self.select(hindsight.desired, "desired"),
        )
        rewards = self.rewards()
        if len(achieved) != 1 or len(desired) != 1 or len(rewards) != 1 or rewards[0].field.dtype.kind != "f":
            raise InvalidInput(
                f"Hindsight on {self.subject} needs one array each as achieved, desired and reward, "
                "and the reward must be a float."
            )
        if any(leaf.field.varies for leaf in (*achieved, *desired, *rewards)):
            raise InvalidInput(f"Hindsight on {self.subject} needs goals and a reward of a fixed shape.")
        source = replace(achieved[0], is_next=True)
        if not source.field.next or source.field.shape != desired[0].field.shape:
            raise InvalidInput(
                f'Hindsight needs "{source.name}" of {self.subject} to have next=True and the shape of '
                f'"{desired[0].name}", {desired[0].field.shape}. It is {source.field}.'
            )
        self.add("relabelled", native.IS_CHOSEN, native.AT_ANCHOR, _BOOL)
        self.draft.helpers = [
            Output(("goal",), native.FIELD, native.AT_GOAL, source.field, source),
            Output(("is_real",), native.IS_REAL, native.AT_EACH, _BOOL),
            *([_LENGTHS] if self.window.to_go else []),
        ]
        fields = self.schema.leaves if takes_fields(hindsight.reward) or takes_fields(hindsight.terminated) else []
        for stretch, where in [("near", native.AT_EACH), *([("rest", native.AT_REST)] if self.window.to_go else [])]:
            self.draft.helpers.append(Output((stretch, "achieved"), native.FIELD, where, source.field, source))
            self.draft.helpers += [replace(self.copy(leaf, where, (stretch, "fields")), frames=None) for leaf in fields]
        strategy = hindsight.strategy
        self.draft.walk.update(
            to_end=True, goal=_GOALS[strategy], share=hindsight.share, from_start=strategy == "episode"
        )

    def prepare_for_new_endings(self, window: Transitions) -> None:
        """Any of the n steps may become the last. Once fields are selected, as next values can be large."""
        (terminated,) = self.select("terminated", "")
        self.draft.helpers.append(Output(("was_terminal",), native.FIELD, native.AT_LAST, _BOOL, terminated))
        for output in self.draft.outputs if window.n_step > 1 else ():
            if output.where == native.AT_LAST and output.source not in (None, terminated) and not output.following:
                self.draft.helpers.append(replace(output, path=("each", *output.path), where=native.AT_EACH))

    def sequences(self, window: Sequences) -> None:
        self.add_steps(native.AT_EACH, first_only=window.first_only)
        self.add("mask", native.IS_REAL, native.AT_EACH, _BOOL)
        if window.cross_episodes:
            self.add("is_first", native.IS_FIRST, native.AT_EACH, _BOOL)
        self.add_step_options(window, native.AT_EACH)
        self.draft.walk.update(
            before=window.burn_in,
            after=window.length,
            stride=window.stride,
            full=window.full,
            crosses=window.cross_episodes,
            time_major=window.time_major,
        )

    def episodes(self, window: Episodes) -> None:
        self.add_steps(native.AT_REST, first_only=window.first_only)
        if window.concatenate:
            self.add("lengths", native.LENGTH, native.AT_ANCHOR, _INDEX)
        else:
            self.add("mask", native.IS_REAL, native.AT_REST, _BOOL)
        self.add_step_options(window, native.AT_REST)
        self.draft.helpers = [_LENGTHS]
        self.draft.walk.update(stride=EPISODE_STRIDE, to_end=True, skips_cut=not window.include_cut)

    def neighbours(self, window: Neighbours) -> None:
        self.add_steps(native.AT_ANCHOR)
        self.add_steps(native.AT_OTHERS, prefix=("neighbours",))
        self.add("mask", native.IS_REAL, native.AT_OTHERS, _BOOL)
        self.add_shared_options(native.AT_ANCHOR)
        self.draft.walk.update(
            before=0 if window.side == "after" else window.distance,
            after=1 if window.side == "before" else 1 + window.distance,
        )

    def check_names(self) -> None:
        """Before fields are selected, so that a name means the same whichever are."""
        declared = {leaf.path[0] for leaf in self.schema.leaves}
        declared |= {name for annotation in self.spec.annotations for name in (annotation, f"has_{annotation}")}
        for output in self.draft.outputs:
            source, name = output.source, output.path[0]
            is_declared = source and (output.path == source.path or output.what == native.HAS_ANNOTATION)
            if name in declared and (not is_declared or output.where == native.AT_OTHERS):
                raise InvalidInput(
                    f'{self.name} adds "{name}" to a batch, but {self.subject} has a field of that name. '
                    "Rename the field."
                )

    def check_fit(self) -> None:
        walk = self.draft.walk
        if isinstance(self.window, Episodes):
            return
        rows = walk.get("before", 0) + walk.get("after", 1) + walk["frames"] - 1
        rows += walk["needs_next"] or walk.get("needs_following", False)
        if rows > self.spec.capacity:
            raise InvalidInput(
                f"this {self.name} window spans {rows:,} rows, but {self.subject} has a capacity of "
                f"{self.spec.capacity:,}, so it can never fit. Shorten the window or raise the capacity."
            )

    def keep_only(self, fields: str | Sequence[str]) -> None:
        """What the window makes up, such as a mask, always stays."""
        names = options.name_list(fields, "fields")

        def is_named(output: Output, name: str) -> bool:
            return is_within(output.path, name) or (
                output.where == native.AT_OTHERS and is_within(output.path[1:], name)
            )

        for name in names:
            if not any(is_named(output, name) for output in self.draft.outputs):
                known = [name_of(output.path) for output in self.draft.outputs]
                raise InvalidInput(
                    f'fields= names no field "{name}" of {self.subject}. {choices(name, known, "fields")}'
                )
        self.draft.outputs = [
            output
            for output in self.draft.outputs
            if output.source is None
            or output.what == native.TO_GO
            or output.following
            or any(is_named(output, name) for name in names)
        ]


def draft_plan(spec: BufferSpec, window: Window | None, fields: str | Sequence[str] | None, subject: str) -> Draft:
    if window is not None and not isinstance(window, Transitions | Sequences | Episodes | Neighbours):
        raise InvalidInput(
            f"a window is sr.Transitions(), sr.Sequences(n), sr.Episodes() or sr.Neighbours(n), but got {window!r}."
        )
    if window is not None and not spec.episodic:
        raise InvalidInput(
            f"{type(window).__name__} needs to know where episodes end, but {subject} is not episodic. "
            "Create it with episodic=True, or read it without a window."
        )
    planner = _Planner(spec, window or Window(), subject)
    match window:
        case Transitions():
            planner.transitions(window)
        case Sequences():
            planner.sequences(window)
        case Episodes():
            planner.episodes(window)
        case Neighbours():
            planner.neighbours(window)
        case None:
            planner.add_steps(native.AT_ANCHOR)
    planner.check_names()
    planner.check_fit()
    if fields is not None:
        planner.keep_only(fields)
    if isinstance(window, Transitions) and window.hindsight and window.hindsight.terminated:
        planner.prepare_for_new_endings(window)
    return planner.draft
