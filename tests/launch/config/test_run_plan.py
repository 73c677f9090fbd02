"""From a config to a plan: what it resolves to, and what each mistake is told."""

import inspect
import re
import sys

import pytest

import shm_replay as sr
from shm_replay.launch.config.problems import ConfigError
from shm_replay.launch.config.run_plan import load_plan
from shm_replay.launch.config.settings import BufferSettings, FieldSettings, PrioritySettings, RateLimitSettings

CONFIG = """\
name: demo
buffers:
  policy_0:
    capacity: 1e3
    fields:
      obs: {dtype: float32, shape: [4]}
samplers:
  - target: planned.py:collect
    args: {epsilon: 0.1}
stop: {seconds: 5}
"""
AGENT = """\
def collect(context, epsilon=0.5): pass
def needy(context, rate): pass
def bare(): pass
def generator(context): yield
"""


@pytest.fixture
def load(tmp_path):
    def load(*overrides, config=CONFIG, agent=AGENT):
        (tmp_path / "c.yaml").write_text(config)
        (tmp_path / "planned.py").write_text(agent)
        return load_plan(tmp_path / "c.yaml", overrides)

    yield load
    sys.modules.pop("planned", None)


def test_defaults_are_written_out(load):
    resolved = load().resolved()
    assert resolved["seed"] == 0
    assert resolved["stop"] == {"seconds": 5, "steps": None, "grace": 10}
    buffer = resolved["buffers"]["policy_0"]
    assert (buffer["capacity"], buffer["min_size"], buffer["priority"]) == (1000, 1, None)


def test_an_env_gives_episodic_fields_and_more_can_be_added(load):
    [buffer] = load("buffers.policy_0={env: CartPole-v1, capacity: 10, fields: {value: float32}}").buffers
    assert set(buffer.fields) == {"obs", "action", "reward", "value"}
    assert buffer.fields["obs"].next
    assert buffer.options["episodic"]


def test_fields_nest_and_shapes_are_read_as_typed(load):
    fields = "{a: {b: {dtype: uint8, shape: '(8, 8)'}, c: [int64, {dtype: bool, shape: 3}]}}"
    [buffer] = load(f"buffers.policy_0.fields={fields}").buffers
    nest = buffer.fields["a"]
    assert [nest["b"].shape, nest["c"][0].shape, nest["c"][1].shape] == [(8, 8), (), (3,)]


def test_priorities_by_name(load):
    [buffer] = load("buffers.policy_0.priority={red: {alpha: 1}, blue: {}}").buffers
    assert {name: tree.alpha for name, tree in buffer.options["priority"].items()} == {"red": 1, "blue": 0.6}


def test_the_keys_are_the_librarys_keywords():
    def keywords(function):
        return set(inspect.signature(function).parameters) - {"self", "name"}

    assert set(BufferSettings.model_fields) == keywords(sr.Manager.create) | {"env", "fields_from"}
    assert set(FieldSettings.model_fields) == keywords(sr.Field)
    assert set(PrioritySettings.model_fields) == keywords(sr.Prioritized)
    assert set(RateLimitSettings.model_fields) == keywords(sr.RateLimit)


def test_a_mutable_field(load):
    [buffer] = load("buffers.policy_0.fields.state={dtype: float32, shape: 8, mutable: yes}").buffers
    assert buffer.fields["state"] == sr.Field("float32", 8, mutable=True)
    [buffer] = load("buffers.policy_0.fields.state={mutable: bool}").buffers
    assert buffer.fields["state"] == {"mutable": sr.Field("bool")}


def test_annotations_and_compression(load):
    [buffer] = load(
        "buffers.policy_0.fields.obs.compress=lz4",
        "buffers.policy_0.compressed_bytes=1e6",
        "buffers.policy_0.annotations.value=float32",
    ).buffers
    assert buffer.options["annotations"] == {"value": sr.Field("float32")}
    assert buffer.nbytes > 1e6


def test_typed_forms_of_settings(load):
    plan = load("name=007", "seed='3'", "samplers.0.count=2.0", "samplers.0.args=", "learners=")
    assert (plan.settings.name, plan.settings.seed, len(plan.jobs)) == ("007", 3, 2)


def test_each_buffer_has_weights_and_more_can_be_named(load):
    assert load("weights=[critic, policy_0]").weights == ("policy_0", "critic")


def test_workers_are_numbered_by_role_and_seeded_apart(load):
    groups = "[{target: planned.py:collect, count: 2}, {target: planned:collect}]"
    first, again, other = (load(f"seed={seed}", f"samplers={groups}", f"learners={groups}").jobs for seed in (0, 0, 1))
    assert [(job.role, job.index, job.count) for job in first] == [
        (role, index, 3) for role in ("sampler", "learner") for index in range(3)
    ]
    assert first == again
    assert len({job.seed for job in first + other}) == 12


def test_a_target_may_register_the_environment(load):
    agent = AGENT + (
        "import gymnasium\ngymnasium.register('Planned-v0', 'gymnasium.envs.classic_control:MountainCarEnv')\n"
    )
    [buffer] = load("buffers.policy_0={env: Planned-v0, capacity: 10}", agent=agent).buffers
    assert buffer.fields["obs"].shape == (2,)


