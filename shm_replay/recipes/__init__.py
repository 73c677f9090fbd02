"""Replay schemes and batch helpers: plain numpy over buffers, writers and readers."""

from shm_replay.recipes.drift import ValueDrift
from shm_replay.recipes.returns import LambdaReturns
from shm_replay.recipes.sequences import sequence_priority

__all__ = ["LambdaReturns", "ValueDrift", "sequence_priority"]
