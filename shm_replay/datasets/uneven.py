"""Telling from a column's cells whether its values have any length."""

from typing import Any

import numpy as np

from shm_replay.datasets.column_names import role
from shm_replay.replay.schema.values import Array

PICKLED_BY_RLLIB = "BCJNG"  # how an LZ4 frame begins in base64
_NUMBERS = ("reward", "done", "terminated", "truncated", "priority", "weight")
_VECTORS = ("obs", "next_obs", "action")


def string_type(cell: Any, name: str) -> str | None:
    """The type of the field that a column with this first cell gets, if that is text or bytes."""
    if role(name) in _NUMBERS or (isinstance(cell, str) and cell.startswith(PICKLED_BY_RLLIB)):
        return None
    return "text" if isinstance(cell, str) else "bytes" if isinstance(cell, bytes) else None


def may_be_uneven(name: str) -> bool:
    """In a plain observation or action, a list of another length is far more likely a mistake."""
    return role(name) not in _NUMBERS and (role(name) not in _VECTORS or "/" in name)


def lengths_in(cells: Array) -> list[int | None]:
    """None for a cell that is no list."""
    if cells.dtype != object:
        return [cells.shape[1] if cells.ndim > 1 else None]
    return [len(cell) if isinstance(cell, list) or np.ndim(cell) else None for cell in cells]
