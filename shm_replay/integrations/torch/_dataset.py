"""A buffer as the dataset of a DataLoader."""

import itertools
import reprlib
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from shm_replay.errors import InvalidInput
from shm_replay.integrations.torch._drawing import Beta, Drawing, Transform
from shm_replay.integrations.torch._tensors import TensorBatch
from shm_replay.replay import options
from shm_replay.replay.buffer import Buffer
from shm_replay.replay.windows import Window

_MOST_WORKERS = 1024  # a buffer has no more readers


class ReplayDataset(IterableDataset[TensorBatch]):
    """An endless dataset of whole `TensorBatch`es, for `DataLoader(dataset, batch_size=None)`.

    Each worker, each distributed rank and each pass draws a stream of its own, which follows from `seed`.
    `beta`, `transform` and `timeout` are as for `Prefetcher`. Other keywords go to `Buffer.reader`.
    """

    def __init__(
        self,
        buffer: Buffer,
        batch_size: int,
        window: Window | None = None,
        *,
        seed: int | None = None,
        beta: Beta = 0.4,
        transform: Transform | None = None,
        timeout: float | None = None,
        **reader_options: Any,
    ) -> None:
        if not isinstance(buffer, Buffer):
            raise InvalidInput(
                f"ReplayDataset takes a Buffer, from Manager.create or sr.attach, but got {reprlib.repr(buffer)}."
            )
        buffer.reader(window, **reader_options).close()  # so that a mistake is refused here, and not in a worker
        self._buffer, self._window, self._reader_options = buffer, window, reader_options
        self._drawing = Drawing(batch_size, beta, transform)
        self._timeout = options.seconds(timeout)
        self._entropy = options.random_state(seed)
        self._rank = _rank()  # a spawned worker is in no process group
        # Each worker's passes. They are shared, because a DataLoader makes new workers for each pass.
        self._passes = torch.zeros(_MOST_WORKERS, dtype=torch.int64, device="cpu")
        self._passes.share_memory_()  # type: ignore[no-untyped-call]

    def __iter__(self) -> Iterator[TensorBatch]:
        info = get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        key = (_rank() or self._rank, worker, int(self._passes[worker]))
        self._passes[worker] += 1
        seed = int(np.random.SeedSequence(self._entropy, spawn_key=key).generate_state(1, np.uint64)[0])
        return self._batches(seed, itertools.count(worker, workers))  # a DataLoader asks its workers in turn

    def _batches(self, seed: int, numbers: Iterator[int]) -> Iterator[TensorBatch]:
        with self._buffer.reader(self._window, seed=seed, **self._reader_options) as reader:
            for number in numbers:
                yield self._drawing.tensors(self._drawing.sample(reader, number, self._timeout))


def _refuse_to_collate(batches: Any, **_: Any) -> NoReturn:
    raise InvalidInput(
        "a DataLoader was about to stack whole batches, which would leave their ids and weights behind. "
        "Use DataLoader(dataset, batch_size=None)."
    )


default_collate_fn_map[TensorBatch] = _refuse_to_collate


def _rank() -> int:
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if is_distributed else 0
