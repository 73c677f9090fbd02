"""The names that columns go by."""

import re
from collections.abc import Collection

STANDARD = ("obs", "action", "reward", "next_obs", "done", "weight")  # a text file without a header
SKIP = "-"

_OBSERVATION = ("obs", "observation", "observations", "state", "states")
_SPELLINGS = {
    "obs": _OBSERVATION,
    "action": ("action", "actions", "act"),
    "reward": ("reward", "rewards", "rew"),
    "next_obs": tuple(form.format(name) for name in _OBSERVATION for form in ("next_{}", "next{}", "{}_next")),
    "done": ("done", "dones"),
    "terminated": ("terminated", "terminal", "terminals", "terminations"),
    "truncated": ("truncated", "timeout", "timeouts", "truncations"),
    "weight": ("weight", "weights"),
    "priority": ("priority", "priorities"),
}
_USUAL = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def plain(name: str) -> str:
    """Without the differences that typing makes: "Next Obs" is "next_obs"."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def usual(name: str) -> str | None:
    """Our name for a well-known column, such as "observations" or "Reward (points)"."""
    return _USUAL.get(plain(re.sub(r"\s*[(\[].*[)\]]$|[*:]$", "", name)))


def priority_name(fields: Collection[str]) -> str:
    """What the priorities are called beside these top-level fields, one of which may be "priority" itself."""
    name = "priority"
    while name in fields:
        name = f"_{name}"
    return name
