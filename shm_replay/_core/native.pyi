from collections.abc import Callable
from typing import Any, Final, final

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]

# Limits and sizes.
MAX_SEATS: Final[int]
MAX_TREES: Final[int]
MAX_THREADS: Final[int]
MAX_CAPACITY: Final[int]
MAX_MASS_LOG2: Final[int]
FAN: Final[int]
MANAGER_BYTE: Final[int]
PREFIXES_SEMAPHORES: Final[int]
MAX_CONSUMERS: Final[int]
MAX_VALUE_BYTES: Final[int]
CHUNK_PAYLOAD: Final[int]
CHUNK_BYTES: Final[int]
PACKED_BYTES: Final[int]
FIRST_STEP_ONLY: Final[int]

# The bits of a row's header (ring/row.h).
VALUE_BITS: Final[int]
BUSY: Final[int]
REMOVED: Final[int]
TAKEN: Final[int]
INHERITED: Final[int]
OPEN: Final[int]
LAST: Final[int]
CUT: Final[int]
TAIL: Final[int]
TERMINAL: Final[int]

# A seat's role, the kinds of back-pressure, and a writer's options.
WRITING: Final[int]
READING: Final[int]
FOR_STEPS: Final[int]
FOR_EPISODES: Final[int]
ARRIVALS: Final[int]
USES: Final[int]
PRIORITY_OPTION: Final[int]
ACTIVE_OPTION: Final[int]
FIXED: Final[int]
ARRAYS: Final[int]
TEXT: Final[int]
BYTES: Final[int]

# How a call ends, or why it waits or fails.
OK: Final[int]
AGAIN: Final[int]
TOO_FEW: Final[int]
NO_WINDOW: Final[int]
LOCKED: Final[int]
NO_SLOT: Final[int]
NO_SEAT: Final[int]
GAP: Final[int]
CLOSED: Final[int]
TOO_EARLY: Final[int]
TOO_LARGE: Final[int]
NO_ROOM: Final[int]
NEVER_FITS: Final[int]
ALL_TAKEN: Final[int]
TOO_LONG: Final[int]
DAMAGED: Final[int]
DISK_ERROR: Final[int]

# What an output holds, and at which of a window's steps (read/plan.h).
FIELD: Final[int]
HEADER: Final[int]
TRUNCATED: Final[int]
REWARD_SUM: Final[int]
TO_GO: Final[int]
DISCOUNT: Final[int]
IS_REAL: Final[int]
IS_FIRST: Final[int]
IS_CHOSEN: Final[int]
HAS_FOLLOWING: Final[int]
ID: Final[int]
EPISODE: Final[int]
STEP: Final[int]
LENGTH: Final[int]
ANNOTATION: Final[int]
HAS_ANNOTATION: Final[int]
AT_ANCHOR: Final[int]
AT_FIRST: Final[int]
AT_LAST: Final[int]
AT_GOAL: Final[int]
AT_EACH: Final[int]
AT_OTHERS: Final[int]
AT_REST: Final[int]
FUTURE_GOAL: Final[int]
FINAL_GOAL: Final[int]
EPISODE_GOAL: Final[int]

# The names of the columns of Ring.seats() from the fourth on, of Ring.gauges(), and of audit().
COUNTERS: Final[tuple[str, ...]]
GAUGES: Final[tuple[str, ...]]
FLAWS: Final[tuple[str, ...]]
# What a row holds in the place of a compressed value: names, types and offsets.
PACKED_PARTS: Final[tuple[tuple[str, str, int], ...]]

def is_present(fd: int, byte: int, /) -> bool: ...
def use_kernels(index: int, /) -> str | None: ...
def create_nameless_file(label: str, /) -> int: ...
def ask_for_huge_pages(fd: int, offset: int, size: int, /) -> None: ...
def ring_state(ring: Ring, /) -> dict[str, Any]: ...
def copy_block(
    ring: Ring, ticket: int, head: int, rows: _Array, annotations: _Array, packed: _Array, /
) -> tuple[int, int, int, int]:
    """The next ticket, the rows and the packed bytes copied, and the room for those that the next row lacked."""

def begin_restoring(ring: Ring, past: tuple[int, int, int], chunk_head: int = 0, /) -> None: ...
def row_memory(ring: Ring, /) -> NDArray[np.uint8]: ...
def restore_block(
    ring: Ring, past: tuple[int, int, int], rows: _Array, annotations: _Array, packed: _Array, /
) -> int: ...
def finish_restoring(
    ring: Ring,
    wrapped: bool,
    writers: int,
    streams: int,
    highest: list[float],
    counts: list[int],
    offers: tuple[int, bool],  # and whether they count from a clear
    seed: int,
    removed: tuple[int, int, int],  # in all, since the last clear, and the most steps stored at one of those
    /,
) -> None: ...
def survey_rows(
    ring: Ring, past: tuple[int, int, int], verifies: bool, flawed: NDArray[np.bool_], first: int, end: int, /
) -> tuple[int, int, int, int, int]:
    """The sound steps, the flawed rows and annotations, and the oldest and newest sound ids."""

