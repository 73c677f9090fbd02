"""Gives a new manager the buffers and weights of a plan: empty, or from the checkpoint."""

from pathlib import Path

from shm_replay import Manager
from shm_replay.launch.config.run_plan import RunPlan
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.weights import MAX_PUBLISHERS


def create_members(plan: RunPlan, manager: Manager) -> None:
    for buffer in plan.buffers:
        buffer.create(manager)
    for name in plan.weights:
        manager.create_weights(name, publishers=_publishers(plan))


def load_members(plan: RunPlan, manager: Manager, path: Path, *, progress: bool) -> None:
    with Archive(path) as archive:
        saved_weights = set(archive.weights)
    for buffer in plan.buffers:
        buffer.load(manager, path, progress=progress)
    for name in plan.weights:
        if name in saved_weights:
            manager.load_weights(name, path, publishers=_publishers(plan))
        else:
            manager.create_weights(name, publishers=_publishers(plan))


def _publishers(plan: RunPlan) -> int:
    return min(max(sum(job.role == "learner" for job in plan.jobs), 1), MAX_PUBLISHERS)
