import pytest

import shm_replay as sr
from tests.datasets.files import EPISODIC, FLAT


@pytest.fixture
def flat(manager):
    return manager.create("flat", FLAT, capacity=100, priority=sr.Prioritized())


@pytest.fixture
def episodic(manager):
    return manager.create("episodic", EPISODIC, capacity=100, priority=sr.Prioritized(), episodic=True)


@pytest.fixture
def tiny_chunks(monkeypatch):
    """One row at a time, so that every row is at a chunk's edge."""
    for module in ("table", "spool", "exporting"):
        monkeypatch.setattr(f"shm_replay.datasets.{module}.CHUNK_BYTES", 1)