def keep_rows(
    ring: Ring, past: tuple[int, int, int], verifies: bool, flawed: NDArray[np.bool_], first: int, end: int, /
) -> None: ...
def mend_links(ring: Ring, oldest: int, first: int, end: int, /) -> int: ...
def caller_in(ring: Ring, /) -> int:
    """The pid of a live process that is in a call on a folder, or 0."""

def lineage_of(fd: int, /) -> tuple[int, int]:
    """When the file was made, and the id of its mount."""

def unshare_blocks(fd: int, offset: int, size: int, /) -> None: ...
def skip_tickets(ring: Ring, tickets: int, /) -> None: ...
def audit(ring: Ring, first: int, end: int, /) -> NDArray[np.uint64]: ...
def is_being_written(ring: Ring, /) -> bool: ...
def scan_slots(ring: Ring, tickets: NDArray[np.int64], /) -> NDArray[np.int64]: ...
def scan_steps(ring: Ring, first: int, into: NDArray[np.int64], filter: Filter | None = None, /) -> int: ...
def scan_backlog(ring: Ring, consumer: int, first: int, end: int, /) -> tuple[int, int, int]:
    """The steps that are untaken and that are held, and the first ticket that has either."""

def scan_links(ring: Ring, id: int, forwards: bool, room: int, /) -> NDArray[np.int64]: ...
def remove(ring: Ring, ids: NDArray[np.int64], filter: Filter | None, /) -> tuple[int, int, int, int]:
    """One piece. The status, errno, how many of the ids are done, and how many steps went."""

def clear(ring: Ring, progress: tuple[int, int, int], /) -> tuple[int, int, tuple[int, int, int]]:
    """One piece. The status, errno, and the progress for the next, which is zeros for the first."""

def packed_room(size: int, /) -> int: ...
def compress(data: bytes | memoryview, /) -> bytes: ...
def decompress(block: bytes, size: int, /) -> bytes: ...
def named(names: list[str], values: list[Any], /) -> dict[str, Any]: ...
def join(arrays: list[_Array], /) -> _Array: ...
def copier(copy_other: Callable[[Any], Any], /) -> Callable[[Any], Any]:
    """A function that copies arrays, dicts, lists and tuples, keeps numbers, and asks `copy_other` for the rest."""

def empty(shape: tuple[int, ...], dtype: np.dtype[Any], /) -> _Array: ...

@final
class Presence:
    def hold(self, fd: int, byte: int, /) -> bool: ...
    def close(self) -> None: ...

@final
class Ring:
    def __new__(
        cls,
        capacity: int,
        min_size: int,
        budget: int,
        episodic: bool,
        keeps_newest: bool,
        columns: list[tuple[int, bool, bool, int]],
        annotations: list[tuple[int, bool, bool, int]],
        trees: list[tuple[float, float, float, int, bool]],
        rate_limit: tuple[float, float],
        reservoir: bool,
        back_pressure: int,
        mutable: list[int],
        consumers: int,
        rehearsed_limit: int,
        on_disk: bool,
        images: dict[int, tuple[Callable[..., bytes], Callable[..., _Array], tuple[int, int, int]]],
    ) -> Ring: ...
    @property
    def size(self) -> int:
        """Of its part of the segment."""

    @property
    def file_sizes(self) -> tuple[int, int, int]:
        """Of its parts of a folder's state, rows and values."""

    @property
    def most_row_bytes(self) -> int: ...
    def budget_needed(self) -> int: ...
    def map(
        self,
        fd: int,
        offset: int,
        writable: bool,
        semaphore: str | None,
        files: tuple[int, int, int, int, bool] = ...,
        /,
    ) -> None:
        """files: the state, rows and values, the offset in the first, and whether changes to rows stay private."""

    def descriptors(self) -> tuple[int, ...]:
        """Of a folder's state, rows and any values. They last as long as the ring."""

    def format(self, seed: int, /) -> None: ...
    def mark_closed(self, alone: bool = False, /) -> None: ...
    def listen(self, counted: int, /) -> tuple[int, int, int, bool]:
        """The bell, its rings and its count, and whether the last sleep ended in a ring."""

    def sleep(
        self, heard: tuple[int, int, int, bool], amount: int, seconds: float, /
    ) -> tuple[int, int, int, bool]: ...
    def is_closed(self) -> bool: ...
    def was_freed(self) -> bool:
        """Whether it was closed alone, and not with its run."""

    def leaves_rows(self) -> bool:
        """Whether a taker's filter has ever passed a row by."""

    def steps_removed(self) -> int: ...
    def is_full(self) -> bool: ...
    def has_manager(self) -> bool: ...
    def steps(self) -> int: ...
    def newest(self) -> int: ...
    def settled(self) -> int:
        """No ticket below this will get a row from now on."""

    def pin(self, pinned: int, id: int, /) -> int: ...
    def lock_holder(self) -> int: ...
    def extent(self) -> tuple[int, int, int, int]: ...  # head, span, first_ticket and most_strays
    def regions(self) -> dict[str, tuple[int, int]]: ...
    def header_layout(self) -> dict[str, tuple[str, int]]: ...
    def row_layout(self) -> tuple[int, int, list[int]]: ...
    def evictions(self) -> NDArray[np.uint64]: ...
    def seats(self) -> NDArray[np.uint64]: ...
    def gauges(self) -> NDArray[np.uint64]: ...
    def some_priorities(self, tree: int, count: int, /) -> NDArray[np.float32]: ...

