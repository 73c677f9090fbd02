"""What the prefetcher and the dataset have in common: how each batch is drawn."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from shm_replay.errors import InvalidInput
from shm_replay.integrations.torch._tensors import to_tensors
from shm_replay.replay import options
from shm_replay.replay.out import Blank
from shm_replay.replay.source import Drawable, blanks_of

Beta = float | Callable[[int], float]
Transform = Callable[[Any], Mapping[str, Any]]


class Drawing:
    def __init__(self, batch_size: int, beta: Beta, transform: Transform | None) -> None:
        if not (transform is None or callable(transform)):
            raise InvalidInput(f"transform must be a function of a batch, or None, but got {transform!r}.")
        self._batch_size = options.whole(batch_size, "batch_size", 1)
        self._beta = beta if callable(beta) else options.real(beta, "beta", 0)
        self._transform = transform

    def blanks(self, source: Drawable[Mapping[str, Any]]) -> list[Blank] | None:
        """The arrays that `out` needs, if the source can fill them. A user's subclass of ours may not."""
        blanks = blanks_of(source, self._batch_size)
        return blanks if blanks and "out" in inspect.signature(source.sample).parameters else None

    def sample(
        self, source: Drawable[Mapping[str, Any]], number: int, timeout: float | None, **out: Any
    ) -> Mapping[str, Any]:
        beta = self._beta(number) if callable(self._beta) else self._beta
        return source.sample(self._batch_size, beta=beta, timeout=timeout, **out)

    def tensors(self, batch: Mapping[str, Any]) -> Any:
        if self._transform is None:
            return to_tensors(batch)
        result = self._transform(batch)
        if not isinstance(result, Mapping):
            raise InvalidInput(f"transform must return a batch or a dict, but returned {type(result).__name__}.")
        if hasattr(result, "ids") or not hasattr(batch, "ids"):
            return to_tensors(result)
        tensors = to_tensors(batch)  # for its ids and weights
        tensors.clear()
        tensors.update(to_tensors(result))
        return tensors
