/* Counting the steps that were removed, exactly through a kill.
 *
 * A removal is one swap of the stamp, so it never keeps a writer from a slot. Removers take turns under the index lock,
 * which leaves only the latest removal to be in doubt. Control.removing names its row, and ODD in the stamp is the
 * lowest bit of the count that includes it. So anyone can tell whether it is counted, and whoever would wipe out that
 * evidence counts it first. */
#pragma once

#include "ring/ring.h"

static inline u64 removed_stamp(u64 id, u64 count) { return REMOVED | (count & 1 ? ODD : 0) | id; }

/* Before a removed row's stamp is replaced. Both loads pair with the stores in remove_row. If the row is still the one
 * in doubt at the second, then the first gave the count just before its removal or just after. */
static inline void count_removal(Control *control, u64 stamp) {
    u64 count = LOAD(control->removed, acquire);
    if (stamp == removed_stamp(LOAD(control->removing, acquire), count + 1))
        SWAP_IF(control->removed, count, count + 1);
}

/* Exact whenever no live process is in the middle of a write or a removal. The loads pair as above. */
static inline u64 steps_removed(const Ring *ring) {
    u64 count = LOAD(ring->control->removed, acquire), id = LOAD(ring->control->removing, acquire);
    return count + (id && LOAD(row_of(ring, id)->stamp, acquire) == removed_stamp(id, count + 1));
}

/* Whether an episode may lack a step between two that are stored. Relaxed: a reader hears of new holes by edits.h. */
static inline bool may_have_holes(const Ring *ring) {
    return LOAD(ring->control->removing, relaxed) || LOAD(ring->control->removed, relaxed);
}
