"""Check a shm_replay that was installed from a wheel, without extras: python -I scripts/check_installed.py

check_wheel.sh and cibuildwheel run this. It needs nothing but what the wheel brings.
"""

import importlib
import json
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from importlib import metadata
from pathlib import Path

import shm_replay as sr
from shm_replay._core import native

PACKAGE = Path(sr.__file__).resolve().parent
SOURCES = Path(__file__).resolve().parents[1] / "shm_replay"
BESIDE_THE_MODULES = {
    "py.typed",
    "_core/native.pyi",
    f"_core/{Path(native.__file__).name}",
    "launch/starter/config.yaml",
}
EXTRAS = {"torch": "torch", "sb3": "stable-baselines3", "pettingzoo": "pettingzoo"}


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(f"Error: {otherwise}")


def call(folder: str, *arguments: str) -> str:
    command = [str(Path(sysconfig.get_path("scripts"), "shm-replay")), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    expect(done.returncode == 0, f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout


def check_files() -> None:
    site = Path(sysconfig.get_path("platlib")).resolve()
    expect(PACKAGE.parent == site, f"shm_replay was imported from {PACKAGE}, not from {site}.")
    distribution = metadata.distribution("shm_replay")
    files = [file for file in distribution.files if file.suffix != ".pyc" and file.parts[0] != ".."]
    installed = {str(file) for file in files if not file.parts[0].endswith(".dist-info")}
    modules = {str(path.relative_to(SOURCES)) for path in SOURCES.rglob("*.py")}
    wanted = {f"shm_replay/{name}" for name in modules | BESIDE_THE_MODULES}
    expect(wanted <= installed, f"the wheel lacks {sorted(wanted - installed)}.")
    expect(installed <= wanted, f"the wheel should not hold {sorted(installed - wanted)}.")
    expect(any(file.name == "LICENSE" for file in files), "the wheel lacks the licence.")


def check_extras() -> None:
    for extra, package in EXTRAS.items():
        try:
            importlib.import_module(f"shm_replay.integrations.{extra}")
        except ImportError as error:
            expect(f"pip install {package}" in str(error), f"{extra} does not say what to install, but: {error}")
        else:
            expect(False, f"{extra} could be imported, so this environment is not a clean one.")


def check_commands(folder: str) -> str:
    version = call(folder, "--version").split()[-1]
    expect(version == metadata.version("shm_replay"), f"--version says {version}, which is not the wheel's.")

    call(folder, "init", ".")
    schema = json.loads(Path(folder, "config.schema.json").read_text())
    expect(schema["properties"]["buffers"]["description"], "the schema has no descriptions.")

    # The rate limit holds the samplers to the learner, so the run cannot reach its steps without batches being drawn.
    name = f"wheel-{uuid.uuid4().hex[:12]}"
    limit = "buffers.policy_0.rate_limit={samples_per_insert: 8, tolerance: 1000}"
    settings = [f"name={name}", limit, "stop={steps: 5000, seconds: 200, grace: 60}"]
    output = call(folder, "run", "config.yaml", *(f"--set={each}" for each in settings))
    expect("greedy return:" in output, f"the learner did not finish. It printed: {output!r}")
    last = Path(folder, "runs", name, "metrics.jsonl").read_text().splitlines()[-1]
    buffer = json.loads(last)["buffers"]["policy_0"]
    expect(buffer["stored"] >= 1000 and buffer["updates"] >= 100, f"the starter did too little: {buffer}")
    return f"shm_replay {version} stored {buffer['stored']:,} steps and drew {buffer['updates']:,} batches"


if __name__ == "__main__":
    check_files()
    with tempfile.TemporaryDirectory() as folder:
        result = check_commands(folder)
    check_extras()
    print(f"Python {sys.version.split()[0]}: {result}.")
