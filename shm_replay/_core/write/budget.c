#include "write/budget.h"

#include "ring/slot.h"
#include "ring/tickets.h"
#include "write/room.h"

enum { YIELDS = 16, NAPS = 1000, NAP_MICROSECONDS = 100, CHUNKS_A_UNIT = 8 };

/* `from`, if no live writer has any of the bytes of so many chunks from there on, and else a later place to try. */
static u64 past_other_writers(Handle *handle, Lease *lease, u64 from, u64 chunks) {
    const Ring *ring = handle->ring;
    u64 lap = ring->chunk_count, end = from + chunks, oldest = lease->head;
    if (end <= lease->clear_until) return from;
    u64 clear = from;
    for (Seat *seat = ring->seats, *last = seat + seats_used(ring); seat < last; seat++) {
        /* These pair with move_head and budget_drop. One that is not below the head will spoil our swap, or we its. */
        u64 first = LOAD(seat->chunks_from, acquire);
        if (!first || first >= lease->head || seat == handle->seat) continue;
        oldest = MIN(oldest, first);
        if (first + lap >= end) continue;
        u64 held = LOAD(seat->chunks_held, acquire), after = first + (end - 1 - first) / lap * lap + MIN(held, lap);
        if (after > from && is_alive(ring, LOAD(seat->number, acquire))) clear = MAX(clear, after);
    }
    lease->clear_until = oldest + lap;
    return clear;
}

static bool move_head(Handle *handle, Lease *lease, u64 chunks) {
    STORE(handle->seat->chunks_held, chunks, release);
    STORE(handle->seat->chunks_from, lease->start, release);
    /* Whoever reads the new head then sees the two stores. */
    if (!SWAP_IF(handle->ring->control->chunk_head, lease->head, lease->start + chunks))
        return budget_drop(handle), false;
    lease->end = (lease->next = lease->start) + chunks;
    FAULT_POINT("lease");
    return true;
}

/* The rows that came after this one fill the budget, which tells what the capacity would need. Relaxed: for messages.
 */
static void note_shortage(const Ring *ring, Lease *lease, u64 id, u64 ticket) {
    Word *needed = &ring->control->budget_needed;
    u64 none = 0, rows = ticket > id ? slot_of(ring, ticket - id) : 0;
    if (!rows || rows >= ring->capacity - ring->capacity / 64 || LOAD(*needed, relaxed)) return;
    double estimate = (double)ring->budget * (double)ring->capacity / (double)rows;
    lease->found_short |= SWAP_IF(*needed, none, (u64)MIN(estimate, 0x1p62));
}

/* Of the chunks in hand. False, under back-pressure, on meeting one that is awaited after all. */
static bool evict_owners(Handle *handle, Lease *lease, u64 ticket) {
    Ring *ring = handle->ring;
    const Word *owner = ring->owners + lease->next % ring->chunk_count, *end = ring->owners + ring->chunk_count;
    for (u64 left = lease->end - lease->next, last = 0; left--; owner = owner + 1 == end ? ring->owners : owner + 1) {
        u64 id = LOAD(*owner, relaxed); /* see budget_drop */
        if (id == last) continue;
        Row *row = row_of(ring, last = id);
        /* Any other stamp than the id stays so, as the row's writer has finished. Pairs with slot_take. */
        u64 stamp = LOAD(row->stamp, acquire);
        if (!is_id(id) || last_id_in(stamp) != id) continue;
        if (ticket && ring->back_pressure && stamp == id && is_awaited(ring, row, NULL)) return false;
        if (!slot_vacate(handle, slot_of(ring, id), id))
            record_wrap(ring, id); /* it was removed, or went just now */
        else if (!ring->back_pressure)
            note_shortage(ring, lease, id, ticket);
    }
    FENCE(release); /* pairs with still_holds: whoever sees a byte that we write next also sees that its row is gone */
    return true;
}

bool make_way(int tries) {
    if (tries >= YIELDS + NAPS) return false;
    return tries < YIELDS ? yield_the_core() : sleep_for(NAP_MICROSECONDS), true;
}

bool budget_take(Handle *handle, Lease *lease, u64 chunks, u64 ticket) {
    const Ring *ring = handle->ring;
    for (int tries = 0;;) {
        lease->start = lease->head = atomic_load(&ring->control->chunk_head); /* pairs with move_head */
        for (u64 later; lease->start - lease->head < ring->chunk_count &&
                        (later = past_other_writers(handle, lease, lease->start, chunks)) != lease->start;)
            lease->start = later;
        bool is_found = lease->start - lease->head < ring->chunk_count;
        if (is_found && move_head(handle, lease, chunks)) return evict_owners(handle, lease, ticket);
        if (!is_found && !make_way(tries++)) return false;
    }
}

