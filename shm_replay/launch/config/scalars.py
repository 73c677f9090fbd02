"""What an unquoted word in a config means.

PyYAML's own rules surprise people: 1e6 is text, 010 is 8, 1:30 is 90 and 2024-13-01 raises.
"""

import math
import re
from decimal import Decimal

Scalar = bool | int | float | str | None

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]+")
_REAL = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?P<exponent>[eE][-+]?[0-9]{{1,4}})?")
_LONGEST_NUMBER = 100
_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL", "None"]),
    **{case: True for word in ("true", "yes", "on") for case in (word, word.title(), word.upper())},
    **{case: False for word in ("false", "no", "off") for case in (word, word.title(), word.upper())},
    **dict.fromkeys([".inf", "+.inf", ".Inf", ".INF"], math.inf),
    **dict.fromkeys(["-.inf", "-.Inf", "-.INF"], -math.inf),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
}


def read_scalar(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    if real := _REAL.fullmatch(text):
        # 1e6 is how people write a count, and range(1e6) fails; an int also serves wherever a float does.
        exact = Decimal(text)
        if real["exponent"] and abs(exact) < 2**63 and exact == int(exact):
            return int(exact)
        return float(text)
    return text
