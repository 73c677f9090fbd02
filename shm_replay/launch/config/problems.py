"""How a fault in a config is told: where it is, what is wrong, and what to try."""

import difflib
from collections.abc import Iterable

from shm_replay.errors import InvalidInput


class ConfigError(InvalidInput):
    """A config that cannot be run. Each line of the message starts with a file and line, or an override."""


def quote(value: object) -> str:
    """Name a value from a config, briefly and with invisible characters spelled out."""
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return str(value).lower()
    text = str(value)
    if len(text) > 60:
        text = text[:57] + "..."
    return f'"{repr(text)[1:-1]}"' if isinstance(value, str) else text


def suggest(word: str, choices: Iterable[str], what: str) -> str:
    """The closest of the choices as a question, or else all of them."""
    known = list(choices)
    lowered = {choice.lower(): choice for choice in known}
    if close := difflib.get_close_matches(word[:100].lower(), lowered, n=1):
        return f'Did you mean "{lowered[close[0]]}"?'
    if not known:
        return f"There are no {what}."
    return f"The {what} are: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."
