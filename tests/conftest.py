import signal

import pytest
from hypothesis import HealthCheck, settings

import shm_replay as sr
from tests import effort
from tests.processes import Children

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored


def pytest_configure(config):
    config.pluginmanager.register(effort)


@pytest.fixture
def manager():
    with sr.Manager() as manager:
        yield manager


@pytest.fixture
def children():
    with Children() as children:
        yield children
