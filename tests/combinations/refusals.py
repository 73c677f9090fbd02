"""The table "What does not combine" in docs/concepts.md, with the combinations that each entry covers."""

import functools
import random
from collections.abc import Callable
from typing import NamedTuple

from tests.combinations.choices import Chooser


class Refusal(NamedTuple):
    reason: str  # a pattern for the error
    applies: Callable


def a_buffer(test):
    return lambda combination: any(test(combination, settings) for settings in combination.buffers)


def a_window(test):
    return lambda combination: any(each.window and test(combination, each.window[1]) for each in combination.learners)


def a_taker(back_pressure, test):
    return lambda combination: any(
        settings.back_pressure == back_pressure and test(*window or ("", {}))
        for window, settings in combination.takers()
    )


def a_distinct_reader(test):
    return lambda combination: any(
        "replace" in leaf.options and test(leaf.options, (each.window or ("", {}))[1], combination.buffers[leaf.buffer])
        for each, leaf in combination.readers()
    )


def a_source(test):
    return lambda combination: any(test(source) for each in combination.learners for source in each.source.walk())


def has_large_batch(combination):
    return any(
        each.verb != "take" and (limit := combination.buffers[leaf.buffer].rate_limit) and each.size > limit[1]
        for each, leaf in combination.readers()
    )


def has_large_write(combination):
    return any(
        (limit := combination.buffers[each.buffers[0]].rate_limit) and each.steps_a_call * limit[0] > limit[1]
        for each in combination.writers
    )


def joins_features_of_concatenated(combination):
    return any(
        "features" in each.helpers and "concatenate" in (each.window or ("", {}))[1] for each in combination.learners
    )


LOOKS_BACK = "take.. cannot serve"
TABLE = {
    "A buffer that is not episodic": {
        "windows": Refusal("is not episodic", a_window(lambda c, _: not c.episodic)),
        "`next=True`": Refusal("episodic=True", lambda c: c.has_next and not c.episodic),
        "`Prioritized(starts=...)`": Refusal(
            "set episodic=True", a_buffer(lambda c, b: not c.episodic and (b.priority or {}).get("starts", 1) != 1)
        ),
        '`back_pressure="episodes"`': Refusal(
            "needs episodic=True", a_buffer(lambda c, b: not c.episodic and b.back_pressure == "episodes")
        ),
    },
    "An episodic buffer": {
        "`recurrent_fields`": Refusal("recurrent_fields", lambda c: c.episodic and c.layout == "recurrent"),
        "being a `Copy` rule's target": Refusal(
            "make no episodes", lambda c: any(each.copy_to == "episodic" for each in c.writers)
        ),
    },
    "A reservoir": {
        "`episodic=True`": Refusal("cannot have episodic", a_buffer(lambda c, b: b.reservoir and c.episodic)),
        "back-pressure": Refusal("cannot have back_pressure", a_buffer(lambda _, b: b.reservoir and b.back_pressure)),
        "consumers": Refusal("cannot have consumers", a_buffer(lambda _, b: b.reservoir and b.consumer)),
        "taking": Refusal("no order to be taken in", lambda c: any(b.reservoir for _, b in c.takers())),
        "`newest`": Refusal(
            "Leave newest= out",
            lambda c: any("newest" in leaf.options and c.buffers[leaf.buffer].reservoir for _, leaf in c.readers()),
        ),
    },
    'Taking under `back_pressure="steps"`': {
        "`Episodes`": Refusal("back-pressure for steps", a_taker("steps", lambda name, _: name == "Episodes")),
        "frame stacks": Refusal(LOOKS_BACK, a_taker("steps", lambda _, window: "frame_stack" in window)),
        "burn-in": Refusal(LOOKS_BACK, a_taker("steps", lambda _, window: "burn_in" in window)),
        "a stride": Refusal(LOOKS_BACK, a_taker("steps", lambda _, window: "stride" in window)),
        "earlier `Neighbours`": Refusal(
            LOOKS_BACK, a_taker("steps", lambda _, window: window.get("side") in ("both", "before"))
        ),
        'hindsight\'s strategy `"episode"`': Refusal(
            LOOKS_BACK, a_taker("steps", lambda _, window: window.get("hindsight", {}).get("strategy") == "episode")
        ),
    },
    'Taking under `back_pressure="episodes"`': {
        "any window but `Episodes`": Refusal(
            "back-pressure for episodes", a_taker("episodes", lambda name, _: name != "Episodes")
        ),
    },
    "A rate limit": {
        "a batch above its tolerance": Refusal("a batch above the tolerance", has_large_batch),
        "a write that is worth more samples than that": Refusal("steps in one call could deadlock", has_large_write),
    },
    "`replace=False`": {
        "draws by priority": Refusal(
            "equally likely", a_distinct_reader(lambda options, _, b: b.priority and "uniform" not in options)
        ),
        "`episode_first`": Refusal(
            "equally likely", a_distinct_reader(lambda _, window, __: "episode_first" in window)
        ),
    },
    "Hindsight": {
        "an achieved goal without `next=True`": Refusal(
            "to have next=True", a_window(lambda c, window: "hindsight" in window and not c.has_next)
        ),
    },
    "`Episodes(concatenate=True)`": {
        "`time_major`": Refusal(
            "no batch axis", a_window(lambda _, window: "concatenate" in window and "time_major" in window)
        ),
        '`combine(by="features")`': Refusal("do not line up", joins_features_of_concatenated),
    },
    "A field of any length": {
        '`combine(by="features")`': Refusal(
            "any length", lambda c: c.varies and any("features" in each.helpers for each in c.learners)
        ),
    },
    "`MixIn`": {
        "a source that cannot take, such as another `MixIn` or a `Mixture`": Refusal(
            "has no take", a_source(lambda source: source.mixes_in and source.members[0].bare.members)
        ),
    },
    "`Mixture`": {
        "sources of unlike fields or windows": Refusal(
            "needs the same fields", a_source(lambda source: "fields" in source.options)
        ),
    },
}
REFUSALS = {f"{one} with {other}": refusal for one, others in TABLE.items() for other, refusal in others.items()}


@functools.cache
def combination_for(seed, refused=None):
    """The seed's first combination that the table allows, or that just this entry refuses."""
    chooser = Chooser(random.Random(f"{seed} {refused}"), is_tense=seed % 5 == 4 and not refused)
    for _ in range(200_000):
        combination = chooser.combination()
        if (not refused or REFUSALS[refused].applies(combination)) and not any(
            refusal.applies(combination) for name, refusal in REFUSALS.items() if name != refused
        ):
            return combination
    raise AssertionError(f"no combination is refused only as {refused}")
