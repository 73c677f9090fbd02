"""The usual mistakes in replay data, each with its likely cause. None of them is damage."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from shm_replay.debug.findings import Finding, counted
from shm_replay.debug.scanning import batches, masses, stored_names
from shm_replay.replay.batch import Batch, is_cut, leaves_by_name
from shm_replay.replay.checkpoint.progress import progress_bar
from shm_replay.replay.ragged import Ragged, varies
from shm_replay.replay.read.listing import NO_IDS
from shm_replay.replay.schema.values import Array, as_array
from shm_replay.replay.store import Store
from shm_replay.shm.liveness import is_stopped

_ENOUGH_ROWS = 100  # with fewer, sameness or skew may be chance
_ENOUGH_BATCHES = 10
_LONG_EPISODE = 1000  # the usual time limit of continuous control
_FEW_ROWS = 100  # or a hundredth of all, if that is fewer
_CRUSHING = 100  # times less mass than the others
_MOST_TINY = 10_000
_ENDINGS = ("terminated", "truncated", "done")
_IDLE_SECONDS = 0.5


def _warning(kind: str, message: str, cause: str) -> Finding:
    return Finding(level="warning", kind=kind, message=message, cause=cause)


def _is_not_finite(values: Any) -> Array:
    """For each row."""
    array = as_array(values.values if isinstance(values, Ragged) else values)
    if array.dtype.kind not in "fc":
        return np.zeros(len(values), bool)
    is_bad = np.asarray(~np.isfinite(array).all(axis=tuple(range(1, array.ndim))))
    return np.diff(np.append(0, is_bad.cumsum())[values.offsets]) > 0 if isinstance(values, Ragged) else is_bad


class _Values:
    """One field, over all rows."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = self._bad_rows = 0
        self.first: Array | None = None
        self.is_constant = self.equals_next = True
        self._first_bad = 0
        self._bad_writers: set[int] = set()

    def add(self, batch: Batch, values: Any, following: Any) -> None:
        self.rows += batch.size
        if varies(values):  # one instruction in every row is no mistake
            return self.count_bad(batch, _is_not_finite(values))
        values, following = as_array(values), None if following is None else as_array(following)
        if self.first is None:
            self.first = values[0].copy()
        self.is_constant = self.is_constant and bool((values == self.first).all())
        self.equals_next = self.equals_next and following is not None and np.array_equal(values, following)
        if values.dtype.kind in "fc" and not (finite := np.isfinite(values)).all():
            is_bad: Any = ~finite.reshape(batch.size, -1).all(axis=1)
            if f"has_{self.name}" in batch:  # an annotation that is absent reads as its padding
                is_bad &= batch[f"has_{self.name}"].reshape(batch.size, -1).all(axis=1)
            self.count_bad(batch, is_bad)

    def count_bad(self, batch: Batch, is_bad: Array) -> None:
        if is_bad.any():
            self._first_bad = self._first_bad or int(batch.ids[is_bad].min())
            self._bad_rows += int(is_bad.sum())
            self._bad_writers.update(np.unique(batch.info["writer"][is_bad])[:9].tolist())

    def not_finite(self) -> Iterator[Finding]:
        if self._bad_rows:
            writers = sorted(self._bad_writers)
            who = f"writer{'s' * (len(writers) > 1)} {', '.join(map(str, writers[:8]))}{', ...' * (len(writers) > 8)}"
            yield _warning(
                "not_finite",
                f'"{self.name}" is NaN or infinite in {self._bad_rows:,} of {counted(self.rows, "row")}, '
                f"first at id {self._first_bad}, from {who}.",
                "A policy or simulator has diverged, or something is divided by zero, such as a normaliser's "
                "spread. With sr.Field(..., finite=True), add() raises where it happens.",
            )


class _Endings:
    def __init__(self) -> None:
        self._longest = self._longest_finished = self._episode = 0

    def add(self, batch: Batch) -> None:
        lengths = batch.info["step"] + 1
        finished = (batch["terminated"] | batch["truncated"]) & ~is_cut(batch)
        self._longest_finished = max(self._longest_finished, int(lengths[finished].max(initial=0)))
        if lengths.max() > self._longest:
            self._longest, self._episode = int(lengths.max()), int(batch.info["episode"][lengths.argmax()])

    def findings(self) -> Iterator[Finding]:
        if self._longest > max(_LONG_EPISODE, 10 * self._longest_finished):
            others = f"the longest that ended has {self._longest_finished:,}"
            yield _never_ends(
                f"episode {self._episode} has run for {self._longest:,} steps without an end, and "
                f"{others if self._longest_finished else 'no stored episode has one'}."
            )