@final
class Filter:
    """Only one reader may draw or take through it, as it holds what that reader has learnt."""

    def __new__(cls, ring: Ring, terms: tuple[tuple[int, int, str, bytes, bytes], ...], text: str, /) -> Filter: ...
    @property
    def text(self) -> str: ...

@final
class Plan:
    def __new__(
        cls,
        ring: Ring,
        outputs: list[tuple[Any, ...]],
        *,
        before: int = 0,
        after: int = 1,
        frames: int = 1,
        stride: int = 1,
        needs_next: bool = False,
        needs_following: bool = False,
        crosses: bool = False,
        full: bool = False,
        from_start: bool = False,
        to_end: bool = False,
        skips_cut: bool = False,
        gamma: float = 1,
        goal: int = 0,
        time_major: bool = False,
        share: float = 0,
        threads: int = 1,
        skips_truncated: bool = False,
        needed: tuple[int, ...] = (),
    ) -> Plan: ...
    def read(self, ids: NDArray[np.int64] | int, filter: Filter | None, /) -> list[_Array]: ...
    def peek(
        self, size: int, beta: float, seed: int, tree: int, episode_first: bool, newest: int, filter: Filter | None, /
    ) -> list[_Array] | None: ...

class Form:
    def __init__(self, inputs: list[tuple[Any, ...]], places: dict[str, Any], keywords: dict[str, int], /) -> None: ...
    def prepare(self, row: Any, subject: str, verb: str, leading: tuple[int, ...], copy: bool = False, /) -> Prepared:
        """Check and convert. Unless `copy`, arrays that need no converting stay the caller's."""

@final
class Prepared:
    @property
    def form(self) -> Any: ...
    @property
    def ends_episode(self) -> bool:
        """Whether the last row is terminated or truncated."""
    def arrays(self) -> list[Any]:
        """A read-only view for each of the schema's leaves, or a copy if its values have any length."""
    def to_bytes(self) -> tuple[Any, ...]:
        """A copy of each leaf, of each tree's priorities (NaN for the default), and of `active`.

        For values of any length it is a pair: their bytes, and their lengths as int64.
        """
    def step(self, index: int, /) -> Prepared:
        """One row's values."""
    def gaps(self, earlier: Prepared | None, /) -> list[tuple[int, int]]:
        """In one stream, each row that is not what the one before announced, with its first such column."""

class Writer:
    def __init__(
        self, ring: Ring, form: Form, subject: str, streams: int, cuts_at_gaps: bool, relays: bool, /
    ) -> None: ...
    @property
    def closed(self) -> bool: ...
    def add(self, row: Any = None, /, *, priority: Any = None, active: Any = None, **fields: Any) -> Any: ...
    def extend(
        self, row: Any = None, /, *, priority: Any = None, active: Any = None, **fields: Any
    ) -> NDArray[np.int64]: ...
    def _prepare(self, many: bool, row: Any, /, *, priority: Any = None, active: Any = None) -> Prepared: ...
    def _commit(self, prepared: Prepared, /) -> Any: ...
    def _suggest(self, ids: NDArray[np.int64], priorities: list[_Array | None], /) -> int: ...
    def _cut(self, streams: NDArray[np.bool_], /) -> bool: ...
    def _close(self) -> None: ...

class Reader:
    def __init__(
        self,
        ring: Ring,
        seed: int,
        tree: int,
        uniform: bool,
        distinct: bool,
        includes_newest: bool,
        episode_first: bool,
        weighs_by_batch: bool,
        newest: int,
        consumer: int = 0,
        acknowledges: bool = False,
    ) -> None: ...
    @property
    def closed(self) -> bool: ...
    def _sample(
        self, plan: Plan, size: int, beta: float, timeout: float | None, out: list[Any] | None, filter: Filter | None, /
    ) -> list[_Array] | None: ...
    def _update(self, ids: Any, priorities: Any, timeout: float | None, /) -> int | None: ...
    def _find(
        self, plan: Plan, count: int, least: int, timeout: float | None, filter: Filter | None, /
    ) -> NDArray[np.int64]: ...
    def _mark(self, plan: Plan, ids: NDArray[np.int64], timeout: float | None, /) -> NDArray[np.int64] | bool: ...
    def _count_draw(self, ids: NDArray[np.int64], /) -> None: ...
    def _show_fetched(self, version: int, /) -> None: ...
    def _unmark(self, plan: Plan, ids: NDArray[np.int64], /) -> None: ...
    def _acknowledge(self, plan: Plan, ids: NDArray[np.int64], /) -> int: ...
    def _annotate(self, ids: NDArray[np.int64], values: tuple[_Array | None, ...], timeout: float | None, /) -> int: ...
    def _close(self) -> None: ...