def test_a_target_file_may_share_a_name_with_a_loaded_module(load, tmp_path):
    (tmp_path / "json.py").write_text(AGENT)
    before = sys.modules["json"], list(sys.path)
    load("samplers.0.target=json.py:collect")
    assert (sys.modules["json"], sys.path) == before


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("capacity:", "capcity:", 4, 'Did you mean "capacity"?'),
        ("stop:", "zzz:", 10, "The keys here are: name, seed"),
        ("seconds", "second", 10, 'Did you mean "seconds"?'),
        ("    capacity: 1e3\n", "", 3, "capacity: is required"),
        ("1e3", "1,000", 4, "a whole number, such as 1000"),
        ("1e3", "", 4, "has no value"),
        ("1e3", "1.5", 4, "but got 1.5"),
        ("1e3", "true", 4, "but got true"),
        ("1e3", "0", 4, "1 or more"),
        ("1e3", "1e18", 4, "capacity"),
        ("1e3", "10\n    min_size: 11", 5, "min_size"),
        ("1e3", "10\n    priority: {alpha: -1}", 5, "priority.alpha"),
        ("1e3", "10\n    priority: {alpa: 1}", 5, 'Did you mean "alpha"?'),
        ("1e3", "10\n    priority: true", 5, "a mapping"),
        ("1e3", "10\n    rate_limit: 8", 5, "rate_limit: {samples_per_insert: 8"),
        ("1e3", "10\n    rate_limit: {samples_per_insert: 8}", 5, "tolerance: is required"),
        ("1e3", "10\n    rate_limit: {samples_per_insert: 8, tolerence: 9}", 5, 'Did you mean "tolerance"?'),
        ("1e3", "10\n    rate_limit:\n      samples_per_insert: 8\n      tolerance: 2", 7, "could deadlock"),
        ("1e3", "10\n    env: Cartpole-v1", 5, 'Did you mean "CartPole-v1"?'),
        ("1e3", "10\n    env: no_such_package:Env-v0", 5, "no_such_package"),
        ("1e3", "10\n    env: CartPole-v1\n    episodic: false", 6, "is episodic"),
        ("      obs: {dtype: float32, shape: [4]}\n", "", 3, "needs env or fields"),
        ("float32", "flaot32", 6, "flaot32"),
        ("dtype: float32, ", "", 6, "dtype: is required"),
        ("[4]", "[-4]", 6, "1 or more"),
        ("shape", "shap", 6, 'Did you mean "shape"?'),
        ("{dtype: float32, shape: [4]}", "4", 6, "expected a field"),
        ("demo", "a/b", 1, "a/b"),
        ("policy_0", "a/b", 3, "a/b"),
        ("seconds: 5", "seconds: .nan", 10, "finite"),
        ("seconds: 5", "seconds: 2m", 10, "a number, such as 60"),
        ("  - target", "    target", 7, "a list"),
        ("args: {epsilon: 0.1}", "count: 0", 7, "nothing to run"),
        ("args: {epsilon: 0.1}", "count: 1e6", 9, "256 or less"),
        ("planned.py:collect", "planned.py", 8, "file.py:function"),
        ("planned.py", "planed.py", 8, 'Did you mean "planned.py"?'),
        ("planned.py", "no_such.module", 8, 'no module "no_such"'),
        (":collect", ":colect", 8, 'Did you mean "collect"?'),
        (":collect", ":bare", 8, "context first"),
        (":collect", ":generator", 8, "without yield"),
        (":collect\n    args: {epsilon: 0.1}", ":needy", 8, "rate"),
        ("epsilon", "epsilom", 9, 'Did you mean "epsilon"?'),
        ("{epsilon: 0.1}", "\n      epsilon: 0,1", 10, "expects a number"),
        ("args: {epsilon: 0.1}", "restart: 3", 9, "restart: {count: 3, backoff: 1}"),
        ("args: {epsilon: 0.1}", "restart: {backoff: 1}", 9, "count: is required"),
        ("args: {epsilon: 0.1}", "restart: {count: 1, back_off: 1}", 9, 'Did you mean "backoff"?'),
        ("args: {epsilon: 0.1}", "restart: {count: -1}", 9, "0 or more"),
        ("stop: {seconds: 5}", "checkpoint: true", 10, "checkpoint: {folder: runs"),
        ("stop: {seconds: 5}", "checkpoint: {second: 5}", 10, 'Did you mean "seconds"?'),
        ("stop: {seconds: 5}", "checkpoint: {seconds: 0}", 10, "above 0"),
        ("stop: {seconds: 5}", "checkpoint: {folder: ''}", 10, "a folder's path"),
        (CONFIG, "# empty\n", 1, "shm-replay init"),
    ],
)
def test_a_mistake_gets_one_line_with_its_place_and_remedy(load, old, new, line, words):
    with pytest.raises(ConfigError, match=rf"^\S*c\.yaml:{line}: .*{re.escape(words)}.*$"):
        load(config=CONFIG.replace(old, new))


def test_several_mistakes_are_told_together(load):
    with pytest.raises(ConfigError, match=r"capacity.*\n.*seconds"):
        load(config=CONFIG.replace("1e3", "many").replace("5", "-5"))


def test_a_mistake_in_an_override_names_the_override(load):
    with pytest.raises(ConfigError, match=r'^--set stop\.secs=1: .*"seconds"'):
        load("stop.secs=1")


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("\ndef collect(:", r"planned\.py:2 is not valid Python"),
        ("\nimport no_such_package", r"planned\.py:2: No module named 'no_such_package'\. Install"),
        ("\n1 / 0", r"ZeroDivisionError at \S*planned\.py:2"),
        ("raise SystemExit(2)", "SystemExit"),
    ],
)
def test_a_target_that_cannot_be_imported(load, agent, words):
    with pytest.raises(ConfigError, match=rf"c\.yaml:8: .*{words}"):
        load(agent=agent)
