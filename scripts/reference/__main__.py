from pathlib import Path

from scripts.reference import PAGES

for name, make in PAGES.items():
    (Path(__file__).parents[2] / "docs/reference" / name).write_text(make())
