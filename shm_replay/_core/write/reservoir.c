#include "write/reservoir.h"

#include "ring/random.h"
#include "ring/slot.h"

enum { OFFERS_AHEAD = 8 };

static void raise_head(Control *control, u64 to) {
    u64 head = LOAD(control->head, relaxed);
    while (head < to && !SWAP_IF(control->head, head, to)) continue;
}

/* The slot that an offer wins, if that is below the capacity. */
static u64 lottery(const Control *control, u64 offer) {
    return random_below(&(u64){LOAD(control->seed, relaxed) + offer * RANDOM_STEP}, offer + 1);
}

u64 reservoir_claim(Handle *handle, bool *counted) {
    Ring *ring = handle->ring;
    Control *control = ring->control;
    /* Relaxed: offers and laps only have to be unique, and the seed and the origin never change. */
    u64 offer = atomic_fetch_add_explicit(&control->offers, 1, memory_order_relaxed);
    u64 origin = LOAD(control->origin, relaxed), id = origin + offer;
    /* After a clear, the slots are filled in turn again. But their first ids are used up. */
    bool is_after_clear = offer & AFTER_CLEAR;
    offer &= ~AFTER_CLEAR;
    FAULT_POINT("offer");
    raise_head(control, origin + (is_after_clear ? ring->capacity : MIN(offer + 1, ring->capacity)));
    if (offer >= ring->capacity || is_after_clear) {
        u64 place = offer < ring->capacity ? offer : lottery(control, offer);
        u64 upcoming = lottery(control, offer + OFFERS_AHEAD);
        if (upcoming < ring->capacity) prefetch_row(ring, row_at(ring, upcoming));
        if (place >= ring->capacity) return count(handle, DECLINED, 1), 0;
        /* A lap of its own for each winner: its id then names its slot, and is above all earlier ones.
         * Pairs with tickets_settled. */
        id = atomic_fetch_add_explicit(&control->head, ring->capacity, memory_order_release) + place;
    }
    Row *row = row_of(ring, id);
    u64 stamp = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    /* No second try: that would be a second lottery. */
    if (!may_replace(ring, stamp, id) || !slot_take_even_so(handle, slot_of(ring, id), &stamp, counted))
        return count(handle, COLLIDED, 1), 0;
    if (last_id_in(stamp)) record_eviction(handle, row, stamp, lap_of(ring, id));
    STORE(control->last_winner, id, relaxed); /* a hint for include_newest, which checks it */
    return id;
}
