"""What a launcher tells watchers about its workers: a small JSON document among the run's names.

Each version is written beside the last and renamed over it, so a watcher needs no lock and a kill leaves a whole one.
"""

import contextlib
import json
from typing import Any

from shm_replay.errors import Damaged
from shm_replay.shm import backing
from shm_replay.shm.names import record_segment
from shm_replay.shm.segment import Segment

_MOST_BYTES = 64 << 20


def post(run: str, token: str, document: dict[str, Any]) -> None:
    """Only watchers care, so with no room or no descriptor to spare the last version stays."""
    draft, data = record_segment(run, token, "board-next"), json.dumps(document).encode()
    with contextlib.suppress(OSError, ValueError), Segment(draft, create="if missing") as segment:
        segment.cut_to(0)
        if segment.write(0, data) == len(data):
            backing.rename(draft, record_segment(run, token, "board"))


def read(run: str, token: str) -> Any:
    """None if the run has no board, or none that can be read."""
    try:
        with Segment(record_segment(run, token, "board"), writable=False) as segment:
            return json.loads(segment.read(0, min(segment.size, _MOST_BYTES)))
    except (OSError, Damaged, ValueError, RecursionError):
        return None
