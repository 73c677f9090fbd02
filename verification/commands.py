"""Running compilers and what they make, for a bounded time."""

import os
import platform
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
PATIENCE = 400


def run(*command, cwd=ROOT, **environment):
    """The result, with both outputs in `stdout`."""
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=PATIENCE,
    )


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, f"{command[0]} ended with {result.returncode}:\n{result.stdout[-20000:]}"
    return result.stdout


def without_random_addresses():
    """Older sanitizers cannot place their shadow memory under newer kernels' ASLR. A container may forbid this."""
    command = ["setarch", platform.machine(), "-R"]
    return command if run(*command, "true").returncode == 0 else []
