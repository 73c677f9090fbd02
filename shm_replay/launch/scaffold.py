"""Copies the starter project out of the package."""

import os
from importlib import resources
from pathlib import Path

from shm_replay.errors import InvalidInput

_FILES = ("config.yaml", "agent.py")


def write_starter(folder: Path) -> list[Path]:
    """Write the config and the agent, both or neither, and return their paths."""
    paths = [folder / name for name in _FILES]
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InvalidInput(f"{taken[0]} already exists, so nothing was written. Name another folder, or remove it.")
    written = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                written.append(path)
                file.write(resources.files("shm_replay.launch.starter").joinpath(path.name).read_bytes())
    except OSError as error:
        for path in written:
            path.unlink()
        cause = "it is a file" if os.path.isfile(folder) else error.strerror
        raise InvalidInput(f"cannot write into {folder}: {cause}. Name another folder.") from None
    return paths
