/* Back-pressure: a writer waits rather than evict what no learner has taken. It finds room for a whole call
 * before it stores anything, by looking at the slots ahead and then moving the head past them with a swap. */
#pragma once

#include "ring/effort.h"
#include "ring/handle.h"
#include "ring/idmap.h"

/* A writer's search, which it keeps between calls. */
typedef struct {
    u64 rows, spare; /* the free slots that it needs, and how many more must lie beyond them */
    bool insists;    /* on searching the whole ring */
    u64 first, end;  /* the tickets that it got, ... */
    u64 settled;     /* ... and what tickets_settled said then, if it was asked */
    struct {
        u64 state, slots, until;
    } in_vain; /* a long search that failed, which a poll need not repeat */
} Room;

/* These two are of a row that was seen to be published. A search of many keeps in `known` what spares it walks. */

/* Whether back-pressure protects it. `known` may be null. */
bool is_awaited(const Ring *ring, Row *row, IdMap *known);
/* The live writer that has to add more before it can be taken, or 0. */
u64 awaited_writer(const Ring *ring, Row *row, IdMap *known);
/* Whether the row that is in the way may stay there: a consumer that it waits for has found too little to take. */
bool is_wanted_past(const Ring *ring, Row *row, u64 head);

/* Whether the search passed over this ticket's slot as another writer's, who had reserved it a lap earlier. */
static inline bool is_spoken_for(const Ring *ring, const Room *room, u64 ticket, u64 stamp) {
    u64 earlier = ticket - ring->capacity;
    return room->settled && ticket < room->end && earlier >= room->settled && last_id_in(stamp) < earlier;
}

/* Takes the tickets. Otherwise NO_ROOM, which is worth waiting out, or NEVER_FITS, which is not. AGAIN only if the
 * effort may not take long. */
Status reserve_room(Handle *handle, Room *room, Effort *effort);

/* After rows were taken, given back or removed. Release: pairs with the fence in reserve_room. */
static inline void announce_room(Ring *ring) {
    if (ring->back_pressure) atomic_fetch_add_explicit(&ring->control->takes, 1, memory_order_release);
}

/* Changes with every write, take and removal. Relaxed, like the two below: these only decide who tries next. */
static inline u64 room_state(const Ring *ring) {
    return LOAD(ring->control->head, relaxed) + LOAD(ring->control->takes, relaxed);
}

/* Whether a writer has found no room since the ring was made or cleared, and whether nothing has changed since. */
static inline bool was_writer_held(const Ring *ring) {
    return LOAD(ring->control->held_in, relaxed) >= LOAD(ring->control->held_from, relaxed);
}
static inline bool is_writer_held(const Ring *ring) {
    return LOAD(ring->control->held_in, relaxed) == room_state(ring);
}
