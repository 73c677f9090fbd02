"""Printing a command's report, as text or as JSON."""

import os
import sys
from typing import Any

import click

from shm_replay.strict_json import to_json

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as one line of JSON.")


def write(text: str) -> None:
    """If the reader has gone, as `head` does, the command ends quietly."""
    encoding = sys.stdout.encoding or "ascii"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
        raise SystemExit(0) from None


def write_json(report: Any) -> None:
    write(to_json(report) + "\n")