def _never_ends(message: str) -> Finding:
    return _warning(
        "endless_episodes",
        message,
        "The environment's terminated and truncated do not reach add(), or it has no time limit. "
        "If the task is meant to go on for ever, all is well.",
    )


def check_values(store: Store, progress: bool) -> Iterator[Finding]:
    spec = store.spec
    columns = [leaf.name for leaf in spec.schema.columns]
    fields, endings = {name: _Values(name) for name in [*columns, *spec.annotations]}, _Endings()
    with progress_bar("reading", store.ring.steps(), progress) as advance:
        for batch in batches(store, stored_names(store)):
            leaves = leaves_by_name(batch)
            for name, values in fields.items():
                values.add(batch, leaves[name], leaves.get(f"next_{name}"))
            if spec.episodic:
                endings.add(batch)
            advance(batch.size)
    last_values = list(_last_values(store))
    for values in [*fields.values(), *last_values]:
        yield from values.not_finite()
    flags = [fields[name] for name in _ENDINGS if name in columns]
    for name in columns:
        yield from _sameness(fields[name], has_episodes=bool(flags))
    yield from endings.findings()
    never_set = all(flag.rows > _LONG_EPISODE and flag.is_constant and not np.any(flag.first) for flag in flags)
    if flags and never_set and not spec.episodic:
        yield _never_ends(f"none of {flags[0].rows:,} rows has {' or '.join(flag.name for flag in flags)} set.")


def _last_values(store: Store) -> Iterator[_Values]:
    """An episode's last `next_*` values are no step's own, so the pass over the steps did not meet them."""
    names = [leaf.name for leaf in store.spec.schema.leaves if leaf.is_next and leaf.field.dtype.kind in "fcV"]
    if not names:
        return
    fields = [_Values(name) for name in names]
    for batch in batches(store, [*names, "terminated", "truncated"]):
        is_last, leaves = batch["terminated"] | batch["truncated"], leaves_by_name(batch)
        for values in fields:
            values.rows += batch.size
            values.count_bad(batch, is_last & _is_not_finite(leaves[values.name]))
    yield from fields


def _sameness(values: _Values, *, has_episodes: bool) -> Iterator[Finding]:
    name, first = values.name, values.first
    # Flags and masks are often constant. So is a reward for staying alive, where the length is the signal.
    if first is None or values.rows < _ENOUGH_ROWS or first.dtype == bool or name in _ENDINGS:
        return
    if values.is_constant and not (name == "reward" and has_episodes and first.any()):
        value = f"{first.flat[0]:g}" if (first == first.flat[0]).all() else "the same"
        yield _warning(
            "constant_field",
            f'"{name}" is {value} in all {values.rows:,} rows.',
            "No reward has been found yet, or it is lost before add()."
            if name == "reward"
            else "The sampler passes a placeholder or a variable that it never updates, a cast rounds the values "
            "away, or the policy does not explore.",
        )
    elif values.equals_next and not values.is_constant:
        yield _warning(
            "next_equals_current",
            f'"next_{name}" equals "{name}" in all {values.rows:,} rows.',
            f"The environment changes its array in place, or {name} is reassigned before add(). Copy it before "
            "the step, and reassign it after add().",
        )


