"""Makes docs/reference from the docstrings, the commands and the config's settings: python -m scripts.reference"""

from functools import partial

from scripts.reference import command_page, config_page, python_pages

PAGES = {
    "index.md": python_pages.index,
    **{page: partial(python_pages.page, page) for page in python_pages.TITLES},
    "commands.md": command_page.page,
    "config.md": config_page.page,
}
