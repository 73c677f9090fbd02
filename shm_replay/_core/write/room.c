#include "write/room.h"

#include "ring/slot.h"
#include "ring/tickets.h"

enum { LONG_SEARCH = 1024, MILLISECONDS_BELIEVED = 250 }; /* a taker that was killed may not have said so */

/* These reads are relaxed and may be of a row that is being replaced. `claim` looks again before it evicts. */

typedef struct {
    const Ring *ring;
    Handle *handle;
    u64 head, searched; /* so many slots from that of `head` on were looked at, ... */
    IdMap kept;         /* ... and these of their rows are needed only for an earlier step's window */
    IdMap *known;       /* in the place of those three: for some rows, 1 + whether they are needed */
    u64 settled, work;
    bool saw_an_end; /* of an awaited episode, which a learner can therefore take */
    bool saw_a_write;
} Search;

static bool is_untaken_step(const Ring *ring, Row *row) { return is_step(ring, row) && !is_taken(ring, row); }

static bool is_needed(Search *search, Row *row) {
    const Ring *ring = search->ring;
    if (!ring->episodic) return !is_taken(ring, row);
    if (ring->back_pressure == FOR_EPISODES) {
        u64 first = LOAD(links_of(row)->episode, relaxed);
        return holds(row = row_of(ring, first), first) && is_untaken_step(ring, row);
    }
    /* A window needs the steps after its anchor, and a learner can come to take one of those first. */
    for (u64 hops = 0; hops < ring->capacity; hops++, search->work++) {
        if (is_untaken_step(ring, row)) return true;
        u64 id = LOAD(links_of(row)->previous, relaxed);
        if (!holds(row = row_of(ring, id), id)) break;
        if (search->known && idmap_get(search->known, id)) return idmap_get(search->known, id) - 1;
        if (slot_of(ring, slot_of(ring, id) + ring->capacity - slot_of(ring, search->head)) < search->searched)
            return is_untaken_step(ring, row) || idmap_get(&search->kept, id);
    }
    return false;
}

bool is_awaited(const Ring *ring, Row *row, IdMap *known) {
    bool is = is_needed(&(Search){.ring = ring, .known = known}, row);
    u64 id = LOAD(row->stamp, relaxed);
    if (known && ring->episodic && ring->back_pressure == FOR_STEPS && is_id(id) && !is_untaken_step(ring, row))
        idmap_put(known, id, 1 + is);
    return is;
}

bool is_wanted_past(const Ring *ring, Row *row, u64 head) {
    for (int consumer = 0; consumer < MAX(ring->consumer_count, 1); consumer++)
        if (LOAD(ring->control->starved_at[consumer], relaxed) == head &&
            (!is_done_by(ring, row, consumer) || is_taken(ring, row))) /* then something else keeps it */
            return true;
    return false;
}

/* Left as it is, such a slot could be in an heir's hands when the writer that has reserved it gets there. */
static bool empty_if_dead(Handle *handle, u64 slot, u64 stamp) {
    bool is_emptied = !is_alive(handle->ring, stamp) && slot_vacate(handle, slot, stamp);
    return work_done(handle), is_emptied;
}

/* Of an open link, or 0. A learner will end the streams of the dead. */
static u64 live_writer_in(const Ring *ring, u64 link) {
    return link & OPEN && is_alive(ring, link) ? link & VALUE_BITS : 0;
}

/* An episode that has lost its next step, or its writer, is as good as ended: a learner will pass it over, or cut it.
 */
static bool goes_no_further(const Ring *ring, Row *row) {
    u64 link = LOAD(links_of(row)->next, acquire), next = successor_in(link); /* pairs with stream_link */
    return link & LAST || (link & OPEN && !live_writer_in(ring, link)) ||
           (next && may_have_holes(ring) && !holds(row_of(ring, next), next));
}

static bool is_free(Search *search, u64 ticket) {
    const Ring *ring = search->ring;
    Row *row = row_of(ring, ticket);
    bool may_come;
    u64 stamp = stamp_under(ring, ticket - ring->capacity, &search->settled, &may_come);
    search->saw_a_write |= may_come;
    if (may_come) return false;
    if (stamp & BUSY) return empty_if_dead(search->handle, slot_of(ring, ticket), stamp);
    if (!is_id(stamp) || !is_needed(search, row)) return true;
    if (ring->back_pressure == FOR_STEPS && !is_untaken_step(ring, row)) idmap_put(&search->kept, stamp, 1);
    search->saw_an_end |= ring->episodic && goes_no_further(ring, row);
    return false;
}

