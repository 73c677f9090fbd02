/* Taking a slot, publishing a row in it, and counting the steps stored.
 *
 * The count is the sum of all seats' `steps`, so that writers share no counter, less the steps removed. A removed row
 * is in that sum for good, and its slot counts as empty. To stay exact through a kill, anyone must be able to tell
 * whether a busy slot is in that sum. A holder changes its `steps` by one at most while it holds a slot, which flips
 * the lowest bit; so COUNTED in the stamp, xor that bit, always says. */
#pragma once

#include "ring/marks.h"
#include "ring/removals.h"

static inline bool is_counted(const Ring *ring, Row *row, u64 stamp) {
    if (!(stamp & BUSY)) return is_id(stamp) && is_step(ring, row);
    /* Acquire, pairing with the release in slot_publish: if a reaper has changed the sum, we see its stamp. */
    return !!(stamp & COUNTED) ^ (LOAD(seat_of(ring, stamp)->steps, acquire) & 1);
}

/* Makes the slot ours if its stamp is still `stamp`. Then `*counted` says whether the sum includes it. */
static inline bool slot_take(Handle *handle, u64 slot, u64 stamp, bool *counted) {
    Row *row = row_at(handle->ring, slot);
    *counted = is_counted(handle->ring, row, stamp);
    bool odd = LOAD(handle->seat->steps, relaxed) & 1;
    if (is_removed(stamp)) count_removal(handle->ring->control, stamp);
    work_on(handle, slot);
    if (!SWAP_IF(row->stamp, stamp, BUSY | (*counted != odd ? COUNTED : 0) | handle->number)) return false;
    FENCE(release); /* pairs with still_holds: whoever sees a byte that we write next also sees BUSY */
    return true;
}

/* As slot_take, for a writer that has a right to the slot whether or not its row is removed just now. */
static inline bool slot_take_even_so(Handle *handle, u64 slot, u64 *stamp, bool *counted) {
    if (slot_take(handle, slot, *stamp, counted)) return true;
    u64 now = LOAD(row_at(handle->ring, slot)->stamp, acquire); /* pairs with remove_row */
    return is_removed(now) && last_id_in(now) == *stamp && slot_take(handle, slot, *stamp = now, counted);
}

static inline void slot_publish(Handle *handle, Row *row, u64 id, bool was_counted, bool counts) {
    if (counts != was_counted) /* pairs with is_counted */
        STORE(handle->seat->steps, LOAD(handle->seat->steps, relaxed) + counts - was_counted, release);
    FAULT_POINT("count");
    STORE(row->stamp, id, release); /* pairs with `holds` */
}

/* Whether the row with this ticket may replace what has this stamp. Only a busy slot costs a probe. */
static inline bool may_replace(const Ring *ring, u64 stamp, u64 ticket) {
    return stamp & BUSY ? !is_alive(ring, stamp) : last_id_in(stamp) < ticket;
}

/* These are relaxed: a hint that only a clear turns off. Reading first keeps the cache line shared. */
static inline bool has_wrapped(const Ring *ring) {
    if (LOAD(ring->control->evicted_id, relaxed) < LOAD(ring->control->cleared_at, relaxed)) return false;
    /* A row that was offered before a clear can land after it, and is evicted as the reservoir fills again. */
    u64 offers = ring->reservoir ? LOAD(ring->control->offers, relaxed) : 0;
    return !(offers & AFTER_CLEAR) || offers - AFTER_CLEAR >= ring->capacity;
}

/* The room of the row `id` was needed for another. */
static inline void record_wrap(Ring *ring, u64 id) {
    u64 seen = LOAD(ring->control->evicted_id, relaxed), cleared_at = LOAD(ring->control->cleared_at, relaxed);
    if (seen >= cleared_at || id < cleared_at) return;
    while (seen < id && !SWAP_IF(ring->control->evicted_id, seen, id)) continue;
    rouse_learners(ring->control); /* a full ring does for min_size */
}

/* For the holder of a slot, before it overwrites what had this stamp. `order` grows by about one with each eviction.
 * Relaxed: only statistics read the log. */
static inline void record_eviction(Handle *handle, Row *row, u64 stamp, u64 order) {
    Ring *ring = handle->ring;
    record_wrap(ring, last_id_in(stamp));
    if (!is_id(stamp)) return;
    if (!is_step(ring, row)) return;
    u64 hits = LOAD(row->hits, relaxed);
    if (!ring->back_pressure && !is_taken(ring, row)) count(handle, MISSED, 1); /* else its episode was taken */
    STORE(ring->evictions[order % EVICTION_LOG].hits, hits & (TAKEN - 1), relaxed);
    STORE(ring->evictions[order % EVICTION_LOG].order, order, relaxed);
}

/* Empties the slot if its stamp is still `stamp`. */
bool slot_vacate(Handle *handle, u64 slot, u64 stamp);
/* The highest id now stored, or 0. It looks at every slot, so it is for tiny rings. */
u64 newest_id(const Ring *ring);
/* Exact whenever no live process is in the middle of a write or a removal. */
u64 steps_stored(const Ring *ring);
/* Whether every slot has been used, or rows have begun to be evicted, since the ring was made or cleared. */
bool is_full(const Ring *ring);
