"""Choosing how to read a table for a buffer: as it is where that fits, and otherwise by its layout."""

from collections.abc import Mapping

from shm_replay.datasets.column_names import meaning, pairs_in, role
from shm_replay.datasets.columns import route, targets_of
from shm_replay.datasets.layouts.last_observations import has_more_observations
from shm_replay.datasets.layouts.marks import FLAGS
from shm_replay.datasets.layouts.recognition import Layout, recognised
from shm_replay.datasets.layouts.step_table import StepTable
from shm_replay.datasets.table import Table
from shm_replay.errors import InvalidInput
from shm_replay.replay.schema.spec import BufferSpec

_ENDINGS = ("terminated", "truncated", "done")
# What RLlib and LeRobot count beside their marks of episodes.
_BOOKKEEPING = ("t", "unroll_id", "agent_index", "env_id", "index", "task_index", "timestamp")


def check_takes_layout(table: Table, layout: Layout | None) -> None:
    if table.pairs_next and layout is not None:
        raise InvalidInput(f"{table.path} is a Minari dataset, whose layout is known. Leave out layout (--layout).")


def step_columns(steps: StepTable, names: Mapping[int, str]) -> dict[int, str]:
    """Without those that only tell of the episodes."""
    by_episode = {"indices": steps.layout.name == "imitation", "episode_returns": bool(steps.marks.of("episode_start"))}
    return {
        column: name
        for column, name in names.items()
        if column not in steps.marks.kinds and not by_episode.get(meaning(name))
    }


def fitted(
    table: Table, names: dict[int, str], spec: BufferSpec, subject: str, layout: Layout | None
) -> tuple[Table, dict[int, str]]:
    """A table of whole steps, and the names of its columns that the buffer is to take."""
    check_takes_layout(table, layout)
    if table.pairs_next or (layout is None and _fits(table, names, spec, subject)):
        return table, names
    targets = targets_of(names, spec)
    given = {target for target, _ in targets.values()}
    nexts = {now: name for name, now in pairs_in(leaf.name for leaf in spec.schema.leaves).items() if name not in given}
    # The row after an episode's last step has no action or reward to give.
    sources = [each for each, (now, _) in targets.items() if now in nexts and role(now) not in ("action", "reward")]
    layout = layout or recognised(table, names, lacks_next=bool(sources), is_episodic=spec.episodic)
    steps = StepTable(table, names, layout, is_episodic=spec.episodic)
    endings = {leaf.name: meaning(leaf.name) for leaf in spec.schema.leaves if meaning(leaf.name) in _ENDINGS}
    unused = _BOOKKEEPING if steps.boundaries else ()
    kept = step_columns(steps, names)
    kept = {
        column: name
        for column, name in names.items()
        if (targets[column][0] not in endings if column in targets else column in kept and meaning(name) not in unused)
    }
    for column in sources if layout.name != "transitions" else ():
        now, place = targets[column]
        kept[steps.add_next(column)] = nexts[now] if place is None else f"{nexts[now]}_{place}"
    if steps.marks.of(*FLAGS) or spec.episodic or layout.name != "transitions":
        for name, kind in endings.items():
            is_alone = kind == "done" and "terminated" not in endings.values()
            kept[steps.add_ending("terminated" if is_alone else kind)] = name
    return steps, kept


def _fits(table: Table, names: Mapping[int, str], spec: BufferSpec, subject: str) -> bool:
    try:
        route(table, names, spec, subject)
    except InvalidInput:
        return False
    return not (spec.episodic and (table.has_parts or has_more_observations(table, names)))
