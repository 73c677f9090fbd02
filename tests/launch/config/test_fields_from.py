"""Fields that a function returns."""

import sys

import pytest
import yaml

import shm_replay as sr
from shm_replay.launch.config.problems import ConfigError
from shm_replay.launch.config.run_plan import load_plan
from shm_replay.recipes import RecurrentReader, recurrent_fields

CONFIG = """\
name: demo
buffers:
  b:
    capacity: 10
    fields_from:
      target: shapes.py:square
      args: {size: 3}
samplers:
  - target: shapes.py:collect
"""
SHAPES = """\
import shm_replay as sr
def collect(context): pass
def square(size): return {"image": sr.Field("uint8", (size, size)), "reward": sr.Field("float32")}
def broken(size): return size / 0
def nothing(size): pass
def untyped(size): return {"x": size}
"""


@pytest.fixture
def load(tmp_path):
    def load(*overrides, config=CONFIG):
        (tmp_path / "c.yaml").write_text(config)
        (tmp_path / "shapes.py").write_text(SHAPES)
        return load_plan(tmp_path / "c.yaml", overrides)

    yield load
    sys.modules.pop("shapes", None)


def test_listed_fields_add_to_a_function_s_or_replace_them(load):
    [buffer] = load("buffers.b.fields={reward: float64, action: int64}").buffers
    assert buffer.fields == {
        "image": sr.Field("uint8", (3, 3)),
        "reward": sr.Field("float64"),
        "action": sr.Field("int64"),
    }


def test_recurrent_episodes_are_set_in_yaml_and_written_out(load, manager):
    policies = "{a: {agents: 2, obs: 3, discrete: [2, 3], avail_acts: yes}}"
    source = f"{{target: 'shm_replay.recipes:recurrent_fields', args: {{steps: 5, policies: {policies}}}}}"
    plan = load(f"buffers.b.fields_from={source}", "buffers.b.priority={a: {alpha: 0.5}}")
    [again] = load(config=yaml.safe_dump(plan.resolved())).buffers
    assert plan.buffers[0].fields == again.fields == recurrent_fields(yaml.safe_load(policies), steps=5)
    assert RecurrentReader(again.create(manager), priority="a").read([])["a"]["acts"].shape == (2, 5, 0, 5)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("=shapes.py:square", "expected a mapping, as in"),
        (".target=shapes.py:squaer", 'fields_from.target: .*Did you mean "square"'),
        (".args={sise: 3}", "fields_from.args.sise: .*no such argument"),
        (".args.size=-1", "fields_from.args.*must be a whole number"),
        (".target=shapes.py:broken", "raised ZeroDivisionError"),
        (".target=shapes.py:nothing", "must return a mapping"),
        (".target=shapes.py:untyped", 'field "x" is 3'),
    ],
)
def test_mistakes(load, override, message):
    with pytest.raises(ConfigError, match=message):
        load(f"buffers.b.fields_from{override}")
