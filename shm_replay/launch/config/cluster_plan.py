"""Which cluster a config's samplers go to, and what is sent along. Nothing here imports Ray."""

import importlib.machinery
import importlib.util
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from shm_replay.launch.config.document import Node
from shm_replay.launch.config.jobs import Job
from shm_replay.launch.config.problems import ConfigError, quote
from shm_replay.launch.config.settings import RaySettings, RunSettings
from shm_replay.launch.config.targets import TargetFunction

_RESOURCES = {"cpu": "CPU", "gpu": "GPU", "memory": "memory"}


@dataclass(frozen=True)
class ClusterPlan:
    address: str | None
    timeout: float
    code: Path | None  # the folder that Ray copies to the nodes
    left_out: tuple[str, ...]  # of that folder, as in a .gitignore

    def on_a_node(self, target: TargetFunction) -> TargetFunction:
        """The target, relative to a node's copy of the code."""
        home = _home_of(target)
        if home is None or self.code is None:
            return replace(target, folder=Path())
        source = str(target.file.resolve().relative_to(home)) if target.file else target.source
        return replace(target, source=source, folder=home.relative_to(self.code))


def plan_cluster(settings: RunSettings, root: Node, jobs: list[Job], outputs: Iterable[Path]) -> ClusterPlan | None:
    """`outputs` are the folders that the run writes to."""
    for number in range(len(settings.samplers)):
        written = root.nearest(("samplers", number, "ray"))
        if written.value is None and not written.text:  # it would quietly run here
            remedy = 'has no value. Write "ray: {}" for the defaults, or remove the key to run on this machine.'
            raise ConfigError(root.describe(("samplers", number, "ray"), remedy))
    groups = {number: group.ray for number, group in enumerate(settings.samplers) if group.ray and group.count}
    if not groups:
        return None
    for number, group in groups.items():
        if problem := _address_problem(group, groups[min(groups)]):
            raise ConfigError(root.describe(("samplers", number, "ray", "address"), problem))
        for name in group.resources:
            if (meant := _RESOURCES.get(name.lower().removeprefix("num_").removesuffix("s"), name)) != name:
                problem = f'Ray would take this for a resource of your own. Did you mean "{meant}"?'
                raise ConfigError(root.describe(("samplers", number, "ray", "resources", name), problem))
    if importlib.util.find_spec("ray") is None:
        problem = "Ray is not installed. Run `pip install ray` on every machine, or remove this key."
        raise ConfigError(root.describe(("samplers", min(groups), "ray"), problem))
    homes = {home for job in jobs if job.placement and (home := _home_of(job.target))}
    code = Path(os.path.commonpath(homes)) if homes else None
    # Each node has its own build of this package, which a copy of its sources would hide.
    left_out = [path.resolve() for path in (Path(__file__).parents[2], *outputs)]
    left_out += _others(code, homes) if code else []
    inside = [str(path.relative_to(code)) for path in left_out if code and code in path.parents]
    patterns = tuple("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", path) for path in inside)
    timeout = max(group.timeout for group in groups.values())
    return ClusterPlan(groups[min(groups)].address, timeout, code, patterns)


def _others(folder: Path, homes: set[Path]) -> Iterator[Path]:
    """What lies in this folder but in none of the homes. Two homes can have as much as / in common."""
    if folder not in homes:
        for path in folder.iterdir():
            if any(home.is_relative_to(path) for home in homes):
                yield from _others(path, homes)
            else:
                yield path


def _address_problem(group: RaySettings, first: RaySettings) -> str | None:
    address = group.address
    if address != first.address:
        return f"all groups use one cluster, but an earlier one has {quote(first.address)}. Give them the same address."
    if address in (None, "auto", "local") or re.fullmatch(r"[^\s/]+:\d{1,5}", address or ""):
        return None
    remedy = "Ray's port is 6379 by default."
    if (address or "").startswith("ray://"):
        remedy = "This machine must be a node of the cluster, so a Ray Client address will not do."
    return f'expected "HOST:PORT" of the head node, "auto" or "local", but got {quote(address)}. {remedy}'


def _home_of(target: TargetFunction) -> Path | None:
    """The folder that holds a target and its neighbours, unless it is installed."""
    if target.file:
        file, folder = target.file.resolve(), target.folder.resolve()
        return folder if folder in file.parents else file.parent  # a target can import from the config's folder too
    top = target.source.partition(".")[0]
    if top == "__main__":
        return target.folder.resolve()
    is_beside = top != "shm_replay" and importlib.machinery.PathFinder.find_spec(top, [str(target.folder)])
    return target.folder.resolve() if is_beside else None
