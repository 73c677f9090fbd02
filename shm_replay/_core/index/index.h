/* Priorities. The truth is a word in each row; the trees are derived from those, and can always be rebuilt. */
#pragma once

#include "index/tree.h"
#include "ring/writeback.h"

/* How far one call has got with folding the writers' changes into the trees. All zeros at first. */
typedef struct {
    u64 next_slot, pieces, rebuilds;
} Folding;

/* Takes the lock (see lock_acquire) and brings every tree up to date with the rows. Only OK keeps the lock. */
Status index_enter(Handle *handle, Folding *folding, Effort *effort);

/* A row's priority in one tree, or false if it is not the step `id` or has no place in that tree. */
bool index_read(const Ring *ring, int tree, u64 id, float *priority);

static inline float index_mass(const Ring *ring, int tree, u64 id) {
    float priority;
    return index_read(ring, tree, id, &priority) ? tree_mass(&ring->trees[tree], priority) : 0;
}

/* A learner's update, whose values are the priorities. */
Status index_update(Handle *handle, int tree, WriteBack *back, Folding *folding, Effort *effort);
/* A writer's update, which takes no lock. Its values have an entry per tree, null for a tree to leave alone. */
Status index_suggest(Handle *handle, WriteBack *back, Effort *effort);

/* Relaxed: the default priority orders nothing else. */
static inline float default_priority(const Ring *ring, int tree) {
    return float_of(LOAD(ring->control->highest[tree], relaxed));
}

/* The lower half of the priority word of a row that is given none.
 *
 * If the default follows the highest stored, rows that got a spike from it would hand that on for ever: there is always
 * a new one that no learner has seen yet. So they are flagged, and left out of the highest stored, once the spike's own
 * row must be gone. In an episodic buffer they are flagged at once, as the newest cannot even be drawn. */
static inline u32 default_bits(const Ring *ring, int tree) {
    Control *control = ring->control;
    u32 bits = LOAD(control->highest[tree], relaxed); /* as above */
    if (!ring->trees[tree].keeps_peaks) return bits;
    u64 since = LOAD(control->head, relaxed) - LOAD(control->highest_since[tree], relaxed);
    return ring->episodic || since >= ring->capacity ? bits | (u32)INHERITED : bits;
}

/* The bits of floats that are not negative compare as the floats do. */
static inline void raise_default_priority(Ring *ring, int tree, float priority) {
    Control *control = ring->control;
    u32 seen = atomic_load(&control->highest[tree]); /* pairs with the store in lower_defaults */
    if (ring->trees[tree].keeps_peaks && seen <= bits_of(priority))
        STORE(control->highest_since[tree], LOAD(control->head, relaxed), relaxed);
    while (seen < bits_of(priority) && !SWAP_IF(control->highest[tree], seen, bits_of(priority))) continue;
}
