"""`shm-replay run` with real processes: what workers get, and what is shown."""

import json
import re
import shutil

import pytest


def test_weights_go_out_and_rows_come_back(project):
    project.configure([{"target": "echo_weights", "count": 2}], ["publish_and_read"])
    result = project.call()
    assert result.returncode == 0, result.stderr
    assert "stopping: learner 0 asked to: saw [40, 41]" in result.stderr
    assert "main: 2 steps" in result.stderr


@pytest.mark.slow
def test_each_worker_gets_its_own_context_and_seeds_repeat(project):
    groups = [{"target": "describe", "args": {"rate": "1e-4"}}, {"target": "describe", "threads": 3}]
    project.configure(groups, weights=["critic"])

    def run(env):
        return sorted(map(json.loads, project.call(env=env).stdout.splitlines()), key=lambda each: each["index"])

    first, second = run({})
    assert (first["run"], first["role"], first["index"], first["count"]) == (project.name, "sampler", 0, 2)
    assert (first["buffers"], first["weights"], first["args"]) == (
        ["main"],
        ["main", "critic"],
        {"rate": 1e-4},
    )
    assert first["seed"] != second["seed"]
    assert first["draw"] != second["draw"]
    assert (first["threads"], second["threads"]) == (["1"] * 3, ["3"] * 3)
    assert run({"OMP_NUM_THREADS": "2"}) == [first | {"threads": ["2"] * 3}, second]


@pytest.mark.slow
def test_progress_is_plain_lines_when_not_on_a_terminal(project):
    project.configure(["collect"])
    launcher = project.start()
    line = next(line for line in launcher.stderr if "episode_return" in line)
    launcher.terminate()
    assert re.fullmatch(r"\d+ s \| main: [\d,]+ steps/s, 0 updates/s, fill \d+% \| episode_return 21\n", line)
    assert project.finish(launcher).stdout == "sampler done\n"


def test_a_metrics_name_is_only_text(project):
    project.configure(["decorate"])
    assert r"[bold]loss\x1b[2J\n 0.25" in project.call().stderr


def test_a_terminal_gets_a_table_below_what_workers_print(project):
    project.configure(["decorate"])
    status, shown = project.call_on_terminal()
    assert status == 0
    assert re.search(r"from the worker.*unfinished.*updates/s.*main", shown, re.DOTALL)
    assert r"[bold]loss\x1b[2J\n 0.25" in shown
    assert "\x1b[2J" not in shown


def test_a_dry_run_prints_a_config_that_reads_back_the_same(project):
    project.configure(["collect", "describe"])
    overrides = [
        "--set=buffers.main.capacity=2e5",
        "--set=buffers.cart={env: CartPole-v1, capacity: 10, priority: {}}",
        "--set=buffers.main.rate_limit={samples_per_insert: 0.5, tolerance: 1e3}",
        "--set=samplers.0.restart.count=2",
        "--set=checkpoint.seconds=5",
        "--set=samplers.1.args={text: '1e6', number: 1e-6}",
    ]
    result = project.call("run", project.config, "--dry-run", *overrides)
    assert "capacity: 200000" in result.stdout
    assert re.search(r"# shared memory needed: [\d.]+ MB", result.stdout)
    assert [path.name for path in project.folder.iterdir()] == ["project"]
    project.config.write_text(result.stdout)
    assert project.call("run", project.config, "--dry-run").stdout == result.stdout


def test_a_bad_config_starts_nothing(project):
    project.configure(["collect"], ["colect"])
    result = project.call()
    assert result.returncode == 1
    assert re.fullmatch(r'Error: \S+config\.yaml:\d+: learners\.0\.target: .*"collect"\?\n', result.stderr)
    assert not list(project.folder.glob("*.pid"))


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_too_little_shared_memory(project, options):
    rows = 2 * shutil.disk_usage("/dev/shm").total // 10**6
    fields = {"x": {"dtype": "uint8", "shape": [10**6]}}
    project.configure(["collect"], buffers={"main": {"capacity": rows, "fields": fields}})
    result = project.call("run", project.config, *options)
    assert result.returncode == 1
    assert "--shm-size" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_name_in_use_is_refused_and_its_run_goes_on(project):
    project.configure(["collect"])
    first = project.start()
    project.pids(1)
    second = project.call()
    assert second.returncode == 1
    assert "--set name=" in second.stderr
    first.terminate()
    assert project.finish(first).stdout == "sampler done\n"
