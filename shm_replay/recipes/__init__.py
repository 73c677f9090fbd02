"""Replay schemes and batch helpers: plain numpy over buffers, writers and readers."""

from shm_replay.recipes.drift import ValueDrift
from shm_replay.recipes.recurrent.layout import recurrent_fields
from shm_replay.recipes.recurrent.reading import RecurrentBatch, RecurrentReader
from shm_replay.recipes.recurrent.writing import RecurrentWriter
from shm_replay.recipes.returns import LambdaReturns
from shm_replay.recipes.sequences import sequence_priority

__all__ = [
    "LambdaReturns",
    "RecurrentBatch",
    "RecurrentReader",
    "RecurrentWriter",
    "ValueDrift",
    "recurrent_fields",
    "sequence_priority",
]
