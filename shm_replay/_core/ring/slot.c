#include "ring/slot.h"

#include "index/dirty.h"

bool slot_vacate(Handle *handle, u64 slot, u64 stamp) {
    bool counted;
    if (!slot_take(handle, slot, stamp, &counted)) return false;
    FAULT_POINT("vacate");
    if (is_id(stamp)) record_eviction(handle, row_at(handle->ring, slot), stamp, stamp + handle->ring->capacity);
    slot_publish(handle, row_at(handle->ring, slot), is_id(stamp) ? EMPTIED | stamp : 0, counted, false);
    dirty_mark(handle->ring, slot, 1);
    return true;
}

static u64 highest_stamp(const Ring *ring) {
    u64 newest = 0;
    for (u64 slot = 0; slot < ring->capacity; slot++) {
        u64 stamp = LOAD(row_at(ring, slot)->stamp, acquire); /* pairs with slot_publish */
        /* A damaged stamp that names another slot could never be read, and readers would try for ever. */
        if (is_id(stamp) && slot_of(ring, stamp) == slot) newest = MAX(newest, stamp);
    }
    return newest;
}

/* A scan can pass a slot just before it is published, and reach the previous newest just after it is taken. */
u64 newest_id(const Ring *ring) {
    for (;;) {
        u64 head = atomic_load(&ring->control->head), newest = highest_stamp(ring);
        if (highest_stamp(ring) == newest && atomic_load(&ring->control->head) == head) return newest;
    }
}

static u64 steps_less(const Ring *ring, u64 removed) {
    int64_t steps = (int64_t)-removed;
    for (Seat *seat = ring->seats, *end = seat + seats_used(ring); seat < end; seat++) {
        u64 own = LOAD(seat->steps, acquire), working = LOAD(seat->working, relaxed); /* see slot_publish */
        if (working) {
            Row *row = row_of(ring, working - 1);
            u64 stamp = LOAD(row->stamp, acquire); /* pairs with slot_take */
            if (stamp & BUSY && seat_of(ring, stamp) == seat && !is_alive(ring, stamp))
                own = LOAD(seat->steps, acquire) - is_counted(ring, row, stamp);
        }
        steps = (int64_t)((u64)steps + own);
    }
    return steps < 0 ? 0 : MIN((u64)steps, ring->capacity);
}

u64 steps_stored(const Ring *ring) { return steps_less(ring, steps_removed(ring)); }

bool is_full(const Ring *ring) {
    if (has_wrapped(ring)) return true;
    Control *control = ring->control; /* relaxed: these only ever grow */
    u64 cleared_at = LOAD(control->cleared_at, relaxed), head = LOAD(control->head, relaxed);
    if (ring_span(ring, head) < ring->capacity || head < cleared_at + ring->capacity) return false;
    /* Tails fill slots too, and are not counted. */
    return ring->has_next || steps_less(ring, LOAD(control->removed_before, relaxed)) == ring->capacity;
}
