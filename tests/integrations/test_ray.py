"""Runs whose samplers are on a real Ray cluster. What needs no cluster is in test_ray_parcels.py."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from uv import find_uv_bin

import shm_replay as sr
from shm_replay.integrations.ray.ledger import Ledger
from tests import ray_cluster, selfchecking
from tests.cli.project import COMMAND, PATIENCE, ROOT, Project, wait_until

WIDTH = 40  # wide enough for repeated observations to be left out
EPISODES = {
    "capacity": 1_000_000,
    "episodic": True,
    "fields": {"number": "int64", "obs": {"dtype": "int64", "shape": WIDTH, "next": True}, "reward": "float32"},
}


class RayProject(Project):
    workers = Path(__file__).with_name("ray_workers.py")

    def __init__(self, folder, sandbox):
        super().__init__(folder)
        self.sandbox, self.command = sandbox, sandbox.command(*COMMAND)
        self.config.with_name("neighbour.py").write_text(f"WIDTH = {WIDTH}")
        self._before = sandbox.processes()

    def group(self, target, *, ray=None, **settings):
        ray = {"address": ray_cluster.ADDRESS, "timeout": PATIENCE} | (ray or {})
        return {"target": target, "args": {"folder": str(self.folder)}, "ray": ray} | settings

    def configure(self, *groups, **settings):
        super().configure(*groups, **{"stop": {"grace": PATIENCE}} | settings)

    def start(self, *arguments, **streams):
        return super().start(*arguments, env=self.sandbox.env, **streams)

    def signal(self, launcher, number):
        os.kill(*ray_cluster.children_of(launcher.pid), number)

    def heard(self, name):
        wait_until((self.folder / name).exists)
        return json.loads((self.folder / name).read_text())

    def processes(self, role):
        report = Project.finish(self, Project.start(self, "top", self.name, "--once", "--json", "--interval", "0.1"))
        return [each for each in json.loads(report.stdout)["processes"] if each["role"] == role]

    def assert_nothing_is_left(self):
        def left():
            new = [words for pid, words in self.sandbox.processes().items() if pid not in self._before]
            return [words for words in new if re.search("ray::(Sampler|Gateway)|shm_replay|multiprocess", words)]

        wait_until(lambda: not left())
        assert not self.segments()

    def clean_up(self):
        for launcher in self._launchers:
            for pid in ray_cluster.children_of(launcher.pid):
                os.kill(pid, signal.SIGKILL)
            if not launcher.stderr.closed:
                print(self.finish(launcher).stderr)  # for a test that has failed
        super().clean_up()


def new_sandbox():
    if why := ray_cluster.why_not():
        pytest.skip(why)
    return ray_cluster.Sandbox()


@pytest.fixture(scope="module")
def cluster():
    with new_sandbox() as sandbox:
        sandbox.start_head()
        sandbox.node = sandbox.start_node(cpus=3)
        yield sandbox


@pytest.fixture
def project(tmp_path, cluster):
    project = RayProject(tmp_path, cluster)
    yield project
    project.clean_up()


@pytest.fixture
def without_cluster(tmp_path):
    with new_sandbox() as sandbox:
        project = RayProject(tmp_path, sandbox)
        yield project
        project.clean_up()


def numbers_by_life(view):
    """What each life of each sampler has stored, in the order in which it was stored."""
    numbers = view.rows(fields=["number"])["number"]
    lives, own = np.divmod(numbers, selfchecking.WRITER_SPAN)
    return {int(life): own[lives == life] for life in np.unique(lives)}


def wait_for_more(view, lives):
    before = {life: len(numbers_by_life(view).get(life, ())) for life in lives}
    wait_until(lambda: all(len(numbers_by_life(view).get(life, ())) >= count + 200 for life, count in before.items()))


def test_episodes_arrive_whole_in_order_and_once_and_the_run_outlives_a_node(project, cluster):
    project.configure(
        [project.group("count_up", count=2, restart={"count": 1, "backoff": 0})], buffers={"main": EPISODES}
    )
    launcher = project.start()
    assert [project.heard(f"life-{index}-0")["can_attach"] for index in (0, 1)] == [False, False]
    view = sr.Inspector(f"{project.name}/main")
    wait_for_more(view, [0, 1])
    assert view.stats()["cuts"] == 0
    samplers = wait_until(lambda: [each for each in project.processes("sampler") if each["adds_per_second"]])
    assert (samplers[0]["host"], samplers[0]["state"], samplers[0]["buffers"]) == (cluster.node, "running", ["main"])
    assert samplers[0]["metrics"]["reached"] > 0

    cluster.kill_node(cluster.node)
    cluster.node = cluster.start_node(cpus=3)
    wait_for_more(view, [10, 11])
    project.signal(launcher, signal.SIGTERM)
    done = project.finish(launcher)
    assert done.returncode == 143, done.stderr
    assert "died on Ray, or its node did" in done.stderr

    by_life = numbers_by_life(view)
    assert by_life.keys() == {0, 1, 10, 11}
    for numbers in by_life.values():
        assert numbers.tolist() == list(range(len(numbers)))
    ends = [project.heard(f"end-{index}") % selfchecking.WRITER_SPAN for index in (0, 1)]
    assert [len(by_life[10]), len(by_life[11])] == ends  # an orderly stop loses nothing
    rows = view.rows()
    assert (rows.size, selfchecking.count_torn(rows)) == (sum(map(len, by_life.values())), 0)
    lasts = [life * selfchecking.WRITER_SPAN + len(numbers) - 1 for life, numbers in by_life.items()]
    assert set(rows["number"][rows["truncated"]]) == {last for last in lasts if selfchecking.step_of(last)[1]}
    assert selfchecking.count_torn_windows(view.sample(2000, selfchecking.WINDOW)) == 0
    project.assert_nothing_is_left()


def test_the_gateway_and_the_driver_are_replaced_and_no_step_is_stored_twice(project, cluster):
    project.configure([project.group("count_up", restart={"count": 1, "backoff": 0})], buffers={"main": EPISODES})
    launcher = project.start()
    project.heard("life-0-0")
    view = sr.Inspector(f"{project.name}/main")
    for restarts in range(2):
        wait_for_more(view, [0])
        [gateway] = wait_until(lambda: [g for g in project.processes("gateway") if g["restarts"] == restarts])  # noqa: B023
        os.kill(cluster.outside(gateway["pid"]), signal.SIGKILL)
        project.read_until(launcher, "the gateway died and was replaced")
    wait_for_more(view, [0])
    numbers = numbers_by_life(view)[0]
    assert (np.diff(numbers) > 0).all()
    assert np.count_nonzero(np.diff(numbers) > 1) <= 2  # each kill can lose the piece under way
    assert not (project.folder / "life-0-1").exists()

    [pid] = ray_cluster.children_of(launcher.pid)
    [driver] = [child for child in ray_cluster.children_of(pid) if "shm_replay " in cluster.processes()[child]]
    os.kill(driver, signal.SIGKILL)
    project.read_until(launcher, "the process that talks to Ray was killed by SIGKILL")
    wait_for_more(view, [10])
    project.signal(launcher, signal.SIGTERM)
    assert project.finish(launcher).returncode == 143
    assert selfchecking.count_torn(view.rows()) == 0
    project.assert_nothing_is_left()


def test_weights_cross_the_network_once_for_each_node_and_version(project, cluster):
    project.configure([project.group("follow", count=3)])
    launcher, size = project.start(), 20_000_000
    project.read_until(launcher, "started")
    wait_until(lambda: [each["state"] for each in project.processes("sampler")] == ["waiting"] * 3)
    weights, before = sr.attach_weights(f"{project.name}/main"), cluster.bytes_sent()
    for version in (1, 2):
        assert weights.publish({"w": np.full(size, version, np.uint8)}) == version
        assert [project.heard(f"version-{version}-{index}") for index in range(3)] == [True] * 3
    assert 2 * size < cluster.bytes_sent() - before < 3 * size
    project.signal(launcher, signal.SIGINT)
    assert project.finish(launcher).returncode == 130


def test_the_rate_limit_holds_and_what_was_never_stored_is_counted(project):
    limit = {"samples_per_insert": 2, "tolerance": 100}
    buffers = {"main": {"capacity": 1000, "min_size": 5, "fields": {"x": "int64"}, "rate_limit": limit}}
    project.configure([project.group("flood", ray={"batch_seconds": PATIENCE})], buffers=buffers)
    launcher = project.start()
    wait_until(lambda: "for the rate limit" in (held := project.heard("held"))["message"] and held["accepted"] == 150)
    buffer = sr.attach(f"{project.name}/main")
    view, reader = sr.Inspector(buffer), buffer.reader()
    assert len(buffer) == 55  # one batch of the tolerance's 50 steps is under way, and one is filled
    for _ in range(10):
        reader.sample(20, timeout=PATIENCE)
    wait_until(lambda: project.heard("held")["accepted"] == 250 and len(buffer) >= 155)
    wait_until(lambda: (project.processes("sampler")[0]["waiting"] or {}).get("for") == "the rate limit")
    project.signal(launcher, signal.SIGTERM)
    done = project.finish(launcher)
    assert view.rows()["x"].tolist() == list(range(155))
    assert (done.returncode, "sampler 0 ended with 95 steps that had not been stored" in done.stderr) == (143, True)


def test_a_failure_is_told_and_restarted_while_its_steps_are_held_back(project):
    limit = {"samples_per_insert": 2, "tolerance": 100}
    buffers = {"main": {"capacity": 1000, "min_size": 5, "fields": {"x": "int64"}, "rate_limit": limit}}
    group = project.group("fail_while_held", ray={"batch_seconds": PATIENCE}, restart={"count": 1, "backoff": 0})
    project.configure([group], buffers=buffers, stop={"grace": 3})
    done = project.call()
    assert (done.returncode, done.stderr.count("ValueError: with steps unsent")) == (1, 2), done.stderr
    assert re.findall(r"ended with (\d+) steps that had not been stored", done.stderr) == ["45", "100"]


def test_a_sampler_that_dies_is_missed_though_its_forked_child_lives(project):
    project.configure([project.group("crash_after_fork")])
    done = project.call()
    assert (done.returncode, "died on Ray" in done.stderr) == (1, True), done.stderr
    project.assert_nothing_is_left()


def test_a_gateway_that_does_not_start_is_given_up(project):
    project.configure([project.group("hang", ray={"timeout": 20})])
    launcher = project.start()
    buffer, *_ = wait_until(lambda: [path for path in project.segments() if ":buffer:" in path.name])
    ledger = Ledger(project.name, buffer.name.split(":")[1])  # which the gateway waits for
    done = project.finish(launcher)
    assert (done.returncode, "did not start the gateway on this machine within 20 s" in done.stderr) == (1, True)
    project.assert_nothing_is_left()
    del ledger


def test_the_context_serves_recipes_failures_restarts_and_stops(project):
    group = project.group("stop_after_restart", args={}, threads=3, restart={"count": 1, "backoff": 0})
    buffers = {"main": {"capacity": 1000, "fields": {"x": "int64"}, "priority": {}}}
    project.configure([group], buffers=buffers, weights=["moments"], checkpoint={})
    done = project.call()
    assert done.returncode == 0, done.stderr
    assert re.search(r"workers.py\", line \d+, in use_everything\n.*\nValueError: the first life ends", done.stderr)
    assert "stopping: sampler 0 asked to: state kept" in done.stderr
    assert "a sampler on Ray can only add and remove rows" in done.stdout
    assert "normalised: 2.0" in done.stdout
    rows = sr.Inspector(project.folder / "runs" / project.name / "checkpoint.npz").rows()
    assert (rows["x"].tolist(), rows.info["priority"].tolist()) == ([1, 2, 3, 4], [1, 1, 7, 7])
    assert not Path(re.search(r"folder: (\S+)", done.stdout)[1]).parent.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_sampler_that_does_not_listen_ends_with_its_launcher(project, number):
    project.configure([project.group("hang")], stop={"grace": 0.2})
    launcher = project.start()
    project.heard("life-0-0")
    project.signal(launcher, number)
    done = project.finish(launcher)
    if number == signal.SIGKILL:
        assert project.call("clean", project.name).returncode == 0
    else:
        assert "killed sampler 0" in done.stderr
    project.assert_nothing_is_left()


def test_resources_that_cannot_be_met_are_refused(project):
    group = project.group("hang", ray={"resources": {"GPU": 2}, "timeout": 1})
    # The other group's timeout gives Ray the time to connect.
    project.configure([project.group("hang"), group], [{"target": "hang", "args": group["args"]}])
    done = project.call()
    assert done.returncode == 1
    assert re.search(r"found no place on Ray within 1 s.* GPU 2 \(0 of the cluster's 0 free\)", done.stderr), (
        done.stderr
    )
    assert not list(project.folder.glob("life-*"))  # not even the learner has started
    project.assert_nothing_is_left()


def test_amounts_that_ray_refuses_are_told_without_a_traceback(project):
    project.configure([project.group("hang", ray={"resources": {"GPU": 1.5}})])
    done = project.call()
    assert "Ray refuses the ray.resources of sampler 0" in done.stderr
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr


def test_the_nodes_get_what_the_targets_can_import_and_nothing_else(project):
    listing = "def run(context): print(context.index, sorted(map(str, Path().rglob('*.txt'))))"
    files = {
        "project/agents/inner.py": f"import neighbour; from pathlib import Path\n{listing}",
        "project/data.txt": "",
        "far away/outer.py": f"from pathlib import Path\n{listing}",
        "private [1]/secret.txt": "",
    }
    for name, text in files.items():
        (project.folder / name).parent.mkdir(exist_ok=True)
        (project.folder / name).write_text(text)
    project.configure([project.group("hang", args={})] * 2)
    targets = ["samplers.0.target=agents/inner.py:run", "samplers.1.target=../far away/outer.py:run"]
    done = project.call("run", project.config, *(f"--set={each}" for each in targets))
    assert done.returncode == 0, done.stderr
    assert sorted(re.findall(r"\) (\d .*)", done.stdout)) == ["0 ['project/data.txt']", "1 ['project/data.txt']"]
    assert "\x1b" not in done.stdout


def test_samplers_run_under_uv(project):
    project.configure([project.group("hang", args={})])
    project.config.with_name("agent.py").write_text("def run(context): print('under uv')")
    (project.folder / "pyproject.toml").write_text('[project]\nname = "agent"\nversion = "0"')
    uv = [find_uv_bin(), "run", "--offline", "--no-cache", "--no-project", "--python", sys.executable]
    project.command = project.sandbox.command(*uv, "--directory", project.folder, *COMMAND)
    done = project.call("run", project.config, "--set=samplers.0.target=agent.py:run")
    assert (done.returncode, "under uv" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("ignored", [".gitignore", ".rayignore"])
def test_a_file_that_was_not_copied_is_explained(project, ignored):
    project.configure([project.group("hang")])
    project.config.with_name(ignored).write_text("neighbour.py")
    assert f"No module named 'neighbour'. The node {project.sandbox.node} has only" in project.call().stderr


@pytest.mark.parametrize(
    ("ray", "message"),
    [
        ("", 'samplers.0.ray: has no value. Write "ray: {}"'),
        ("{resources: {cpu: 1}}", 'Did you mean "CPU"?'),
        ("{resources: {num_gpus: 1}}", 'Did you mean "GPU"?'),
        ("{address: head}", "Ray's port is 6379"),
        ("null", ""),
    ],
)
def test_slips_in_the_ray_key_are_refused_by_a_dry_run(tmp_path, ray, message):
    project = Project(tmp_path)
    project.configure([{"target": "collect", "ray": "SLOT"}])
    project.config.write_text(project.config.read_text().replace("SLOT", ray))
    done = project.call("run", project.config, "--dry-run")
    assert (done.returncode, message in done.stderr) == (int(bool(message)), True), done.stderr


@pytest.mark.parametrize(
    ("ray", "message"),
    [
        ({"timeout": 3}, "could not reach Ray at 127.0.0.1:6379 within 3 s"),
        ({"address": "auto"}, "Could not find any running Ray instance"),
        ({"address": "ray://127.0.0.1:10001"}, "a Ray Client address will not do"),
    ],
)
def test_an_unreachable_cluster_is_refused(without_cluster, ray, message):
    project = without_cluster
    (project.sandbox.home / ".ray").mkdir()
    (project.sandbox.home / ".ray/auth_token").write_text("0" * 64)  # without which Ray does not even try
    project.configure([project.group("hang", ray=ray)])
    done = project.call()
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr
    wait_until(lambda: not project.sandbox.processes())
    assert not project.segments()


def test_the_shipped_config_starts_ray_by_itself_and_learns(without_cluster):
    project = without_cluster
    overrides = [f"name={project.name}", "learners.0.args.solved=150", "samplers.0.ray.resources.CPU=0.5"]
    overrides += [f"samplers.0.ray.timeout={PATIENCE}"]
    done = project.call("run", ROOT / "configs/cartpole_ray.yaml", *(f"--set={each}" for each in overrides))
    assert (done.returncode, "asked to: solved" in done.stderr) == (0, True), done.stderr
    wait_until(lambda: not project.sandbox.processes())


def test_a_missing_ray_and_two_clusters_are_refused_before_the_start(tmp_path):
    project = Project(tmp_path)
    project.configure([{"target": "collect", "ray": {}}, {"target": "collect", "ray": {"address": "auto"}}])
    assert "all groups use one cluster" in project.call("run", project.config, "--dry-run").stderr
    project.configure([{"target": "collect", "ray": {}}])
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    done = project.call(env={"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    assert (done.returncode, "Run `pip install ray`" in done.stderr) == (1, True), done.stderr
