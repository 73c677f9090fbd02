"""The light tests and the whole suite, which `scripts/test.sh --all` asks for. This is a plugin of pytest's.

The light ones try fewer random cases, and skip what is marked slow or needs an optional library that is missing.
"""

import importlib
import os
from collections import Counter

import pytest

WHOLE = os.environ.get("SHM_REPLAY_TESTS") == "all"
OPTIONAL = {
    *("ale_py", "h5py", "hydra", "hydra_plugins", "jax", "jupyter_client", "matplotlib", "minari", "mkdocs"),
    *("mpe2", "pettingzoo", "pyarrow", "ray", "simplejpeg", "stable_baselines3", "supersuit", "tensorboard"),
    *("tensordict", "tokenizers", "torch", "transformers", "uv"),
}
_SLOW, _NEEDS = "they are slow", "they need "


def cases(count):
    return count if WHOLE else max(count // 10, 1)


def need(library):
    """For one that only a child, or a command, imports."""
    importlib.import_module(library)


def _skip_if_optional(error):
    library = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else None
    if library in OPTIONAL and not WHOLE:
        pytest.skip(_NEEDS + library, allow_module_level=True)


class _Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            _skip_if_optional(error.__cause__)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        _skip_if_optional(error)
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if not WHOLE and item.get_closest_marker("slow"):
        pytest.skip(_SLOW)
    return (yield from pytest_runtest_call())


def pytest_terminal_summary(terminalreporter):
    skipped = {report.nodeid: report for report in terminalreporter.stats.get("skipped", ())}
    counts = Counter(
        (report.longrepr[2].removeprefix("Skipped: "), "test" if "::" in name else "file")
        for name, report in skipped.items()
    )
    if counts or not WHOLE:
        terminalreporter.section("left out")
    for reason in sorted({reason for reason, _ in counts}):
        amounts = [f"{count} {unit}{'s' * (count > 1)}" for unit in ("file", "test") if (count := counts[reason, unit])]
        terminalreporter.line(f"{' and '.join(amounts)}: {reason}")
    if not WHOLE:
        terminalreporter.line("Random tests tried fewer cases. `scripts/test.sh --all` runs everything.")
