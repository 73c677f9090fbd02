"""Check that the starter learns: a greedy return of 475 or more within 90 s, for 4 of 5 seeds and seed 0.

Run it with the Python that shm_replay is installed in: .venv/bin/python scripts/check_learning.py
"""

import re
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import click

GOAL = 475
SECONDS = 90
COMMAND = [sys.executable, "-P", "-m", "shm_replay"]


def train(config: Path, seed: int) -> bool:
    name = f"check-{uuid.uuid4().hex[:8]}"
    started = time.monotonic()
    run = subprocess.run(
        [*COMMAND, "run", config, "--set", f"seed={seed}", "--set", f"name={name}"],
        capture_output=True,
        text=True,
        timeout=2 * SECONDS,
    )
    seconds = time.monotonic() - started
    result = re.search(r"^greedy return: (\S+)$", run.stdout, re.MULTILINE)
    if run.returncode != 0 or result is None:
        click.echo(f"seed {seed}: the run failed with status {run.returncode}\n{run.stderr}")
        return False
    left = [path.name for path in Path("/dev/shm").glob(f"*{name}*")]
    passed = float(result[1]) >= GOAL and seconds <= SECONDS and not left
    verdict = "ok" if passed else f"left {left} in /dev/shm" if left else "missed"
    click.echo(f"seed {seed}: greedy return {result[1]} after {seconds:.1f} s: {verdict}")
    return passed


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True, help="How many seeds, from 0.")
def main(seeds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*COMMAND, "init", folder], check=True, stdout=subprocess.DEVNULL)
        passed = [train(Path(folder, "config.yaml"), seed) for seed in range(seeds)]
    click.echo(f"{sum(passed)} of {seeds} seeds reached {GOAL} within {SECONDS} s")
    sys.exit(0 if passed[0] and 5 * sum(passed) >= 4 * seeds else 1)


if __name__ == "__main__":
    main()
