"""Returns that learners compute and store beside the steps."""

import numpy as np
from numpy.typing import NDArray

from shm_replay.closing import Closing
from shm_replay.errors import InvalidInput
from shm_replay.recipes.steps import ValueFunction, float_annotation, values_of
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.internal import pipeline_of
from shm_replay.replay.read.listing import read_in_pieces
from shm_replay.replay.schema.values import Array
from shm_replay.replay.windows import Transitions

_HEADERS_AT_ONCE = 1 << 16


def scan_backward(terms: Array, factors: Array) -> Array:
    """Solves x[t] = terms[t] + factors[t] * x[t + 1], with x = 0 past the end, in log(length) array passes."""
    sums = terms.astype(np.float64)
    factors = factors.astype(np.float64).reshape(factors.shape + (1,) * (terms.ndim - factors.ndim))
    reach = 1
    while reach < len(sums) and factors[:-reach].any():
        head = factors[:-reach]
        # Where the factor is 0 an episode has ended, and not even a NaN of the next one may come through.
        sums[:-reach] += head * np.where(head != 0, sums[reach:], 0)
        head *= factors[reach:].copy()
        reach *= 2
    return sums


def _reaches_its_end(episodes: Array, steps: Array, ends: Array) -> NDArray[np.bool_]:
    """For steps sorted by episode and index: whether every step from this one to the episode's end is there."""
    last = np.searchsorted(episodes, episodes, side="right") - 1
    return np.asarray(ends[last] & (steps[last] - steps == last - np.arange(len(steps))))


class LambdaReturns(Closing):
    """Keeps L[t] = r[t] + gamma * ((1 - lam) * V(s[t+1]) + lam * L[t+1]) in an annotation, for finished episodes.

    At a terminal step L = r; at a truncated or cut one L = r + gamma * V(the final observation).

    buffer: an episodic one that has the annotation.
    next_value: given a batch of steps, returns V of each one's `next_obs`.
    lam: lambda, from 0 to 1.
    window: what that batch holds (frame stacks, say), and gamma and the reward field. Its n_step must be 1.
    annotation: its name.
    batch_size: how many steps `next_value` is given at a time.
    """

    def __init__(
        self,
        buffer: Buffer,
        next_value: ValueFunction,
        *,
        lam: float = 0.95,
        window: Transitions | None = None,
        annotation: str = "lambda_return",
        batch_size: int = 1024,
    ) -> None:
        window = Transitions() if window is None else window
        if not isinstance(window, Transitions) or window.n_step != 1 or window.hindsight or len(window.reward) != 1:
            raise InvalidInput(f"LambdaReturns reads single steps: pass sr.Transitions(gamma=...), not {window!r}.")
        self._field = float_annotation(buffer, annotation, "LambdaReturns")
        self._lam = options.real(lam, "lam", 0, 1)
        self._batch_size = options.whole(batch_size, "batch_size", 1)
        self._next_value, self._annotation = next_value, annotation
        self._gamma, self._reward = window.gamma, window.reward[0]
        self._steps = buffer.reader(window, uniform=True)
        self._headers = buffer.reader(uniform=True, fields=["terminated", "truncated", f"has_{annotation}"])
        rewards = buffer.reader(uniform=True, fields=self._reward).read([])[self._reward]
        if getattr(rewards, "shape", None) != (0, *self._field.shape):
            raise InvalidInput(
                f'the annotation "{annotation}" of {buffer.address} has shape {self._field.shape}, '
                f'which must be that of "{self._reward}".'
            )

    def update(self) -> int:
        """Annotate the finished episodes that lack returns. Returns the number of steps annotated."""
        return self._annotate(self._steps_to_do(everything=False))

    def recompute(self) -> int:
        """Annotate all finished episodes afresh, as after a target update. Returns the number of steps."""
        return self._annotate(self._steps_to_do(everything=True))

    def _steps_to_do(self, *, everything: bool) -> NDArray[np.int64]:
        parts = [
            (b.ids, b.info["episode"], b.info["step"], b["terminated"] | b["truncated"], b[f"has_{self._annotation}"])
            for b in read_in_pieces(pipeline_of(self._headers), self._headers.ids(), _HEADERS_AT_ONCE)
        ]
        if not parts:
            return np.empty(0, np.int64)
        ids, episodes, steps, ends, done = map(np.concatenate, zip(*parts, strict=True))
        # An episode is written in order, so if a learner was killed at it, its last step still lacks a return.
        chosen = np.flatnonzero(np.isin(episodes, episodes[ends if everything else ends & ~done]))
        chosen = chosen[np.lexsort((steps[chosen], episodes[chosen]))]
        return np.asarray(ids[chosen][_reaches_its_end(episodes[chosen], steps[chosen], ends[chosen])])

    def _annotate(self, ids: NDArray[np.int64]) -> int:
        parts = [
            (
                batch.ids,
                batch.info["episode"],
                batch.info["step"],
                batch["terminated"].copy(),
                batch["terminated"] | batch["truncated"],
                batch[self._reward].astype(np.float64),
                values_of(self._next_value, batch, self._field, "the next value for LambdaReturns"),
            )
            for batch in read_in_pieces(pipeline_of(self._steps), ids, self._batch_size)
        ]
        if not parts:
            return 0
        ids, episodes, steps, terminated, ends, rewards, values = map(np.concatenate, zip(*parts, strict=True))
        share = np.where(terminated, 0, np.where(ends, 1, 1 - self._lam))
        terms = rewards + self._gamma * (values.T * share).T
        returns = scan_backward(terms, np.where(ends, 0, self._gamma * self._lam))
        whole = _reaches_its_end(episodes, steps, ends)  # some may have been evicted since they were listed
        return self._steps.annotate(ids[whole], timeout=None, **{self._annotation: returns[whole]})

    def close(self) -> None:
        """Close its readers."""
        self._steps.close()
        self._headers.close()
