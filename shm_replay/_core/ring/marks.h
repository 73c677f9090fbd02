/* Which rows are taken. Without consumers, that is the bit TAKEN in Row.hits, above the count. With them, each has a
 * tagged word in the header, which says 0, TAKEN, or which reader holds the row and has yet to acknowledge it.
 *
 * A hold counts only while the holder's seat says the same. So one store there returns all of a reader's rows. */
#pragma once

#include "ring/handle.h"

enum { HELD = 1 << 30, NO_LONGER_HOLDS = 1 }; /* the second is for Seat.holder, and no mark equals it */

/* The lowest bits name the seat. Another reader's could only be the same a million handles later. */
static inline u32 holder_in(const Handle *handle) { return HELD | (u32)(handle->number % HELD); }

static inline Word *mark_of(const Ring *ring, Row *row, int consumer) {
    return ring->consumer_count ? (Word *)((char *)row + ring->mark_offset) + consumer : &row->hits;
}

static inline bool is_held(const Ring *ring, u64 mark) {
    /* Pairs with take_mark, which sets the seat's word before any mark, and with return_held_rows. */
    return ring->consumer_count && mark & HELD && LOAD(seat_of(ring, mark)->holder, acquire) == (u32)mark;
}

/* These loads pair with the swap in set_mark. */

static inline bool is_done_by(const Ring *ring, Row *row, int consumer) {
    return LOAD(*mark_of(ring, row, consumer), acquire) & TAKEN;
}

/* Taken or held, and so not to be taken now. */
static inline bool is_claimed_by(const Ring *ring, Row *row, int consumer) {
    u64 mark = LOAD(*mark_of(ring, row, consumer), acquire);
    return mark & TAKEN || is_held(ring, mark);
}

/* For good, and by every consumer. */
static inline bool is_taken(const Ring *ring, Row *row) {
    for (int consumer = 1; consumer < ring->consumer_count; consumer++)
        if (!is_done_by(ring, row, consumer)) return false;
    return is_done_by(ring, row, 0);
}
