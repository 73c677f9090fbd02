"""How a run went."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """What `run` returns.

    name: the run's, with `{random}` filled in.
    reason: why it ended, in the launcher's words, such as "reached the limit of 60 s".
    steps: those added to all buffers, before a resume too.
    metrics: each reported metric's latest mean, as in the last line of metrics.jsonl that has it.
    """

    name: str
    reason: str
    steps: int
    metrics: dict[str, float]
