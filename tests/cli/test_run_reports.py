"""What a run leaves for others to read: its workers in `top`, its metrics, and its buffers after a failure."""

import json

from shm_replay.launch.supervise.meter import BufferProgress, Progress
from shm_replay.launch.supervise.metrics import MetricsLog, line_of
from tests.cli.project import wait_until
from tests.cli.test_watching import call, top

PROGRESS = Progress(1.0, [BufferProgress("main", 5, 10, 7, 2, 7.0, 2.0)], {"loss": 0.5})


def test_top_knows_a_launchers_workers(project):
    project.configure(["collect"], ["decorate", "stubborn"], stop={"grace": 0}, metrics=None)
    launcher = project.start("run", project.config, "--keep-on-failure")
    project.pids(3)

    def settled():
        report = top(project.name)
        return len(report["metrics"]) == 2 and report["processes"][1]["state"] == "ended" and report

    sampler, returned, without_handles = wait_until(settled)["processes"]
    assert (sampler["role"], sampler["index"], sampler["metrics"]) == ("sampler", 0, {"episode_return": 21})
    assert (returned["role"], without_handles["index"], without_handles["state"]) == ("learner", 1, "running")
    assert r"[bold]loss\x1b[2J\n 0.25" in call("top", project.name, "--once", "--interval=0.01")
    launcher.terminate()
    project.finish(launcher)  # it did not fail, so nothing is kept
    assert not (project.folder / "runs").exists()


def test_a_failed_run_can_be_kept_and_leaves_its_metrics(project):
    project.configure(["score_and_fail"])
    result = project.call("run", project.config, "--keep-on-failure")
    assert result.returncode == 1
    assert "broken nan, score 3\n" in result.stderr
    assert f"shm-replay clean {project.name}" in result.stderr
    report = top(project.name)
    assert (report["state"], report["buffers"][0]["stored"], report["processes"][0]["state"]) == ("dead", 3, "dead")
    call("clean", project.name)
    lines = list(map(json.loads, (project.folder / "runs" / project.name / "metrics.jsonl").read_text().splitlines()))
    assert lines[-1]["steps"] == lines[-1]["buffers"]["main"]["stored"] == 3
    assert any(line["metrics"].get("broken", 0) is None for line in lines)


def log_once(folder, *, resume=False, tensorboard=False):
    notes = []
    log = MetricsLog(folder, tensorboard=tensorboard, resume=resume, note=notes.append)
    log.write(line_of("run", PROGRESS))
    log.close()
    return notes


def test_a_resume_appends_and_a_fresh_run_moves_the_old_lines_aside(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"cut sh')
    assert log_once(tmp_path, resume=True) == log_once(tmp_path) == []
    _, resumed = (tmp_path / "metrics.1.jsonl").read_text().splitlines()
    assert json.loads(resumed)["metrics"] == json.loads((tmp_path / "metrics.jsonl").read_text())["metrics"]


def test_metrics_that_cannot_be_written_are_noted_once(tmp_path):
    (tmp_path / "file").touch()
    [note] = log_once(tmp_path / "file" / "run")
    assert "metrics.folder" in note


def test_tensorboard_reads_what_was_written(tmp_path):
    from tensorboard.backend.event_processing import event_file_loader as loader

    assert log_once(tmp_path, tensorboard=True) == []
    [path] = (tmp_path / "tensorboard").iterdir()
    events = loader.EventFileLoader(str(path)).Load()
    found = {value.tag: (event.step, *value.tensor.float_val) for event in events for value in event.summary.value}
    assert (found["loss"], found["main/stored"]) == ((7, 0.5), (7, 5))


def test_a_missing_tensorboard_is_refused_before_the_start(project):
    project.configure(["collect"], metrics={"tensorboard": True})
    with project.config.with_name("workers.py").open("a") as file:
        file.write("sys.modules['tensorboard'] = None\n")  # as if it were not installed
    assert "pip install tensorboard" in project.call().stderr


def test_a_python_file_is_no_config(project):
    project.configure(["collect"])
    message = call("run", project.config.with_name("workers.py"), status=1)
    assert "this is a Python file" in message
    assert f"Try {project.config}" in message


def test_a_dry_run_as_json(project):
    project.configure(["collect"])
    with project.config.with_name("workers.py").open("a") as file:
        file.write("print('imported')\n")
    report = json.loads(project.call("run", project.config, "--dry-run", "--json").stdout)
    assert (report["settings"]["name"], report["bytes"]) == (project.name, report["buffers"][0]["bytes"])
    assert "--dry-run" in call("run", project.config, "--json", status=2)
