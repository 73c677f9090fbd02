"""Prioritized experience replay in shared memory, for multi-core reinforcement learning."""

from shm_replay.debug.inspector import Inspector
from shm_replay.errors import (
    Closed,
    Damaged,
    InvalidInput,
    NameInUse,
    NoSpace,
    NotFound,
    ReplayError,
    Timeout,
)
from shm_replay.replay.batch import Batch
from shm_replay.replay.buffer import Buffer, attach
from shm_replay.replay.checkpoint.saving import Saved, save_run
from shm_replay.replay.manager import Manager
from shm_replay.replay.pace import RateLimit
from shm_replay.replay.priorities import LinearSchedule, Prioritized
from shm_replay.replay.ragged import Ragged
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.fields import Field, fields_like
from shm_replay.replay.source import Source
from shm_replay.replay.weights import Snapshot, Weights, attach_weights
from shm_replay.replay.windows import Episodes, Hindsight, Neighbours, Sequences, Transitions
from shm_replay.replay.write.writer import Writer

__version__ = "0.1.0"  # setup.cfg reads it from here

__all__ = [
    "Batch",
    "Buffer",
    "Closed",
    "Damaged",
    "Episodes",
    "Field",
    "Hindsight",
    "Inspector",
    "InvalidInput",
    "LinearSchedule",
    "Manager",
    "NameInUse",
    "Neighbours",
    "NoSpace",
    "NotFound",
    "Prioritized",
    "Ragged",
    "RateLimit",
    "Reader",
    "ReplayError",
    "Saved",
    "Sequences",
    "Snapshot",
    "Source",
    "Timeout",
    "Transitions",
    "Weights",
    "Writer",
    "__version__",
    "attach",
    "attach_weights",
    "fields_like",
    "save_run",
]
