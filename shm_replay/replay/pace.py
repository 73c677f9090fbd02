"""The setting that ties the samplers' speed to the learners'. pace.h in the core enforces it."""

from dataclasses import dataclass

from shm_replay.errors import InvalidInput
from shm_replay.replay import options


@dataclass(frozen=True)
class RateLimit:
    """Keeps rows sampled within `tolerance` of `samples_per_insert` times the steps added beyond min_size.

    Whichever side is ahead waits. No batch, and no add or extend times `samples_per_insert`, may exceed the
    tolerance, since both sides could then be waiting for each other.

    samples_per_insert: rows to be sampled for each step that is added.
    tolerance: how many sampled rows either side may be ahead.
    """

    samples_per_insert: float
    tolerance: float

    def __post_init__(self) -> None:
        ratio = options.real(self.samples_per_insert, "samples_per_insert", 1e-6, 1e6)
        tolerance = options.real(self.tolerance, "tolerance", 0, 1e12)
        if tolerance < max(ratio, 1):
            raise InvalidInput(
                f"a tolerance of {tolerance:g} could deadlock: one add is worth {ratio:g} samples, and a batch at "
                "least 1. Make it at least the batch size, and the rows of an add times samples_per_insert."
            )
        options.settle(self, samples_per_insert=ratio, tolerance=tolerance)

    @property
    def _most_steps(self) -> int:
        """In one add or extend."""
        return int(self.tolerance / self.samples_per_insert)
