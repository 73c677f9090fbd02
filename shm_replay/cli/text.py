"""Turning values into text for a terminal."""


def printable(text: str, *, lines: bool = False) -> str:
    """Spell out control characters, so that a user's name or message cannot drive the terminal."""
    kept = "\n\t" if lines else ""
    return "".join(each if each.isprintable() or each in kept else ascii(each)[1:-1] for each in text)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def examples(*lines: str) -> str:
    """The end of a command's help. click does not wrap a paragraph that starts with a backspace."""
    return "\n  ".join(["\b\nExamples:", *lines])
