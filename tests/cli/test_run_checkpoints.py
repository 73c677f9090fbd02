"""Checkpoints of a run, and `run --resume`."""

import json
import os
import re
import signal
from contextlib import suppress

import pytest

import shm_replay as sr

from .project import PATIENCE, wait_until

# The launcher imports its targets, so this gives it a disk that hangs while the file "hang" exists.
SLOW_DISK = """
def _fsync(descriptor, real=os.fsync):
    while Path("hang").exists():
        Path("hanging").touch()
        time.sleep(0.01)
    real(descriptor)

os.fsync = _fsync
"""


def adding(steps, stay=False):
    return {"target": "add_and_publish", "args": {"steps": steps, "stay": stay}}


def saved_rows(path):
    with sr.Manager() as manager, sr.Inspector(manager.load("main", path).address) as view:
        return view.rows()["x"].tolist()


@pytest.fixture
def checkpoint(project):
    return project.folder / "runs" / project.name / "checkpoint.npz"


@pytest.fixture
def slow_disk(project):
    """A launcher in the middle of a periodic checkpoint."""
    project.configure([{"target": "collect", "restart": {"count": 1, "backoff": 0}}], checkpoint={"seconds": 0.01})
    with project.config.with_name("workers.py").open("a") as file:
        file.write(SLOW_DISK)
    launcher = project.start()
    project.pids(1)
    project.read_until(launcher, "checkpoint: ")
    (project.folder / "hang").touch()
    wait_until((project.folder / "hanging").exists)
    return launcher


def test_a_resumed_run_has_its_rows_weights_and_counters_in_a_new_capacity(project, checkpoint):
    project.configure([adding(5)], checkpoint={}, weights=["never_published"])
    assert project.call().returncode == 0
    project.configure([adding(3, stay=True)], checkpoint={}, weights=["never_published", "new"], stop={"steps": 8})
    result = project.call("run", project.config, "--resume", "--set=buffers.main.capacity=4")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {"rows": [1, 2, 3, 4], "capacity": 4, "w": [5]}
    assert re.search(r"resumed at 5 steps.*limit of 8 steps.*main: 8 steps", result.stderr, re.DOTALL)
    assert saved_rows(checkpoint) == [4, 5, 6, 7]


@pytest.mark.slow
def test_workers_get_their_folder_back_and_a_new_seed_but_no_stale_files(project, checkpoint):
    project.configure([{"target": "flaky", "args": {"deaths": 0, "how": None}}], checkpoint={})
    folder = checkpoint.with_name("workers") / "sampler-0"
    folder.mkdir(parents=True)
    (folder / "seeds").write_text("123")
    (leftover := checkpoint.with_name(".checkpoint.npz.0123abcd.partial")).touch()
    first = json.loads(project.call().stdout)
    second = json.loads(project.call("run", project.config, "--resume").stdout)
    assert (first["resumed"], first["earlier"], first["folder"]) == (False, [], str(folder))
    assert (second["resumed"], second["earlier"]) == (True, [first["seed"]])
    assert first["seed"] != second["seed"]
    assert (checkpoint.with_name("workers.1") / "sampler-0" / "seeds").read_text() == "123"
    assert not leftover.exists()


def test_sigterm_writes_a_checkpoint_that_only_resume_may_replace(project, checkpoint):
    project.configure([adding(3, stay=True)], checkpoint={})
    launcher = project.start()
    project.pids(1)
    launcher.terminate()
    assert project.finish(launcher).returncode == 143
    result = project.call()
    assert (result.returncode, result.stdout) == (1, "")
    assert "Add --resume" in result.stderr
    assert saved_rows(checkpoint) == [0, 1, 2]


@pytest.mark.slow
def test_a_failed_run_is_saved_unless_it_has_no_steps(project, checkpoint):
    project.configure([{"target": "fail", "args": {"how": "kill"}}], checkpoint={})
    assert (project.call().returncode, checkpoint.exists()) == (1, False)
    project.configure([{"target": "flaky", "args": {"deaths": 1, "how": "kill"}}], checkpoint={})
    assert (project.call().returncode, saved_rows(checkpoint)) == (1, [0])


