"""The pauses before restarts, and the seeds after them."""

from dataclasses import replace

from shm_replay.launch.config.jobs import Job
from shm_replay.launch.supervise.restarts import Restarts

JOB = Job(
    "run",
    (),
    (),
    "sampler",
    0,
    2,
    run_seed=0,
    target=None,
    packed=b"",
    environment={},
    script=None,
    threads=1,
    most_restarts=9,
    backoff=10,
)


def test_the_pause_doubles_up_to_a_minute_and_starts_over_after_a_long_life():
    restarts = Restarts()
    lifetimes = [1, 1, 1, 1, 1, 3600, 1]
    assert [restarts.schedule(JOB, lifetime) for lifetime in lifetimes] == [10, 20, 40, 60, 60, 10, 20]
    assert restarts.schedule(replace(JOB, index=1), 1) == 10


def test_a_longer_backoff_is_kept():
    restarts = Restarts()
    assert [restarts.schedule(replace(JOB, backoff=300), 1) for _ in range(2)] == [300, 300]
    assert restarts.take_due() == []


def test_every_life_has_its_own_seed():
    lives = [
        replace(JOB, index=index, restarts=restarts, resumed_at=steps)
        for index in range(2)
        for restarts in range(3)
        for steps in (None, 0, 1, 2**40)
    ]
    assert len({job.seed for job in lives}) == len(lives)
