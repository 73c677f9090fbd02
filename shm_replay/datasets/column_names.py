"""The names that columns go by."""

import functools
import re
from collections.abc import Collection, Iterable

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
# These are understood too, but a field that is made for such a column keeps its name.
_FOREIGN = {
    "action": ("acts",),
    "reward": ("rews", "next.reward", "next/reward"),
    "next_obs": ("new_obs", "new_observation", "new_observations", "new_state", "new_states"),
    "done": ("next.done", "next/done"),
    "terminated": ("terminateds", "termination", "next.terminated", "next/terminated"),
    "truncated": ("truncateds", "truncation", "time_out", "time_outs", "next.truncated", "next/truncated"),
    "episode_start": ("episode_starts",),
    "episode_index": ("episode", "episode_id", "episode_ids", "episode_idx", "eps_id", "traj_id", "trajectory_id"),
    "discount": ("discounts",),
}
_KNOWN = {spelling: name for name, spellings in _FOREIGN.items() for spelling in spellings}
_COMPONENT = re.compile(r"(.*?[^\s\d_.])(?:\[([0-9]{1,9})\]|([\s_.]?)([0-9]{1,9}))")
_NEXT = re.compile(r"next[\s_./-]+(.+)|([^/]+?)[\s_.-]next(/.+)?", re.IGNORECASE)


def plain(name: str) -> str:
    """Without the differences that typing makes: "Next Obs" is "next_obs"."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def usual(name: str) -> str | None:
    """Our name for a well-known column, such as "observations" or "Reward (points)"."""
    return _USUAL.get(plain(re.sub(r"\s*[(\[].*[)\]]$|[*:]$", "", name)))


def component(name: str) -> tuple[str, int] | None:
    """The vector and the place in it, for a name such as "obs_0", "obs[0]" or "obs0"."""
    if not (match := _COMPONENT.fullmatch(name)) or match[1].endswith("/"):
        return None
    return None if match[3] == "" and not usual(match[1]) else (match[1], int(match[2] or match[4]))


@functools.lru_cache(maxsize=1 << 14)
def meaning(name: str) -> str:
    """One spelling for all that libraries have: "new_obs.arm" and "obs_next/arm" are both "next_obs/arm"."""
    if found := usual(name) or _KNOWN.get(plain(name)):
        return found
    if plain(name).endswith("timelimit.truncated"):
        return "truncated"
    if parts := component(name):
        return f"{meaning(parts[0])}_{parts[1]}"
    if now := present(name):
        return f"next_{meaning(now)}"
    top, *rest = re.split("[/.]", name, maxsplit=1)
    found = usual(top) or _KNOWN.get(plain(top))
    return f"{found}/{rest[0]}" if found and rest else plain(name)


def role(name: str) -> str:
    """What a column is, or is a member or a component of."""
    top = meaning(name).partition("/")[0]
    return parts[0] if (parts := component(top)) else top


def present(name: str) -> str | None:
    """The name without its "next", if it has one."""
    match = _NEXT.fullmatch(name)
    return match and (match[1] or match[2] + (match[3] or ""))


def pairs_in(names: Iterable[str]) -> dict[str, str]:
    """For each name of a next value, the name of the present one, where one alone can be meant."""
    by_meaning: dict[str, list[str]] = {}
    for name in (names := dict.fromkeys(names)):
        by_meaning.setdefault(meaning(name), []).append(name)
    pairs = {name: name[5:] for name in names if name.startswith("next_") and name[5:] in names}
    taken = set(pairs.values())
    for is_literal in (True, False):
        for name in names:
            if name not in pairs and meaning(name).startswith("next_"):
                found = [now for now in by_meaning.get(meaning(name)[5:], []) if now not in taken]
                found = [now for now in found if not is_literal or plain(now) == plain(present(name) or "")]
                if len(found) == 1:
                    pairs[name] = found[0]
                    taken.add(found[0])
    return pairs


def priority_name(fields: Collection[str]) -> str:
    """What the priorities are called beside these top-level fields, one of which may be "priority" itself."""
    name = "priority"
    while name in fields:
        name = f"_{name}"
    return name
