"""From a config file to a plan: all that can be checked without starting or allocating anything."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shm_replay.launch.config.buffer_plan import BufferPlan, plan_buffer
from shm_replay.launch.config.cluster_plan import ClusterPlan, plan_cluster
from shm_replay.launch.config.document import Node, read_file
from shm_replay.launch.config.folders import RunFolder
from shm_replay.launch.config.jobs import ROLES, Job, Placement
from shm_replay.launch.config.overrides import apply_override
from shm_replay.launch.config.problems import ConfigError, quote
from shm_replay.launch.config.settings import (
    MAX_WORKERS,
    CheckpointSettings,
    GroupSettings,
    RunSettings,
    SamplerSettings,
)
from shm_replay.launch.config.targets import TargetFunction, argument_problem, importing_from
from shm_replay.launch.config.validation import located, validate
from shm_replay.shm.memory import check_room
from shm_replay.shm.names import check_name


@dataclass(frozen=True)
class RunPlan:
    settings: RunSettings
    buffers: list[BufferPlan]
    weights: tuple[str, ...]
    jobs: list[Job]
    folder: RunFolder | None  # only a run with checkpoints has one
    metrics_folder: Path | None
    cluster: ClusterPlan | None  # only a run with samplers on Ray has one
    root: Node  # to give later refusals their place in the config

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)

    def check_room(self) -> None:
        check_room(self.nbytes, f'run "{self.settings.name}"')

    def resolved(self) -> dict[str, Any]:
        """The config with its defaults written out; it reads back as the same plan."""
        return self.settings.model_dump() | {"buffers": {each.name: each.resolved for each in self.buffers}}


def load_plan(config: Path, overrides: Sequence[str] = ()) -> RunPlan:
    """Read and check a config. This imports its targets, so it runs their top-level code."""
    root = read_file(config)
    for override in overrides:
        root = apply_override(root, override)
    settings = _settings(root)
    with located(root, ("name",)):
        check_name(settings.name)
    weights = _weights(settings, root)
    folder = config.absolute().parent
    with importing_from(folder):
        # Targets come first, because importing one may register the environment that a buffer names.
        jobs = _jobs(settings, root, folder, weights)
        buffers = [plan_buffer(name, buffer, root, settings.seed, folder) for name, buffer in settings.buffers.items()]
    run_folder, metrics_folder = _run_folder(settings), _metrics_folder(settings, root)
    outputs = [path.parent for path in (run_folder and run_folder.path, metrics_folder) if path]
    cluster = plan_cluster(settings, root, jobs, outputs)
    return RunPlan(settings, buffers, weights, jobs, run_folder, metrics_folder, cluster, root)


def _run_folder(settings: RunSettings) -> RunFolder | None:
    if settings.checkpoint is None:
        return None
    return RunFolder(Path(os.path.expanduser(settings.checkpoint.folder), settings.name).absolute())


def _metrics_folder(settings: RunSettings, root: Node) -> Path | None:
    if settings.metrics is None:
        return None
    if settings.metrics.tensorboard and importlib.util.find_spec("tensorboard") is None:
        problem = "TensorBoard is not installed. Run `pip install tensorboard`, or set this to false."
        raise ConfigError(root.describe(("metrics", "tensorboard"), problem))
    folder = settings.metrics.folder or (settings.checkpoint or CheckpointSettings()).folder
    return Path(os.path.expanduser(folder), settings.name).absolute()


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


def _jobs(settings: RunSettings, root: Node, folder: Path, weights: tuple[str, ...]) -> list[Job]:
    total = sum(group.count for group in settings.samplers + settings.learners)
    if total == 0:
        problem = 'there is nothing to run. Add a worker, as in "samplers: [{target: agent.py:collect}]".'
        raise ConfigError(root.describe(("samplers",), problem))
    if total > MAX_WORKERS:
        problem = f"{total} workers in all, but the limit is {MAX_WORKERS}. Lower the counts."
        raise ConfigError(root.describe(("samplers",), problem))
    jobs = []
    by_role: list[Sequence[GroupSettings]] = [settings.samplers, settings.learners]
    for role, groups in zip(ROLES, by_role, strict=True):
        members = []
        for number, group in enumerate(groups):
            path = (f"{role}s", number)
            with located(root, (*path, "target")):
                target = TargetFunction.parse(group.target, folder)
                function = target.check()
            if fault := argument_problem(function, group.args):
                key, problem = fault
                raise ConfigError(root.describe((*path, "target") if key is None else (*path, "args", key), problem))
            members += [(target, group)] * group.count
        jobs += [
            Job(
                run=settings.name,
                buffers=tuple(settings.buffers),
                weights=weights,
                role=role,
                index=index,
                count=len(members),
                run_seed=settings.seed,
                target=target,
                args=group.args,
                threads=group.threads,
                most_restarts=group.restart.count,
                backoff=group.restart.backoff,
                placement=_placement(group),
            )
            for index, (target, group) in enumerate(members)
        ]
    return jobs


def _placement(group: GroupSettings) -> Placement | None:
    if not isinstance(group, SamplerSettings) or group.ray is None:
        return None
    return Placement({"CPU": 1.0} | group.ray.resources, **group.ray.model_dump(exclude={"address", "resources"}))
