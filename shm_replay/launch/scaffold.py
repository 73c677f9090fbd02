"""Writes the starter project, and the schema by which editors check its config."""

import os
from importlib import resources
from pathlib import Path

from shm_replay.errors import InvalidInput
from shm_replay.launch.config.json_schema import schema_text
from shm_replay.replay.checkpoint.atomic import replacing

SCHEMA_FILE = "config.schema.json"


def write_starter(folder: Path) -> list[Path]:
    """Write the config, the agent and the schema, all or none, and return their paths."""
    starter = resources.files("shm_replay.launch.starter")
    contents = {name: starter.joinpath(name).read_bytes() for name in ("config.yaml", "agent.py")}
    contents[SCHEMA_FILE] = schema_text().encode()
    paths = [folder / name for name in contents]
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InvalidInput(f"{taken[0]} already exists, so nothing was written. Name another folder, or remove it.")
    written = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                written.append(path)
                file.write(contents[path.name])
    except OSError as error:
        for path in written:
            path.unlink()
        cause = "it is a file" if os.path.isfile(folder) else error.strerror
        raise InvalidInput(f"cannot write into {folder}: {cause}. Name another folder.") from None
    return paths


def write_schema(folder: Path) -> Path:
    """Write the schema alone, over an earlier one."""
    if os.path.isfile(folder):
        raise InvalidInput(f"cannot write into {folder}: it is a file. Name the config's folder, {folder.parent}.")
    with replacing(folder / SCHEMA_FILE) as file:
        file.write(schema_text().encode())
    return folder / SCHEMA_FILE
