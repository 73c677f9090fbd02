"""What the prefetcher and the dataset have in common: how each batch is drawn."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from shm_replay.errors import InvalidInput
from shm_replay.integrations.torch._tensors import to_tensors
from shm_replay.replay import options

Beta = float | Callable[[int], float]
Transform = Callable[[Any], Mapping[str, Any]]


class Source(Protocol):
    def sample(self, batch_size: int, *, beta: float, timeout: float | None) -> Mapping[str, Any]: ...


class Drawing:
    def __init__(self, batch_size: int, beta: Beta, transform: Transform | None) -> None:
        if not (transform is None or callable(transform)):
            raise InvalidInput(f"transform must be a function of a batch, or None, but got {transform!r}.")
        self._batch_size = options.whole(batch_size, "batch_size", 1)
        self._beta = beta if callable(beta) else options.real(beta, "beta", 0)
        self._transform = transform

    def sample(self, source: Source, number: int, timeout: float | None) -> Mapping[str, Any]:
        beta = self._beta(number) if callable(self._beta) else self._beta
        return source.sample(self._batch_size, beta=beta, timeout=timeout)

    def tensors(self, batch: Mapping[str, Any]) -> Any:
        if self._transform is not None:
            batch = self._transform(batch)
            if not isinstance(batch, Mapping):
                raise InvalidInput(f"transform must return a batch, but returned {type(batch).__name__}.")
        return to_tensors(batch)
