"""Gives a new manager the buffers and weights of a plan: empty, or from the checkpoint and their folders."""

from shm_replay import Manager
from shm_replay.launch.config.run_plan import RunPlan
from shm_replay.replay.checkpoint.archive import Archive
from shm_replay.replay.weights import MAX_PUBLISHERS


def create_members(plan: RunPlan, manager: Manager) -> None:
    for buffer in plan.buffers:
        buffer.create(manager)
    for name in plan.weights:
        manager.create_weights(name, publishers=_publishers(plan))


def resume_members(plan: RunPlan, manager: Manager, *, progress: bool) -> bool:
    """Returns whether there was a checkpoint. Without one, only folders have anything to go on from."""
    path = plan.folder.checkpoint if plan.folder and plan.folder.checkpoint.exists() else None
    saved_buffers, saved_weights = set(), set()
    if path:
        with Archive(path) as archive:
            saved_buffers, saved_weights = set(archive.buffers), set(archive.weights)
    for buffer in plan.buffers:
        if buffer.was_kept():
            buffer.open(manager, progress=progress)
        elif path and buffer.name in saved_buffers:
            buffer.load(manager, path, progress=progress)
        else:
            buffer.create(manager)
    for name in plan.weights:
        if path and name in saved_weights:
            manager.load_weights(name, path, publishers=_publishers(plan))
        else:
            manager.create_weights(name, publishers=_publishers(plan))
    return path is not None


def _publishers(plan: RunPlan) -> int:
    return min(max(sum(job.role == "learner" for job in plan.jobs), 1), MAX_PUBLISHERS)
