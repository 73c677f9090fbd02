"""The manual's code works, and its links lead somewhere.

Python blocks run, each as a script of its own, unless they begin with a file's name: those are the tutorial's.
YAML blocks are loaded as configs. Commands in `sh` blocks run, as far as that is quick and touches
nothing but the test's own run; those in `console` blocks are only parsed.
"""

import contextlib
import re
import shlex
import subprocess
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
from tests.effort import need
from tests.processes import PATIENCE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NAMED = re.compile(r"# (\w+\.(?:py|yaml))\n")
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
        if language in languages and not NAMED.match(code)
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


def run(command):
    arguments = [sys.executable, *command.split()[1:]]
    return subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True, timeout=3 * PATIENCE).stdout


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
    block = block.replace('"demo-', f'"demo-{uuid.uuid4().hex[:8]}')
    if '__name__ == "__main__"' in block:
        Path("script.py").write_text(block)
        run("python script.py")
    else:
        exec(block, {"__name__": "docs"})


def test_what_the_guides_say_that_they_print(capsys):
    for page in (ROOT / "docs/guides").glob("*.md"):
        for _, block in FENCED.findall(page.read_text()):
            if said := re.search(r"print\(.*  # ([^:\n]*?)(?: twice|, then .*|: .*)?$", block, re.MULTILINE):
                exec(block, {})
                assert capsys.readouterr().out.startswith(said[1]), page.name


@pytest.mark.slow
def test_the_tutorial_learns_and_its_bug_shows():
    invoke("init", ".")
    listed, name = [code for _, code in FENCED.findall((ROOT / "docs/tutorial.md").read_text())], uuid.uuid4().hex
    for code in filter(NAMED.match, listed):
        Path(NAMED.match(code)[1]).write_text(code)
    returns = [int(each) for each in re.findall(r"return (\d+)", run("python one.py"))]
    assert returns[0] < 100 < max(returns)
    assert "7500 updates" in run("python many.py")

    (bug,) = (code for code in listed if "TransformObservation" in code)
    Path("dqn.py").write_text(Path("dqn.py").read_text() + bug)
    run(f"python -m shm_replay run tutorial.yaml --set name=t{name} --set stop.steps=3000 --set checkpoint.seconds=60")
    obs = sr.Inspector(f"runs/t{name}/checkpoint.npz").tail()["obs"]
    assert obs.any(axis=0).tolist() == [True, False, True, False]


@pytest.mark.parametrize("block", blocks("yaml"))
def test_yaml_is_a_config_or_a_part_of_one(block):
    for library in {"ray", "tensorboard"} & set(re.findall(r"(\w+):", block)):
        need(library)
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
    for word, library in (("plot", "matplotlib"), (".ray.", "ray")):
        if word in block:
            need(library)
    for arguments in runnable(re.sub(r"\bcartpole\b(?!\.)", starter_run, block)):
        invoke(*arguments, *SHORTENED.get(arguments[0], []))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_is_listed():
    indexes = [ROOT / "docs/index.md", ROOT / "docs/reference/index.md"]
    listed = {page.parent / path for page in indexes for path in re.findall(r"\]\(([^)#]+)", page.read_text())}
    assert set(PAGES[1:]) - listed == {indexes[0]}
