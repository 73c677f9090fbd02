"""Pickles of version 0.1.0 name this module."""

from shm_replay.replay.batch import FromJax as _FromJax  # noqa: F401
