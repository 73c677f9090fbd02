"""JSON that any parser reads and that cannot drive a terminal."""

import base64
import json
import math
from typing import Any

import numpy as np


def to_json(value: Any, *, spell_out: bool = False) -> str:
    """One line of printable ASCII. JSON has no NaN or infinity: they become null, or with `spell_out` text.

    Bytes are given in base64.
    """
    return json.dumps(_plain(value, spell_out), allow_nan=False, default=str)


def _plain(value: Any, spell_out: bool) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        is_finite = value.dtype.kind not in "fV" or np.isfinite(value).all()
        return value.tolist() if is_finite else _plain(value.tolist(), spell_out)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {key: _plain(child, spell_out) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(child, spell_out) for child in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value) if spell_out else None
    return value
