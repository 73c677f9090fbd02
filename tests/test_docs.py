"""The manual's code works, and its links lead somewhere.

Python blocks run. YAML blocks are loaded as configs. Commands in `sh` blocks run, as far as that is quick and touches
nothing but the test's own run; those in `console` blocks are only parsed.
"""

import contextlib
import re
import shlex
import sys
import uuid
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from click.testing import CliRunner

import shm_replay as sr
from shm_replay.cli import main
from shm_replay.integrations.gymnasium import fields, fill
from shm_replay.launch.config.run_plan import load_plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHORTENED = {"run": ["--dry-run"], "top": ["--once", "--interval", "0.1"]}
MINIMAL_CONFIG = {
    "name": "cartpole",
    "buffers": {"policy_0": {"env": "CartPole-v1", "capacity": 1000}},
    "samplers": [{"target": "agent.py:collect", "args": {"env_id": "CartPole-v1"}}],
}


def blocks(*languages):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (language, code) in enumerate(FENCED.findall(page.read_text()))
        if language in languages
    ]


def commands(block):
    lines = (line.removeprefix("$ ") for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("shm-replay ", "scripts/"))]


def runnable(block):
    """`clean` would reach other tests' dead runs."""
    return [arguments for program, *arguments in commands(block) if program == "shm-replay" and arguments[0] != "clean"]


def parse(name, *arguments):
    return main.get_command(None, name).make_context(name, list(arguments)).params


def invoke(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{shlex.join(arguments)}: {result.output}"


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("agent", None)  # checking a config imports the starter, and other tests have an agent.py too


@pytest.fixture
def starter_run(manager):
    """The starter's files, and a live run like its own, under a name that no other test has."""
    invoke("init", ".")
    config = Path("config.yaml")
    config.write_text(re.sub(r"^name: .*", f'name: "{manager.name}"', config.read_text(), flags=re.MULTILINE))
    with contextlib.closing(gym.make("CartPole-v1")) as env:
        buffer = manager.create("policy_0", fields(env), capacity=200, priority=sr.Prioritized(), episodic=True)
        fill(env, buffer, lambda obs: 0, epsilon=1, seed=0, progress=False)
    manager.create_weights("policy_0")
    return manager.name


@pytest.mark.parametrize("block", blocks("python"))
def test_python_runs(block):
    exec(block.replace('"demo', f'"demo-{uuid.uuid4().hex[:8]}'), {"__name__": "docs"})


@pytest.mark.parametrize("block", blocks("yaml"))
def test_yaml_is_a_config_or_a_part_of_one(block):
    invoke("init", ".")
    given = yaml.safe_load(block)
    rest = {key: value for key, value in MINIMAL_CONFIG.items() if key not in given}
    Path("config.yaml").write_text(block + (yaml.safe_dump(rest) if rest else ""))
    assert load_plan(Path("config.yaml")).settings.model_fields_set >= set(given)


@pytest.mark.parametrize("block", blocks("sh", "console"))
def test_commands_parse(block):
    for program, *arguments in commands(block):
        if program == "shm-replay":
            parse(*arguments)
            continue
        assert (ROOT / program).is_file()
        if program == "scripts/launch.sh":
            assert (ROOT / parse("run", *arguments)["config"]).is_file()


@pytest.mark.parametrize("block", [block for block in blocks("sh") if runnable(block.values[0])])
def test_commands_run(block, starter_run):
    for arguments in runnable(re.sub(r"\bcartpole\b(?!\.)", starter_run, block)):
        invoke(*arguments, *SHORTENED.get(arguments[0], []))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == PAGES[1:]
