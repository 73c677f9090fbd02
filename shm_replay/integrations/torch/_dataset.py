"""A buffer or a source as the dataset of a DataLoader."""

import functools
import inspect
import itertools
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, cast

import numpy as np
import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from shm_replay.errors import InvalidInput, quoted
from shm_replay.integrations.torch._drawing import Beta, Drawing, Transform
from shm_replay.integrations.torch._tensors import TensorBatch
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.source import Source, example_of, reseeded
from shm_replay.replay.store import MAX_HANDLES
from shm_replay.replay.windows import Window


class ReplayDataset(IterableDataset[TensorBatch]):
    """An endless dataset of whole `TensorBatch`es, for `DataLoader(dataset, batch_size=None)`.

    buffer: a Buffer, of which each worker opens a reader. Or a function that makes a source in each worker, which gets
        the worker's seed if it has a parameter `seed` or needs one argument. Or a source, which workers must inherit by
        a fork; without `seed` its own seeds count, so give each rank others.
    batch_size, beta, transform, timeout: as for `Prefetcher`.
    window, reader_options: as for `Buffer.reader`, and only with a Buffer.
    seed: each worker, each distributed rank and each pass draws a stream of its own, which follows from this. It cannot
        reach into a source of your own class; for that, pass a function that takes the seed.
    """

    def __init__(
        self,
        buffer: Buffer | Source | Callable[..., Source],
        batch_size: int,
        window: Window | None = None,
        *,
        seed: int | None = None,
        beta: Beta = 0.4,
        transform: Transform | None = None,
        timeout: float | None = None,
        **reader_options: Any,
    ) -> None:
        self._given: Any = buffer
        self._is_ready, self._has_seed = hasattr(buffer, "sample") and not isinstance(buffer, type), seed is not None
        # Mistakes are refused here if they can be, and not in a worker.
        if isinstance(buffer, Buffer):
            self._given = functools.partial(buffer.reader, window, **reader_options)
            self._given().close()
        elif not (self._is_ready or callable(buffer)):
            raise InvalidInput(
                f"ReplayDataset takes a Buffer, a source, or a function that makes one, but got {reprlib.repr(buffer)}."
            )
        elif window is not None or reader_options:
            raise InvalidInput(
                f"ReplayDataset got {quoted(['window'] if window is not None else reader_options)}, which only a "
                "Buffer takes. Give that to the source's own readers."
            )
        elif self._is_ready:
            example_of(buffer)  # a Lockstep opens its reader now. Opened in each worker, all would draw alike.
            self._open(0)
        self._drawing = Drawing(batch_size, beta, transform)
        self._timeout = options.seconds(timeout)
        self._entropy = options.random_state(seed)
        self._rank = _rank()  # a spawned worker is in no process group
        # Each worker's passes. They are shared, because a DataLoader makes new workers for each pass.
        self._passes = torch.zeros(MAX_HANDLES, dtype=torch.int64, device="cpu")
        self._passes.share_memory_()  # type: ignore[no-untyped-call]

    def __iter__(self) -> Iterator[TensorBatch]:
        info = get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        key = (_rank() or self._rank, worker, int(self._passes[worker]))
        self._passes[worker] += 1
        seed = int(np.random.SeedSequence(self._entropy, spawn_key=key).generate_state(1, np.uint64)[0])
        return self._batches(seed, itertools.count(worker, workers))  # a DataLoader asks its workers in turn

    def _batches(self, seed: int, numbers: Iterator[int]) -> Iterator[TensorBatch]:
        source = self._open(seed)  # the readers that this opens close as they are dropped
        for number in numbers:
            yield self._drawing.tensors(self._drawing.sample(source, number, self._timeout))

    def _open(self, seed: int) -> Source:
        source, is_seeded = (self._given, False) if self._is_ready else _make(self._given, seed)
        if not hasattr(source, "sample"):
            raise InvalidInput(f"ReplayDataset's function must return a source, but returned {reprlib.repr(source)}.")
        # One that is ready parts from its parent's streams at the fork. A function may give all workers one seed.
        needs_seed = not is_seeded and (self._has_seed or not (self._is_ready or example_of(source) is None))
        return reseeded(source, seed) if needs_seed else cast(Source, source)

    def __getstate__(self) -> dict[str, Any]:
        if self._is_ready:
            raise InvalidInput(
                f"{reprlib.repr(self._given)} cannot be sent to another process, such as a spawned worker. Give "
                'ReplayDataset a function that makes it, or the DataLoader multiprocessing_context="fork".'
            )
        return vars(self)


def _make(function: Callable[..., Any], seed: int) -> tuple[Any, bool]:
    """The function's result, and whether it took the seed: by that name, or as the one argument that it needs."""
    parameters = inspect.signature(function).parameters
    if "seed" in parameters and parameters["seed"].kind != inspect.Parameter.POSITIONAL_ONLY:
        return function(seed=seed), True
    if any(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters.values()):
        return function(seed), True
    return function(), False


def _refuse_to_collate(batches: Any, **_: Any) -> NoReturn:
    raise InvalidInput(
        "a DataLoader was about to stack whole batches, which would leave their ids and weights behind. "
        "Use DataLoader(dataset, batch_size=None)."
    )


default_collate_fn_map[TensorBatch] = _refuse_to_collate


def _rank() -> int:
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if is_distributed else 0
