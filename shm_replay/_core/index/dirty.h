/* How writers tell the index which slots changed, without its lock: a bit per slot, and above those a bit
 * per word, so that finding the changes costs no more than there are of them.
 *
 * Every access is sequentially consistent. A marker goes up and a drainer comes down, so a marker that finds
 * an upper bit already set knows that the drainer who clears it will then see the lower one. */
#pragma once

#include "ring/effort.h"
#include "ring/ring.h"

/* Marks slots `first` to `first + count - 1`. Does nothing in a buffer without trees. */
void dirty_mark(Ring *ring, u64 first, u64 count);

static inline void dirty_mark_tickets(Ring *ring, u64 from, u64 to) {
    u64 first = slot_of(ring, from), count = MIN(to - from, ring->capacity);
    u64 before_wrap = MIN(count, ring->capacity - first);
    dirty_mark(ring, first, before_wrap);
    if (count > before_wrap) dirty_mark(ring, 0, count - before_wrap);
}

typedef struct {
    void (*visit)(void *context, u64 first_slot, u64 bits);
    void *context;
    Effort *effort;
    u64 next_slot; /* marks before it are left alone, so that a pass in pieces ends however fast the writers are */
    bool has_stopped;
} Drain;

/* Clears marks and reports them, up to 64 slots a call, until the effort is spent. Needs the index lock. */
void dirty_drain(Ring *ring, Drain *drain);
