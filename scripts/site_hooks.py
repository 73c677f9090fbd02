"""MkDocs sees only docs/. These hooks give it a page for each other file of the repository that the manual links to."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+")


def _place_of(file: Path) -> Path:
    """Where it is in the site, as if that were docs/."""
    if file.is_relative_to(DOCS):
        return file
    return DOCS / "repository" / (str(file.relative_to(ROOT)).removesuffix(".md") + ".md")


def _relinked(text: str, source: Path) -> str:
    here = _place_of(source).parent
    return _LINK.sub(lambda link: os.path.relpath(_place_of((source.parent / link[0]).resolve()), here), text)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages, seen = list(DOCS.rglob("*.md")), set()
    for page in pages:
        for link in _LINK.findall(page.read_text()):
            file = (page.parent / link).resolve()
            if file.is_relative_to(DOCS) or file in seen or not file.is_file():
                continue
            seen.add(file)
            if file.suffix == ".md":
                pages.append(file)
                content = _relinked(file.read_text(), file)
            else:
                content = f"# {file.relative_to(ROOT)}\n\n````{file.suffix[1:]}\n{file.read_text()}````\n"
            files.append(File.generated(config, str(_place_of(file).relative_to(DOCS)), content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    return markdown if page.file.generated_by else _relinked(markdown, DOCS / page.file.src_uri)
