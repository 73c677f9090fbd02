"""What a check reports."""

from typing import Literal, TypedDict


class Finding(TypedDict):
    level: Literal["damage", "warning", "note"]
    kind: str
    message: str
    cause: str  # the likely one, and what to do


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
