"""Builds of the C core with extra flags, kept apart from the shipped one."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "shm_replay"
CORE = PACKAGE / "_core"


def build_package(name: str, flags: Sequence[str], extra_sources: Sequence[Path] = ()) -> Path:
    """A folder that holds shm_replay with its core built with these flags. It is rebuilt only after a change.

    Put it first on a child's path. The working directory comes before PYTHONPATH, so run `python -P`, and
    import shm_replay before pytest adds the repository to the path.
    """
    folder = ROOT / "build" / "variants" / name
    folder.mkdir(parents=True, exist_ok=True)
    sources = {Path("setup.py"): (ROOT / "setup.py").read_bytes()}
    for source in sorted([*CORE.rglob("*.[ch]"), CORE / "__init__.py", *(ROOT / "third_party").rglob("*.[ch]")]):
        sources[source.relative_to(ROOT)] = source.read_bytes()
    for source in extra_sources:
        sources[Path("shm_replay/_core", source.name)] = source.read_bytes()
    digest = hashlib.sha256(repr((sources, list(flags), sys.version, np.__version__)).encode()).hexdigest()

    with open(folder / "digest", "a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)  # two test runs may want the same build
        stamp.seek(0)
        if stamp.read() != digest:
            stamp.truncate(0)
            _compile(folder, sources, flags)
            stamp.write(digest)
        _link_python(folder / "shm_replay")
    return folder


def _compile(folder: Path, sources: dict[Path, bytes], flags: Sequence[str]) -> None:
    for stale in ("shm_replay", "build"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    for path, text in sources.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text)
    done = subprocess.run(
        [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"],
        cwd=folder,
        env={**os.environ, "SHM_REPLAY_CFLAGS": " ".join(flags)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    if done.returncode:
        raise RuntimeError(f"the core does not build with {' '.join(flags)}:\n{done.stdout}{done.stderr}")


def _link_python(package: Path) -> None:
    """Links, so that a change to the Python code needs no new build."""
    for entry in PACKAGE.iterdir():
        link = package / entry.name
        if entry.name not in ("_core", "__pycache__") and not link.is_symlink():
            link.symlink_to(os.path.relpath(entry, package))
