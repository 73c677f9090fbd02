"""JSON that any parser reads and that cannot drive a terminal."""

import json
import math
from typing import Any


def to_json(value: Any) -> str:
    """One line of printable ASCII. JSON has no NaN or infinity, so those become null."""
    return json.dumps(_finite(value), allow_nan=False, default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(child) for child in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
