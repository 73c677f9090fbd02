"""What a launcher tells watchers about its workers: a small JSON document among the run's names.

Each version is written beside the last and renamed over it, so a watcher needs no lock and a kill leaves a whole one.
"""

import contextlib
import json
import os
from typing import Any

import posix_ipc

from shm_replay.errors import Damaged
from shm_replay.shm.names import FOLDER, run_segment
from shm_replay.shm.segment import Segment

_MOST_BYTES = 64 << 20


def _name(run: str, token: str) -> str:
    return f"{run_segment(run)}:{token}:board"


def post(run: str, token: str, document: dict[str, Any]) -> None:
    """Only watchers care, so with no room or no descriptor to spare the last version stays."""
    name, data = _name(run, token), json.dumps(document).encode()
    with (
        contextlib.suppress(OSError, ValueError, posix_ipc.Error),
        Segment(f"{name}-next", flags=posix_ipc.O_CREAT | posix_ipc.O_TRUNC) as segment,
    ):
        if os.write(segment.fd, data) == len(data):
            os.replace(FOLDER / segment.name, FOLDER / name)


def read(run: str, token: str) -> Any:
    """None if the run has no board, or none that can be read."""
    try:
        with Segment(_name(run, token), writable=False) as segment:
            return json.loads(os.pread(segment.fd, min(segment.size, _MOST_BYTES), 0))
    except (OSError, Damaged, ValueError, RecursionError):
        return None
