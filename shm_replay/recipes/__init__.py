"""Replay schemes and batch helpers: plain numpy over buffers, writers and readers."""

from shm_replay.recipes.combined import combine
from shm_replay.recipes.delayed import DelayedRewards, NeighbourRule
from shm_replay.recipes.drift import ValueDrift
from shm_replay.recipes.encoding import one_hot, scale_frames
from shm_replay.recipes.imitation import copy_with_returns, discounted_returns
from shm_replay.recipes.independent import Independent
from shm_replay.recipes.joint import joint_dataset
from shm_replay.recipes.lockstep import Lockstep
from shm_replay.recipes.mixing import MixIn, Mixture
from shm_replay.recipes.normalizer import Normalizer
from shm_replay.recipes.recurrent.policies import recurrent_fields
from shm_replay.recipes.recurrent.reading import RecurrentReader
from shm_replay.recipes.recurrent.writing import RecurrentWriter
from shm_replay.recipes.returns import LambdaReturns
from shm_replay.recipes.routing import Copy, Routing
from shm_replay.recipes.sequences import sequence_priority
from shm_replay.recipes.syncing import PolicyWeights
from shm_replay.replay.batch import RecurrentBatch
from shm_replay.replay.joining import Combined

__all__ = [
    "Combined",
    "Copy",
    "DelayedRewards",
    "Independent",
    "LambdaReturns",
    "Lockstep",
    "MixIn",
    "Mixture",
    "NeighbourRule",
    "Normalizer",
    "PolicyWeights",
    "RecurrentBatch",
    "RecurrentReader",
    "RecurrentWriter",
    "Routing",
    "ValueDrift",
    "combine",
    "copy_with_returns",
    "discounted_returns",
    "joint_dataset",
    "one_hot",
    "recurrent_fields",
    "scale_frames",
    "sequence_priority",
]
