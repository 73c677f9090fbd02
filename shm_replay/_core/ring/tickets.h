/* Which tickets may still get their row. A writer shows in its seat the tickets that it has in hand, so a slot that
 * lacks its ticket's row can be told to be slow, and worth another look, or empty for good. */
#pragma once

#include "ring/handle.h"

/* Before the head is moved: no ticket that this gets is below `from`. */
static inline void tickets_expect(Handle *handle, u64 from) { STORE(handle->seat->tickets_from, from, release); }

/* The releases pair with tickets_settled: who sees the bound rise sees the rows that were written below it. */
static inline void tickets_hold(Handle *handle, u64 from, u64 to) {
    STORE(handle->seat->tickets_to, to, relaxed);
    STORE(handle->seat->tickets_from, from, release);
}

static inline void tickets_drop(Handle *handle) { STORE(handle->seat->tickets_from, 0, release); }

/* No ticket below this will get a row from now on. */
static inline u64 tickets_settled(const Ring *ring) {
    u64 settled = LOAD(ring->control->head, acquire); /* pairs with next_ticket and reserve_room */
    for (Seat *seat = ring->seats, *end = seat + seats_used(ring); seat < end; seat++) {
        u64 from = LOAD(seat->tickets_from, acquire); /* pairs with the stores above */
        if (from && from < settled && is_alive(ring, LOAD(seat->number, relaxed))) settled = from;
    }
    return MAX(settled, LOAD(ring->control->first_ticket, relaxed));
}

/* The stamp in a ticket's slot, and whether a row may yet come in its place. `*settled` starts as 0, and keeps the
 * answer of tickets_settled, which is only asked if it matters. */
static inline u64 stamp_under(const Ring *ring, u64 ticket, u64 *settled, bool *may_come) {
    Word *place = &row_of(ring, ticket)->stamp;
    u64 stamp = LOAD(*place, acquire); /* both pair with slot_publish */
    if (last_id_in(stamp) < ticket && !*settled) {
        *settled = tickets_settled(ring);
        stamp = LOAD(*place, acquire);
    }
    *may_come = last_id_in(stamp) < ticket && ticket >= *settled;
    return stamp;
}

/* The last ticket before `head` that names the slot of `id`. */
static inline u64 latest_ticket(const Ring *ring, u64 id, u64 head) {
    return head - 1 - slot_of(ring, head - 1 - slot_of(ring, id));
}

/* Whether a row came under this ticket or a later one. A loaded row's id is far below the ticket it counts as. */
static inline bool came_since(const Ring *ring, u64 id, u64 ticket) {
    if (id >= ticket) return true;
    u64 first_ticket = LOAD(ring->control->first_ticket, relaxed); /* it never changes */
    return id < first_ticket && latest_ticket(ring, id, first_ticket) >= ticket;
}
