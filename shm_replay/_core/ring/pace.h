/* The rate limit. The lead is how many samples the learners are owed: steps added beyond min_size, times
 * samples_per_insert, less rows sampled or taken. A call waits if it would take the lead beyond the tolerance.
 *
 * No call may be larger than the tolerance, so whenever one side has to wait, the other need not. Where that other
 * side is held up by something else, the limit gives way. The counts are read without a lock, so calls that run at
 * once can each pass on the same room. */
#pragma once

#include "ring/handle.h"

static inline bool is_paced(const Ring *ring) { return ring->samples_per_insert > 0; }

/* All relaxed: these numbers guard no data, and a stale one only delays a call or lets one more through. */
static inline u64 pace_added(const Ring *ring) { return LOAD(ring->control->paced_added, relaxed); }

static inline void pace_count_added(Ring *ring, u64 steps) {
    if (is_paced(ring)) atomic_fetch_add_explicit(&ring->control->paced_added, steps, memory_order_relaxed);
}

static inline void pace_count_used(Ring *ring, u64 rows) {
    if (is_paced(ring)) atomic_fetch_add_explicit(&ring->control->paced_used, rows, memory_order_relaxed);
}

/* Gives the lead of a new ring, in one store. Calls under way rely on the steps added never falling. */
static inline void pace_restart(Ring *ring) {
    STORE(ring->control->paced_used, (u64)MIN((double)pace_added(ring) * ring->samples_per_insert, 0x1p62), relaxed);
}

/* OK, TOO_EARLY or TOO_LARGE. */
Status pace_writer(const Ring *ring, u64 steps);
Status pace_reader(const Handle *handle, u64 rows);
/* After TOO_EARLY. */
Lack writer_lack(const Ring *ring, u64 steps);
Lack reader_lack(const Ring *ring, u64 rows);
/* For a learner that found nothing to draw after `added` steps: lets some more in, whatever the lead. Without
 * this, writers could be held back in the middle of the very episodes that the learner waits for. */
void pace_ask_for_more(Ring *ring, u64 added);
/* After a load: goes on from the handle's counts, which may have grown under another limit or none, with the lead
 * brought within the tolerance. */
void pace_resume(const Handle *handle);
