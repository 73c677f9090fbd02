"""What is public keeps working in every later release, so it is pinned, and the manual describes all of it."""

import re
from pathlib import Path

import pytest

from tests import surface

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def entries():
    return surface.entries()


def test_the_public_surface_is_the_pinned_one(entries):
    pinned, found = (ROOT / "tests/public.txt").read_text().splitlines(), [entry.line for entry in entries]
    gone, new = [line for line in pinned if line not in found], [line for line in found if line not in pinned]
    assert not gone, "these were released. Only a change that keeps every existing call working may be pinned anew"
    assert not new, "if users need these, pin them with `python -m tests.surface > tests/public.txt`"


def test_the_manual_names_everything_public(entries):
    text = "\n".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    code = re.findall(r"^```.*?^```|`[^`]+`", text, re.DOTALL | re.MULTILINE)
    named = set(re.findall(r"--[\w-]+|\w+", " ".join(code)))
    missing = [f"{', '.join(words)} of {entry.line}" for entry in entries if (words := set(entry.words) - named)]
    assert not missing, "\n".join(missing)
