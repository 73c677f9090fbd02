"""Shared arguments, variables, evaluators and names for sweeps."""

import json
import re

import pytest

from tests.cli.project import PATIENCE


def printed(result):
    assert result.returncode == 0, result.stderr
    return sorted(map(json.loads, result.stdout.splitlines()), key=str)


def test_each_worker_has_its_own_variables(project):
    variables = {"DEVICE": "gpu{index}{other}", "ZEROS": "007", "GONE": None, "MKL_NUM_THREADS": 5, "ID": "{random}"}
    group = {"target": "show_environment", "count": 2, "environment": variables}
    names = [*variables, "KEPT"]
    project.configure([group, "show_environment"], args={"names": names}, name=project.name + "-{random}")
    result = project.call(env={"GONE": "here", "KEPT": "yes"})
    (random,) = re.findall(rf'run "{project.name}-([0-9a-f]{{8}})" started', result.stderr)
    assert printed(result) == [
        ["sampler", 0, "gpu0{other}", "007", None, "5", random, "yes"],
        ["sampler", 1, "gpu1{other}", "007", None, "5", random, "yes"],
        ["sampler", 2, None, None, "here", "1", None, "yes"],
    ]
    assert (project.folder / "runs" / f"{project.name}-{random}" / "metrics.jsonl").exists()


@pytest.mark.slow
@pytest.mark.parametrize("role", ["samplers", "learners"])
def test_an_evaluator_keeps_no_run_going(project, role):
    evaluators = [{"target": "workers.py:starve"}, {"target": "workers.py:describe", "count": 2}]
    project.configure(**{role: ["describe"]}, evaluators=evaluators, stop={"grace": PATIENCE})
    result = project.call()
    assert f"stopping: every {role[:-1]} has returned" in result.stderr
    result.stdout = result.stdout.replace("learner done\n", "")
    workers = printed(result)
    assert [(each["role"], each["index"], each["count"]) for each in workers[:2]] == [
        ("evaluator", at, 3) for at in (1, 2)
    ]
    assert len({each["seed"] for each in workers}) == 3


@pytest.mark.slow
def test_an_evaluator_that_returns_ends_no_run_but_one_that_fails_does(project):
    evaluators = [{"target": "workers.py:describe"}]
    project.configure(["collect"], evaluators=evaluators, stop={"steps": 1500, "grace": PATIENCE})
    assert "reached the limit of 1,500 steps" in project.call().stderr
    project.configure(["collect"], evaluators=[{"target": "workers.py:fail", "args": {"how": "raise"}}])
    result = project.call()
    assert (result.returncode, "stopping: evaluator 0 failed" in result.stderr) == (1, True)


def test_a_worker_that_has_returned_is_not_told_to_look_at_stopping(project):
    project.configure(["linger"], stop={"grace": 1})
    log = project.call().stderr
    assert "its function had ended" in log
    assert "context.stopping" not in log


@pytest.mark.slow
def test_the_display_shows_the_files_means(project):
    project.configure(["count_up"], metrics={"seconds": 0.7}, stop={"seconds": 4.5, "grace": PATIENCE})
    log = project.call().stderr
    lines = (project.folder / "runs" / project.name / "metrics.jsonl").read_text().splitlines()
    means = [f"{line['metrics']['count']:.4g}" for line in map(json.loads, lines) if line["metrics"]]
    shown = re.findall(r"\| count (\S+)", log)
    assert set(shown) <= set(means)
    assert shown[-1] == means[-1]


@pytest.mark.slow
def test_a_dry_run_points_from_an_anchor_to_args(project):
    project.configure()
    project.config.write_text(
        project.config.read_text().replace("samplers: []", "").replace("learners: []", "")
        + "samplers: [{target: workers.py:describe, args: {gamma: &gamma 0.9, own: 1}}]\n"
        + "learners: [{target: workers.py:describe, args: {gamma: *gamma}}]\n"
    )
    for key, is_shared in [
        ("samplers.0.args.gamma", True),
        ("learners.0.args.gamma", True),
        ("samplers.0.args.own", 0),
    ]:
        result = project.call("run", project.config, "--dry-run", f"--set={key}=0.5")
        assert bool(re.search("(?m)^# .* share &gamma.* the config's own args", result.stdout)) == is_shared
