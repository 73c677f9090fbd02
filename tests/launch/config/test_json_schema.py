"""The schema for editors: it takes what the loader takes, and refuses the usual mistakes."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from jsonschema import Draft7Validator
from jsonschema.validators import validator_for

import shm_replay as sr
from shm_replay.launch.config.document import read_text
from shm_replay.launch.config.json_schema import config_schema, schema_text
from shm_replay.launch.config.problems import ConfigError
from shm_replay.launch.config.run_plan import load_plan
from shm_replay.launch.config.settings import Section

ROOT = Path(__file__).parents[3]
VALIDATOR = Draft7Validator(config_schema())
SHIPPED = [*sorted((ROOT / "configs").glob("*.yaml")), ROOT / "shm_replay/launch/starter/config.yaml"]
BASE = {
    "name": "demo",
    "buffers": {"b": {"capacity": 10, "fields": {"x": "int64"}}},
    "samplers": [{"target": "builtins:print"}],
}
CONFIG = """\
name: demo
buffers:
  b:
    capacity: 1000
    episodic: true
    fields:
      x: int64
    # buffer
samplers:
  - target: schemed.py:collect
    # group
# run
"""


def problems(text):
    """Editors differ in how they read a bare word, so it is read as YAML 1.1 does, and as the loader does."""
    return [
        [error.message for error in VALIDATOR.iter_errors(data)]
        for data in (yaml.safe_load(text), read_text(text, "test").plain())
    ]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    (folder / "schemed.py").write_text("def collect(context, **args): pass")

    def load(text):
        (folder / "c.yaml").write_text(text)
        return load_plan(folder / "c.yaml")

    yield load
    sys.modules.pop("schemed", None)


def test_it_is_a_valid_schema():
    assert validator_for(config_schema()) is Draft7Validator
    Draft7Validator.check_schema(config_schema())


def test_the_copy_beside_the_configs_is_current():
    copy = (ROOT / "configs" / "config.schema.json").read_text()
    assert copy == schema_text(), "write it again: shm-replay init configs --schema"


def test_every_key_has_a_description_and_a_type():
    def sections(node):
        if isinstance(node, dict):
            if "required" in node:
                yield node["properties"]
            for child in node.values():
                yield from sections(child)

    found = list(sections(config_schema()))
    assert all(list(section.model_fields) in map(list, found) for section in Section.__subclasses__())
    for key, schema in (item for keys in found for item in keys.items()):
        assert re.fullmatch(r".+\.", schema["description"] or "", re.DOTALL), key
        assert "type" in schema or "enum" in schema, key


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_a_shipped_config_names_the_schema_and_is_valid(path):
    text = path.read_text()
    assert text.startswith("# yaml-language-server: $schema=./config.schema.json\n")
    assert problems(text) == [[], []]


def test_the_manuals_configs_and_parts_of_configs_are_valid():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    blocks = [each for page in pages for each in re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text())]
    configs = [data for data in map(yaml.safe_load, blocks) if set(data) & set(VALIDATOR.schema["properties"])]
    assert any("name" in config for config in configs)
    for config in configs:
        VALIDATOR.validate(BASE | config)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("1000", each) for each in ["1e5", "1.5e3", "1e+5", "100_000", "1000.0", "0x100", "'1000'", "' 1e3 '"]),
        *(("true", each) for each in ["yes", "'yes'", "'Off'", "'false'", "", "None", "~"]),
        *(("demo", each) for each in ["007", "no", "1.5", "my-run.2", "größe"]),
        *(("int64", each) for each in ["f4", "'<u2'", "float", "[int64, {dtype: bool}]", "{a: {b: [uint8]}}"]),
        *(("int64", f"{{dtype: uint8, shape: {each}}}") for each in ["4", "[]", "[1e2, 3]", "'(84, 84)'", "'(4,)'"]),
        ("int64", "{dtype: float32, shape: null, pad: .nan, next: on, finite: no, compress: None}"),
        ("int64", "{dtype: float32, pad: -1e3, compress: lz4}"),
        ("int64", "{dtype: float32, mutable: true}"),
        ("int64", "{shape: {dtype: uint8}, colour: uint8}"),
        *(("# buffer", f"priority: {each}") for each in ["", "None", "{}", "{alpha: 1, epsilon: 1e-3}"]),
        *(("# buffer", f"priority: {{starts: {each}}}") for each in ["episode", "6", "1e1"]),
        ("# buffer", "priority: {actor: {alpha: 0.5, default: stored}, critic: {}}"),
        ("# buffer", "annotations: {value: float32, state: {dtype: float32, shape: 8}}"),
        ("# buffer", "rate_limit: {samples_per_insert: 8, tolerance: 1e4}"),
        *(("# buffer", each) for each in ["annotations:", "back_pressure:", "env: None", "<<: {min_size: 5}"]),
        *(("# group", each) for each in ["args:", "args: {a: [1, {b: c}]}", "restart:", "threads: None"]),
        *(("# run", each) for each in ["learners:", "stop:", "weights: [critic]", "checkpoint: {}", "metrics: null"]),
    ],
)
def test_what_the_loader_takes_raises_no_alarm(load, old, new):
    text = CONFIG.replace(old, new)
    assert load(text).buffers
    assert problems(text) == [[], []]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("name: demo", ""),
        ("demo", "a/b"),
        ("capacity", "capcity"),
        *(("1000", each) for each in ["", "0", "1.5", "1,000", "10k", "true"]),
        ("true", "maybe"),
        *(("int64", each) for each in ["flaot32", "str", "4", "", "{}", "[]", "{shape: [4]}", "{a: [{b: int65}]}"]),
        *(("int64", f"{{dtype: uint8, {each}}}") for each in ["shap: 4", "shape: 0", "shape: [-1]", "shape: 8x8"]),
        *(("int64", f"{{dtype: uint8, {each}}}") for each in ["compress: gzip", "pad: zero", "next: 2"]),
        *(("# buffer", f"priority: {each}") for each in ["true", "0.6", "{alpa: 1}", "{alpha: -1}", "{starts: all}"]),
        *(("# buffer", f"priority: {each}") for each in ["{a: {alpa: 1}}", "{a: {}, alpha: 1}", "{alpha: {}}"]),
        *(("# buffer", each) for each in ["eviction: lifo", "annotations: {a: {b: int64}}", "back_pressure: true"]),
        ("# buffer", "rate_limit: {samples_per_insert: 8}"),
        ("  - target: schemed.py:collect", "  target: schemed.py:collect"),
        (":collect", ""),
        *(("# group", each) for each in ["count: 1000", "restart: 3", "args: [1]", "arg: {}"]),
        *(("# run", each) for each in ["stop: 60", "stop: {seconds: 2m}", "stop: {seconds: 0}", "checkpoint: true"]),
    ],
)
def test_a_mistake_is_refused_by_both(load, old, new):
    text = CONFIG.replace(old, new)
    with pytest.raises(ConfigError):
        load(text)
    assert all(problems(text))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of names that are no numbers anyway
def test_every_name_that_numpy_has_for_a_fields_dtype():
    def is_taken(name):
        try:
            return bool(sr.Field(name))
        except sr.InvalidInput:
            return False

    names = [name for name in [*np.sctypeDict, *np.typecodes["All"]] if isinstance(name, str) and is_taken(name)]
    assert "float32" in names
    VALIDATOR.validate(BASE | {"buffers": {"b": {"capacity": 10, "fields": {f"x{name}": name for name in names}}}})
