"""A batch for each policy that is ready."""

import reprlib
from collections.abc import Mapping
from typing import Generic, TypeVar

from shm_replay.errors import Closed, InvalidInput, Timeout
from shm_replay.recipes.agents import policy_list
from shm_replay.replay import options
from shm_replay.replay.batch import Batch
from shm_replay.replay.joining import give_back
from shm_replay.replay.source import Drawable
from shm_replay.replay.waiting import Waiter

S = TypeVar("S", bound=Drawable[Batch])


class Independent(Generic[S]):
    """Draws for each policy from its own source, of which it needs only `sample`.

    `readers` holds them by policy, for `update_priorities`. They remain the caller's to close.
    """

    def __init__(self, readers: Mapping[str, S]) -> None:
        if not (isinstance(readers, Mapping) and readers) or not all(
            isinstance(policy, str) and hasattr(reader, "sample") for policy, reader in readers.items()
        ):
            raise InvalidInput(
                f"Independent takes a mapping of policies' names to readers, but got {reprlib.repr(readers)}. "
                'Pass {"policy_0": buffer.reader()}.'
            )
        self.readers = dict(readers)

    def sample(
        self, batch_size: int, *, policy: str | None = None, beta: float = 0.4, timeout: float | None = None
    ) -> dict[str, Batch]:
        """A batch for each policy that can give one now, waiting until one can; or only for `policy`.

        batch_size, beta, timeout: as for `Reader.sample`.
        """
        if policy is not None:
            policy_list([policy], "policy", self.readers)
            return {policy: self.readers[policy].sample(batch_size, beta=beta, timeout=timeout)}
        batches: dict[str, Batch] = {}
        obstacles: dict[str, Timeout | Closed] = {}
        waiter = Waiter("Independent.sample()", options.seconds(timeout), lambda: None)
        while True:
            for name, reader in self.readers.items():
                try:
                    batches[name] = reader.sample(batch_size, beta=beta, timeout=0)
                except BaseException as error:
                    # When the run has ended, the policies that need not wait still get their batches.
                    if not isinstance(error, Timeout | Closed) or getattr(reader, "closed", False):
                        give_back(list(batches.values()))
                        raise
                    obstacles[name] = error
            if batches:
                return batches
            if all(isinstance(obstacle, Closed) for obstacle in obstacles.values()):
                raise next(iter(obstacles.values()))
            waiter.pause(lambda: f"any policy to be ready ({_reasons(obstacles)})")


def _reasons(obstacles: Mapping[str, Exception]) -> str:
    return "; ".join(
        f'"{policy}" needs {str(error).split(" for ", 1)[-1].rstrip(".")}' for policy, error in obstacles.items()
    )
