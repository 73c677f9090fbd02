"""Starting the workers that a config names: `run` does from Python what `shm-replay run` does from a shell."""

from shm_replay.launch.context import Context
from shm_replay.launch.result import Result
from shm_replay.launch.running import run

__all__ = ["Context", "Result", "run"]
