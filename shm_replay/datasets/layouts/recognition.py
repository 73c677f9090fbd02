"""The layouts, and telling which one a table has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from shm_replay.datasets.column_names import meaning, role
from shm_replay.datasets.layouts.last_observations import has_more_observations
from shm_replay.datasets.layouts.marks import Marks
from shm_replay.datasets.table import Table
from shm_replay.errors import InvalidInput, quoted
from shm_replay.replay import options

LayoutName: TypeAlias = Literal["transitions", "d4rl", "imitation", "rlds", "dreamer", "drq"]


@dataclass(frozen=True)
class Layout:
    name: str
    summary: str
    has_arrivals: bool = False  # a row for each observation, the last included, with flags that tell of it
    late: tuple[str, ...] = ()  # what a step finds in the following row


LAYOUTS = {
    layout.name: layout
    for layout in (
        Layout("transitions", "each row is a whole step"),
        Layout("d4rl", "the next observation is in the following row"),
        Layout("imitation", "each episode has one more observation than actions"),
        Layout("rlds", "a row for each observation, with the action and reward that follow it", True),
        Layout("dreamer", "a row for each observation, with the reward one row late", True, ("reward",)),
        Layout(
            "drq", "a row for each observation, with the action and reward one row late", True, ("action", "reward")
        ),
    )
}
_ARRIVALS = ("is_first", "is_last", "is_terminal", "step_type", "discount")
_CHOOSE = (
    'Say which with layout= (--layout): "rlds" if a row has the action and reward that follow its observation and the '
    'last row has no step, "dreamer" if the reward is one row late, "drq" if the action is too, or "d4rl" if every '
    "row is a step."
)


def named(layout: object) -> Layout | None:
    return None if layout is None else LAYOUTS[options.one_of(layout, "layout", list(LAYOUTS))]


def recognised(table: Table, names: Mapping[int, str], *, lacks_next: bool, is_episodic: bool) -> Layout:
    """`lacks_next`: whether next values are wanted that have no column."""
    if not (lacks_next or is_episodic):
        return LAYOUTS["transitions"]
    if has_more_observations(table, names):
        return LAYOUTS["imitation"]
    marks = Marks(names, with_discount=False)
    are_steps = "next_obs" in map(role, names.values()) or (not lacks_next and marks.of("terminated", "done"))
    doubtful = [table.names[column] for column, name in names.items() if meaning(name) in _ARRIVALS]
    if doubtful and not are_steps:
        raise InvalidInput(
            f"{table.path} has {quoted(doubtful)} and no next observations, as several layouts have. {_CHOOSE}"
        )
    if not (marks.kinds or table.parts_are_episodes):
        remedy = 'If each file is one episode, or has gaps between them, use layout="transitions" (--layout).'
        raise InvalidInput(
            f'{table.path} has no column for "terminated", and nothing else tells where its episodes end. Its columns '
            f'are {quoted(table.names)}. Map one to "done", "episode_start" or "episode_index" (--map COLUMN=done). '
            + (f"If each file is one episode, its layout is in doubt. {_CHOOSE}" if lacks_next else remedy)
        )
    return LAYOUTS["d4rl" if lacks_next else "transitions"]
