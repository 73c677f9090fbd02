"""The manual's batch script, under the signals that Slurm sends."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

import shm_replay as sr
from tests.cli.project import ROOT

(SCRIPT,) = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/guides/slurm.md").read_text(), re.DOTALL)


def submit(project):
    (project.folder / "job.sh").write_text(SCRIPT.replace("config.yaml", str(project.config)))
    project.command = ["bash"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return project.start("job.sh", env={"SLURM_JOB_NAME": project.name, "PATH": path})


def saved(project):
    return sr.Inspector(project.folder / "runs" / project.name / "checkpoint.npz").rows()["x"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["given time", "killed"])
def test_a_job_that_runs_out_of_time_is_finished_by_the_next(project, end):
    project.configure([{"target": "count_to", "args": {"total": 100}}], name="other")
    job = submit(project)
    pids = [job.pid, *project.pids(1)]
    for pid in pids:
        os.kill(pid, signal.SIGUSR1)
    project.read_until(job, "checkpoint: 50 steps")
    assert (saved(project), job.poll()) == (list(range(50)), None)
    for number in (signal.SIGCONT, end):
        for pid in pids[: 1 if number == signal.SIGKILL else None]:
            os.kill(pid, number)
    assert project.finish(job).returncode == (143 if end == signal.SIGTERM else -9)

    result = project.finish(submit(project))
    assert (result.returncode, "resumed at 50 steps" in result.stderr) == (0, True)
    assert saved(project) == list(range(100))


def test_sigusr1_harms_nobody_at_the_start_or_without_checkpoints(project):
    project.configure(["collect"])
    with project.config.with_name("workers.py").open("a") as file:
        file.write("os.kill(os.getpid(), signal.SIGUSR1)\n")  # as the launcher checks it, and in the worker
    launcher = project.start()
    project.pids(1)
    launcher.send_signal(signal.SIGUSR1)
    project.read_until(launcher, "nowhere to write a checkpoint")
    launcher.terminate()
    assert project.finish(launcher).stdout == "sampler done\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--auto-resume"], 1, "--auto-resume needs to know where the checkpoint is"),
        (["--auto-resume", "--set=checkpoint={}", "--set=name=a-{random}"], 1, "no earlier run had it"),
        (["--resume", "--set=checkpoint={}", "--set=name=a-{random}"], 1, "no earlier run had it"),
        (["--resume", "--auto-resume"], 2, "Give one of them"),
    ],
)
def test_what_cannot_be_resumed(project, options, status, words):
    project.configure(["collect"])
    result = project.call("run", project.config, *options)
    assert (result.returncode, words in result.stderr) == (status, True)
