"""What a worker's function is given."""

from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn, SupportsFloat, TypeVar

from shm_replay import Buffer, Weights
from shm_replay.errors import NotFound
from shm_replay.launch.config.problems import quote, suggest
from shm_replay.launch.link import Link

T = TypeVar("T")


class Context:
    """A worker's view of its run. The launcher makes it and calls `target(context, **args)`.

    run: the run's name.
    buffers: the run's buffers by name.
    weights: one set of weights for each buffer's name, and for each name under the config's `weights`.
    role: "sampler", "learner" or "evaluator".
    index: this worker's number among all those of its role, from 0.
    count: how many workers have this role.
    seed: this worker's own, below 2^31, which follows from the run's seed, the role and the index. It changes with each
        restart and resume. `random` and `numpy.random` are seeded with it.
    restarts: how often this worker has been restarted since the launcher started.
    resumed: whether the run goes on from an earlier one.
    """

    def __init__(
        self,
        *,
        run: str,
        buffers: Mapping[str, Buffer],
        weights: Mapping[str, Weights],
        role: str,
        index: int,
        count: int,
        seed: int,
        restarts: int,
        resumed: bool,
        _folder: Path,
        _link: Link,
    ) -> None:
        self.run = run
        self.buffers: Mapping[str, Buffer] = _Named(buffers, "buffers")
        self.weights: Mapping[str, Weights] = _Named(weights, "weights")
        self.role = role
        self.index = index
        self.count = count
        self.seed = seed
        self.restarts = restarts
        self.resumed = resumed
        self._folder = _folder
        self._link = _link

    @property
    def folder(self) -> Path:
        """For this worker's own state. It lasts through restarts and, if the run has checkpoints, a resume."""
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it may lie in /tmp
        self._folder.mkdir(exist_ok=True)
        return self._folder

    @property
    def stopping(self) -> bool:
        """Whether the run is ending, so that the function should return. Cheap enough for every step."""
        return self._link.stopping

    def stop(self, reason: str = "") -> None:
        """End the run, successfully. This call returns, and every worker gets the grace period.

        reason: for the log and the `Result`.
        """
        self._link.ask_to_stop(str(reason))

    def report(self, metrics: Mapping[str, SupportsFloat] | None = None, /, **named: SupportsFloat) -> None:
        """Report numbers, as in `report(episode_return=total)`. They are averaged over the workers. Never waits.

        metrics, named: numbers by name. A run has at most 256 names, of 100 characters.
        """
        self._link.report({**metrics, **named} if metrics else named)

    def __repr__(self) -> str:
        return f'<Context of {self.role} {self.index} in run "{self.run}">'


class _Named(dict[str, T]):
    """A dict that answers a wrong name with the right ones."""

    def __init__(self, items: Mapping[str, T], what: str) -> None:
        super().__init__(items)
        self._what = what

    def __missing__(self, name: str) -> NoReturn:
        raise NotFound(f"{quote(name)} is not among the config's {self._what}. {suggest(str(name), self, 'names')}")