/* The live writer that has yet to end the row's episode, or 0. */
static u64 writer_to_finish(Search *search, Row *row) {
    const Ring *ring = search->ring;
    for (u64 hops = 0; hops < ring->capacity; hops++, search->work++) {
        u64 link = LOAD(links_of(row)->next, acquire); /* pairs with stream_link */
        if (link & LAST || !is_step(ring, row)) return 0;
        if (link & OPEN) return live_writer_in(ring, link);
        if (!holds(row = row_of(ring, link & VALUE_BITS), link & VALUE_BITS)) return 0;
    }
    return 0;
}

u64 awaited_writer(const Ring *ring, Row *row, IdMap *known) {
    if (ring->back_pressure == FOR_STEPS)
        return ring->has_next && is_step(ring, row) ? live_writer_in(ring, LOAD(links_of(row)->next, relaxed)) : 0;
    u64 episode = LOAD(links_of(row)->episode, relaxed), found = idmap_get(known, episode);
    if (!found) idmap_put(known, episode, found = 1 + writer_to_finish(&(Search){.ring = ring}, row));
    return found - 1;
}

/* One look from the head on. NEVER_FITS here is only a suspicion. */
static Status search_once(Search *search, Room *room, bool may_take_long) {
    const Ring *ring = search->ring;
    /* Rows are taken oldest first, so behind one that is awaited there are usually only more. We look on if
     * this one may be stuck: a learner has found too little to take, or its episode is unfinished. */
    bool looks_on = room->insists;
    room->first = room->end = search->head;
    for (u64 found = 0; search->searched < ring->capacity; search->searched++) {
        u64 ticket = search->head + search->searched;
        if (++search->work > QUICK_WORK && !may_take_long) return AGAIN;
        if (is_free(search, ticket)) {
            if (++found == room->rows) room->end = ticket + 1;
            if (found == room->rows + room->spare) return OK;
        } else if (!looks_on) {
            Row *row = row_of(ring, ticket);
            looks_on = is_wanted_past(ring, row, search->head) ||
                       (ring->back_pressure == FOR_EPISODES && writer_to_finish(search, row));
            if (!looks_on) return NO_ROOM;
        }
    }
    bool is_stuck =
        ring->back_pressure == FOR_EPISODES && looks_on && !search->saw_an_end && tickets_settled(ring) >= search->head;
    return is_stuck ? NEVER_FITS : NO_ROOM;
}

static Status find_room(Handle *handle, Room *room, bool may_take_long, u64 state) {
    Control *control = handle->ring->control;
    for (u64 stuck_at = 0;;) {
        u64 head = atomic_load(&control->head); /* pairs with the swap below */
        Search search = {.ring = handle->ring, .handle = handle, .head = head};
        Status status = search_once(&search, room, may_take_long);
        if (search.kept.has_failed) status = NO_MEMORY;
        idmap_clear(&search.kept);
        if (status == OK) {
            room->settled = search.settled;
            tickets_expect(handle, head);
            if (SWAP_IF(control->head, head, room->end)) return OK;
            tickets_drop(handle);
        } else if (status == AGAIN || status == NO_MEMORY) {
            return status;
        } else if (atomic_load(&control->head) == head) {
            /* An episode that is taken as we pass along it shows no end, so only a second look is sure. */
            if (status == NEVER_FITS && stuck_at != head) {
                stuck_at = head;
                continue;
            }
            bool saw_all = search.searched == handle->ring->capacity && !search.saw_a_write;
            if (status == NO_ROOM && saw_all && search.work > LONG_SEARCH)
                room->in_vain =
                    (typeof(room->in_vain)){state, room->rows + room->spare, milliseconds() + MILLISECONDS_BELIEVED};
            return status;
        }
    }
}

Status reserve_room(Handle *handle, Room *room, Effort *effort) {
    u64 state = room_state(handle->ring);
    FENCE(acquire); /* pairs with announce_room: we see the marks of every take that the state counts */
    bool is_in_vain = room->in_vain.state == state && room->in_vain.slots <= room->rows + room->spare &&
                      milliseconds() < room->in_vain.until;
    Status status = is_in_vain ? NO_ROOM : find_room(handle, room, effort->may_take_long, state);
    if (status == NO_ROOM) STORE(handle->ring->control->held_in, state, relaxed);
    if (status != OK) return status;
    tickets_hold(handle, room->first, room->end);
    FAULT_POINT("reserve");
    return OK;
}
