"""Batches in given shares: of fresh and replayed rows, or of several buffers."""

import itertools
import math
import random
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shm_replay.errors import InvalidInput
from shm_replay.recipes.combined import Combined, by_rows, check_alike
from shm_replay.replay import options
from shm_replay.replay.batch import Batch
from shm_replay.replay.joining import concatenate, select
from shm_replay.replay.priorities import conform_priority, no_priorities
from shm_replay.replay.read.reader import Reader
from shm_replay.replay.schema.values import as_array


def _as_reader(reader: object, user: str) -> Reader:
    if not isinstance(reader, Reader):
        raise InvalidInput(f"{user} draws through readers, but got {reprlib.repr(reader)}. Pass buffer.reader(...).")
    return reader


class MixIn:
    """Batches of fresh rows, which no learner has taken, followed by replayed ones. `reader` may have any window.

    replay_ratio: the replayed share. 0 only takes, and 1 only samples.
    seed: of the rounding. The reader's own seed chooses the replayed rows.
    """

    def __init__(self, reader: Reader, *, replay_ratio: float = 0.66, seed: int | None = None) -> None:
        self._reader = _as_reader(reader, "MixIn")
        self._ratio = options.real(replay_ratio, "replay_ratio", 0, 1)
        if self._ratio < 1 and reader._cannot_take:
            raise InvalidInput(f"MixIn takes its fresh rows, but {reader._cannot_take}")
        self._random = random.Random(options.random_state(seed)).random
        self._nothing = reader.read([])
        self._held: list[Batch] = []  # taken by a call that then failed. Unmarked, they could be evicted unseen.

    def sample(self, batch_size: int, *, beta: float = 0.4, timeout: float | None = None) -> Combined:
        """Up to `batch_size` rows, with `parts` (fresh, replayed). If fresh rows are short, so is the batch.

        It waits for a fresh row, and for the buffer's min_size. If that fails, the next call has the rows it took.
        """
        reader, ratio = self._reader, self._ratio
        if type(batch_size) is not int or not 0 < batch_size <= reader._most_rows:
            batch_size = options.whole(batch_size, reader._batch_size_name(), 1, reader._most_rows)
        if type(beta) is not float or not 0 <= beta < math.inf:
            beta = options.real(beta, "beta", 0)
        waiter = None if timeout is None else reader._new_waiter(options.seconds(timeout))

        wanted = min(int(batch_size * (1 - ratio) + self._random()), batch_size)
        fresh, spare = self._take(wanted, timeout) if ratio < 1 else (self._nothing, None)
        count = len(fresh.ids)
        replayed = batch_size - count
        if count < wanted:
            replayed = min(int(count * ratio / (1 - ratio) + self._random()), replayed)
        old = self._nothing
        if replayed:
            old = reader.sample(replayed, beta=beta, timeout=waiter.remaining() if waiter else None)
        batch = by_rows((fresh, old))
        self._held = [spare] if spare is not None else []
        return batch

    def _take(self, wanted: int, timeout: float | None) -> tuple[Batch, Batch | None]:
        """Up to `wanted` fresh rows, and any others in hand. All stay in `_held` until the batch is made."""
        reader, held = self._reader, self._held
        missing = min(wanted - sum(batch.size for batch in held) if held else wanted, reader._spec.capacity)
        if missing > 0:
            held.append(reader.take(missing, at_least=0 if held else 1, timeout=timeout))
        elif not held:
            # Rounding left no place for a fresh row. Still wait for one, or an idle buffer would be replayed freely.
            _, pipeline = reader._parts or reader._closed()
            reader._find(pipeline.core, 1, 1, 0, options.seconds(timeout))
            return self._nothing, None
        fresh = concatenate(held)
        self._held = [fresh]
        if missing >= 0:
            return fresh, None
        first = np.arange(fresh.size) < wanted
        return select(fresh, first), select(fresh, ~first)

    def update_priorities(self, ids: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """As the reader's: fresh and replayed rows alike have their ids."""
        return self._reader.update_priorities(ids, priorities, timeout=timeout)

    @property
    def closed(self) -> bool:
        """Whether its reader is. That remains the caller's to close."""
        return self._reader.closed


class Mixture:
    """Batches from several buffers, through one reader for each. Their fields and windows must be alike.

    shares: each reader's part of a batch, relative to their sum; equal by default.
    seed: of the rounding, which keeps each share's mean and the batch's size.
    """

    def __init__(
        self, readers: Iterable[Reader], *, shares: Iterable[float] | None = None, seed: int | None = None
    ) -> None:
        given = readers if isinstance(readers, Iterable) else [readers]
        self._readers = [_as_reader(reader, "Mixture") for reader in given]
        if not self._readers:
            raise InvalidInput("Mixture got no readers. Pass a list with one for each buffer.")
        if shares is None:
            shares = [1.0] * len(self._readers)
        sizes = [options.real(share, "a share", 0, 1e300) for share in shares] if isinstance(shares, Iterable) else []
        if len(sizes) != len(self._readers) or not sum(sizes):
            raise InvalidInput(
                f"shares must be a list of {len(self._readers)} numbers, one for each reader and not all 0, "
                f"but got {reprlib.repr(shares)}."
            )
        sums = list(itertools.accumulate(sizes))
        self._bounds = [total / sums[-1] for total in sums]
        self._origin = tuple(reader._address for reader in self._readers)
        self._random = random.Random(options.random_state(seed)).random
        self._nothing = [reader.read([]) for reader in self._readers]
        check_alike(self._nothing, "Mixture")
        concatenate(self._nothing)  # refuses unequal types and shapes now, not at some later batch

    def sample(self, batch_size: int, *, beta: float = 0.4, timeout: float | None = None) -> Combined:
        """`batch_size` rows, with one of `parts` for each reader. Weights are each buffer's own."""
        batch_size = options.whole(batch_size, "batch_size", 1)
        waiter = self._readers[0]._new_waiter(options.seconds(timeout))
        offset = self._random()  # one for all bounds, so that the counts add up
        ends = [min(int(batch_size * bound + offset), batch_size) for bound in self._bounds]
        parts = [
            reader.sample(end - start, beta=beta, timeout=waiter.remaining()) if end > start else nothing
            for reader, nothing, start, end in zip(self._readers, self._nothing, [0, *ends], ends, strict=False)
        ]
        return by_rows(tuple(parts), self._origin)

    def update_priorities(self, batch: Mapping[str, Any], priorities: Any, *, timeout: float | None = None) -> int:
        """Send each row's priority to its buffer, passing over uniform ones. Returns how many were applied."""
        verb = "update_priorities"
        drawn: Any = batch  # a Combined, or the same as tensors
        if getattr(drawn, "_origin", None) != self._origin:
            raise InvalidInput(
                f"a Mixture's {verb}() takes a batch that it drew, but got {reprlib.repr(batch)}. "
                "Pass the whole batch: an id alone does not say which buffer it is from."
            )
        if not any(reader._spec.trees for reader in self._readers):
            raise no_priorities(f"each of {', '.join(self._origin)}", verb)
        waiter = self._readers[0]._new_waiter(options.seconds(timeout))
        ids, source, updates = as_array(drawn.ids), as_array(drawn.source), []
        for place, reader in enumerate(self._readers):  # all are checked before any is written
            if trees := list(reader._spec.trees.values()):
                if reader._tree < 0:
                    raise reader._which_tree()
                own = source == place
                checked = conform_priority(priorities, trees[reader._tree], reader._address, verb, own.shape, own)
                updates.append((reader, ids[own], checked[own]))
        return sum(reader.update_priorities(*update, timeout=waiter.remaining()) for reader, *update in updates)

    @property
    def closed(self) -> bool:
        """Whether any of its readers is. They remain the caller's to close."""
        return any(reader.closed for reader in self._readers)
