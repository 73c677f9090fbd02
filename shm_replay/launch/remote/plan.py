"""Which cluster a config's samplers go to, and what is sent along. Nothing here imports Ray."""

import importlib.machinery
import importlib.util
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from shm_replay.launch.document import Node
from shm_replay.launch.problems import ConfigError, quote
from shm_replay.launch.settings import RaySettings, RunSettings
from shm_replay.launch.targets import Target
from shm_replay.launch.worker import Job


@dataclass(frozen=True)
class ClusterPlan:
    address: str | None
    timeout: float
    code: Path | None  # the folder that Ray copies to the nodes
    left_out: tuple[str, ...]  # of that folder, as in a .gitignore

    def on_a_node(self, target: Target) -> Target:
        """The target, relative to a node's copy of the code."""
        home = _home_of(target)
        folder = Path() if home is None or self.code is None else home.relative_to(self.code)
        return replace(target, source=target.file.resolve().name if target.file else target.source, folder=folder)


def plan_cluster(settings: RunSettings, root: Node, jobs: list[Job], outputs: Iterable[Path]) -> ClusterPlan | None:
    """`outputs` are the folders that the run writes to."""
    groups = {number: group.ray for number, group in enumerate(settings.samplers) if group.ray and group.count}
    if not groups:
        return None
    for number, group in groups.items():
        if problem := _address_problem(group, groups[min(groups)]):
            raise ConfigError(root.describe(("samplers", number, "ray", "address"), problem))
    if importlib.util.find_spec("ray") is None:
        problem = "Ray is not installed. Run `pip install ray` on every machine, or remove this key."
        raise ConfigError(root.describe(("samplers", min(groups), "ray"), problem))
    homes = [home for job in jobs if job.placement and (home := _home_of(job.target))]
    code = Path(os.path.commonpath(homes)) if homes else None
    # Each node has its own build of this package, which a copy of its sources would hide.
    left_out = [Path(__file__).parents[2], *outputs]
    inside = [path.resolve().relative_to(code) for path in left_out if code in path.resolve().parents]  # type: ignore[arg-type]
    timeout = max(group.timeout for group in groups.values())
    return ClusterPlan(groups[min(groups)].address, timeout, code, tuple(f"/{path}/" for path in inside))


def _address_problem(group: RaySettings, first: RaySettings) -> str | None:
    address = group.address
    if address != first.address:
        return f"all groups use one cluster, but an earlier one has {quote(first.address)}. Give them the same address."
    if address in (None, "auto", "local") or re.fullmatch(r"[^\s/]+:\d{1,5}", address or ""):
        return None
    return (
        f'expected "HOST:PORT" of the head node, "auto" or "local", but got {quote(address)}. '
        "This machine must be a node of the cluster, so a Ray Client address will not do."
    )


def _home_of(target: Target) -> Path | None:
    """The folder that holds a target and its neighbours, unless it is installed."""
    if target.file:
        return target.file.resolve().parent
    top = target.source.partition(".")[0]
    is_beside = top != "shm_replay" and importlib.machinery.PathFinder.find_spec(top, [str(target.folder)])
    return target.folder.resolve() if is_beside else None
