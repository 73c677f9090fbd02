/* Priorities. The truth is a word in each row; the trees are derived from those, and can always be rebuilt. */
#pragma once

#include "ring/handle.h"
#include "index/tree.h"

/* Takes the lock (see lock_acquire) and brings every tree up to date with the rows. */
Status index_enter(Handle *handle, bool patient);

/* A row's priority in one tree, or false if it is not the step `id` or has no place in that tree. */
bool index_read(const Ring *ring, int tree, u64 id, float *priority);

/* A learner's update. `*applied` is how many ids still named their row. */
Status index_update(Handle *handle, int tree, const u64 *ids, const float *priorities, size_t count, bool patient,
                    u64 *applied);
/* A writer's update, which takes no lock. `priorities` has an entry per tree, null for a tree to leave alone. */
u64 index_suggest(Handle *handle, const u64 *ids, const float *const *priorities, size_t count);

/* Relaxed: the default priority orders nothing else. */
static inline float default_priority(const Ring *ring, int tree) {
    return float_of(LOAD(ring->control->highest[tree], relaxed));
}

/* The bits of floats that are not negative compare as the floats do. */
static inline void raise_default_priority(Ring *ring, int tree, float priority) {
    u32 seen = atomic_load(&ring->control->highest[tree]); /* pairs with the store in catch_up */
    while (seen < bits_of(priority) && !SWAP_IF(ring->control->highest[tree], seen, bits_of(priority))) continue;
}
