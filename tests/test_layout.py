"""The package keeps its shape, and what is optional or slow is imported only when it is needed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests import shape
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
    {"closing", "extras", "strict_json", "terminal"},
    {"errors"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def breaches(modules):
    return {
        *shape.find_upward_imports(modules, DEPTH),
        *shape.find_cycles(modules),
        *shape.find_uses_of_the_core(modules),
        *shape.find_private_uses(modules, DEPTH),
        *shape.find_namesakes(modules),
    }


@pytest.mark.slow
def test_the_package_keeps_its_shape():
    assert not breaches(shape.read_modules(PACKAGE))


SOUND = {
    "_core/native.pyi": "class Ring:\n    def _claim(self): ...",
    "replay/store.py": "from shm_replay._core import native\n_LIMIT = 1\n"
    "class Store:\n    def open(self, other):\n        self._ring = other._claim()",
    "replay/buffer.py": "from shm_replay.replay.store import _LIMIT\nclass Ring(native.Ring): ...",
    "replay/_helpers.py": "",
    "debug/view.py": "from shm_replay.replay import buffer\nclass View:\n    def open(self):\n        self._own = 1",
    "debug/other.py": "def look(view):\n    return view._own, view._asdict()",
}


@pytest.mark.parametrize(
    ("file", "addition", "breach"),
    [
        ("debug/view.py", "", None),
        ("replay/buffer.py", "def f():\n    import shm_replay.debug.other", "replay.buffer imports debug"),
        ("datasets/new.py", "from shm_replay.debug import view", "datasets.new imports debug"),
        ("replay/store.py", "import shm_replay.replay.buffer", "replay.buffer and replay.store import each other"),
        ("replay/store.py", "def f():\n    from shm_replay.replay import buffer", "import each other"),
        ("replay/store.py", "if TYPE_CHECKING:\n    from shm_replay.replay.buffer import Ring", "import each other"),
        ("debug/view.py", "from shm_replay._core import native", "debug.view uses the core"),
        ("debug/view.py", "from shm_replay.replay.store import native", "debug.view uses the core"),
        ("debug/view.py", "buffer.native.Ring()", "debug.view uses the core"),
        ("debug/view.py", "from shm_replay.replay.store import _LIMIT", "debug.view imports replay.store._LIMIT"),
        ("debug/view.py", "import shm_replay.replay._helpers", "debug.view imports replay._helpers"),
        ("debug/view.py", "buffer._LIMIT", "debug.view uses _LIMIT of replay"),
        ("debug/view.py", "make()._ring = None", "debug.view uses _ring of replay"),
        ("debug/view.py", "getattr(store, '_claim')", "debug.view uses _claim of replay"),
        ("debug/view.py", "class Sub(Store):\n    def f(self):\n        return self._ring", "uses _ring of replay"),
        ("debug/view.py", "class Own:\n    _ring = store._ring", "debug.view uses _ring of replay"),
        ("replay/store.py", "view._own", "replay.store uses _own of debug"),
        ("debug/store.py", "", "debug.store and replay.store have one name"),
        ("debug/views.py", "", "debug.view and debug.views have one name"),
        ("debug/view.py", "class _Store: ...", "debug.view._Store and replay.store.Store have one name"),
    ],
)
def test_a_planted_breach_is_found(tmp_path, file, addition, breach):
    for name, text in (SOUND | {file: f"{SOUND.get(file, '')}\n{addition}"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = breaches(shape.read_modules(tmp_path))
    assert [breach in each for each in found] == ([True] if breach else []), found


def libraries_loaded_by(statement):
    program = f"""
import sys
before = set(sys.modules)
{statement}
print(*{{name.partition(".")[0] for name in set(sys.modules) - before}} - set(sys.stdlib_module_names))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE, check=True)
    return {name for name in done.stdout.split() if not name.startswith(("_", "cython"))}  # numpy's


def test_importing_the_package_loads_nothing_heavy():
    assert libraries_loaded_by("import shm_replay, shm_replay.recipes") == {"shm_replay", "numpy", "posix_ipc"}


def test_the_launcher_and_the_commands_load_no_extra():
    loaded = libraries_loaded_by(
        "import importlib, pkgutil, shm_replay.cli, shm_replay.datasets, shm_replay.launch.supervise.supervisor\n"
        "for each in pkgutil.iter_modules(shm_replay.cli.__path__, 'shm_replay.cli.'): importlib.import_module(each[1])"
    )
    assert "click" in loaded
    assert not loaded & {
        "h5py",
        "jax",
        "matplotlib",
        "minari",
        "pettingzoo",
        "pyarrow",
        "ray",
        "stable_baselines3",
        "torch",
    }


@pytest.mark.parametrize(
    ("module", "library", "package"),
    [("torch", "torch", "torch"), ("sb3", "stable_baselines3", "stable-baselines3"), ("sb3", "torch", "stable-")],
)
def test_an_integration_says_what_to_install(module, library, package):
    program = f"import sys; sys.modules[{library!r}] = None; import shm_replay.integrations.{module}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert f"Run `pip install {package}" in done.stderr.splitlines()[-1]