/* What a search for chunks has learnt of the rows in its way. */
typedef struct {
    IdMap awaited, tips;
    bool looks_on, may_clear; /* the second: some of it could go without our writing any more */
} Obstacles;

/* Relaxed: this only chooses between a wait and a refusal. One in our own process may be waiting for our call to end.
 */
static bool may_go_on(const Handle *handle, u64 writer) {
    const Seat *seat = seat_of(handle->ring, writer);
    return LOAD(seat->pid, relaxed) != LOAD(handle->seat->pid, relaxed) && gauge_of(seat, WAITS_FOR) != NO_ROOM;
}

static bool is_obstacle(const Handle *handle, Obstacles *obstacles, u64 id) {
    const Ring *ring = handle->ring;
    Row *row = row_of(ring, id);
    if (!holds(row, id) || !is_awaited(ring, row, &obstacles->awaited)) return false;
    if (obstacles->looks_on && obstacles->may_clear) return true;
    u64 writer = awaited_writer(ring, row, &obstacles->tips);
    obstacles->may_clear |= !writer || may_go_on(handle, writer);
    obstacles->looks_on |= writer || is_wanted_past(ring, row, LOAD(ring->control->head, relaxed));
    return true;
}

/* One look from the head on. NEVER_FITS here is only a suspicion. */
static Status look_for_chunks(Handle *handle, Lease *lease, u64 chunks, Obstacles *obstacles, bool may_take_long) {
    const Ring *ring = handle->ring;
    u64 lap = ring->chunk_count, at = lease->start = lease->head, place = at % lap, last = 0;
    for (bool is_in_the_way = false; lease->start - lease->head < lap;) {
        if (at - lease->start == chunks) {
            if ((at = past_other_writers(handle, lease, lease->start, chunks)) == lease->start) return OK;
            place = (lease->start = at) % lap;
            obstacles->may_clear = true;
            continue;
        }
        if (at - lease->head > QUICK_WORK * CHUNKS_A_UNIT && !may_take_long) return AGAIN;
        u64 id = LOAD(ring->owners[place], relaxed); /* evict_owners looks again */
        if (id != last) is_in_the_way = is_obstacle(handle, obstacles, last = id);
        at++, place = place + 1 == lap ? 0 : place + 1;
        if (is_in_the_way && !obstacles->looks_on) return NO_ROOM;
        if (is_in_the_way) lease->start = at;
    }
    return obstacles->may_clear || tickets_settled(ring) < LOAD(ring->control->head, relaxed) ? NO_ROOM : NEVER_FITS;
}

Status budget_find(Handle *handle, Lease *lease, u64 chunks, bool insists, Effort *effort) {
    Control *control = handle->ring->control;
    if (chunks > handle->ring->chunk_count) return NEVER_FITS;
    for (bool was_stuck = false;;) {
        u64 state = room_state(handle->ring);
        lease->head = atomic_load(&control->chunk_head); /* pairs with move_head */
        Obstacles obstacles = {.looks_on = insists};
        Status status = look_for_chunks(handle, lease, chunks, &obstacles, effort->may_take_long);
        idmap_clear(&obstacles.awaited);
        idmap_clear(&obstacles.tips);
        if (status == OK || status == AGAIN) return status;
        bool is_still = atomic_load(&control->chunk_head) == lease->head;
        if (is_still && status == NO_ROOM) return STORE(control->held_in, state, relaxed), NO_ROOM; /* see room.h */
        if (is_still && was_stuck) return NEVER_FITS; /* rows may have been ended or taken as we passed them */
        was_stuck = is_still;
    }
}

bool budget_take_found(Handle *handle, Lease *lease, u64 chunks) {
    return move_head(handle, lease, chunks) && evict_owners(handle, lease, 1);
}

void budget_give(const Ring *ring, Lease *lease, u64 chunks, u64 id) {
    u64 first = lease->next % ring->chunk_count, part = MIN(chunks, ring->chunk_count - first);
    for (Word *owner = ring->owners + first, *end = owner + part; owner < end; owner++) STORE(*owner, id, relaxed);
    for (u64 at = 0; at < chunks - part; at++) STORE(ring->owners[at], id, relaxed); /* budget_drop releases them */
    lease->next += chunks;
}
