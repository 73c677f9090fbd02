#include "write/remove.h"

#include "index/dirty.h"
#include "index/lock.h"
#include "ring/edits.h"
#include "ring/pace.h"
#include "ring/slot.h"
#include "ring/tickets.h"
#include "ring/writeback.h"
#include "write/room.h"

enum { ROWS_AHEAD = 16 };

/* Returns whether a step went. The row was seen to hold `id`. Its slot is yet to be marked dirty: should we die first,
 * the lock's next holder marks them all. The stores and the swap pair with count_removal and steps_removed. */
static bool remove_row(Ring *ring, Row *row, u64 id) {
    Control *control = ring->control;
    bool counts = is_step(ring, row); /* right if the swap succeeds */
    u64 count = LOAD(control->removed, relaxed) + 1;
    if (counts) STORE(control->removing, id, release);
    FAULT_POINT("remove");
    if (!SWAP_IF(row->stamp, id, removed_stamp(id, count)) || !counts) return false;
    FAULT_POINT("uncount");
    STORE(control->removed, count, release);
    return true;
}

static Status enter(Handle *handle, Effort *effort) {
    Status status = lock_acquire(handle, effort);
    if (status != OK) return status;
    Control *control = handle->ring->control; /* the last remover may have died; the load pairs with its swap */
    count_removal(control, LOAD(row_of(handle->ring, LOAD(control->removing, relaxed))->stamp, acquire));
    return OK;
}

static Status leave(Handle *handle, bool is_done, Effort *effort) {
    announce_room(handle->ring);
    bell_ring(&handle->ring->control->bells[USES]);
    return is_done ? (lock_release(handle), OK) : lock_pause(handle, effort);
}

/* An episode's last next values go with its last step. */
static bool remove_step(Ring *ring, const Filter *filter, u64 id) {
    Row *row = row_of(ring, id);
    if (!holds(row, id) || !is_step(ring, row) || (filter && !filter_passes(filter, row, id))) return false;
    u64 link = ring->has_next ? LOAD(links_of(row)->next, acquire) : 0; /* pairs with stream_link */
    if (!remove_row(ring, row, id)) return false;
    dirty_mark(ring, slot_of(ring, id), 1);
    u64 tail = link & LAST ? successor_in(link) : 0;
    if (holds(row = row_of(ring, tail), tail) && !is_step(ring, row)) remove_row(ring, row, tail);
    return true;
}

Status remove_steps(Handle *handle, Removal *removal, Effort *effort) {
    Ring *ring = handle->ring;
    Status status = enter(handle, effort);
    if (status != OK) return status;
    /* Relaxed: see has_enough. */
    STORE(ring->control->most_steps, MAX(LOAD(ring->control->most_steps, relaxed), steps_stored(ring)), relaxed);
    do {
        const u64 *id = removal->ids + removal->done;
        size_t count = MIN(removal->count - removal->done, (size_t)ROWS_A_LOCK);
        edits_begin(ring, REMOVALS, id, count);
        for (const u64 *end = id + count; id < end; id++) {
            if (end - id > ROWS_AHEAD) prefetch(row_of(ring, id[ROWS_AHEAD]));
            removal->removed += remove_step(ring, removal->filter, *id);
        }
        edits_end(ring);
        removal->done += count;
    } while (removal->done < removal->count && !is_spent(effort, ROWS_A_LOCK));
    return leave(handle, removal->done == removal->count, effort);
}

static void clear_some(Ring *ring, Clearing *clearing) {
    u64 first = clearing->ticket, end = first + MIN(clearing->head - first, (u64)ROWS_A_LOCK);
    edits_begin(ring, REMOVALS, NULL, 0);
    for (u64 ticket = first; ticket < end; ticket++) {
        prefetch(row_of(ring, ticket + ROWS_AHEAD));
        Row *row = row_of(ring, ticket);
        u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
        if (is_id(id) && id < clearing->head) remove_row(ring, row, id);
    }
    dirty_mark_tickets(ring, first, clearing->ticket = end);
    edits_end(ring);
}

/* Relaxed: none of these guards any data, and each is of use by itself, should we die between them. */
static void start_afresh(Ring *ring, const Clearing *clearing) {
    Control *control = ring->control;
    /* Rows whose tickets were not settled may still come, and must lie within the span. */
    if (!ring->reservoir && clearing->settled > LOAD(control->origin, relaxed))
        STORE(control->origin, clearing->settled, relaxed);
    STORE(control->removed_before, LOAD(control->removed, relaxed), relaxed);
    STORE(control->most_steps, 0, relaxed);
    announce_room(ring);
    STORE(control->held_from, room_state(ring), relaxed);
    FAULT_POINT("clear");
    pace_restart(ring);
    if (clearing->head > LOAD(control->cleared_at, relaxed)) /* release: pairs with has_enough */
        STORE(control->cleared_at, clearing->head, release);
}

/* What writers do from here on belongs to the new ring. Relaxed, as above. */
static void begin_clearing(Ring *ring, Clearing *clearing) {
    Control *control = ring->control;
    for (int tree = 0; tree < ring->tree_count; tree++) STORE(control->highest[tree], bits_of(1), relaxed);
    clearing->settled = tickets_settled(ring);
    clearing->head = atomic_load(&control->head); /* pairs with next_ticket, as in tickets_settled */
    clearing->ticket = clearing->head - ring_span(ring, clearing->head);
    if (LOAD(control->offers, relaxed)) STORE(control->offers, AFTER_CLEAR, relaxed);
}

Status clear_ring(Handle *handle, Clearing *clearing, Effort *effort) {
    Ring *ring = handle->ring;
    Status status = enter(handle, effort);
    if (status != OK) return status;
    if (!clearing->head) begin_clearing(ring, clearing);
    do clear_some(ring, clearing);
    while (clearing->ticket < clearing->head && !is_spent(effort, ROWS_A_LOCK));
    bool is_done = clearing->ticket == clearing->head;
    if (is_done) start_afresh(ring, clearing);
    return leave(handle, is_done, effort);
}
