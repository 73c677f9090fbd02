"""Plain text as Markdown that GitHub and MkDocs show alike."""

import re
from collections.abc import Iterable, Sequence

_NOTICE = "<!-- Made by `python -m scripts.reference`. Change the docstrings, the commands or the settings instead. -->"


def escaped(text: str) -> str:
    """On one line. What is in backticks is code already."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [re.sub(r"[*\[]|(?<!\w)_", r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def sentence(text: str) -> str:
    """A name that is not in backticks keeps its case."""
    return text if re.match(r"[a-z]+[_\d]|jpeg|null", text) else text[:1].upper() + text[1:]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """One block, or none without rows."""
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in rows]
    return ["\n".join([f"| {' | '.join(head)} |", "|" + "---|" * len(head), *lines])] if lines else []


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def document(title: str, *blocks: str) -> str:
    return "\n\n".join([f"# {title}", _NOTICE, *blocks]) + "\n"
