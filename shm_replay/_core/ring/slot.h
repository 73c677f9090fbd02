/* Taking a slot, publishing a row in it, and counting the steps stored.
 *
 * The count is the sum of all seats' `steps`, so that writers share no counter. To stay exact through a kill,
 * anyone must be able to tell whether a busy slot is in that sum. A holder changes its `steps` by one at most
 * while it holds a slot, which flips the lowest bit; so COUNTED in the stamp, xor that bit, always says. */
#pragma once

#include "ring/handle.h"

static inline bool is_counted(const Ring *ring, Row *row, u64 stamp) {
    if (!(stamp & BUSY)) return stamp && is_step(ring, row);
    /* Acquire, pairing with the release in slot_publish: if a reaper has changed the sum, we see its stamp. */
    return !!(stamp & COUNTED) ^ (LOAD(seat_of(ring, stamp)->steps, acquire) & 1);
}

/* Makes the slot ours if its stamp is still `stamp`. Then `*counted` says whether the sum includes it. */
static inline bool slot_take(Handle *handle, u64 slot, u64 stamp, bool *counted) {
    Row *row = row_at(handle->ring, slot);
    *counted = is_counted(handle->ring, row, stamp);
    bool odd = LOAD(handle->seat->steps, relaxed) & 1;
    work_on(handle, slot);
    if (!SWAP_IF(row->stamp, stamp, BUSY | (*counted != odd ? COUNTED : 0) | handle->number)) return false;
    FENCE(release); /* pairs with still_holds: whoever sees a byte that we write next also sees BUSY */
    return true;
}

static inline void slot_publish(Handle *handle, Row *row, u64 id, bool was_counted, bool counts) {
    if (counts != was_counted) /* pairs with is_counted */
        STORE(handle->seat->steps, LOAD(handle->seat->steps, relaxed) + counts - was_counted, release);
    FAULT_POINT("count");
    STORE(row->stamp, id, release); /* pairs with `holds` */
}

/* Whether the row with this ticket may replace what has this stamp. Only a busy slot costs a probe. */
static inline bool may_replace(const Ring *ring, u64 stamp, u64 ticket) {
    return stamp & BUSY ? !is_alive(ring, stamp) : stamp < ticket;
}

static inline void record_wrap(Ring *ring) {
    /* Relaxed: a hint that only ever turns on. Reading first keeps the cache line shared. */
    if (LOAD(ring->control->wrapped, relaxed)) return;
    STORE(ring->control->wrapped, 1, relaxed);
    rouse_learners(ring->control); /* a full ring does for min_size */
}

/* For the holder of a slot, before it overwrites the row. `order` grows by about one with each eviction.
 * Relaxed: only statistics read the log. */
static inline void record_eviction(Handle *handle, Row *row, u64 order) {
    Ring *ring = handle->ring;
    record_wrap(ring);
    if (!is_step(ring, row)) return;
    u64 hits = LOAD(row->hits, relaxed);
    if (!(hits & TAKEN) && !ring->back_pressure) count(handle, MISSED, 1); /* else its episode was taken */
    STORE(ring->evictions[order % EVICTION_LOG].hits, hits & (TAKEN - 1), relaxed);
    STORE(ring->evictions[order % EVICTION_LOG].order, order, relaxed);
}

/* Empties the slot if its stamp is still `stamp`. */
bool slot_vacate(Handle *handle, u64 slot, u64 stamp);
/* The highest id now stored, or 0. It looks at every slot, so it is for tiny rings. */
u64 newest_id(const Ring *ring);
/* Exact whenever no live writer is in the middle of a write. */
u64 steps_stored(const Ring *ring);
/* Whether every slot is used, or rows have begun to be evicted. */
bool is_full(const Ring *ring);