class _Lowest:
    """Weights are relative to the least positive mass, so a few rows far below the rest shrink all the others'."""

    def __init__(self, epsilon: float) -> None:
        self._ids, self._masses, self._epsilon = NO_IDS, np.empty(0), epsilon
        self._zeros = 0  # rows whose mass is mostly epsilon's

    def add(self, batch: Batch, mass: Array) -> None:
        self._zeros += int(np.count_nonzero((mass > 0) & (batch.info["priority"] <= self._epsilon)))
        is_low = (mass > 0) & (mass < (self._masses[-1] if len(self._masses) > _MOST_TINY else np.inf))
        ids, both = np.append(self._ids, batch.ids[is_low]), np.append(self._masses, mass[is_low])
        kept = np.argsort(both, kind="stable")[: _MOST_TINY + 1]
        self._ids, self._masses = ids[kept], both[kept]

    def findings(self, rows: int, mean: float, where: str) -> Iterator[Finding]:
        low = self._masses[: rows // 10 + 1]
        # Errors that merely taper towards 0 have no gap, and nothing would be gained by mending a few.
        gaps = np.flatnonzero(low[1:] >= _CRUSHING * low[:-1])
        few = int(gaps[-1]) + 1 if len(gaps) else self._zeros if self._zeros <= rows // 10 else 0
        if few and mean >= _CRUSHING * low[0]:
            yield _warning(
                "tiny_priorities",
                f"the tiny priorities{where} of {few:,} of {rows:,} rows cut an average row's importance weight to "
                f"{low[0] / mean:.2g} (at beta 1); the lowest has id {self._ids[0]}.",
                "A priority of 0 does not delete a row: use buffer.remove() or `shm-replay remove`. If these are true "
                'errors, raise epsilon, or read with normalize="batch".',
            )


def check_budget(store: Store) -> Iterator[Finding]:
    if shortage := store.budget_shortage():
        yield _warning(
            "small_budget",
            shortage,
            "Values are longer, or compress less, than the budget allows for. If fewer rows will do, all is well.",
        )


def check_priorities(store: Store) -> Iterator[Finding]:
    trees = store.spec.trees
    for place, (name, tree) in enumerate(trees.items()):
        ids, top, total, rows = NO_IDS, np.empty(0), 0.0, 0
        lowest = _Lowest(tree.epsilon)
        for batch in batches(store, (), place):
            mass = masses(batch, tree)
            lowest.add(batch, mass)
            total, rows = total + mass.sum(), rows + int(np.count_nonzero(mass))
            ids, top = np.append(ids, batch.ids), np.append(top, mass)
            kept = np.argpartition(-top, min(_FEW_ROWS, len(top)) - 1)[:_FEW_ROWS]
            ids, top = ids[kept], top[kept]
        where = f' in the tree "{name}"' if len(trees) > 1 else ""
        yield from lowest.findings(rows, total / (rows or 1), where)
        shares = np.cumsum(np.sort(top)[::-1][: rows // _ENOUGH_ROWS]) / (total or 1)
        if len(shares) and shares[-1] > 0.5:
            few = int(np.argmax(shares > 0.9 * shares[-1]))
            yield _warning(
                "concentrated_mass",
                f"{shares[few]:.0%} of all draws{where} go to {few + 1:,} of {rows:,} rows; "
                f"the likeliest has id {ids[top.argmax()]}.",
                "Their errors are outliers, as after a huge reward or observation. Look at them with `shm-replay "
                "show --highest 10`; then clip the priorities or lower alpha.",
            )
    counts = store.counts()
    if trees and counts["batches"] >= _ENOUGH_BATCHES and not counts["updated"]:
        yield _warning(
            "priorities_never_updated",
            f"{counts['batches']:,} batches were drawn, but no priority was ever updated"
            + (f", and {counts['dropped']:,} updates were dropped." if counts["dropped"] else "."),
            "update_priorities() gets something other than batch.ids, or comes after the rows have been evicted."
            if counts["dropped"]
            else "The learner does not call reader.update_priorities(batch.ids, errors). If the priorities are "
            "meant to be fixed, all is well.",
        )


class Watch:
    """Looks for samplers that add nothing from now on. Other checks run meanwhile, and shorten the wait."""

    def __init__(self, store: Store) -> None:
        self._store, self._started = store, time.monotonic()
        self._counts, self._added = store.counts(), self._added_by_process()

    def _added_by_process(self) -> dict[int, int]:
        added: dict[int, int] = {}
        for seat in self._store.seats():
            if seat.role == "writer" and seat.alive:
                added[seat.pid] = added.get(seat.pid, 0) + seat.counts["added"]
        return added

    def findings(self, seconds: float) -> Iterator[Finding]:
        store = self._store
        while seconds and not store.ring.is_closed():
            silent = [pid for pid, added in self._added_by_process().items() if self._added.get(pid) == added]
            counts, elapsed = store.counts(), time.monotonic() - self._started
            # Where nothing moves, or writers are held back by design, silence singles nobody out.
            is_held = store.spec.rate_limit or store.spec.back_pressure
            goes_on = any(
                counts[name] != self._counts[name] for name in ("added", "sampled", "taken")[: 1 if is_held else 3]
            )
            if not silent or elapsed >= (seconds if goes_on else min(seconds, _IDLE_SECONDS)):
                for pid in silent:
                    if (stopped := is_stopped(pid)) or goes_on:
                        yield _warning(
                            "silent_sampler",
                            f"process {pid} has a writer open, but added nothing in {elapsed:.1f} s"
                            + (", and is stopped." if stopped else " while the run went on."),
                            f"It got SIGSTOP, or a debugger holds it. Resume it with `kill -CONT {pid}`."
                            if stopped
                            else "It hangs in its environment or waits for something, such as weights. If it only "
                            "writes seldom, watch for longer.",
                        )
                return
            time.sleep(0.01)
