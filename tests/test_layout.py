"""Imports point down the layers, and what is optional or slow is imported only when it is needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import PATIENCE

PACKAGE = Path(__file__).parents[1] / "shm_replay"
# From the top. Those in one layer do not import each other.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"launch"},
    {"integrations"},
    {"__init__"},
    {"debug", "datasets"},
    {"recipes"},
    {"replay"},
    {"shm"},
    {"_core"},
    {"extras", "strict_json", "terminal"},
    {"errors"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported_parts(file):
    """The parts of the package that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, part, *_ in (f"{name}.".split(".") for name in names):
            if top == "shm_replay":
                yield part if (PACKAGE / part).is_dir() or (PACKAGE / f"{part}.py").exists() else "__init__"


def test_imports_point_down():
    upward = []
    for file in PACKAGE.rglob("*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if "starter" not in file.parts:  # a user's program
            parts = {part or "__init__" for part in imported_parts(file)} - {own}
            upward += [f"{file.relative_to(PACKAGE)} imports {part}" for part in parts if DEPTH[part] <= DEPTH[own]]
    assert not upward


def libraries_loaded_by(statement):
    program = f"""
import sys
before = set(sys.modules)
{statement}
print(*{{name.partition(".")[0] for name in set(sys.modules) - before}} - set(sys.stdlib_module_names))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE, check=True)
    return {name for name in done.stdout.split() if not name.startswith("_")}


def test_importing_the_package_loads_nothing_heavy():
    assert libraries_loaded_by("import shm_replay, shm_replay.recipes") == {"shm_replay", "numpy", "posix_ipc"}


def test_the_launcher_and_the_commands_load_no_extra():
    loaded = libraries_loaded_by(
        "import importlib, pkgutil, shm_replay.cli, shm_replay.datasets, shm_replay.launch.supervise.supervisor\n"
        "for each in pkgutil.iter_modules(shm_replay.cli.__path__, 'shm_replay.cli.'): importlib.import_module(each[1])"
    )
    assert "click" in loaded
    assert not loaded & {"jax", "matplotlib", "minari", "pettingzoo", "ray", "stable_baselines3", "torch"}


@pytest.mark.parametrize(
    ("module", "library", "package"),
    [("torch", "torch", "torch"), ("sb3", "stable_baselines3", "stable-baselines3"), ("sb3", "torch", "stable-")],
)
def test_an_integration_says_what_to_install(module, library, package):
    program = f"import sys; sys.modules[{library!r}] = None; import shm_replay.integrations.{module}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert f"Run `pip install {package}" in done.stderr.splitlines()[-1]
