"""Workers that die and are started again."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from .project import PATIENCE


def flaky(deaths, how, **restart):
    return {"target": "flaky", "args": {"deaths": deaths, "how": how}, "restart": restart}


def test_a_restarted_worker_knows_it_and_has_a_new_seed_and_its_old_folder(project):
    project.configure(learners=[flaky(2, "kill", count=2, backoff=0.01)])
    result = project.call()
    assert result.returncode == 0, result.stderr
    lives = [json.loads(line) for line in result.stdout.splitlines()]
    seeds = [life["seed"] for life in lives]
    assert [(life["restarts"], life["resumed"], life["earlier"]) for life in lives] == [
        (number, False, seeds[:number]) for number in range(3)
    ]
    assert len(set(seeds)) == 3
    assert not Path(lives[0]["folder"]).parent.exists()
    assert result.stderr.count("learner 0 (workers.py:flaky) was killed by SIGKILL") == 2
    assert re.findall(r"restarting learner 0 in (.*)", result.stderr) == [
        "0.01 s (restart 1 of 2)",
        "0.02 s (restart 2 of 2)",
    ]
    assert "main: 3 steps" in result.stderr


def test_the_run_fails_when_no_restart_is_left(project):
    project.configure([flaky(9, "raise", count=1, backoff=0)])
    result = project.call()
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 2)
    assert result.stderr.count("Traceback") == 1
    assert "failed in the same way: RuntimeError: on purpose" in result.stderr
    assert "stopping: sampler 0 failed, with no restart left of 1" in result.stderr


@pytest.mark.slow
def test_only_the_dead_worker_starts_again(project):
    project.configure([{"target": "collect", "count": 2, "restart": {"count": 1, "backoff": 0}}])
    launcher = project.start()
    victim, _ = project.pids(2)
    os.kill(victim, signal.SIGKILL)
    project.pids(3)
    launcher.terminate()
    result = project.finish(launcher)
    assert (result.returncode, result.stdout) == (143, "sampler done\n" * 2)
    assert result.stderr.count("restarted sampler") == 1


def test_a_crash_shows_its_line_and_a_stop_ends_the_pause(project):
    project.configure([flaky(1, "crash", count=1, backoff=10 * PATIENCE)])
    launcher = project.start()
    log = project.read_until(launcher, "restarting sampler 0")
    assert re.search(r'workers\.py", line \d+ in fail.*was killed by SIGSEGV', log, re.DOTALL)
    launcher.send_signal(signal.SIGINT)
    result = project.finish(launcher)
    assert (result.returncode, len(result.stdout.splitlines())) == (130, 1)


@pytest.mark.slow
def test_a_worker_that_raises_but_does_not_exit_is_restarted(project):
    project.configure([{"target": "fail_and_linger", "restart": {"count": 1, "backoff": 0}}], stop={"grace": 0.1})
    result = project.call()
    assert result.returncode == 0, result.stderr
    assert "restarted sampler 0" in result.stderr


@pytest.mark.slow
def test_a_failure_during_the_stop_is_final(project):
    project.configure([{"target": "fail_at_the_stop", "restart": {"count": 5, "backoff": 0}}])
    result = project.call()
    assert result.returncode == 1
    assert "restart" not in result.stderr.replace(str(project.folder), "")
