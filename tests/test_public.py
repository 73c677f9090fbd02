"""What is public keeps working in every later release, so it is pinned, and the reference explains all of it."""

from pathlib import Path

import pytest

from scripts.reference import PAGES
from scripts.reference.docstrings import Docstring
from scripts.reference.python_pages import unexplained
from tests import surface

ROOT = Path(__file__).parents[1]


def test_the_public_surface_is_the_pinned_one():
    pinned, found = (ROOT / "tests/public.txt").read_text().splitlines(), surface.lines()
    gone, new = [line for line in pinned if line not in found], [line for line in found if line not in pinned]
    assert not gone, "these were released. Only a change that keeps every existing call working may be pinned anew"
    assert not new, "if users need these, pin them with `python -m tests.surface > tests/public.txt`"


@pytest.mark.parametrize("module", surface.MODULES)
def test_every_name_has_a_docstring_that_explains_its_arguments(module):
    assert not unexplained(module)


@pytest.mark.parametrize("page", PAGES)
def test_the_reference_is_current(page):
    assert (ROOT / "docs/reference" / page).read_text() == PAGES[page](), "run `python -m scripts.reference`"


def test_an_argument_is_explained_by_a_line_of_its_own_or_in_backticks():
    docstring = Docstring.parse(
        "Draw `size` rows of a seed.\n\nlow, high: the\n    ends.\nnote: no argument.", {"low", "high"}
    )
    assert (docstring.entries, docstring.prose[-1]) == ({("low", "high"): "the ends."}, "note: no argument.")
    assert [docstring.explains(name) for name in ("size", "high", "seed", "note")] == [True, True, False, False]
