"""Makes batches JAX pytrees, so that jit, device_put and tree.map take them. Only a process with JAX imports this."""

import threading
from typing import Any, NoReturn

from jax.tree_util import register_pytree_node

from shm_replay.replay.batch import Batch, known_to_jax

_registering = threading.Lock()
_BESIDE_THE_ARRAYS = ("weights", "lengths")


class _FromJax(Batch):
    """What JAX makes of a batch. It has no ids, because JAX would cut them to 32 bits and so name other rows."""

    def __init__(self, arrays: dict[str, Any], beside: dict[str, Any]) -> None:
        self._arrays = arrays
        for name, value in beside.items():
            setattr(self, name, value)

    @property
    def size(self) -> int:
        return len(self.weights)

    def __getattr__(self, name: str) -> NoReturn:
        hint = " Take it from the batch as it was sampled." if name in ("ids", "info", "parts", "source") else ""
        raise AttributeError(f"a batch that has passed through JAX has no {name}.{hint}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _FromJax, _flatten(self)[0]

    def __repr__(self) -> str:
        return f"<Batch from JAX: {self._arrays!r}>"

    __str__ = __repr__


def _flatten(batch: Any) -> tuple[tuple[dict[str, Any], dict[str, Any]], None]:
    return (batch._arrays, {name: getattr(batch, name) for name in _BESIDE_THE_ARRAYS if hasattr(batch, name)}), None


def register(kind: type) -> None:
    with _registering:
        for each in {_FromJax, kind} - known_to_jax:
            register_pytree_node(each, _flatten, lambda _, children: _FromJax(*children))
            known_to_jax.add(each)
