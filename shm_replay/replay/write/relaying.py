"""What it takes to accept rows in one place and store them in another."""

from collections.abc import Callable
from typing import NoReturn

from shm_replay._core import native
from shm_replay.replay.schema.fields import with_just
from shm_replay.replay.schema.paths import nest
from shm_replay.replay.schema.spec import BufferSpec
from shm_replay.replay.store import Store
from shm_replay.replay.write.writer import Writer
from shm_replay.shm.backing import nameless_file
from shm_replay.shm.names import Identity


def rehearsal(identity: Identity, spec: BufferSpec) -> Store:
    """A private ring of two rows. Storing there first refuses what the buffer would, in the same words."""
    fields = nest((leaf.path, with_just(leaf.field, next=leaf.field.next)) for leaf in spec.schema.columns)
    small = BufferSpec(
        fields,
        capacity=2,
        priority=spec.trees,
        episodic=spec.episodic,
        rate_limit=spec.rate_limit,
        variable_bytes=4 * native.CHUNK_BYTES if spec.has_varying else None,
    )
    small.min_size = 1 << 62  # never reached, so the rate limit refuses too large a call but holds none
    ring = small.new_ring(rehearsed_limit=spec.new_ring().most_row_bytes if spec.has_varying else 0)
    with nameless_file("relay") as memory:
        memory.truncate(ring.size)
        ring.map(memory.fileno(), 0, True, None)
    ring.format(0)
    return Store(identity, spec, ring)


class Declined(Exception):
    """Nothing of a call was stored, but a smaller or later one may be."""

    def __init__(self, status: int) -> None:
        self.status = status


class DecliningWriter(Writer):
    """Raises Declined in the place of waiting and, while `may_shrink`, of refusing a call as too large."""

    may_shrink = False

    def _waiter(self, _: object) -> Callable[[int, int, int], None]:
        return _decline

    def _fail(self, status: int, row: int, column: int, error_number: int) -> NoReturn:
        if self.may_shrink and status in (native.TOO_LARGE, native.NEVER_FITS):
            _decline(status)
        super()._fail(status, row, column, error_number)


def _decline(status: int, *_: int) -> NoReturn:
    raise Declined(status)
