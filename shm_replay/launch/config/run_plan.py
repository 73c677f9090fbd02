"""From a config file to a plan: all that can be checked without starting or allocating anything."""

import importlib.util
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shm_replay.errors import InvalidInput
from shm_replay.launch.config.arguments import Binder, BoundTarget
from shm_replay.launch.config.buffer_plan import BufferPlan, plan_buffer
from shm_replay.launch.config.cluster_plan import ClusterPlan, plan_cluster
from shm_replay.launch.config.document import Node, read_file
from shm_replay.launch.config.folders import RunFolder
from shm_replay.launch.config.jobs import Job
from shm_replay.launch.config.mappings import read_value
from shm_replay.launch.config.overrides import Overrides, apply_overrides
from shm_replay.launch.config.problems import ConfigError, quote
from shm_replay.launch.config.settings import CheckpointSettings, RunSettings
from shm_replay.launch.config.staffing import RANDOM, plan_jobs
from shm_replay.launch.config.targets import importing_from
from shm_replay.launch.config.validation import located, validate
from shm_replay.launch.script import Script
from shm_replay.shm.disks import check_disk
from shm_replay.shm.folder import folder_path, holds_buffer
from shm_replay.shm.memory import check_room
from shm_replay.shm.names import check_name


@dataclass(frozen=True)
class RunPlan:
    name: str  # that of the settings, filled in
    settings: RunSettings
    buffers: list[BufferPlan]
    weights: tuple[str, ...]
    jobs: list[Job]
    folder: RunFolder | None  # only a run with checkpoints has one
    metrics_folder: Path | None
    cluster: ClusterPlan | None  # only a run with samplers on Ray has one
    hook: BoundTarget | None
    root: Node  # to give later refusals their place in the config
    notes: list[str]  # for its author

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)

    def check_room(self) -> None:
        check_room(self.nbytes, f'run "{self.name}"')
        for buffer in self.buffers:
            if buffer.folder and not holds_buffer(buffer.folder):
                check_disk(buffer.disk_bytes, buffer.folder)

    def resolved(self) -> dict[str, Any]:
        """The config with its defaults written out; it reads back as the same plan."""
        return self.settings.model_dump() | {"buffers": {each.name: each.resolved for each in self.buffers}}


def load_plan(config: object, overrides: Overrides = (), script: Script | None = None) -> RunPlan:
    """Read and check a config. This imports its targets, so it runs their top-level code."""
    root, folder = _read(config)
    root, notes = apply_overrides(root, overrides)
    settings, random = _settings(root), os.urandom(4).hex()
    with located(root, ("name",)):
        name = _name(settings.name, random)
    weights, binder = _weights(settings, root), Binder(root, folder, settings.args)
    with importing_from(folder):
        # Targets come first, because importing one may register the environment that a buffer names.
        jobs = plan_jobs(settings, root, binder, run=name, weights=weights, random=random, script=script)
        hook = _hook(settings, root, binder)
        buffers = [
            plan_buffer(key, buffer, root, settings.seed, binder, random) for key, buffer in settings.buffers.items()
        ]
    binder.check_all_are_taken()
    run_folder, metrics_folder = _run_folder(settings, name), _metrics_folder(settings, name, root)
    outputs = [path.parent for path in (run_folder and run_folder.path, metrics_folder) if path]
    _check_apart(buffers, [path for path in (run_folder and run_folder.path, metrics_folder) if path], root)
    cluster = plan_cluster(settings, root, jobs, [*outputs, *(each.folder for each in buffers if each.folder)])
    return RunPlan(name, settings, buffers, weights, jobs, run_folder, metrics_folder, cluster, hook, root, notes)


def _check_apart(buffers: list[BufferPlan], outputs: list[Path], root: Node) -> None:
    """Nothing else may come to lie in a buffer's folder."""
    for buffer in buffers:
        others = {folder_path(path): "the run's other files" for path in outputs}
        others |= {each.folder: f'the buffer "{each.name}"' for each in buffers if each.folder and each is not buffer}
        for path, what in others.items():
            if buffer.folder and path.is_relative_to(buffer.folder):
                problem = f"would also hold {what}. Give each buffer a folder of its own, such as replay/{buffer.name}."
                raise ConfigError(root.describe(("buffers", buffer.name, "folder"), problem))


def _read(config: object) -> tuple[Node, Path]:
    """With the folder to which its targets are relative."""
    if isinstance(config, Mapping):
        return read_value(config, "the config"), Path.cwd()
    if isinstance(config, str | os.PathLike):
        return read_file(Path(config)), Path(config).absolute().parent
    raise ConfigError(f"a config is the path of a YAML file, or a mapping, but got {quote(config)}.")


def _name(written: str, random: str) -> str:
    try:
        return check_name(written.replace(RANDOM, random))
    except InvalidInput as error:
        raise InvalidInput(str(error).replace(random, RANDOM)) from None


def _hook(settings: RunSettings, root: Node, binder: Binder) -> BoundTarget | None:
    if (metrics := settings.metrics) is not None and metrics.target is not None:
        return binder.bind(("metrics",), metrics.target, metrics.args, "line")
    if metrics is not None and metrics.args:
        raise ConfigError(root.describe(("metrics", "args"), 'are for a hook. Add "target: log.py:send" beside them.'))
    return None


def _run_folder(settings: RunSettings, name: str) -> RunFolder | None:
    if settings.checkpoint is None:
        return None
    return RunFolder(Path(os.path.expanduser(settings.checkpoint.folder), name).absolute())


def _metrics_folder(settings: RunSettings, name: str, root: Node) -> Path | None:
    if settings.metrics is None:
        return None
    if settings.metrics.tensorboard and importlib.util.find_spec("tensorboard") is None:
        problem = "TensorBoard is not installed. Run `pip install tensorboard`, or set this to false."
        raise ConfigError(root.describe(("metrics", "tensorboard"), problem))
    folder = settings.metrics.folder or (settings.checkpoint or CheckpointSettings()).folder
    return Path(os.path.expanduser(folder), name).absolute()


def _settings(root: Node) -> RunSettings:
    data = root.plain()
    if not isinstance(data, dict):
        raise ConfigError(
            f"{root.where}: expected keys such as name and buffers, but the file holds {quote(data)}. "
            "`shm-replay init DIR` writes a config to start from."
        )
    if isinstance(data.get("name"), int | float):  # "name: 007" and "name: no" are names
        data["name"] = root.nearest(["name"]).text
    return validate(RunSettings, data, root)


def _weights(settings: RunSettings, root: Node) -> tuple[str, ...]:
    for index, name in enumerate(settings.weights):
        with located(root, ("weights", index)):
            check_name(name, what="weights")
    return tuple(dict.fromkeys([*settings.buffers, *settings.weights]))
