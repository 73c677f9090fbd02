#include "write/room.h"

/* These reads are relaxed and may be of a row that is being replaced. `claim` looks again before it evicts. */

static bool is_untaken_step(const Ring *ring, u64 id) {
    Row *row = row_of(ring, id);
    return holds(row, id) && is_step(ring, row) && !is_taken(row);
}

/* `clear` slots from that of `head` on are known to hold nothing that is awaited, which cuts the walk short. */
static bool is_needed(const Ring *ring, Row *row, u64 head, u64 clear) {
    if (!ring->episodic) return !is_taken(row);
    if (ring->back_pressure == FOR_EPISODES) return is_untaken_step(ring, LOAD(links_of(row)->episode, relaxed));
    /* A window needs the steps after its anchor, and a learner can come to take one of those first. */
    for (u64 hops = 0; hops < ring->capacity; hops++) {
        if (is_step(ring, row) && !is_taken(row)) return true;
        u64 id = LOAD(links_of(row)->previous, relaxed);
        if (!holds(row = row_of(ring, id), id)) break;
        if (slot_of(ring, slot_of(ring, id) + ring->capacity - slot_of(ring, head)) < clear) break;
    }
    return false;
}

bool is_awaited(const Ring *ring, Row *row) { return is_needed(ring, row, 0, 0); }

static bool others_are_writing(const Handle *handle) {
    const Ring *ring = handle->ring;
    for (Seat *seat = ring->seats, *end = seat + seats_used(ring); seat < end; seat++)
        /* Acquire, pairing with work_done: of a writer that has finished we see the rows. */
        if (seat != handle->seat && LOAD(seat->working, acquire) && is_alive(ring, LOAD(seat->number, relaxed)))
            return true;
    return false;
}

typedef struct {
    Handle *handle;
    u64 head, clear;  /* see is_needed */
    int others_write; /* -1 until it matters, as asking costs system calls */
    bool saw_an_end;  /* of an awaited episode, which a learner can therefore take */
} Search;

static bool others_write(Search *search) {
    if (search->others_write < 0) search->others_write = others_are_writing(search->handle);
    return search->others_write;
}

static bool is_free(Search *search, u64 ticket) {
    const Ring *ring = search->handle->ring;
    Row *row = row_of(ring, ticket);
    u64 earlier = ticket - ring->capacity, stamp = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    /* The last lap's ticket has not been used. Unless its holder is gone, a row is still to come here. */
    if (stamp != earlier && earlier >= LOAD(ring->control->first_ticket, relaxed)) {
        if (others_write(search)) return false;
        stamp = LOAD(row->stamp, acquire);
    }
    if (!is_id(stamp)) return !stamp || !is_alive(ring, stamp);
    if (!is_needed(ring, row, search->head, search->clear)) return true;
    search->saw_an_end |= ring->episodic && LOAD(links_of(row)->next, relaxed) & LAST;
    return false;
}

/* Whether the row that is in the way can be taken without any more being written. */
static bool is_finished(const Ring *ring, Row *row) {
    for (u64 hops = 0; hops < ring->capacity; hops++) {
        u64 link = LOAD(links_of(row)->next, acquire); /* pairs with stream_link */
        if (link & LAST || !is_step(ring, row)) return true;
        if (link & OPEN) return false;
        if (!holds(row = row_of(ring, link & VALUE_BITS), link & VALUE_BITS)) return true;
    }
    return true;
}

Status reserve_room(Handle *handle, u64 rows, u64 spare, bool insists, u64 *first, u64 *end) {
    Ring *ring = handle->ring;
    Control *control = ring->control;
    for (u64 stuck_at = 0;;) {
        u64 head = atomic_load(&control->head), found = 0; /* pairs with the swap below */
        Search search = {.handle = handle, .head = head, .others_write = -1};
        /* Rows are taken oldest first, so behind one that is awaited there are usually only more. We look on if
         * this one may be stuck: a learner has found too little to take, or its episode is unfinished. */
        bool looks_on = insists || LOAD(control->starved_at, relaxed) == head;
        *first = *end = head;
        for (u64 ticket = head; ticket - head < ring->capacity && found < rows + spare; ticket++) {
            if (is_free(&search, ticket)) {
                search.clear += search.clear == ticket - head;
                if (++found == rows) *end = ticket + 1;
            } else if (!looks_on) {
                looks_on = ring->back_pressure == FOR_EPISODES && !is_finished(ring, row_of(ring, ticket));
                if (!looks_on) break;
            }
        }
        if (found < rows + spare) {
            bool is_stuck =
                ring->back_pressure == FOR_EPISODES && looks_on && !search.saw_an_end && !others_write(&search);
            /* An episode that is taken as we pass along it shows no end, so only a second look is sure. */
            if (atomic_load(&control->head) == head && (!is_stuck || stuck_at == head))
                return is_stuck ? NEVER_FITS : NO_ROOM;
            stuck_at = is_stuck ? head : 0;
            continue;
        }
        work_on(handle, slot_of(ring, head)); /* before the tickets are ours, for others_are_writing */
        if (SWAP_IF(control->head, head, *end)) {
            FAULT_POINT("reserve");
            return OK;
        }
        work_done(handle);
    }
}
