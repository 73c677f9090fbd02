"""Checking a buffer's structure: stamps, links, the trees against the priorities, and the count of steps."""

from collections import Counter
from collections.abc import Iterator

from shm_replay.debug.findings import Finding, counted
from shm_replay.replay.read.listing import steps_between
from shm_replay.replay.store import Store

_SLOTS_A_CALL = 1 << 16  # bounds the time between looks at signals
_BYTES_A_CALL = 1 << 28  # ... also when values are unpacked
_STRAY_WRITE = "Something other than shm_replay wrote to its shared memory, or shm_replay has a bug."
_IN_ROWS = f"{_STRAY_WRITE} Go back to a checkpoint."
_IN_INDEX = (
    f"{_STRAY_WRITE} Draws are biased. The rows are not affected: save and load the buffer to rebuild its trees."
)
_ON_DISK = "The disk, or another program, changed the folder. `shm-replay save` keeps the other rows in a checkpoint."
_FLAWS = {
    "stamp": ("slot", "a stamp that is no id of that slot, nor a writer's claim", _IN_ROWS),
    "header": ("row", "a priority or hit count that is invalid or another row's", _IN_ROWS),
    "link": ("row", "links that disagree with the neighbours in the stream", _IN_ROWS),
    "compressed": ("row", "a value that is compressed or of any length, and cannot be read", _IN_ROWS),
    "checksum": ("row", "values that fail their checksum", _ON_DISK),
    "tree_leaf": ("slot", "a mass in the tree that does not follow from the priority", _IN_INDEX),
    "tree_sum": ("tree node", "a sum or minimum that does not follow from the children", _IN_INDEX),
    "tree_mark": ("slot group", "changes that learners will never be told of", _IN_INDEX),
}


def check_structure(store: Store) -> Iterator[Finding]:
    capacity = store.spec.capacity
    packed = sum(leaf.field.nbytes for leaf in store.spec.schema.columns if leaf.field.compress)
    packed += (store.spec.variable_bytes or 0) // capacity // 16  # a word is read for each chunk
    step = min(_SLOTS_A_CALL, _BYTES_A_CALL // (packed + store.disk_bytes // capacity + 1) + 1)
    counts: Counter[str] = Counter()
    slots: dict[str, int] = {}
    for start in range(0, capacity, step):
        for kind, (count, slot) in store.audit(start, min(start + step, capacity)).items():
            counts[kind] += count
            slots.setdefault(kind, slot)
    if store.confirm:
        store.confirm()
    if store.lost:
        yield Finding(level="damage", kind="checksum", message=f"{store.lost}.", cause=_ON_DISK)
    for kind, (noun, what, cause) in _FLAWS.items():
        if counts[kind]:
            message = f"{counted(counts[kind], noun)} with {what}; the first is at slot {slots[kind]:,}."
            yield Finding(level="damage", kind=kind, message=message, cause=cause)
    if not counts["stamp"]:  # a bad stamp upsets the count too
        yield from _check_count(store)
    if unjudged := counts["unjudged"]:
        yield Finding(
            level="note",
            kind="unjudged",
            message=f"{counted(unjudged, 'place')} in the trees could not be judged.",
            cause="A process was in the middle of a write or held the index lock all the while, as one does that "
            "is stopped or has just died. Check again later.",
        )


def _at_rest(store: Store) -> tuple[int, ...] | None:
    """Something that changes with any write, or None during one."""
    state = store.ring.extent()[0], store.ring.steps(), store.counts()["added"], store.counts()["cuts"]
    return None if store.is_being_written() else state


def _check_count(store: Store) -> Iterator[Finding]:
    """The count is only exact between writes, so a buffer that is being written goes without."""
    before = _at_rest(store)
    for _ in range(3):
        if before is None:
            return
        head, span, _, _ = store.ring.extent()  # every slot, as id_pieces relies on the count
        found = sum(map(len, steps_between(store, head - span, head)))
        if found == before[1] or _at_rest(store) != before:
            return
    assert before is not None
    message = f"its length is {before[1]:,}, but it holds {counted(found, 'step')}."
    yield Finding(level="damage", kind="count", message=message, cause=_IN_ROWS)
