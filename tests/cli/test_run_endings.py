"""Every way in which a run ends. The project fixture checks that each leaves nothing in /dev/shm."""

import os
import re
import signal

import pytest

from .project import PATIENCE, state, wait_until


def wait_for_the_end_of(pids):
    wait_until(lambda: all(state(pid) == "Z" for pid in pids))


def test_time_ends_a_learner_that_waits_for_rows(project):
    project.configure(learners=["starve"], stop={"seconds": 0.5, "grace": PATIENCE})
    result = project.call()
    assert (result.returncode, result.stdout) == (0, "learner done\n")
    assert "reached the limit of 0.5 s" in result.stderr
    assert "killed" not in result.stderr


def test_steps(project):
    project.configure(["collect"], stop={"steps": 100, "grace": PATIENCE})
    result = project.call()
    assert (result.returncode, result.stdout) == (0, "sampler done\n")
    assert int(re.search(r"main: ([\d,]+) steps,", result.stderr)[1].replace(",", "")) >= 100


def test_a_stop_ends_a_sampler_that_the_rate_limit_holds(project):
    main = {"capacity": 1000, "fields": {"x": "int64"}, "rate_limit": {"samples_per_insert": 1, "tolerance": 20}}
    project.configure(["flood"], buffers={"main": main}, stop={"steps": 20, "grace": PATIENCE})
    result = project.call()
    assert result.returncode == 0, result.stderr
    assert "killed" not in result.stderr
    assert re.search(r"main: 2[01] steps,", result.stderr)


def test_the_last_learner_returns(project):
    project.configure(["collect"], ["describe"])
    result = project.call()
    assert result.returncode == 0
    assert "every learner has returned" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_a_signal_gives_workers_their_grace(project, number):
    if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("the tests run under nohup")
    project.configure(learners=["starve"])
    launcher = project.start()
    project.pids(1)
    os.killpg(launcher.pid, number)  # as a terminal does
    result = project.finish(launcher)
    assert (result.returncode, result.stdout) == (128 + number, "learner done\n")
    assert "Traceback" not in result.stderr


def test_ctrl_c_while_workers_are_starting(project):
    project.configure(["collect"])
    launcher = project.start()
    assert "started" in launcher.stderr.readline()
    os.killpg(launcher.pid, signal.SIGINT)
    result = project.finish(launcher)
    assert (result.returncode, result.stdout) == (130, "sampler done\n")


def test_sigterm_to_a_worker_is_an_orderly_stop(project):
    project.configure(learners=["starve"])
    launcher = project.start()
    os.kill(*project.pids(1), signal.SIGTERM)
    result = project.finish(launcher)
    assert result.stdout == "learner done\n"
    assert "it got SIGTERM" in result.stderr


def test_ctrl_c_again_kills_at_once(project):
    project.configure(["stubborn"], stop={"grace": 1000})
    launcher = project.start()
    pids = project.pids(2)
    wait_until(lambda: launcher.send_signal(signal.SIGINT) or not project.segments())
    assert "killed sampler 0 (workers.py:stubborn): interrupted again" in project.finish(launcher).stderr
    wait_for_the_end_of(pids)


def test_a_worker_that_overstays_is_killed_with_its_children(project):
    project.configure(["stubborn"], stop={"grace": 0.2})
    launcher = project.start()
    pids = project.pids(2)
    launcher.terminate()
    assert "raise stop.grace" in project.finish(launcher).stderr
    wait_for_the_end_of(pids)


def test_no_process_outlives_a_killed_launcher_and_the_name_can_be_used_again(project):
    project.configure(["stubborn"], ["starve"])
    launcher = project.start()
    pids = project.pids(3)
    launcher.kill()
    wait_for_the_end_of(pids)
    project.finish(launcher)
    project.configure(["describe"])
    assert project.call().returncode == 0


def test_a_launcher_killed_while_workers_are_starting(project):
    project.configure(["stubborn"])
    launcher = project.start()
    pid = int(re.search(r"pid (\d+)", launcher.stderr.readline())[1])
    launcher.kill()
    wait_for_the_end_of([pid])
    project.clean_up()


def test_ctrl_z_pauses_the_workers_too(project):
    project.configure(["collect"])
    launcher = project.start()
    [pid] = project.pids(1)
    launcher.send_signal(signal.SIGTSTP)
    wait_until(lambda: state(pid) == state(launcher.pid) == "T")
    launcher.send_signal(signal.SIGCONT)
    launcher.terminate()
    assert project.finish(launcher).stdout == "sampler done\n"


def test_a_closed_pipe_does_not_cut_the_grace_short(project):
    project.configure(["collect"], stop={"steps": 10, "grace": PATIENCE})
    reading, writing = os.pipe()
    os.close(reading)
    result = project.call(stderr=writing)
    os.close(writing)
    assert (result.returncode, result.stdout) == (0, "sampler done\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "told"),
    [
        (
            "raise",
            r'call last\):\n  File "\S+workers\.py", line \d+, in fail\n.*RuntimeError: on purpose \\x1b',
        ),
        ("name", 'Did you mean "main"'),
        ("exit", "giving up"),
        ("_exit", "exited with status 3"),
        ("kill", "killed by SIGKILL"),
    ],
    ids=["raise", "name", "exit", "_exit", "kill"],
)
def test_a_failure_is_shown_and_ends_the_run(project, how, told):
    project.configure([{"target": "fail", "args": {"how": how}}], ["starve"])
    result = project.call()
    assert (result.returncode, result.stdout) == (1, "learner done\n")
    assert re.search(rf"sampler 0 \(workers\.py:fail\) .*{told}", result.stderr, re.DOTALL)


def test_the_same_traceback_is_shown_once(project):
    project.configure([{"target": "fail", "count": 2, "args": {"how": "raise"}}])
    stderr = project.call().stderr
    assert (stderr.count("Traceback"), stderr.count("failed in the same way")) == (1, 1)
