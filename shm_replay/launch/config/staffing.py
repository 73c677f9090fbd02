"""From a config's groups to a job for each worker."""

from shm_replay.launch.config.arguments import Binder
from shm_replay.launch.config.document import KeyPath, Node
from shm_replay.launch.config.jobs import ROLES, Job, Placement
from shm_replay.launch.config.problems import ConfigError, quote
from shm_replay.launch.config.sending import pack
from shm_replay.launch.config.settings import MAX_WORKERS, GroupSettings, RunSettings, SamplerSettings
from shm_replay.launch.config.validation import located
from shm_replay.launch.script import Script

RANDOM, INDEX = "{random}", "{index}"


def plan_jobs(
    settings: RunSettings,
    root: Node,
    binder: Binder,
    *,
    run: str,
    weights: tuple[str, ...],
    random: str,
    script: Script | None,
) -> list[Job]:
    _check_counts(settings, root)
    jobs = []
    for role in ROLES:
        members = []
        for number, group in enumerate(getattr(settings, f"{role}s")):
            path = (f"{role}s", number)
            bound = binder.bind(path, group.target, group.args, "context")
            with located(root, (*path, "target")):
                own_script = None if _placement(group) else script  # which is not on Ray's nodes
                packed = pack(bound.function if bound.target.is_given else None, bound.args, own_script)
            members += [(group, bound.target, packed, _variables(group, root, path))] * group.count
        jobs += [
            Job(
                run=run,
                buffers=tuple(settings.buffers),
                weights=weights,
                role=role,
                index=index,
                count=len(members),
                run_seed=settings.seed,
                target=target,
                packed=packed,
                environment={
                    name: value and value.replace(INDEX, str(index)).replace(RANDOM, random)
                    for name, value in variables.items()
                },
                script=None if _placement(group) else script,
                threads=group.threads,
                most_restarts=group.restart.count,
                backoff=group.restart.backoff,
                placement=_placement(group),
            )
            for index, (group, target, packed, variables) in enumerate(members)
        ]
    return jobs


def _check_counts(settings: RunSettings, root: Node) -> None:
    total = sum(group.count for group in [*settings.samplers, *settings.learners])
    if total == 0:
        cause = "evaluators never keep a run going" if settings.evaluators else "there is nothing to run"
        problem = f'{cause}. Add a worker, as in "samplers: [{{target: agent.py:collect}}]".'
        raise ConfigError(root.describe(("samplers",), problem))
    total += sum(group.count for group in settings.evaluators)
    if total > MAX_WORKERS:
        problem = f"{total} workers in all, but the limit is {MAX_WORKERS}. Lower the counts."
        raise ConfigError(root.describe(("samplers",), problem))


def _variables(group: GroupSettings, root: Node, path: KeyPath) -> dict[str, str | None]:
    """As they were typed: 007 and off are not a number and a flag here."""
    variables: dict[str, str | None] = {}
    for name, value in group.environment.items():
        place = (*path, "environment", name)
        text = root.nearest(place).text
        if not name or "=" in name or "\0" in name + text:
            raise ConfigError(root.describe(place, 'a variable needs a name without "=", and cannot hold a NUL.'))
        if not isinstance(value, str | int | float | None):
            problem = f'expected text or a number, but got {quote(value)}. Put braces in quotes, as in "{INDEX}".'
            raise ConfigError(root.describe(place, problem))
        variables[name] = None if value is None else text
    return variables


def _placement(group: GroupSettings) -> Placement | None:
    if not isinstance(group, SamplerSettings) or group.ray is None:
        return None
    return Placement({"CPU": 1.0} | group.ray.resources, **group.ray.model_dump(exclude={"address", "resources"}))
