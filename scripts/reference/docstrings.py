"""Our docstrings are prose, and lines such as `low, high: what they mean`, which go on indented."""

import inspect
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

_ENTRY = re.compile(r"(\w+(?:, (?:or )?\w+)*): (.*)")


@dataclass(frozen=True)
class Docstring:
    prose: list[str]  # paragraphs
    entries: dict[tuple[str, ...], str]

    @classmethod
    def parse(cls, text: str | None, known: Collection[str]) -> Self:
        """known: the names that can have an entry."""
        prose: list[str] = []
        entries = {}
        for paragraph in filter(None, inspect.cleandoc(text or "").split("\n\n")):
            loose = []
            for line in re.sub(r"\n +", " ", paragraph).splitlines():
                match = _ENTRY.fullmatch(line)
                if match and (names := tuple(re.split(", (?:or )?", match[1])))[0] in known:
                    if loose and not loose[-1].endswith((".", ":")):
                        raise ValueError(f"this line looks like an argument's, but continues a sentence: {line}")
                    entries[names] = match[2]
                else:
                    loose.append(line)
            prose += [("\n" if paragraph.startswith("- ") else " ").join(loose)] if loose else []
        return cls(prose, entries)

    def explains(self, name: str) -> bool:
        in_code = re.findall(r"`([^`]*)`", " ".join([*self.prose, *self.entries.values()]))
        return any(name in names for names in self.entries) or any(re.match(rf"{name}\b", code) for code in in_code)