def test_a_failed_checkpoint_is_reported_and_the_run_goes_on(project, checkpoint):
    project.configure(["collect"], checkpoint={"seconds": 0.05})
    launcher = project.start()

    def block():
        """Put a folder in the file's place, between two writes."""
        with suppress(FileExistsError):
            checkpoint.unlink(missing_ok=True)
            checkpoint.mkdir()
        return checkpoint.is_dir()

    project.read_until(launcher, "checkpoint: ")
    wait_until(block)
    project.read_until(launcher, "checkpoint failed: ")
    checkpoint.rmdir()
    project.read_until(launcher, "checkpoint: ")
    wait_until(block)
    launcher.terminate()
    result = project.finish(launcher)
    assert (result.returncode, result.stdout) == (1, "sampler done\n")  # the last one failed too
    assert "Traceback" not in result.stderr


def test_restarts_and_ctrl_c_work_while_the_disk_hangs(project, checkpoint, slow_disk):
    os.kill(*project.pids(1), signal.SIGKILL)
    project.pids(2)
    slow_disk.send_signal(signal.SIGINT)
    project.read_until(slow_disk, "writing the last checkpoint")
    wait_until(lambda: slow_disk.send_signal(signal.SIGINT) or not project.segments())
    result = project.finish(slow_disk)
    assert result.stdout == "sampler done\n"
    assert "abandoned the checkpoint" in result.stderr
    assert set(saved_rows(checkpoint)) <= {0}


def test_the_last_checkpoint_follows_one_that_was_under_way(project, slow_disk):
    slow_disk.terminate()
    project.read_until(slow_disk, "writing the last checkpoint")
    (project.folder / "hang").unlink()
    result = project.finish(slow_disk)
    assert result.returncode == 143
    _, last = re.findall(r"checkpoint: ([\d,]+) steps", result.stderr)
    assert f"main: {last} steps" in result.stderr


@pytest.mark.slow
def test_a_killed_launchers_run_outlasts_a_damaged_checkpoint_and_can_be_rescued(project, checkpoint):
    project.configure([adding(900, stay=True)], checkpoint={})
    launcher = project.start()
    project.pids(1)
    launcher.kill()
    project.finish(launcher)

    def rescue():
        assert project.call("save", project.name, checkpoint).stdout.startswith("Saved 900 steps")

    rescue()
    data = bytearray(checkpoint.read_bytes())
    data[len(data) // 2] ^= 1  # among the rows, where only a checksum finds it
    checkpoint.write_bytes(data)
    project.configure([adding(1)], checkpoint={})
    refused = project.call("run", project.config, "--resume")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert f"shm-replay save {project.name}" in refused.stderr
    rescue()
    assert json.loads(project.call("run", project.config, "--resume").stdout)["rows"] == list(range(900))


@pytest.mark.slow
def test_cartpole_killed_half_way_resumes_and_finishes(project, checkpoint):
    assert project.call("init", "starter").returncode == 0
    run = ["run", "starter/config.yaml", f"--set=name={project.name}", f"--set=stop={{grace: {PATIENCE}}}"]
    run += ["--set=checkpoint.seconds=0.1", "--set=learners.0.args.solved=501"]  # out of reach
    launcher = project.start(*run)
    wait_until((checkpoint.with_name("workers") / "learner-0" / "best.npz").exists)
    while int(project.read_until(launcher, " steps, ").split()[-2].replace(",", "")) < 5000:
        pass
    launcher.kill()
    project.finish(launcher)

    with sr.Manager() as manager, sr.Inspector(manager.load("policy_0", checkpoint).address) as view:
        half = view.stats()["added"]
        version = manager.load_weights("policy_0", checkpoint).version
    result = project.call(*run, "--resume", f"--set=stop.steps={2 * half}")
    assert result.returncode == 0, result.stderr
    assert f"resumed at {half:,} steps" in result.stderr
    assert f"reached the limit of {2 * half:,} steps" in result.stderr
    assert re.fullmatch(r"greedy return: [\d.]+\n", result.stdout)
    with sr.Manager() as manager:
        assert manager.load_weights("policy_0", checkpoint).version > version > 0
